//! What a study, a comparison or a chart found, and the files that it is saved to.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use serde::Serialize;

use super::study_notes::StudyNote;
use crate::record::{Concern, ConcernKind, Given, Verdict};
use crate::render::files::{OutputError, OutputFile, Paths, Written};
use crate::render::{Document, SCHEMA, write_csv};

/// The answer of a command that looks at several runs.
///
/// The JSON file has the keys of `Summary`, then the list of rows, then the `tokenwire` object. The CSV
/// has only the rows.
pub struct Findings<Summary, Row> {
    /// The command's name, such as `sweep`.
    pub kind: &'static str,
    pub summary: Summary,
    /// The key of the rows in the JSON, such as `points`.
    pub rows_key: &'static str,
    pub rows: Vec<Row>,
    pub verdict: Verdict,
    pub notes: Vec<StudyNote>,
    pub invocation: Invocation,
    /// The answer, tables, headlines, warnings and charts. [`Self::to_document`] adds the rest.
    pub document: Document,
}

/// How a study was started, and whether it ran to its end. Commands that only read files leave it empty.
#[derive(Default, Serialize)]
pub struct Invocation {
    pub command: Option<String>,
    pub spec: Option<Given>,
    pub partial: bool,
}

#[derive(Serialize)]
struct JsonFile<'a, Summary, Row> {
    #[serde(flatten)]
    summary: &'a Summary,
    #[serde(flatten)]
    rows: BTreeMap<&'a str, &'a [Row]>,
    tokenwire: OwnKeys<'a>,
}

/// The `tokenwire` object of the JSON.
#[derive(Serialize)]
struct OwnKeys<'a> {
    schema: u32,
    version: &'a str,
    study: &'a str,
    #[serde(flatten)]
    invocation: &'a Invocation,
    client_limited: bool,
    verdict: String,
    concerns: &'a [Concern],
    notes: Vec<String>,
    note_kinds: Vec<&'a str>,
}

/// A kind of file that findings can be saved as, named by the flag that asks for it.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(prefix = "--", serialize_all = "lowercase")]
pub enum Format {
    Json,
    Csv,
    Html,
    Markdown,
    Svg,
}

/// The files that findings will be saved to. They are claimed first, so that a bad path wastes no work.
#[derive(Default)]
pub struct Exports(pub Vec<(Format, OutputFile)>);

impl Exports {
    /// Claims each file that the user gave a path for.
    pub fn claim(
        paths: &mut Paths,
        wanted: &[(Format, &Option<PathBuf>)],
    ) -> Result<Self, OutputError> {
        let mut files = Vec::new();
        for &(format, path) in wanted {
            let file = paths.claim_given(path.as_ref(), format.into())?;
            files.extend(file.map(|file| (format, file)));
        }
        Ok(Self(files))
    }
}

impl<Summary: Serialize, Row: Serialize> Findings<Summary, Row> {
    /// All that people are shown, on the console or on a page.
    pub fn to_document(&self) -> Document {
        Document {
            title: format!("tokenwire {}", self.kind),
            verdict: (&self.verdict).into(),
            notes: self.notes.iter().map(StudyNote::to_string).collect(),
            command: self.invocation.command.clone(),
            ..self.document.clone()
        }
    }

    /// Writes every file, even after one has failed.
    pub fn save(&self, Exports(files): Exports) -> Vec<Result<Written, OutputError>> {
        files.into_iter().map(|(format, file)| file.write(|out| self.write(format, out))).collect()
    }

    fn write(&self, format: Format, out: &mut dyn Write) -> io::Result<()> {
        match format {
            Format::Json => Ok(serde_json::to_writer(out, &self.json())?),
            // The evidence is for `chart`, and is too long for a cell.
            Format::Csv => write_csv(&self.rows, &["evidence"], out),
            Format::Html => self.to_document().write_html(out),
            Format::Markdown => self.to_document().write_markdown(out),
            Format::Svg => self.to_document().write_svg(out),
        }
    }

    fn json(&self) -> JsonFile<'_, Summary, Row> {
        let tokenwire = OwnKeys {
            schema: SCHEMA,
            version: env!("CARGO_PKG_VERSION"),
            study: self.kind,
            invocation: &self.invocation,
            client_limited: self.verdict.has(ConcernKind::ClientLimited),
            verdict: self.verdict.to_string(),
            concerns: self.verdict.concerns(),
            notes: self.notes.iter().map(StudyNote::to_string).collect(),
            note_kinds: self.notes.iter().map(|it| it.note.kind.as_str()).collect(),
        };
        let rows = [(self.rows_key, &self.rows[..])].into();
        JsonFile { summary: &self.summary, rows, tokenwire }
    }
}
