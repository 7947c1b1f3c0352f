//! Rows as CSV, for spreadsheets.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::{Map, Value};

use super::text::printable;

/// Writes a column for each JSON key that any of the rows has, except the keys in `omitted`.
pub fn write_csv(rows: &[impl Serialize], omitted: &[&str], out: &mut dyn Write) -> io::Result<()> {
    let rows: Vec<Map<String, Value>> = serde_json::from_value(serde_json::to_value(rows)?)?;
    let keys = rows.iter().flat_map(Map::keys).filter(|key| !omitted.contains(&key.as_str()));
    // The map keeps each key once, in the order of first appearance.
    let header: Map<_, _> = keys.map(|key| (key.clone(), Value::Null)).collect();
    let mut csv = csv::Writer::from_writer(out);
    csv.write_record(header.keys())?;
    for row in &rows {
        csv.write_record(header.keys().map(|key| cell(row.get(key).unwrap_or(&Value::Null))))?;
    }
    csv.flush()
}

/// Text that begins like a formula gets a quote before it, since a spreadsheet would run it.
fn cell(value: &Value) -> String {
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
        let row = json!({ "a": " =1+1", "b": "x,\"y\"\n\u{1b}", "c": -1.5, "d": null, "e": 1 });
        let mut csv = Vec::new();
        write_csv(&[row], &["e"], &mut csv).unwrap();
        assert_eq!(
            str::from_utf8(&csv).unwrap(),
            "a,b,c,d\n' =1+1,\"x,\"\"y\"\" \\u{1b}\",-1.5,\n"
        );
    }
}
