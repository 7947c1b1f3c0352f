//! Reads every measured point of a file: its results, or the rows of a sweep or a capacity search.

use std::path::Path;

use serde_json::{Value, json};

use super::read::{bad_result, documents, result_of, whole};
use super::stream::{Documents, finite};
use crate::formats::ReadError;
use crate::formats::read_error::{check_schema, unreadable};
use crate::model::{RunResult, Tokens};
use crate::sys::text_file;

#[derive(Default)]
pub struct StoredPoint {
    /// A sweep's has the means of its repeats, and the sums of their counts.
    pub result: RunResult,
    /// The lengths that a sweep set, by flag.
    pub lengths: Vec<(String, String)>,
    /// The 95% interval of the output throughput, if there were repeats.
    pub interval: Option<[f64; 2]>,
}

pub fn read_points(path: &Path) -> Result<Vec<StoredPoint>, ReadError> {
    let text = text_file::open_text(path).map_err(unreadable(path))?;
    let Documents { earlier, last, .. } = documents(text, path, true)?;
    let mut points = Vec::new();
    for keys in earlier.into_iter().chain([last.keys]).map(Value::Object) {
        check_schema(path, keys["tokenwire"]["schema"].as_u64())?;
        let rows = match keys["tokenwire"]["study"].as_str() {
            None => {
                points.push(StoredPoint {
                    result: result_of(&keys, 0, path)?,
                    ..StoredPoint::default()
                });
                continue;
            }
            Some("sweep") => &keys["points"],
            Some("capacity") => &keys["trials"],
            Some(_) => {
                return Err(bad_result(
                    path,
                    "it holds the findings of neither a sweep nor a capacity search",
                ));
            }
        };
        let is_whole = |row: &&Value| {
            row.is_object() && row["stage"].as_str().is_none_or(|stage| stage == "full")
        };
        for row in rows.as_array().into_iter().flatten().filter(is_whole) {
            points.push(of_row(row, &keys, path)?);
        }
    }
    if points.is_empty() { Err(bad_result(path, "its study has no full run")) } else { Ok(points) }
}

/// `row` is an object.
fn of_row(row: &Value, study: &Value, path: &Path) -> Result<StoredPoint, ReadError> {
    let (mut keys, spec) = (row.clone(), &study["tokenwire"]["spec"]);
    if let Some(load) = study["capacity_of"].as_str() {
        keys[load] = row["load"].clone();
    }
    for key in ["label", "model_id", "backend", "max_concurrency", "request_rate"] {
        let found = [&keys[key], &study[key], &spec[key.replace('_', "-")]]
            .into_iter()
            .find(|it| !it.is_null());
        keys[key] = found.cloned().unwrap_or_default();
    }
    keys["tokenwire"] = json!({
        "client_limited": row["client_limited"] == true,
        "partial": row["stopped_early"],
        "dataset": study["dataset"],
        "spec": spec,
    });
    let mut result = result_of(&keys, 0, path)?;
    let (counts, repeats) = (&mut result.summary.counts, whole(&row["repeats"]).unwrap_or(1));
    for tokens in [&mut counts.input_tokens, &mut counts.output_tokens] {
        *tokens = Tokens(tokens.0.saturating_mul(repeats));
    }
    let lengths = row.as_object().into_iter().flatten().filter(|(key, _)| key.ends_with("_len"));
    let [low, high] =
        ["output_throughput_low", "output_throughput_high"].map(|key| finite(&row[key]));
    Ok(StoredPoint {
        result,
        lengths: lengths.map(|(key, value)| (key.replace('_', "-"), value.to_string())).collect(),
        interval: low.zip(high).map(<[f64; 2]>::from),
    })
}
