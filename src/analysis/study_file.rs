//! Reads every measured point of a file: its results, or the rows of a sweep or a capacity search.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::metrics::{
    Backlog, Documents, Estimate, Figure, ReadError, RunResult, Stop, bad_result, check_schema,
    documents, finite, result_of, stop_name, unreadable, whole, with_samples,
};
use crate::record::Tokens;
use crate::sys::text_file;

/// A larger number of repeats in a file is cut to this, since memory is taken for each repeat.
const MOST_REPEATS: u64 = 1_000_000;

/// One measured load: a whole result, a row of a sweep, or a trial of a capacity search.
#[derive(Default)]
pub struct StoredPoint {
    /// For a sweep's row, the figures are the means of its repeats, and the counts of requests and
    /// tokens are their sums.
    pub result: RunResult,
    /// The figures of each class of a mix. A study's row has none.
    pub classes: Vec<RunResult>,
    /// Each length flag that a sweep set, with its value, such as `("input-len", "128")`.
    pub lengths: Vec<(String, String)>,
    /// How many runs a study's row stands for. It is 0 for a whole result.
    pub repeats: u64,
    /// The 95% confidence interval of each figure, if there were several repeats.
    pub intervals: Vec<(Figure, [f64; 2])>,
    /// Each repeat's request counts and slowest requests, by which the point can be judged against
    /// any limits. It is null for a whole result, and in the studies of older releases.
    pub evidence: Value,
    /// The capacity search's ruling on this trial, as the file words it.
    pub outcome: Option<String>,
    /// Whether the study ended before it had made all its runs.
    pub is_of_partial_study: bool,
}

impl StoredPoint {
    pub fn interval(&self, figure: Figure) -> Option<[f64; 2]> {
        self.intervals.iter().find(|(own, _)| *own == figure).map(|(_, interval)| *interval)
    }

    /// An upper bound on how far one repeat's value of `figure` can lie above the mean of all repeats.
    ///
    /// The file has only the mean and its interval. For a given width of interval, the excess is
    /// greatest when one repeat is an outlier and all others are equal, so this assumes that case.
    pub fn excess_of_a_repeat(&self, figure: Figure) -> f64 {
        let from_schedule = figure.counted_from_schedule().and_then(|it| self.interval(it));
        let Some([low, high]) = from_schedule.or(self.interval(figure)) else { return 0.0 };
        let one_outlier = Vec::from_iter((0..self.repeats).map(|nth| f64::from(nth == 0)));
        let scale =
            Estimate::of_repeats(&one_outlier).map(|it| (1.0 - it.value) / (it.high - it.low));
        (scale.unwrap_or_default() * (high - low)).max(0.0)
    }
}

/// The `tokenwire` object of a study's findings.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Study {
    schema: Option<u64>,
    /// The command that made the study. A plain result has none.
    study: Option<String>,
    partial: bool,
    /// The study's settings, by flag. A flag that was swept has a list of values.
    spec: Option<Map<String, Value>>,
}

/// The keys of a study's row that are neither figures nor swept flags.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Row {
    /// The stage of a capacity trial. Only a `full` trial is long enough to be a point.
    stage: Option<String>,
    outcome: Option<String>,
    /// A capacity search stops a trial on purpose once the trial has missed its goal.
    stopped_early: bool,
    repeats: Option<u64>,
    /// How many prompts or sessions the first repeat began.
    samples: Option<u32>,
    unsent: Option<u32>,
    client_limited: bool,
    fell_behind: bool,
    evidence: Value,
}

/// Returns the points of every result and study in the file, or an error if there are none.
pub fn read_points(path: &Path) -> Result<Vec<StoredPoint>, ReadError> {
    let text = text_file::open_text(path).map_err(unreadable(path))?;
    let Documents { earlier, last, .. } = documents(text, path, true)?;
    let mut points = Vec::new();
    for document in earlier.into_iter().chain([last]) {
        let study: Study = document.tokenwire_fields();
        check_schema(path, study.schema)?;
        let rows_key = match study.study.as_deref() {
            None => {
                let classes = document.rows("per_class").map(|it| class_result(&it.keys, path));
                let classes = classes.collect::<Result<_, _>>()?;
                let result = with_samples(document, path)?;
                points.push(StoredPoint { result, classes, ..StoredPoint::default() });
                continue;
            }
            Some("sweep") => "points",
            Some("capacity") => "trials",
            Some(_) => {
                let cause = "it holds the findings of neither a sweep nor a capacity search";
                return Err(bad_result(path, cause));
            }
        };
        for entry in document.rows(rows_key) {
            let row: Row = entry.fields();
            if row.stage.as_deref().is_none_or(|stage| stage == "full") {
                let keys = result_keys(entry.keys, &row, &document.keys, &study);
                points.push(point_of_row(&keys, row, &study, path)?);
            }
        }
    }
    if points.is_empty() { Err(bad_result(path, "its study has no full run")) } else { Ok(points) }
}

