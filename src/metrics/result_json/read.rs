//! Reads a result: ours of any release, vLLM's or SGLang's.

use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::columns::Columns;
use super::stop_name;
use super::stream::{Document, Documents, finite};
use crate::metrics::audit::{Cause, Shortfall};
use crate::metrics::counts::FailureGroup;
use crate::metrics::facts::{Facts, mask_facts};
use crate::metrics::figure::{Figure, Total};
use crate::metrics::latency::Backlog;
use crate::metrics::limits;
use crate::metrics::read_error::{ReadError, check_schema, unreadable};
use crate::metrics::result::{RunResult, Source, Stop};
use crate::metrics::selection::{GoodputLimits, Selection};
use crate::net::Secrets;
use crate::record::{
    Failure, FailureClass, FailureKind, Nanos, Note, Pace, Ramp, Rate, Tokens, with_kinds,
};
use crate::sys::text_file;

/// The file's last result, and how many it holds.
pub fn read_result(path: &Path) -> Result<(RunResult, usize), ReadError> {
    read_text(text_file::open_text(path).map_err(unreadable(path))?, path)
}

pub fn read_text(text: impl Read, path: &Path) -> Result<(RunResult, usize), ReadError> {
    let Documents { last: Document { keys, columns }, count, .. } = documents(text, path, false)?;
    let keys = Value::Object(keys);
    if keys["tokenwire"]["study"].is_string() {
        return Err(bad_result(
            path,
            "it holds a study's findings, whose runs are in the folder beside it",
        ));
    }
    Ok((with_samples(&keys, columns, path)?, count))
}

/// The result with the samples that its arrays hold.
pub fn with_samples(keys: &Value, columns: Columns, path: &Path) -> Result<RunResult, ReadError> {
    let mut result = result_of(keys, columns.requests() as u64, path)?;
    columns.add_to(&mut result.summary);
    if keys["tokenwire"].get("load_shortfall").is_none() {
        result.summary.audit.shortfall = too_few_samples(&result);
    }
    Ok(result)
}

/// The one shortfall that the counts show, for a result that does not name its own.
fn too_few_samples(result: &RunResult) -> Option<Shortfall> {
    let (facts, sent) = (&result.facts, result.counts().samples);
    let is_whole_loop = !facts.is_scheduled() && facts.shard.is_none();
    let asked = facts.max_concurrency.filter(|_| is_whole_loop)? as u64;
    (sent < asked).then_some(Shortfall::TooFewSamples { asked, sent })
}

pub fn bad_result(path: &Path, cause: &str) -> ReadError {
    ReadError::BadResult { path: path.to_owned(), cause: cause.to_owned() }
}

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

/// `listed` is the number of requests in its arrays.
pub fn result_of(keys: &Value, listed: u64, path: &Path) -> Result<RunResult, ReadError> {
    let own = &keys["tokenwire"];
    let completed = whole(&keys["completed"])
        .ok_or_else(|| bad_result(path, "it has no number under `completed`"))?;
    check_schema(path, own["schema"].as_u64())?;

    let source =
        if own["client_limited"].is_boolean() { Source::OwnResult } else { Source::ForeignResult };
    let mut result = RunResult { source, facts: facts(keys), ..RunResult::default() };
    result.summary.figures = figures(keys);
    result.facts.is_multi_turn = result.total(Total::Sessions).is_some();
    result.summary.duration =
        Nanos::from_secs_f64(result.total(Total::Duration).unwrap_or_default());
    let tokens = |total| Tokens(result.total(total).unwrap_or_default() as u64);
    let totals = (tokens(Total::InputTokens), tokens(Total::OutputTokens));
    let counts = &mut result.summary.counts;
    (counts.completed, (counts.input_tokens, counts.output_tokens)) = (completed, totals);
    // SGLang, and vLLM in older releases, do not count their failures.
    let sent = whole(&keys["num_prompts"]).unwrap_or(listed);
    counts.failed = whole(&keys["failed"]).unwrap_or(sent.saturating_sub(completed));
    // An older release may have written secrets that this one masks.
    let secrets = mask_facts(&mut result.facts, &Secrets::default());
    add_own(&mut result, own, &secrets);
    result.summary.counts.samples = samples(&result);
    let unsent = whole(&own["unsent"]).filter(|count| *count > 0);
    result.facts.requests = unsent.map(|unsent| unsent + result.counts().samples);
    Ok(result)
}

