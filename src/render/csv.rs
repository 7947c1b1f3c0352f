//! A study's rows as CSV.

use std::io::{self, Write};

use serde_json::Value;

use super::findings::{Findings, Row};
use super::text::printable;

impl Findings {
    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        // The evidence is for `chart`, and is too long for a cell.
        let keys = self.rows.iter().flat_map(Row::keys).filter(|key| *key != "evidence");
        let all: Row = keys.map(|key| (key.clone(), Value::Null)).collect();
        let mut csv = csv::Writer::from_writer(out);
        csv.write_record(all.keys())?;
        for row in &self.rows {
            csv.write_record(all.keys().map(|key| csv_cell(row.get(key).unwrap_or(&Value::Null))))?;
        }
        csv.flush()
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

#[cfg(test)]
mod tests {
    use serde_json::json;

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
