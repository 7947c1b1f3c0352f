//! Turns one JSON object of a file into a [`RunResult`].

use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::columns::Columns;
use super::other_tools::guidellm::Benchmark;
use super::other_tools::{aiperf, guidellm, side_file_error};
use super::run_section::{FailureEntry, RunSection};
use super::sections::Settings;
use super::values::{as_count, as_finite, lenient};
use crate::metrics::audit::{Cause, Shortfall};
use crate::metrics::counts::{Counts, FailureGroup};
use crate::metrics::facts::{Facts, mask_facts};
use crate::metrics::figure::{Figure, Total};
use crate::metrics::latency::Backlog;
use crate::metrics::limits::GoodputLimits;
use crate::metrics::read_error::{ReadError, check_schema};
use crate::metrics::result::{RunResult, Source, Stop};
use crate::net::Secrets;
use crate::record::{ConcernKind, Failure, FailureKind, Nanos, Pace, Rate, Tokens};

/// One JSON object of a file: a result, the findings of a study, or a part of either.
#[derive(Default)]
pub struct JsonObject {
    /// An object with the scalar values, and with the few lists and objects that readers need.
    /// Other lists and objects are null.
    pub keys: Value,
    pub(super) columns: Columns,
    /// The benchmarks, if GuideLLM wrote the object.
    pub(super) benchmarks: Option<Vec<Benchmark>>,
}

impl JsonObject {
    /// Reads a struct from the keys. A value of the wrong type leaves its field's default.
    pub fn fields<T: DeserializeOwned + Default>(&self) -> T {
        lenient(&self.keys)
    }

    /// The value under `key`, or the default if it is missing or has another type.
    pub fn value<T: DeserializeOwned + Default>(&self, key: &str) -> T {
        T::deserialize(&self.keys[key]).unwrap_or_default()
    }

    /// The object under `key`. It has no keys if there is no such object.
    pub fn part(&self, key: &str) -> Self {
        Self { keys: self.keys[key].clone(), ..Self::default() }
    }

    /// Each object in the list under `key`, such as the rows of a study.
    pub fn rows(&self, key: &str) -> impl Iterator<Item = Self> {
        let rows = self.keys[key].as_array().into_iter().flatten().filter(|row| row.is_object());
        rows.map(|row| Self { keys: row.clone(), ..Self::default() })
    }

    /// Refuses a document whose format is newer than this release.
    pub fn check_schema(&self, path: &Path) -> Result<(), ReadError> {
        check_schema(path, self.keys["tokenwire"]["schema"].as_u64())
    }

    /// The results in the document if GuideLLM or AIPerf wrote it, and otherwise `None`.
    pub fn other_tools_results(&self, path: &Path) -> Result<Option<Vec<RunResult>>, ReadError> {
        let (tool, results) = match &self.benchmarks {
            _ if self.keys.get("completed").is_some() => return Ok(None),
            Some(benchmarks) => ("GuideLLM", guidellm::results(benchmarks, &self.keys)),
            None if aiperf::wrote(&self.keys) => {
                ("AIPerf", aiperf::result(&self.keys, path).map(|result| vec![result]))
            }
            None => return Ok(None),
        };
        let unknown = |cause| ReadError::UnknownLayout { path: path.to_owned(), tool, cause };
        let mut results =
            results.map_err(|cause| side_file_error(path).unwrap_or_else(|| unknown(cause)))?;
        for result in &mut results {
            result.summary.audit.shortfall = too_few_samples(result);
        }
        Ok(Some(results))
    }

    /// The result that the document holds, with the samples from its per-request arrays. `path` is
    /// used only in error messages.
    pub fn into_result(self, path: &Path) -> Result<RunResult, ReadError> {
        let run: RunSection = lenient(&self.keys["tokenwire"]);
        let mut facts = Facts {
            version: run.version.clone(),
            command: run.command.clone(),
            spec: run.spec.clone(),
            dataset: run.dataset.clone(),
            seed: run.seed,
            text_seed: run.text_seed,
            pool_capacity: run.pool_capacity,
            threads: run.threads,
            shard: run.shard,
            metadata: self.metadata(),
            ..self.facts()
        };
        facts.selection.goodput = run.spec.as_ref().and_then(GoodputLimits::in_settings);
        // An older release may have written secrets that this one masks.
        let secrets = mask_facts(&mut facts, &Secrets::default());
        let mut result =
            self.result_from_figures(facts, !self.keys["tokenwire"].is_null(), path)?;
        self.check_schema(path)?;
        add_run_section(&mut result, run, &secrets);
        self.columns.add_to(&mut result.summary);
        // A null under this key means that the load was reached. Only a missing key leaves that open.
        if self.keys["tokenwire"].get("load_shortfall").is_none() {
            result.summary.audit.shortfall = too_few_samples(&result);
        }
        Ok(result)
    }

