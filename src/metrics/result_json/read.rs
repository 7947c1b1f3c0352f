//! Reads a result that vLLM, SGLang or any release of tokenwire wrote.

use std::io::Read;
use std::path::Path;

use serde_json::{Value, json};

use super::run_section::{FailureEntry, RunSection, stop_name};
use super::sections::Settings;
use super::stream::{Document, Documents};
use super::values::{finite, lenient, whole};
use crate::metrics::audit::{Cause, Shortfall};
use crate::metrics::counts::{Counts, FailureGroup};
use crate::metrics::facts::{Facts, mask_facts};
use crate::metrics::figure::{Figure, Total};
use crate::metrics::latency::Backlog;
use crate::metrics::limits;
use crate::metrics::read_error::{ReadError, check_schema, unreadable};
use crate::metrics::result::{RunResult, Source, Stop};
use crate::metrics::selection::{GoodputLimits, Selection};
use crate::net::Secrets;
use crate::record::{ConcernKind, Failure, FailureKind, Nanos, Pace, Rate, Tokens, with_kinds};
use crate::sys::text_file;

/// Returns the file's last result, and the number of results in the file.
pub fn read_result(path: &Path) -> Result<(RunResult, usize), ReadError> {
    read_text(text_file::open_text(path).map_err(unreadable(path))?, path)
}

/// Does the work of [`read_result`]. `path` is used only in error messages.
pub fn read_text(text: impl Read, path: &Path) -> Result<(RunResult, usize), ReadError> {
    let Documents { last, count, .. } = documents(text, path, false)?;
    if last.tokenwire_fields::<RunSection>().study.is_some() {
        let cause = "it holds a study's findings, whose runs are in the folder beside it";
        return Err(bad_result(path, cause));
    }
    Ok((with_samples(last, path)?, count))
}

/// Parses `text`. All documents but the last are dropped, unless `keeps_earlier` is set.
pub fn documents(
    text: impl Read,
    path: &Path,
    keeps_earlier: bool,
) -> Result<Documents, ReadError> {
    Documents::read(text, keeps_earlier).map_err(|error| match error.is_io() {
        true => unreadable(path)(error.into()),
        false => bad_result(path, &error.to_string()),
    })
}

pub fn bad_result(path: &Path, cause: &str) -> ReadError {
    ReadError::BadResult { path: path.to_owned(), cause: cause.to_owned() }
}

/// The result that a document holds, with the samples from its per-request arrays.
pub fn with_samples(document: Document, path: &Path) -> Result<RunResult, ReadError> {
    let Document { keys, columns } = document;
    let mut result = result_of(&keys, columns.requests() as u64, path)?;
    columns.add_to(&mut result.summary);
    // A null under this key means that the load was reached. Only a missing key leaves that open.
    if keys["tokenwire"].get("load_shortfall").is_none() {
        result.summary.audit.shortfall = too_few_samples(&result);
    }
    Ok(result)
}

/// Detects a closed loop that had fewer prompts than slots. No other shortfall shows in the counts.
fn too_few_samples(result: &RunResult) -> Option<Shortfall> {
    let (facts, sent) = (&result.facts, result.counts().samples);
    let is_whole_closed_loop = !facts.is_scheduled() && facts.shard.is_none();
    let asked = facts.max_concurrency.filter(|_| is_whole_closed_loop)? as u64;
    (sent < asked).then_some(Shortfall::TooFewSamples { asked, sent })
}

