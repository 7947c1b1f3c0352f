//! An explanation as JSON. `docs/explain.md` has the keys.

use std::io::{self, Write};

use serde_json::{Map, Value, json};

use super::advice::advice;
use super::{Explained, words};
use crate::analysis::explain::explanation::{Account, BatchTime, NoSteps, Steps, Use};
use crate::analysis::explain::finding::{Evidence, Finding, Phase, Sign};
use crate::record::Nanos;
use crate::render::SCHEMA;

impl Explained<'_> {
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let servers = self.servers().iter().map(|server| {
            json!({
                "server": self.address(server.target),
                "streams": server.streams.len(),
                "steps": server.steps.as_ref().ok().map(steps),
                "no_steps": server.steps.as_ref().err().map(no_steps),
                "time": account(&server.account),
            })
        });
        let servers = Vec::from_iter(servers);
        let of_only = |key| servers.first().filter(|_| servers.len() == 1).map(|only| &only[key]);
        let object = json!({
            "steps": of_only("steps"),
            "no_steps": of_only("no_steps"),
            "findings": Vec::from_iter(self.explanation.findings.iter().map(|it| self.finding(it))),
            "time": account(&self.explanation.account()),
            "per_server": servers,
            "tokenwire": {
                "schema": SCHEMA,
                "version": env!("CARGO_PKG_VERSION"),
                "run_unix_ns": self.explanation.started,
                "notes": self.notes(),
            },
        });
        serde_json::to_writer(&mut *out, &object)?;
        writeln!(out)
    }

    fn finding(&self, finding: &Finding) -> Value {
        let cause = finding.evidence.cause();
        let moment = |Sign { at, span, request }: &Sign| {
            let unix_ns = self.explanation.started.0 + *at;
            json!({ "at_s": at.as_secs_f64(), "unix_ns": unix_ns, "duration_ms": ms(*span), "request": request })
        };
        json!({
            "cause": words::name(cause),
            "server": self.address(finding.target),
            "share": finding.share,
            "share_of": <&str>::from(finding.phase),
            "seconds": finding.spent.total().as_secs_f64(),
            "sureness": <&str>::from(finding.sureness),
            "text": format!("{}. {}", self.claim(finding), words::evidence(&finding.evidence)),
            "evidence": evidence(finding.evidence),
            "moments": Vec::from_iter(finding.signs.iter().map(moment)),
            "try": Map::from_iter(advice(cause).map(|it| (it.key.to_owned(), it.text.into()))),
        })
    }
}

fn ms(span: Nanos) -> f64 {
    span.as_millis_f64()
}

fn steps(steps: &Steps) -> Value {
    let size = |it: &BatchTime| json!({ "streams": it.streams, "steps": it.steps, "median_ms": ms(it.median) });
    json!({
        "count": steps.count,
        "median_ms": ms(steps.median),
        "largest_batch": steps.largest_batch,
        "ms_per_stream": steps.per_stream.map(ms),
        "ms_per_prefilled_token": steps.per_prefilled_token.map(ms),
        "writing_share": steps.writing_share,
        "by_batch": Vec::from_iter(steps.by_batch.iter().map(size)),
    })
}

fn no_steps(reason: &NoSteps) -> Value {
    let engines = if let NoSteps::SeveralEngines(count) = reason { Some(count) } else { None };
    json!({ "reason": <&str>::from(reason), "engines": engines, "text": words::no_steps(*reason) })
}

fn account(account: &Account) -> Value {
    let uses = account.0.keys().copied().chain([Use::Unexplained]);
    let part = |on: Use| {
        let spent = account.spent(on);
        let figures = json!({
            "ttft_s": spent.ttft.as_secs_f64(),
            "gaps_s": spent.gaps.as_secs_f64(),
            "ttft_share": account.share(on, Phase::Ttft),
            "gaps_share": account.share(on, Phase::Gaps),
        });
        (words::use_key(on).to_owned(), figures)
    };
    Map::from_iter(uses.map(part)).into()
}

fn evidence(evidence: Evidence) -> Value {
    match evidence {
        Evidence::Prefill { steps, chunks, longest, usual } => {
            json!({ "steps": steps, "chunk_steps": chunks, "longest_ms": ms(longest), "usual_ms": ms(usual) })
        }
        Evidence::Queue { full_at, requests, median_wait } => {
            json!({ "full_at": full_at, "requests": requests, "median_wait_ms": ms(median_wait) })
        }
        Evidence::Pause { count, median, period } => {
            json!({ "count": count, "median_ms": ms(median), "period_s": period.map(Nanos::as_secs_f64) })
        }
        Evidence::FrontEnd { per_event, writing_share } => {
            json!({ "ms_per_event": ms(per_event), "writing_share": writing_share })
        }
        Evidence::Nagle { replies, median_wait } => {
            json!({ "replies": replies, "median_wait_ms": ms(median_wait) })
        }
        Evidence::Buffering { events_at_once, median_hold } => {
            json!({ "events_at_once": events_at_once, "median_hold_ms": ms(median_hold) })
        }
        Evidence::Network { round_trip, lost_segments } => {
            json!({ "round_trip_ms": ms(round_trip), "lost_segments": lost_segments })
        }
        Evidence::CacheMiss { repeated, missed } => {
            json!({ "repeated_tokens": repeated, "missed_tokens": missed })
        }
        Evidence::Client { uncertain_share, send_lag } => {
            json!({ "uncertain_share": uncertain_share, "send_lag_ms": ms(send_lag) })
        }
    }
}