/// How many prompts or sessions the run began.
fn samples(result: &RunResult) -> u64 {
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

/// A count. No run has more of anything, and a few of these can be added up.
pub fn whole(value: &Value) -> Option<u64> {
    finite(value).filter(|count| *count >= 0.0).map(|count| count.min(1e18) as u64)
}

fn typed<'a, T: Deserialize<'a> + Default>(value: &'a Value) -> T {
    T::deserialize(value).unwrap_or_default()
}

fn figures(keys: &Value) -> Vec<(Figure, Option<f64>)> {
    let is_ours = !keys["tokenwire"].is_null();
    let mut figures = Vec::new();
    for (key, value) in
        keys.as_object().into_iter().flatten().filter(|(_, value)| !value.is_string())
    {
        let key = match key.as_str() {
            _ if is_ours => key.clone(),
            // SGLang's names.
            "total_throughput" => Total::TokenThroughput.to_string(),
            _ => key.replace("_e2e_latency_", "_e2el_"),
        };
        let is_new =
            |figure: &Figure| figure.key() == key && figures.iter().all(|(own, _)| own != figure);
        let Some(figure) = Figure::named(&key).filter(is_new) else { continue };
        // Other tools write 0 for a figure without samples.
        let is_real = |value: &f64| is_ours || *value != 0.0 || !matches!(figure, Figure::Of(..));
        figures.push((figure, finite(value).filter(is_real)));
    }
    // No figure can be negative. One that is discredits the other statistics of its metric too.
    let negative = figures.iter().filter(|(_, value)| value.is_some_and(|value| value < 0.0));
    let negative = Vec::from_iter(negative.map(|(figure, _)| *figure));
    for (figure, value) in &mut figures {
        let is_akin =
            |it: &Figure| it == figure || (it.metric().is_some() && it.metric() == figure.metric());
        value.take_if(|_| negative.iter().any(is_akin));
    }
    figures
}

fn facts(keys: &Value) -> Facts {
    let own = &keys["tokenwire"];
    let ramp = whole(&keys["ramp_up_start_rps"]).zip(whole(&keys["ramp_up_end_rps"]));
    let pace = match (ramp, finite(&keys["request_rate"])) {
        (Some((start, end)), _) => Pace::Ramp(Ramp {
            is_exponential: keys["ramp_up_strategy"] == "exponential",
            start,
            end,
        }),
        (_, Some(rate)) if rate > 0.0 => Pace::Rate(Rate(rate)),
        _ if keys.get("achieved_request_rate").is_some() => Pace::Trace,
        _ => Pace::Unpaced,
    };
    let limits = own["spec"]["goodput"].as_array().into_iter().flatten();
    let limits =
        Vec::from_iter(limits.filter_map(|limit| limits::goodput_limit(limit.as_str()?).ok()));
    Facts {
        selection: Selection { goodput: GoodputLimits::of(&limits), ..Selection::default() },
        version: typed(&own["version"]),
        command: typed(&own["command"]),
        spec: typed(&own["spec"]),
        label: typed(&keys["label"]),
        backend: typed(&keys["backend"]),
        model_id: typed(&keys["model_id"]),
        tokenizer_id: typed(&keys["tokenizer_id"]),
        dataset: typed(&own["dataset"]),
        seed: typed(&own["seed"]),
        text_seed: typed(&own["text_seed"]),
        num_prompts: typed(&keys["num_prompts"]),
        pace,
        // A tool without the setting sends as a Poisson process.
        burstiness: keys.get("burstiness").map_or(Some(1.0), finite),
        max_concurrency: whole(&keys["max_concurrency"]).map(|limit| limit as usize),
        pool_capacity: typed(&own["pool_capacity"]),
        threads: typed(&own["threads"]),
        shard: typed(&own["shard"]),
        ..Facts::default()
    }
}

/// Adds what only tokenwire records.
fn add_own(result: &mut RunResult, own: &Value, secrets: &Secrets) {
    let (counts, audit) = (&mut result.summary.counts, &mut result.summary.audit);
    counts.interrupted = whole(&own["interrupted"]).unwrap_or_default();
    counts.cancelled = whole(&own["cancelled"]).unwrap_or_default();
    counts.unsent_turns = whole(&own["unsent_turns"]).unwrap_or_default();
    for group in own["failures"].as_array().into_iter().flatten() {
        let count = whole(&group["count"]).unwrap_or_default();
        let messages = typed::<Vec<String>>(&group["messages"]);
        let messages = messages.iter().map(|message| secrets.clean_message(message)).collect();
        let failures = FailureGroup { count, messages };
        counts.failures.extend(FailureClass::deserialize(group).map(|class| (class, failures)));
    }
    (audit.has_figures, audit.clock) = (counts.completed > 0, typed(&own["clock"]));
    audit.causes.extend((own["client_limited"] == true).then_some(Cause::Recorded));
    audit.shortfall = typed(&own["load_shortfall"]);
    let mut concerns = own["concerns"].as_array().into_iter().flatten();
    result.backlog = concerns.any(|it| it["kind"] == "fell_behind").then_some(Backlog::Recorded);
    result.notes = with_kinds(typed::<Vec<Note>>(&own["notes"]), typed(&own["note_kinds"]));

    let commonest = counts.failures.iter().max_by_key(|(_, group)| group.count);
    let failure = commonest.map_or(Failure::new(FailureKind::Connect, ""), |(class, group)| {
        Failure { class: *class, message: group.messages.first().cloned().unwrap_or_default() }
    });
    let stops = [
        Stop::Interrupted,
        Stop::Unreachable { origin: String::new(), failure: failure.clone() },
        Stop::Hopeless(failure),
        Stop::Broken(String::new()),
        Stop::Decided,
    ];
    let named = stops.into_iter().find(|stop| own["stopped"] == stop_name(stop));
    result.stop = named.or((own["partial"] == true).then_some(Stop::Incomplete));
}
