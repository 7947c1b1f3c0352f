//! The result of `explain`: each engine's steps and breakdown, the tails, and the ranked findings.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::breakdown::Breakdown;
use super::cause::Cause;
use super::detectors::{Context, Observations, ServerView};
use super::engine::{EngineId, engines_at};
use super::finding::{Evidence, Finding};
use super::interval::Interval;
use super::steps::{NoSteps, Steps};
use super::stream::{AbandonedRequest, Stream};
use super::tail::{Tail, TailMetric};
use super::{attribution, replicas};
use crate::metrics::RunResult;
use crate::record::{Nanos, WallTime};

/// All that was sent in a run. Both maps are keyed by the server's position in `--base-url`.
#[derive(Default)]
pub struct Traffic {
    /// Zero if it is unknown.
    pub started: WallTime,
    pub streams: BTreeMap<u8, Vec<Stream>>,
    pub abandoned: BTreeMap<u8, Vec<AbandonedRequest>>,
    /// If this is false, each stream's times count from its own start.
    pub has_start_times: bool,
}

#[derive(Debug)]
pub struct Explanation {
    /// The start of the run's schedule, from which all other times count.
    pub started: WallTime,
    /// The engines in the order of their addresses.
    pub engines: Vec<EngineExplanation>,
    /// The findings of all engines, with the one that costs the most time first.
    pub findings: Vec<Finding>,
    pub tails: Vec<Tail>,
    /// The causes that the arrival times suggested, but that the server's own metrics rule out.
    pub overruled: Vec<Cause>,
}

/// What one engine did. If the engines at an address cannot be told apart, they count as one.
#[derive(Debug)]
pub struct EngineExplanation {
    pub id: EngineId,
    /// The streams in the order of their starts. A request that got no token has no stream.
    pub streams: Vec<Stream>,
    pub steps: Result<Steps, NoSteps>,
    /// The intervals in which every stream stood still.
    pub pauses: Vec<Interval>,
    /// The intervals in which single streams were set aside.
    pub preemptions: Vec<Interval>,
    pub breakdown: Breakdown,
}

impl Explanation {
    pub(super) fn of(traffic: Traffic, run: &RunResult) -> Self {
        let Traffic { started, streams, abandoned, has_start_times } = traffic;
        let engines =
            streams.into_iter().flat_map(|(target, own)| engines_at(target, own, has_start_times));
        let engines = Vec::from_iter(engines);
        let server = if engines.len() == 1 { ServerView::of(run) } else { ServerView::default() };
        let mut all = Vec::from_iter(engines.iter().map(|(id, streams)| {
            let abandoned = abandoned.get(&id.target).map_or(&[][..], Vec::as_slice);
            Observations::of(
                streams,
                Context { run, abandoned, server, has_clock: id.number.is_some(), has_start_times },
            )
        }));
        for imbalance in replicas::imbalances(&Vec::from_iter(all.iter().map(|seen| seen.streams)))
        {
            let engine = imbalance.engine;
            all[engine].imbalance = Some(imbalance);
        }
        all.iter_mut().for_each(|seen| seen.breakdown = attribution::of_all(seen));

        let tails =
            Vec::from_iter(TailMetric::ALL.into_iter().filter_map(|it| Tail::of(it, &all, false)));
        let findings = ranked_findings(&all);
        let mut overruled = Vec::from_iter(all.iter().flat_map(|seen| &seen.overruled).copied());
        overruled.dedup();
        let parts = Vec::from_iter(all.into_iter().map(|seen| {
            let preemptions =
                Vec::from_iter(seen.stalls.preemptions().iter().map(|it| it.interval));
            (seen.steps, seen.pauses, preemptions, seen.breakdown)
        }));
        let engines = engines.into_iter().zip(parts).map(|((id, streams), parts)| {
            let (steps, pauses, preemptions, breakdown) = parts;
            EngineExplanation { id, streams, steps, pauses, preemptions, breakdown }
        });
        Self { started, engines: engines.collect(), findings, tails, overruled }
    }

    pub fn has_busy_prefill_worker(&self) -> bool {
        self.findings
            .iter()
            .any(|it| matches!(it.diagnosis.evidence, Evidence::PrefillWorker { .. }))
    }

    /// Returns the sum of all engines' breakdowns.
    pub fn breakdown(&self) -> Breakdown {
        self.engines.iter().map(|engine| &engine.breakdown).sum()
    }
}

impl EngineExplanation {
    /// Returns how many rows a chart of the streams needs.
    pub fn slots(&self) -> u32 {
        self.streams.iter().map(|stream| stream.slot + 1).max().unwrap_or(0)
    }
}

/// Keeps the causes that cost much of the time or that make a tail.
fn ranked_findings(engines: &[Observations<'_>]) -> Vec<Finding> {
    let mut findings =
        Vec::from_iter(engines.iter().enumerate().flat_map(|(nth, it)| it.findings(nth)));
    for tail in TailMetric::ALL.into_iter().filter_map(|metric| Tail::of(metric, engines, true)) {
        let Some((cause, share)) = tail.cause() else { continue };
        if let Some(finding) =
            findings.iter_mut().find(|it| (it.engine, it.cause) == (tail.engine, cause))
        {
            finding.tail.get_or_insert((tail.metric, share));
        }
    }
    findings.retain(|finding| finding.diagnosis.is_costly || finding.tail.is_some());
    let own_cost = |finding: &Finding| match finding.diagnosis.evidence {
        // Late sends cost no request any time, but they change the load, so they count for the rank.
        Evidence::Client { send_lag, .. } => finding.time_lost + send_lag,
        _ => finding.time_lost,
    };
    // Mending a cause also eases its symptoms, so it ranks as high as they do if it costs half as much.
    let costs = Vec::from_iter(findings.iter().map(|it| (it.engine, it.cause, own_cost(it))));
    findings.sort_by_cached_key(|finding| {
        let own = own_cost(finding);
        let symptoms = costs.iter().filter(|(engine, cause, cost)| {
            *engine == finding.engine && finding.cause.leads_to(*cause) && own >= *cost / 2
        });
        Reverse(symptoms.map(|(.., cost)| *cost + Nanos(1)).fold(own, Nanos::max))
    });
    findings
}
