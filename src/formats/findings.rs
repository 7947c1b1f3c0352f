//! What a study found, in one form for the console, CSV, JSON and HTML.

use std::fmt::{self, Display};
use std::io::{self, Write};

use serde_json::{Map, Value, json};

use super::client_block::{CLEAN, NO_SUCCESS};
use super::console::MISSING;
use super::html::Chart;
use super::printable;
use crate::formats::saved::SCHEMA;

pub type Row = Map<String, Value>;

/// What the self-audits of a study's runs found.
#[derive(Clone, Copy, Default)]
pub struct Audits {
    pub runs: usize,
    pub client_limited: usize,
    pub without_success: usize,
}

#[derive(Default)]
pub struct Findings {
    /// The command's name.
    pub kind: &'static str,
    pub command: Option<String>,
    /// The keys of the rows that people are shown, each with its title.
    pub columns: Vec<(String, String)>,
    pub rows: Vec<Row>,
    /// The key of the rows in JSON.
    pub rows_key: &'static str,
    pub headlines: Vec<(String, String)>,
    pub top_level: Row,
    pub audit: Audits,
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
    pub charts: Vec<Chart>,
    pub is_partial: bool,
}

impl Findings {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn keep_notes(&mut self, is_wanted: impl Fn(&String) -> bool) {
        self.notes.retain(is_wanted);
    }

    pub fn is_client_limited(&self) -> bool {
        self.audit.client_limited > 0
    }

    pub fn is_vouched_for(&self) -> bool {
        !self.is_client_limited() && self.audit.without_success < self.audit.runs
    }

    pub fn verdict(&self) -> String {
        let Audits { runs, client_limited, without_success } = self.audit;
        match (client_limited, without_success) {
            _ if runs == 0 => "no run has a self-audit.".to_owned(),
            (0, 0) => CLEAN.to_owned(),
            (0, _) if without_success == runs => NO_SUCCESS.to_owned(),
            (0, _) => format!(
                "no request succeeded in {without_success} of {runs} runs. In the others, {CLEAN}"
            ),
            _ => format!(
                "client-limited in {client_limited} of {runs} runs; the result of each says why."
            ),
        }
    }

    /// The titles, then each row's cells.
    pub fn table(&self) -> Vec<Vec<String>> {
        let titles = self.columns.iter().map(|(_, title)| title.clone()).collect();
        let cells = |row| self.columns.iter().map(|(key, _)| cell(row, key)).collect();
        [titles].into_iter().chain(self.rows.iter().map(cells)).collect()
    }

    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut object = self.top_level.clone();
        object.insert(self.rows_key.to_owned(), json!(self.rows));
        let own = json!({
            "schema": SCHEMA,
            "version": env!("CARGO_PKG_VERSION"),
            "study": self.kind,
            "command": self.command,
            "partial": self.is_partial,
            "client_limited": self.is_client_limited(),
            "verdict": self.verdict(),
            "notes": self.notes,
        });
        object.insert("tokenwire".to_owned(), own);
        Ok(serde_json::to_writer(out, &object)?)
    }

    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let all: Row =
            self.rows.iter().flat_map(Row::keys).map(|key| (key.clone(), Value::Null)).collect();
        let mut csv = csv::Writer::from_writer(out);
        csv.write_record(all.keys())?;
        for row in &self.rows {
            csv.write_record(all.keys().map(|key| csv_cell(row.get(key).unwrap_or(&Value::Null))))?;
        }
        csv.flush()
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
            let number = number.as_f64().unwrap_or_default();
            let decimals = if number != 0.0 && number.abs() < 1.0 { 4 } else { 2 };
            format!("{number:.decimals$}{}", margin.unwrap_or_default())
        }
        other => other.to_string(),
    }
}

/// A spreadsheet would run text that begins like a formula.
fn csv_cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => {
            format!("'{}", printable(text))
        }
        Value::String(text) => printable(text),
        other => other.to_string(),
    }
}

impl Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let table = self.table();
        let width =
            |column: usize| table.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<_> = (0..self.columns.len()).map(width).collect();
        for row in &table {
            let cells: Vec<_> =
                row.iter().zip(&widths).map(|(cell, width)| format!("{cell:>width$}")).collect();
            writeln!(f, "{}", cells.join("  ").trim_end())?;
        }
        writeln!(f)?;
        self.headlines
            .iter()
            .try_for_each(|(name, value)| writeln!(f, "{name}: {}", printable(value)))?;
        writeln!(f, "Verdict: {}", self.verdict())?;
        self.warnings.iter().try_for_each(|text| writeln!(f, "Warning: {}", printable(text)))?;
        self.notes.iter().try_for_each(|note| writeln!(f, "Note: {}", printable(note)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_in_csv_and_numbers_stay_numbers() {
        let row = json!({ "a": " =1+1", "b": "x,\"y\"\n\u{1b}", "c": -1.5, "d": null });
        let findings = Findings {
            rows: row.as_object().cloned().into_iter().collect(),
            ..Findings::default()
        };
        let mut csv = Vec::new();
        findings.write_csv(&mut csv).unwrap();
        assert_eq!(
            str::from_utf8(&csv).unwrap(),
            "a,b,c,d\n' =1+1,\"x,\"\"y\"\" \\u{1b}\",-1.5,\n"
        );
    }
}
