//! Writes an explanation for `--json`. The fields here are the keys that `docs/explain.md` describes.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::Explained;
use crate::analysis::explain::steps::{NoSteps, Steps};
use crate::analysis::explain::{
    Advice, Breakdown, Category, Confidence, EngineExplanation, Evidence, Finding, Interval, Phase,
    Tail, TailMetric, WorstRequest,
};
use crate::record::{Nanos, WallTime};
use crate::render::SCHEMA;

#[derive(Serialize)]
struct ExplanationJson<'a> {
    /// The only address's `steps` and `no_steps`. Both are null if the run had several servers.
    steps: Option<&'a Steps>,
    no_steps: Option<&'a NoStepsJson>,
    findings: Vec<FindingJson<'a>>,
    time: BTreeMap<Category, TimeJson>,
    tail: BTreeMap<TailMetric, TailJson>,
    per_server: &'a [ServerJson<'a>],
    per_engine: Vec<EngineJson<'a>>,
    tokenwire: AboutJson,
}

#[derive(Serialize)]
struct AboutJson {
    schema: u32,
    version: &'static str,
    run_unix_ns: Option<Nanos>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct ServerJson<'a> {
    server: &'a str,
    streams: usize,
    steps: Option<&'a Steps>,
    no_steps: Option<NoStepsJson>,
    time: BTreeMap<Category, TimeJson>,
}

#[derive(Serialize)]
struct EngineJson<'a> {
    engine: usize,
    name: String,
    header: Option<&'a str>,
    #[serde(flatten)]
    figures: ServerJson<'a>,
}

#[derive(Serialize)]
struct NoStepsJson {
    reason: &'static str,
    engines: Option<u32>,
    stream_interval: Option<u64>,
    text: String,
}

#[derive(Serialize)]
struct TimeJson {
    ttft_s: f64,
    gaps_s: f64,
    ttft_share: f64,
    gaps_share: f64,
}

#[derive(Serialize)]
struct FindingJson<'a> {
    cause: &'static str,
    server: &'a str,
    engine: usize,
    share: f64,
    share_of: Phase,
    seconds: f64,
    tail: Option<TailMetric>,
    tail_share: Option<f64>,
    sureness: Confidence,
    text: String,
    evidence: Evidence,
    moments: Vec<MomentJson>,
    r#try: Advice,
}

#[derive(Serialize)]
struct MomentJson {
    at_s: f64,
    unix_ns: Option<Nanos>,
    duration_ms: f64,
    request: Option<u64>,
    request_id: Option<String>,
}

#[derive(Serialize)]
struct TailJson {
    median_ms: f64,
    threshold_ms: f64,
    requests: usize,
    is_opening_burst: bool,
    slowest_ms: BTreeMap<Category, f64>,
    typical_ms: BTreeMap<Category, f64>,
    worst: Vec<WorstJson>,
}

#[derive(Serialize)]
struct WorstJson {
    request: u64,
    request_id: Option<String>,
    engine: usize,
    sent_s: f64,
    sent_unix_ns: Option<Nanos>,
    ms: f64,
    cause: Category,
}

pub fn write(explained: &Explained<'_>, out: &mut dyn Write) -> io::Result<()> {
    let explanation = explained.explanation;
    let by_address = explanation.engines.chunk_by(|a, b| a.id.target == b.id.target);
    let per_server = Vec::from_iter(by_address.map(|engines| server(explained, engines)));
    let only_server = per_server.first().filter(|_| per_server.len() == 1);
    let engines = explanation.engines.iter().enumerate().map(|(nth, engine)| EngineJson {
        engine: nth,
        name: explained.engine_name(nth),
        header: engine.id.header.as_deref(),
        figures: server(explained, &explanation.engines[nth..=nth]),
    });
    let json = ExplanationJson {
        steps: only_server.and_then(|it| it.steps),
        no_steps: only_server.and_then(|it| it.no_steps.as_ref()),
        findings: explanation.findings.iter().map(|it| finding(explained, it)).collect(),
        time: time(&explanation.breakdown()),
        tail: explanation.tails.iter().map(|it| (it.metric, tail(explained, it))).collect(),
        per_server: &per_server,
        per_engine: engines.collect(),
        tokenwire: AboutJson {
            schema: SCHEMA,
            version: env!("CARGO_PKG_VERSION"),
            run_unix_ns: unix_ns(explained, Nanos::ZERO),
            notes: explained.notes(),
        },
    };
    serde_json::to_writer(&mut *out, &json)?;
    writeln!(out)
}