    /// The `--metadata` pairs. A result has them among its own keys, as the only other texts.
    fn metadata(&self) -> Vec<(String, String)> {
        let entries = self.keys.as_object().into_iter().flatten();
        let others = entries.filter(|(key, _)| !Settings::TEXT_KEYS.contains(&key.as_str()));
        others.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect()
    }

    /// The settings that the document has under vLLM's keys, such as `request_rate`.
    pub fn facts(&self) -> Facts {
        let settings: Settings = self.fields();
        let pace = match (settings.ramp(), settings.request_rate.0) {
            (Some(ramp), _) => Pace::Ramp(ramp),
            (_, Some(rate)) if rate > 0.0 => Pace::Rate(Rate(rate)),
            // Only a run with a schedule has this figure, and a schedule without a rate is a trace.
            _ if self.keys.get(Total::AchievedRequestRate.to_string()).is_some() => Pace::Trace,
            _ => Pace::Unpaced,
        };
        Facts {
            label: settings.label,
            backend: settings.backend,
            model_id: settings.model_id,
            tokenizer_id: settings.tokenizer_id,
            num_prompts: settings.num_prompts,
            pace,
            burstiness: settings.burstiness.0,
            max_concurrency: settings.max_concurrency.map(|limit| limit.0 as usize),
            ..Facts::default()
        }
    }

    /// A result with `facts`, and with the figures and counts that the document has under flat keys
    /// such as `mean_ttft_ms`. `is_ours` says that tokenwire measured them.
    pub fn result_from_figures(
        &self,
        facts: Facts,
        is_ours: bool,
        path: &Path,
    ) -> Result<RunResult, ReadError> {
        let count = |total: Total| as_count(&self.keys[total.to_string()]);
        let completed = count(Total::Completed)
            .ok_or_else(|| no_result(path, "it has no number under `completed`"))?;
        let mut result = RunResult { source: Source::OwnResult, facts, ..RunResult::default() };
        result.summary.figures = figures(&self.keys, is_ours);
        result.facts.is_multi_turn = result.total(Total::Sessions).is_some();
        let total = |total| result.total(total).unwrap_or_default();
        let duration = Nanos::from_secs_f64(total(Total::Duration));
        // SGLang, and vLLM in older releases, do not count their failures.
        let sent = as_count(&self.keys["num_prompts"]).unwrap_or(self.columns.requests() as u64);
        result.summary.counts = Counts {
            completed,
            failed: count(Total::Failed).unwrap_or(sent.saturating_sub(completed)),
            input_tokens: Tokens(total(Total::InputTokens) as u64),
            output_tokens: Tokens(total(Total::OutputTokens) as u64),
            ..Counts::default()
        };
        result.summary.duration = duration;
        result.summary.counts.samples = samples_begun(&result);
        result.summary.audit.has_figures = completed > 0;
        Ok(result)
    }
}

/// The error for a file that holds no result. It names the right file, if that is known.
pub(super) fn no_result(path: &Path, cause: &str) -> ReadError {
    side_file_error(path).unwrap_or_else(|| ReadError::bad_result(path, cause))
}

/// Detects a closed loop that had fewer prompts than slots. No other shortfall shows in the counts.
fn too_few_samples(result: &RunResult) -> Option<Shortfall> {
    let (facts, sent) = (&result.facts, result.counts().samples);
    let is_whole_closed_loop = !facts.is_scheduled() && facts.shard.is_none();
    let asked = facts.max_concurrency.filter(|_| is_whole_closed_loop)? as u64;
    (sent < asked).then_some(Shortfall::TooFewSamples { asked, sent })
}

