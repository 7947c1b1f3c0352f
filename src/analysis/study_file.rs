//! Reads every measured point of a file: its results, or the rows of a sweep or a capacity search.

use std::path::Path;

use serde_json::{Map, Value, json};

use crate::metrics::{
    Backlog, Documents, Estimate, Figure, ReadError, RunResult, Stop, Total, bad_result,
    check_schema, documents, finite, result_of, stop_name, unreadable, whole, with_samples,
};
use crate::record::Tokens;
use crate::sys::text_file;

/// No sweep has more repeats than this, whatever its file says.
const MOST_REPEATS: u64 = 1_000_000;

#[derive(Default)]
pub struct StoredPoint {
    /// A sweep's has the means of its repeats, and the sums of their counts of requests and tokens.
    pub result: RunResult,
    /// The figures of each class of a mix, which only a whole result has.
    pub classes: Vec<RunResult>,
    /// The lengths that a sweep set, by flag.
    pub lengths: Vec<(String, String)>,
    pub repeats: u64,
    /// The 95% interval of each figure, if there were repeats.
    pub intervals: Vec<(Figure, [f64; 2])>,
    /// What a study saved for the judge on each repeat. Null in a result, and in older studies.
    pub evidence: Value,
    /// What a capacity search ruled on this trial.
    pub outcome: Option<String>,
    /// Its study ended before it had made all its runs.
    pub is_of_partial_study: bool,
}

impl StoredPoint {
    pub fn interval(&self, figure: Figure) -> Option<[f64; 2]> {
        self.intervals.iter().find(|(own, _)| *own == figure).map(|(_, interval)| *interval)
    }

    /// By how much one repeat's figure can exceed the mean of all. The excess is greatest if the
    /// other repeats are alike, so the width of the interval is scaled as in that case.
    pub fn excess_of_a_repeat(&self, figure: Figure) -> f64 {
        let whole = figure.counted_from_schedule().and_then(|it| self.interval(it));
        let Some([low, high]) = whole.or(self.interval(figure)) else { return 0.0 };
        let one_outlier = Vec::from_iter((0..self.repeats).map(|nth| f64::from(nth == 0)));
        let scale =
            Estimate::of_repeats(&one_outlier).map(|it| (1.0 - it.value) / (it.high - it.low));
        (scale.unwrap_or_default() * (high - low)).max(0.0)
    }
}

pub fn read_points(path: &Path) -> Result<Vec<StoredPoint>, ReadError> {
    let text = text_file::open_text(path).map_err(unreadable(path))?;
    let Documents { earlier, last, .. } = documents(text, path, true)?;
    let mut points = Vec::new();
    for document in earlier.into_iter().chain([last]) {
        let keys = Value::Object(document.keys);
        check_schema(path, keys["tokenwire"]["schema"].as_u64())?;
        let rows = match keys["tokenwire"]["study"].as_str() {
            None => {
                let classes = keys["per_class"].as_array().into_iter().flatten();
                points.push(StoredPoint {
                    result: with_samples(&keys, document.columns, path)?,
                    classes: classes.map(|it| of_class(it, path)).collect::<Result<_, _>>()?,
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

fn of_class(keys: &Value, path: &Path) -> Result<RunResult, ReadError> {
    let mut result = result_of(keys, 0, path)?;
    result.summary.counts.cancelled = whole(&keys["cancelled"]).unwrap_or_default();
    Ok(result)
}

/// The study's settings, with the row's own value in place of each list that it swept.
fn spec_of(row: &Value, study: &Value) -> Option<Map<String, Value>> {
    let own = |(name, value): (&String, &Value)| {
        let swept = row.get(name.replace('-', "_")).filter(|_| value.is_array());
        (name.clone(), swept.unwrap_or(value).clone())
    };
    Some(study["tokenwire"]["spec"].as_object()?.iter().map(own).collect())
}

/// `row` is an object.
fn of_row(row: &Value, study: &Value, path: &Path) -> Result<StoredPoint, ReadError> {
    let (mut keys, spec) = (row.clone(), json!(spec_of(row, study)));
    if let Some(load) = study["capacity_of"].as_str() {
        keys[load] = row["load"].clone();
    }
    for key in ["label", "model_id", "backend", "max_concurrency", "request_rate", "burstiness"] {
        let found = [&keys[key], &study[key], &spec[key.replace('_', "-")]]
            .into_iter()
            .find(|it| !it.is_null());
        if let Some(value) = found.cloned() {
            keys[key] = value;
        }
    }
    let classes = spec["class"].as_array().into_iter().flatten();
    let cancels = classes.chain([&spec]).any(|it| it["cancel-share"].as_f64() > Some(0.0));
    keys["tokenwire"] = json!({
        "client_limited": row["client_limited"] == true,
        // A capacity search stops a trial on purpose once it has missed.
        "stopped": (row["stopped_early"] == true).then(|| stop_name(&Stop::Decided)),
        "dataset": study["dataset"],
        "spec": spec,
    });
    let mut result = result_of(&keys, 0, path)?;
    result.backlog = (row["fell_behind"] == true).then_some(Backlog::Recorded);
    let repeats = whole(&row["repeats"]).unwrap_or(1).clamp(1, MOST_REPEATS);
    let (has_turns, counts) = (result.total(Total::Sessions).is_some(), &mut result.summary.counts);
    for tokens in [&mut counts.input_tokens, &mut counts.output_tokens] {
        *tokens = Tokens(tokens.0.saturating_mul(repeats));
    }
    // A row does not count its cancelled requests or its lost turns, so there may be any number.
    counts.cancelled = if cancels { counts.completed.max(1) } else { 0 };
    counts.unsent_turns = if has_turns { counts.completed } else { 0 };
    let one_repeats =
        if has_turns { counts.samples } else { (counts.completed + counts.failed) / repeats };
    counts.samples = whole(&row["samples"]).unwrap_or(one_repeats);
    result.facts.requests = whole(&row["unsent"]).map(|unsent| unsent + counts.samples);

    let lengths = row.as_object().into_iter().flatten().filter(|(key, _)| key.ends_with("_len"));
    let interval = |(figure, _): (Figure, _)| {
        let [low, high] =
            ["low", "high"].map(|end| finite(&row[format!("{}_{end}", figure.key())]));
        Some((figure, [low?, high?]))
    };
    Ok(StoredPoint {
        lengths: lengths.map(|(key, value)| (key.replace('_', "-"), value.to_string())).collect(),
        repeats,
        intervals: result.figures().filter(|_| repeats > 1).filter_map(interval).collect(),
        evidence: keys["evidence"].take(),
        outcome: row["outcome"].as_str().map(str::to_owned),
        is_of_partial_study: study["tokenwire"]["partial"] == true,
        classes: Vec::new(),
        result,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::verdict_of_runs;
    use crate::record::ConcernKind;

    fn concerns_of(row: &Value) -> Vec<ConcernKind> {
        let point = of_row(row, &Value::Null, Path::new("study.json")).unwrap();
        let verdict = verdict_of_runs([(String::new(), &point.result)]);
        verdict.concerns().iter().map(|concern| concern.kind).collect()
    }

    #[test]
    fn a_row_has_the_concerns_that_its_study_had() {
        assert_eq!(concerns_of(&json!({ "completed": 9, "stopped_early": true })), []);
        let overloaded = json!({ "completed": 9, "request_rate": 40, "fell_behind": true });
        assert_eq!(concerns_of(&overloaded), [ConcernKind::FellBehind]);
    }
}