/// The figures of one or more engines at one address. Several engines have no steps in common.
fn server<'a>(explained: &'a Explained<'_>, engines: &'a [EngineExplanation]) -> ServerJson<'a> {
    let no_steps = |reason: NoSteps| NoStepsJson {
        reason: reason.into(),
        engines: if let NoSteps::SeveralEngines(count) = reason { Some(count) } else { None },
        stream_interval: if let NoSteps::StreamInterval(tokens) = reason {
            Some(tokens)
        } else {
            None
        },
        text: reason.to_string(),
    };
    let steps = match engines {
        [only] => only.steps.as_ref().map_err(|reason| no_steps(*reason)),
        _ => Err(NoStepsJson {
            text: "Each engine at this address has its own steps, under per_engine.".to_owned(),
            ..no_steps(NoSteps::SeveralEngines(engines.len() as u32))
        }),
    };
    ServerJson {
        server: engines.first().map_or("", |first| explained.address(first.id.target)),
        streams: engines.iter().map(|engine| engine.streams.len()).sum(),
        steps: steps.as_ref().ok().copied(),
        no_steps: steps.err(),
        time: time(&engines.iter().map(|engine| &engine.breakdown).sum()),
    }
}

/// `None` if the run's start is unknown, as in other clients' files.
fn unix_ns(explained: &Explained<'_>, at: Nanos) -> Option<Nanos> {
    let WallTime(start) = explained.explanation.started;
    (start > Nanos::ZERO).then(|| start + at)
}

fn request_id(explained: &Explained<'_>, index: u64) -> Option<String> {
    let facts = &explained.run.facts;
    facts.request_id_prefix.is_some().then(|| facts.request_id(index))
}

fn finding<'a>(explained: &'a Explained<'_>, finding: &Finding) -> FindingJson<'a> {
    let diagnosis = &finding.diagnosis;
    let moment = |it: &Interval| MomentJson {
        at_s: it.start.as_secs_f64(),
        unix_ns: unix_ns(explained, it.start),
        duration_ms: it.duration.as_millis_f64(),
        request: it.request,
        request_id: it.request.and_then(|index| request_id(explained, index)),
    };
    FindingJson {
        cause: finding.cause.into(),
        server: explained.address(explained.engines()[finding.engine].id.target),
        engine: finding.engine,
        share: finding.share,
        share_of: diagnosis.phase,
        seconds: finding.time_lost.as_secs_f64(),
        tail: finding.tail.map(|(metric, _)| metric),
        tail_share: finding.tail.map(|(_, share)| share),
        sureness: diagnosis.confidence,
        text: format!("{}. {}", explained.headline(finding), diagnosis.evidence),
        evidence: diagnosis.evidence,
        moments: diagnosis.moments.iter().map(moment).collect(),
        r#try: finding.advice(),
    }
}

fn tail(explained: &Explained<'_>, tail: &Tail) -> TailJson {
    let in_millis = |times: &BTreeMap<Category, Nanos>| {
        times.iter().map(|(category, time)| (*category, time.as_millis_f64())).collect()
    };
    let worst = |it: &WorstRequest| WorstJson {
        request: it.index,
        request_id: request_id(explained, it.index),
        engine: it.engine,
        sent_s: it.sent.as_secs_f64(),
        sent_unix_ns: unix_ns(explained, it.sent),
        ms: it.value.as_millis_f64(),
        cause: it.cause,
    };
    TailJson {
        median_ms: tail.median.as_millis_f64(),
        threshold_ms: tail.threshold.as_millis_f64(),
        requests: tail.requests,
        is_opening_burst: tail.is_opening_burst,
        slowest_ms: in_millis(&tail.slowest),
        typical_ms: in_millis(&tail.typical),
        worst: tail.worst.iter().map(worst).collect(),
    }
}

/// Returns a row for each category that took any time. `unexplained` always has one.
fn time(breakdown: &Breakdown) -> BTreeMap<Category, TimeJson> {
    let row = |category| TimeJson {
        ttft_s: breakdown.get(category).ttft.as_secs_f64(),
        gaps_s: breakdown.get(category).gaps.as_secs_f64(),
        ttft_share: breakdown.share(category, Phase::Ttft),
        gaps_share: breakdown.share(category, Phase::Gaps),
    };
    breakdown.0.keys().chain(&[Category::Unexplained]).map(|it| (*it, row(*it))).collect()
}
