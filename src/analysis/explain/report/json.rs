//! Writes an explanation for `--json`. The fields here are the keys that `docs/explain.md` describes.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::Explained;
use crate::analysis::explain::steps::{NoSteps, Steps};
use crate::analysis::explain::{
    Advice, Breakdown, Category, Confidence, Evidence, Finding, Interval, Phase, ServerExplanation,
};
use crate::record::{Nanos, WallTime};
use crate::render::SCHEMA;

#[derive(Serialize)]
struct ExplanationJson<'a> {
    /// The only server's `steps` and `no_steps`. Both are null if the run had several servers.
    steps: Option<&'a Steps>,
    no_steps: Option<&'a NoStepsJson>,
    findings: Vec<FindingJson<'a>>,
    time: BTreeMap<Category, TimeJson>,
    per_server: &'a [ServerJson<'a>],
    tokenwire: AboutJson,
}

#[derive(Serialize)]
struct AboutJson {
    schema: u32,
    version: &'static str,
    run_unix_ns: WallTime,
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
struct NoStepsJson {
    reason: &'static str,
    engines: Option<u32>,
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
    share: f64,
    share_of: Phase,
    seconds: f64,
    sureness: Confidence,
    text: String,
    evidence: Evidence,
    moments: Vec<MomentJson>,
    r#try: Advice,
}

#[derive(Serialize)]
struct MomentJson {
    at_s: f64,
    unix_ns: Nanos,
    duration_ms: f64,
    request: Option<u64>,
}

pub fn write(explained: &Explained<'_>, out: &mut dyn Write) -> io::Result<()> {
    let explanation = explained.explanation;
    let per_server = Vec::from_iter(explanation.servers.iter().map(|it| server(explained, it)));
    let only_server = per_server.first().filter(|_| per_server.len() == 1);
    let json = ExplanationJson {
        steps: only_server.and_then(|it| it.steps),
        no_steps: only_server.and_then(|it| it.no_steps.as_ref()),
        findings: explanation.findings.iter().map(|it| finding(explained, it)).collect(),
        time: time(&explanation.breakdown()),
        per_server: &per_server,
        tokenwire: AboutJson {
            schema: SCHEMA,
            version: env!("CARGO_PKG_VERSION"),
            run_unix_ns: explanation.started,
            notes: explained.notes(),
        },
    };
    serde_json::to_writer(&mut *out, &json)?;
    writeln!(out)
}

fn server<'a>(explained: &'a Explained<'_>, server: &'a ServerExplanation) -> ServerJson<'a> {
    let no_steps = |reason: &NoSteps| {
        let engines = if let NoSteps::SeveralEngines(count) = reason { Some(*count) } else { None };
        NoStepsJson { reason: reason.into(), engines, text: reason.to_string() }
    };
    ServerJson {
        server: explained.address(server.target),
        streams: server.streams.len(),
        steps: server.steps.as_ref().ok(),
        no_steps: server.steps.as_ref().err().map(no_steps),
        time: time(&server.breakdown),
    }
}

fn finding<'a>(explained: &'a Explained<'_>, finding: &Finding) -> FindingJson<'a> {
    let diagnosis = &finding.diagnosis;
    let moment = |it: &Interval| MomentJson {
        at_s: it.start.as_secs_f64(),
        unix_ns: explained.explanation.started.0 + it.start,
        duration_ms: it.duration.as_millis_f64(),
        request: it.request,
    };
    FindingJson {
        cause: finding.cause.into(),
        server: explained.address(finding.target),
        share: finding.share,
        share_of: diagnosis.phase,
        seconds: finding.time_lost.as_secs_f64(),
        sureness: diagnosis.confidence,
        text: format!("{}. {}", explained.headline(finding), diagnosis.evidence),
        evidence: diagnosis.evidence,
        moments: diagnosis.moments.iter().map(moment).collect(),
        r#try: finding.cause.advice(),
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
