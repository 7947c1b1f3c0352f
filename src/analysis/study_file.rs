//! Reads every measured point of a file: its results, whichever tool wrote them, or the rows of a sweep
//! or a capacity search.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::metrics::{
    Backlog, Cause, Count, Estimate, Facts, Figure, GoodputLimits, JsonObject, OrInfinite,
    ReadError, RunResult, Stop, mask_facts, read_objects,
};
use crate::net::Secrets;
use crate::record::{Given, Pace, Rate, Tokens};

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
    /// Whether `predict` made the point, so that it is no measurement.
    pub is_predicted: bool,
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
    /// The command that made the study. A plain result has none.
    study: Option<String>,
    partial: bool,
    /// The study's settings, by flag. A flag that was swept has a list of values.
    spec: Option<Given>,
}

/// The settings that a study's file may have in three places: in a row, at the top level, or in
/// `spec`. A row has only the settings that differ between rows.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    label: Option<String>,
    model_id: Option<String>,
    backend: Option<String>,
    #[serde(alias = "max-concurrency")]
    max_concurrency: Option<Count>,
    #[serde(alias = "request-rate")]
    request_rate: Option<OrInfinite>,
    burstiness: Option<OrInfinite>,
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
    let mut points = Vec::new();
    for document in read_objects(path)? {
        document.check_schema(path)?;
        if let Some(results) = document.other_tools_results(path)? {
            let whole = |result| StoredPoint { result, ..StoredPoint::default() };
            points.extend(results.into_iter().map(whole));
            continue;
        }
        let study: Study = document.part("tokenwire").fields();
        let rows_key = match study.study.as_deref() {
            None => {
                let classes = document.rows("per_class").map(|entry| class_result(entry, path));
                let classes = classes.collect::<Result<_, _>>()?;
                let result = document.into_result(path)?;
                points.push(StoredPoint { result, classes, ..StoredPoint::default() });
                continue;
            }
            Some("sweep" | "predict") => "points",
            Some("capacity") => "trials",
            Some(_) => {
                let cause = "it holds the findings of neither a sweep nor a capacity search";
                return Err(ReadError::bad_result(path, cause));
            }
        };
        for entry in document.rows(rows_key) {
            let row: Row = entry.fields();
            if row.stage.as_deref().is_none_or(|stage| stage == "full") {
                let facts = facts_of_row(&entry, &document, &study);
                let result = entry.result_from_figures(facts, true, path)?;
                points.push(point_of_row(result, &entry, row, &study));
            }
        }
    }
    if points.is_empty() {
        return Err(ReadError::bad_result(path, "its study has no full run"));
    }
    Ok(points)
}

/// Reads an entry of `per_class`, which has the keys of a result and its own `cancelled`.
fn class_result(entry: JsonObject, path: &Path) -> Result<RunResult, ReadError> {
    let cancelled: Count = entry.value("cancelled");
    let mut result = entry.into_result(path)?;
    result.summary.counts.cancelled = cancelled.0;
    Ok(result)
}

/// The settings of the runs behind `entry`, which is a row of the study in `document`.
fn facts_of_row(entry: &JsonObject, document: &JsonObject, study: &Study) -> Facts {
    let mut own: Settings = entry.fields();
    // A trial's `load` is the rate or the concurrency, whichever the search varied.
    match document.keys["capacity_of"].as_str() {
        Some("request_rate") => own.request_rate = entry.value("load"),
        Some("max_concurrency") => own.max_concurrency = entry.value("load"),
        _ => {}
    }
    let top: Settings = document.fields();
    let given: Settings = document.part("tokenwire").part("spec").fields();
    let mut facts = entry.facts();
    facts.label = own.label.or(top.label).or(given.label);
    facts.model_id = own.model_id.or(top.model_id).unwrap_or_default();
    facts.backend = own.backend.or(top.backend).or(given.backend).unwrap_or_default();
    facts.dataset = document.value("dataset");
    let concurrency = own.max_concurrency.or(top.max_concurrency).or(given.max_concurrency);
    facts.max_concurrency = concurrency.map(|limit| limit.0 as usize);
    if let Some(OrInfinite(shape)) = own.burstiness.or(top.burstiness).or(given.burstiness) {
        facts.burstiness = shape;
    }
    if let Some(OrInfinite(Some(rate))) =
        own.request_rate.or(top.request_rate).or(given.request_rate)
        && rate > 0.0
        && !matches!(facts.pace, Pace::Ramp(_))
    {
        facts.pace = Pace::Rate(Rate(rate));
    }
    facts.spec = study.spec.clone();
    for (flag, value) in facts.spec.iter_mut().flatten().filter(|(_, value)| value.is_array()) {
        if let Some(swept) = entry.keys.get(flag.replace('-', "_")) {
            *value = swept.clone();
        }
    }
    facts.selection.goodput = facts.spec.as_ref().and_then(GoodputLimits::in_settings);
    // An older release may have written secrets that this one masks.
    mask_facts(&mut facts, &Secrets::default());
    facts
}

/// Completes `result`, which has the figures of `entry`, with what else the row says.
fn point_of_row(mut result: RunResult, entry: &JsonObject, row: Row, study: &Study) -> StoredPoint {
    result.summary.audit.causes.extend(row.client_limited.then_some(Cause::Recorded));
    result.stop = row.stopped_early.then_some(Stop::Decided);
    result.backlog = row.fell_behind.then_some(Backlog::Recorded);
    let repeats = row.repeats.unwrap_or(1).clamp(1, MOST_REPEATS);
    let (has_turns, counts) = (result.facts.is_multi_turn, &mut result.summary.counts);
    // A row has the sum of its repeats' requests, but the mean of their tokens.
    for tokens in [&mut counts.input_tokens, &mut counts.output_tokens] {
        *tokens = Tokens(tokens.0.saturating_mul(repeats));
    }
    // A row does not count its cancelled requests or its unsent turns. If the run could have had
    // any, assume as many as it had successes, so that the point is not judged too kindly.
    let spec = serde_json::json!(result.facts.spec);
    let classes = spec["class"].as_array().into_iter().flatten();
    let cancels = classes.chain([&spec]).any(|it| it["cancel-share"].as_f64() > Some(0.0));
    counts.cancelled = if cancels { counts.completed.max(1) } else { 0 };
    counts.unsent_turns = if has_turns { counts.completed } else { 0 };
    let samples_of_one_repeat =
        if has_turns { counts.samples } else { (counts.completed + counts.failed) / repeats };
    counts.samples = row.samples.map_or(samples_of_one_repeat, u64::from);
    result.facts.requests = row.unsent.map(|unsent| u64::from(unsent) + counts.samples);

    let keys = entry.keys.as_object().into_iter().flatten();
    let lengths = keys.filter(|(key, _)| key.ends_with("_len"));
    let interval = |(figure, _): (Figure, _)| {
        let bound = |end| entry.value::<OrInfinite>(&format!("{}_{end}", figure.key())).0;
        Some((figure, [bound("low")?, bound("high")?]))
    };
    StoredPoint {
        lengths: lengths.map(|(key, value)| (key.replace('_', "-"), value.to_string())).collect(),
        repeats,
        intervals: result.figures().filter(|_| repeats > 1).filter_map(interval).collect(),
        evidence: row.evidence,
        outcome: row.outcome,
        is_of_partial_study: study.partial,
        is_predicted: study.study.as_deref() == Some("predict"),
        classes: Vec::new(),
        result,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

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