/// The result that `keys` describe, without samples. `listed` is the length of the result's
/// per-request arrays, or 0 if it has none.
pub fn result_of(keys: &Value, listed: u64, path: &Path) -> Result<RunResult, ReadError> {
    let run: RunSection = lenient(&keys["tokenwire"]);
    let count = |total: Total| whole(&keys[total.to_string()]);
    let completed = count(Total::Completed)
        .ok_or_else(|| bad_result(path, "it has no number under `completed`"))?;
    check_schema(path, run.schema)?;

    let source = run.client_limited.map_or(Source::ForeignResult, |_| Source::OwnResult);
    let mut result = RunResult { source, facts: facts(keys, &run), ..RunResult::default() };
    result.summary.figures = figures(keys);
    result.facts.is_multi_turn = result.total(Total::Sessions).is_some();
    let total = |total| result.total(total).unwrap_or_default();
    let duration = Nanos::from_secs_f64(total(Total::Duration));
    // SGLang, and vLLM in older releases, do not count their failures.
    let sent = whole(&keys["num_prompts"]).unwrap_or(listed);
    result.summary.counts = Counts {
        completed,
        failed: count(Total::Failed).unwrap_or(sent.saturating_sub(completed)),
        interrupted: run.interrupted.0,
        cancelled: run.cancelled.0,
        unsent_turns: run.unsent_turns.0,
        input_tokens: Tokens(total(Total::InputTokens) as u64),
        output_tokens: Tokens(total(Total::OutputTokens) as u64),
        ..Counts::default()
    };
    result.summary.duration = duration;
    result.summary.counts.samples = samples_begun(&result);
    result.facts.requests = (run.unsent.0 > 0).then(|| run.unsent.0 + result.counts().samples);
    // An older release may have written secrets that this one masks.
    let secrets = mask_facts(&mut result.facts, &Secrets::default());
    add_concerns(&mut result, run, &secrets);
    Ok(result)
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
fn figures(keys: &Value) -> Vec<(Figure, Option<f64>)> {
    let is_ours = !keys["tokenwire"].is_null();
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
        figures.push((figure, finite(value).filter(is_real)));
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

/// The run's settings, as far as a result records them.
fn facts(keys: &Value, run: &RunSection) -> Facts {
    let settings: Settings = lenient(keys);
    let pace = match (settings.ramp(), settings.request_rate.0) {
        (Some(ramp), _) => Pace::Ramp(ramp),
        (_, Some(rate)) if rate > 0.0 => Pace::Rate(Rate(rate)),
        // Only a run with a schedule has this figure, and a schedule without a rate is a trace.
        _ if keys.get(Total::AchievedRequestRate.to_string()).is_some() => Pace::Trace,
        _ => Pace::Unpaced,
    };
    let limits = run.spec.iter().filter_map(|spec| spec.get("goodput")?.as_array()).flatten();
    let limits =
        Vec::from_iter(limits.filter_map(|limit| limits::goodput_limit(limit.as_str()?).ok()));
    Facts {
        selection: Selection { goodput: GoodputLimits::of(&limits), ..Selection::default() },
        label: settings.label,
        backend: settings.backend,
        model_id: settings.model_id,
        tokenizer_id: settings.tokenizer_id,
        num_prompts: settings.num_prompts,
        pace,
        burstiness: settings.burstiness.0,
        max_concurrency: settings.max_concurrency.map(|limit| limit.0 as usize),
        version: run.version.clone(),
        command: run.command.clone(),
        spec: run.spec.clone(),
        dataset: run.dataset.clone(),
        seed: run.seed,
        text_seed: run.text_seed,
        pool_capacity: run.pool_capacity,
        threads: run.threads,
        shard: run.shard,
        ..Facts::default()
    }
}

/// Restores what went wrong in the run, so that the result gets its verdict and its notes back.
fn add_concerns(result: &mut RunResult, run: RunSection, secrets: &Secrets) {
    let (counts, audit) = (&mut result.summary.counts, &mut result.summary.audit);
    for FailureEntry { class, count, messages } in &run.failures {
        let messages = messages.iter().map(|message| secrets.clean_message(message)).collect();
        let group = FailureGroup { count: count.0, messages };
        counts.failures.extend(class.map(|class| (class, group)));
    }
    (audit.has_figures, audit.clock) = (counts.completed > 0, run.clock);
    audit.causes.extend((run.client_limited == Some(true)).then_some(Cause::Recorded));
    audit.shortfall = run.load_shortfall;
    let fell_behind = run.concerns.iter().any(|it| it["kind"] == json!(ConcernKind::FellBehind));
    result.backlog = fell_behind.then_some(Backlog::Recorded);
    result.stop = stop(&run, counts);
    result.notes = with_kinds(run.notes, run.note_kinds);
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
        Stop::Hopeless(failure),
        Stop::Broken(String::new()),
        Stop::Decided,
    ];
    let named = stops.into_iter().find(|stop| run.stopped.as_deref() == Some(stop_name(stop)));
    named.or(run.partial.then_some(Stop::Incomplete))
}