/// How many prompts or sessions the run began.
fn samples_begun(result: &RunResult) -> u64 {
    let (facts, requests) = (&result.facts, result.counts().requests());
    let asked = facts.num_prompts.and_then(|count| u64::try_from(count).ok());
    match result.total(Total::Sessions) {
        None => requests,
        // A mix may have plain prompts beside its sessions.
        Some(_) if facts.dataset == "mix" => {
            asked.filter(|it| *it > 0).unwrap_or(requests).min(requests)
        }
        Some(sessions) => (sessions as u64).min(requests),
    }
}

/// The figures under flat keys such as `mean_ttft_ms`, in the order of the file.
fn figures(keys: &Value, is_ours: bool) -> Vec<(Figure, Option<f64>)> {
    let mut figures = Vec::new();
    // A string is a setting or a `--metadata` pair, even under a figure's key.
    for (key, value) in
        keys.as_object().into_iter().flatten().filter(|(_, value)| !value.is_string())
    {
        // SGLang has its own names for the total throughput and for E2EL.
        let key = match key.as_str() {
            _ if is_ours => key.clone(),
            "total_throughput" => Total::TokenThroughput.to_string(),
            _ => key.replace("_e2e_latency_", "_e2el_"),
        };
        let is_new =
            |figure: &Figure| figure.key() == key && figures.iter().all(|(own, _)| own != figure);
        let Some(figure) = Figure::named(&key).filter(is_new) else { continue };
        // Other tools write 0 for a statistic that has no samples.
        let is_real = |value: &f64| is_ours || *value != 0.0 || !matches!(figure, Figure::Of(..));
        figures.push((figure, as_finite(value).filter(is_real)));
    }
    // No figure can be negative. If a statistic is, the others of its metric are not trusted either.
    let negative = figures.iter().filter(|(_, value)| value.is_some_and(|value| value < 0.0));
    let negative = Vec::from_iter(negative.map(|(figure, _)| *figure));
    for (figure, value) in &mut figures {
        let is_related =
            |it: &Figure| it == figure || (it.metric().is_some() && it.metric() == figure.metric());
        value.take_if(|_| negative.iter().any(is_related));
    }
    figures
}

/// Adds what the `tokenwire` object says about how the run went, so that the result gets its
/// verdict and its notes back.
fn add_run_section(result: &mut RunResult, run: RunSection, secrets: &Secrets) {
    let (counts, audit) = (&mut result.summary.counts, &mut result.summary.audit);
    counts.interrupted = run.interrupted.0;
    counts.cancelled = run.cancelled.0;
    counts.unsent_turns = run.unsent_turns.0;
    for FailureEntry { class, count, messages } in &run.failures {
        let messages = messages.iter().map(|message| secrets.clean_message(message)).collect();
        let group = FailureGroup { count: count.0, messages };
        counts.failures.extend(class.map(|class| (class, group)));
    }
    audit.clock = run.clock;
    audit.causes.extend((run.client_limited == Some(true)).then_some(Cause::Recorded));
    audit.shortfall = run.load_shortfall;
    let fell_behind = run.concerns.iter().any(|it| it["kind"] == json!(ConcernKind::FellBehind));
    result.backlog = fell_behind.then_some(Backlog::Recorded);
    result.stop = stop(&run, counts);
    result.notes = run.notes;
    result.source = run.client_limited.map_or(Source::ForeignResult, |_| Source::OwnResult);
    // Interrupted and cancelled requests were begun too.
    result.summary.counts.samples = samples_begun(result);
    result.facts.requests = (run.unsent.0 > 0).then(|| run.unsent.0 + result.counts().samples);
}

/// Why the run ended early, if it did. A result names only the kind of stop, so the most common
/// failure stands in for the one that stopped the run.
fn stop(run: &RunSection, counts: &Counts) -> Option<Stop> {
    let most_common = counts.failures.iter().max_by_key(|(_, group)| group.count);
    let failure = most_common.map_or(Failure::new(FailureKind::Connect, ""), |(class, group)| {
        Failure { class: *class, message: group.messages.first().cloned().unwrap_or_default() }
    });
    let stops = [
        Stop::Interrupted,
        Stop::Unreachable { origin: String::new(), failure: failure.clone() },
        Stop::AllFailed(failure),
        Stop::Broken(String::new()),
        Stop::Decided,
    ];
    let named = stops.into_iter().find(|stop| run.stopped.as_deref() == Some(stop.as_ref()));
    named.or(run.partial.then_some(Stop::Incomplete))
}