/// Reads an entry of `per_class`, which has the keys of a result and its own `cancelled`.
fn class_result(keys: &Value, path: &Path) -> Result<RunResult, ReadError> {
    let mut result = result_of(keys, 0, path)?;
    result.summary.counts.cancelled = whole(&keys["cancelled"]).unwrap_or_default();
    Ok(result)
}

/// Completes a row's `keys`, which must be an object, so that they can be read as a result.
///
/// A row has its figures under a result's keys, but only the settings that differ between rows. The
/// other settings come from the study's `top_level` keys or from its `spec`.
fn result_keys(mut keys: Value, row: &Row, top_level: &Value, study: &Study) -> Value {
    let mut spec = study.spec.clone();
    for (flag, value) in spec.iter_mut().flatten().filter(|(_, value)| value.is_array()) {
        if let Some(swept) = keys.get(flag.replace('-', "_")) {
            *value = swept.clone();
        }
    }
    let spec = json!(spec);
    // A trial's `load` is the rate or the concurrency, whichever the search varied.
    if let Some(load) = top_level["capacity_of"].as_str() {
        keys[load] = keys["load"].clone();
    }
    for key in ["label", "model_id", "backend", "max_concurrency", "request_rate", "burstiness"] {
        let candidates = [&keys[key], &top_level[key], &spec[key.replace('_', "-")]];
        let found = candidates.into_iter().find(|it| !it.is_null()).cloned();
        if let Some(value) = found {
            keys[key] = value;
        }
    }
    keys["tokenwire"] = json!({
        "client_limited": row.client_limited,
        "stopped": row.stopped_early.then(|| stop_name(&Stop::Decided)),
        "dataset": top_level["dataset"],
        "spec": spec,
    });
    keys
}

/// `keys` are the row's [`result_keys`].
fn point_of_row(
    keys: &Value,
    row: Row,
    study: &Study,
    path: &Path,
) -> Result<StoredPoint, ReadError> {
    let mut result = result_of(keys, 0, path)?;
    result.backlog = row.fell_behind.then_some(Backlog::Recorded);
    let repeats = row.repeats.unwrap_or(1).clamp(1, MOST_REPEATS);
    let (has_turns, counts) = (result.facts.is_multi_turn, &mut result.summary.counts);
    // A row has the sum of its repeats' requests, but the mean of their tokens.
    for tokens in [&mut counts.input_tokens, &mut counts.output_tokens] {
        *tokens = Tokens(tokens.0.saturating_mul(repeats));
    }
    // A row does not count its cancelled requests or its unsent turns. If the run could have had
    // any, assume as many as it had successes, so that the point is not judged too kindly.
    let spec = &keys["tokenwire"]["spec"];
    let classes = spec["class"].as_array().into_iter().flatten();
    let cancels = classes.chain([spec]).any(|it| it["cancel-share"].as_f64() > Some(0.0));
    counts.cancelled = if cancels { counts.completed.max(1) } else { 0 };
    counts.unsent_turns = if has_turns { counts.completed } else { 0 };
    let samples_of_one_repeat =
        if has_turns { counts.samples } else { (counts.completed + counts.failed) / repeats };
    counts.samples = row.samples.map_or(samples_of_one_repeat, u64::from);
    result.facts.requests = row.unsent.map(|unsent| u64::from(unsent) + counts.samples);

    let lengths = keys.as_object().into_iter().flatten().filter(|(key, _)| key.ends_with("_len"));
    let interval = |(figure, _): (Figure, _)| {
        let [low, high] =
            ["low", "high"].map(|end| finite(&keys[format!("{}_{end}", figure.key())]));
        Some((figure, [low?, high?]))
    };
    Ok(StoredPoint {
        lengths: lengths.map(|(key, value)| (key.replace('_', "-"), value.to_string())).collect(),
        repeats,
        intervals: result.figures().filter(|_| repeats > 1).filter_map(interval).collect(),
        evidence: row.evidence,
        outcome: row.outcome,
        is_of_partial_study: study.partial,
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
        let file = tempfile::NamedTempFile::new().unwrap();
        let study = json!({ "tokenwire": { "study": "sweep" }, "points": [row] });
        std::fs::write(&file, study.to_string()).unwrap();
        let point = read_points(file.path()).unwrap().remove(0);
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
