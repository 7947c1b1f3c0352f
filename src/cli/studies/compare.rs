//! `tokenwire compare`.

use std::path::{Path, PathBuf};

use clap::Args;

use crate::cli::terminal::{show, tell_saved};
use crate::cli::{Error, values};
use crate::cluster::{rebuild, record_files};
use crate::formats::saved::{SavedResult, holds_records};
use crate::formats::{Paths, Report};
use crate::model::{Figure, Metric, Statistic};
use crate::study::compare::{Change, Side, Tolerance, changes};
use crate::study::findings;

#[derive(Args)]
pub struct CompareFlags {
    /// The baseline: a result, ours or vLLM's, or a file or folder of records
    a: PathBuf,
    /// The run to judge
    b: PathBuf,
    /// Exit with status 4 if B is worse by more than this, beyond the noise: ttft.p99:5%
    #[arg(long, value_name = "FIGURE:PERCENT", value_delimiter = ',', num_args = 1.., value_parser = values::tolerance)]
    max_regression: Vec<Tolerance>,
    /// Write the comparison as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write the comparison as a page, which needs no network
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl CompareFlags {
    pub fn run(&self) -> Result<(), Error> {
        let mut paths =
            Paths::default().reading(record_files(&self.a)).reading(record_files(&self.b));
        let json = paths.claim_given(self.json.as_ref(), "--json")?;
        let html = paths.claim_given(self.html.as_ref(), "--html")?;
        let mut notes = Vec::new();
        let sides = [self.read(&self.a, &mut notes)?, self.read(&self.b, &mut notes)?];
        let mut regressions = Vec::new();
        for tolerance in &self.max_regression {
            let change =
                Change::of(tolerance.figure, &sides).ok_or(Error::NoFigure(tolerance.figure))?;
            if change.exceeds(tolerance.share) {
                regressions.push(findings::regression(&change, *tolerance));
            } else if change.worsening() > tolerance.share {
                notes.push(format!(
                    "{}, but within the noise. Longer runs would tell.",
                    findings::regression(&change, *tolerance)
                ));
            }
        }
        let changes = changes(&sides, self.max_regression.iter().map(|tolerance| tolerance.figure));
        let findings = findings::compare(
            &sides,
            [&self.a, &self.b].map(|path| path.display().to_string()),
            &changes,
            notes,
        );
        show(&findings);
        let written = [
            json.map(|file| file.write(|out| findings.write_json(out))),
            html.map(|file| file.write(|out| findings.page().write(out))),
        ];
        for path in written.into_iter().flatten() {
            tell_saved("the comparison", &path?);
        }
        if regressions.is_empty() { Ok(()) } else { Err(Error::Unmet(regressions)) }
    }

    fn read(&self, path: &Path, notes: &mut Vec<String>) -> Result<Side, Error> {
        if !path.is_dir() && !holds_records(path)? {
            let (result, count) = SavedResult::read(path)?;
            notes.extend(
                (count > 1).then(|| {
                    format!("{} holds {count} results; the last is used.", path.display())
                }),
            );
            return Ok(Side { result, summary: None });
        }
        let wanted = self
            .max_regression
            .iter()
            .map(|tolerance| tolerance.figure)
            .chain([Figure::Of(Metric::E2el, Statistic::Mean)]);
        let mut outcome = rebuild(
            path,
            false,
            |facts| wanted.for_each(|figure| facts.selection.include(figure)),
            &mut (),
        )?;
        notes.extend(outcome.flaws.drain(..).chain(outcome.notes.iter().map(ToString::to_string)));
        Ok(Side { result: Report::new(&outcome).figures(), summary: Some(outcome.summary) })
    }
}
