//! A study's findings on the console.

use std::fmt::{self, Display};

use serde_json::{Map, Value};

use super::console::Grid;
use super::html::Chart;
use super::text::{MISSING, amount, printable};
use crate::record::{Note, Verdict};

impl Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Grid(&self.table()).fmt(f)?;
        writeln!(f)?;
        self.headlines
            .iter()
            .try_for_each(|(name, value)| writeln!(f, "{name}: {}", printable(value)))?;
        writeln!(f, "Verdict: {}", printable(&self.verdict.to_string()))?;
        self.warnings.iter().try_for_each(|text| writeln!(f, "Warning: {}", printable(text)))?;
        self.notes.iter().try_for_each(|note| writeln!(f, "Note: {}", printable(&note.to_string())))
    }
}

pub type Row = Map<String, Value>;

/// A note, and the run of a study that it is about, if it is about one.
pub struct Remark {
    pub run: Option<String>,
    pub note: Note,
}

impl<N: Into<Note>> From<N> for Remark {
    fn from(note: N) -> Self {
        Self { run: None, note: note.into() }
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.run.iter().try_for_each(|run| write!(f, "{run}: "))?;
        self.note.fmt(f)
    }
}

#[derive(Default)]
pub struct Findings {
    /// The command's name.
    pub kind: &'static str,
    pub command: Option<String>,
    pub spec: Option<crate::record::Given>,
    /// The keys of the rows that people are shown, each with its title.
    pub columns: Vec<(String, String)>,
    pub rows: Vec<Row>,
    /// The key of the rows in JSON.
    pub rows_key: &'static str,
    pub headlines: Vec<(String, String)>,
    pub top_level: Row,
    pub verdict: Verdict,
    pub warnings: Vec<String>,
    pub notes: Vec<Remark>,
    /// They come before the table.
    pub lead_charts: Vec<Chart>,
    pub charts: Vec<Chart>,
    pub is_partial: bool,
}

impl Findings {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn keep_notes(&mut self, is_wanted: impl Fn(&String) -> bool) {
        self.notes.retain(|remark| is_wanted(&remark.to_string()));
    }

    /// The titles, then each row's cells.
    pub fn table(&self) -> Vec<Vec<String>> {
        let titles = self.columns.iter().map(|(_, title)| title.clone()).collect();
        let cells = |row| self.columns.iter().map(|(key, _)| cell(row, key)).collect();
        [titles].into_iter().chain(self.rows.iter().map(cells)).collect()
    }
}

fn cell(row: &Row, key: &str) -> String {
    let bound = |end| row.get(&format!("{key}_{end}"))?.as_f64();
    let margin =
        bound("low").zip(bound("high")).map(|(low, high)| format!(" ± {:.2}", (high - low) / 2.0));
    match row.get(key).unwrap_or(&Value::Null) {
        Value::Null => MISSING.to_owned(),
        Value::Bool(is_set) => if *is_set { "yes" } else { "" }.to_owned(),
        Value::String(text) => printable(text),
        Value::Number(number) if number.is_f64() => {
            amount(number.as_f64().unwrap_or_default()) + &margin.unwrap_or_default()
        }
        other => other.to_string(),
    }
}
