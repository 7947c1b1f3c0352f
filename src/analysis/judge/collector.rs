//! Watches a run's requests, live or from its records, and collects the evidence on it.

use super::evidence::{ClassEvidence, Evidence, Timing};
use super::growth::{Wait, WaitGrowth};
use super::{Assessment, Thresholds};
use crate::analysis::real_load::is_underfilled;
use crate::metrics::{Class, Facts, GoodputLimits, Observer, RequestFigures, RunResult};
use crate::record::{Nanos, Origin, Record};

/// Collects [`Evidence`], which lets a run be judged later by any limits.
#[derive(Default)]
pub struct EvidenceCollector {
    /// This many samples open the run and are not judged. A trial at a set concurrency adds them,
    /// because its first requests all come at once.
    opening: u64,
    facts: Facts,
    samples: u64,
    classes: Vec<ClassEvidence>,
    longest_lag: Nanos,
    waits: Vec<Wait>,
}

impl EvidenceCollector {
    pub fn into_evidence(self, result: &RunResult) -> Evidence {
        let Self { facts, samples, classes, longest_lag, waits, .. } = self;
        let is_scheduled = facts.is_scheduled();
        let due = facts.requests.filter(|_| is_scheduled).unwrap_or_default();
        Evidence {
            classes,
            wait_growth: WaitGrowth::of(waits, longest_lag),
            longest_lag,
            unsent: due.saturating_sub(samples),
            is_capped: is_scheduled && facts.max_concurrency.is_some(),
            is_underfilled: is_underfilled(result, samples),
        }
    }

    /// Counts a request, and returns the evidence on its class. `None` if the request is not judged.
    fn add(&mut self, record: &Record, figures: &RequestFigures) -> Option<&ClassEvidence> {
        self.samples += u64::from(record.tags.opens_sample());
        let class = self.classes.get_mut(usize::from(record.tags.class));
        let class = class.filter(|_| record.tags.sample >= self.opening)?;
        let timing = Timing::of(record, figures);
        if record.outcome.failure().is_some() {
            // The unsent turns count too, or a refused conversation would weigh less than a served one.
            class.failed = class.failed.saturating_add(record.unsent_turns).saturating_add(1);
        } else if timing.given_up {
            class.given_up += 1;
            class.slowest.push(timing);
        } else {
            class.succeeded += 1;
            class.slowest.push(timing);
            let measured = class.is_measured.iter_mut().zip(timing.latencies);
            measured.for_each(|(is_measured, latency)| *is_measured |= latency.is_some());
        }
        if self.facts.is_scheduled() {
            self.longest_lag = self.longest_lag.max(timing.lag);
            let (due, before_sending) = (record.sending.due.0, timing.queue);
            let at_server = figures.ttft.or(figures.e2el);
            self.waits.extend(at_server.map(|at_server| Wait { due, before_sending, at_server }));
        }
        Some(class)
    }
}

impl Observer for EvidenceCollector {
    fn handle_start(&mut self, _: Origin, facts: &Facts) {
        self.classes = vec![ClassEvidence::default(); facts.classes.len().max(1)];
        self.facts = facts.clone();
    }

    fn handle_record(&mut self, record: &Record, figures: &RequestFigures) {
        self.add(record, figures);
    }
}

/// Collects evidence while knowing the limits, and so can stop a run once too many requests have missed.
pub struct Judge {
    collector: EvidenceCollector,
    /// The limits of a run without classes. In a mix, each class has its own.
    limits: GoodputLimits,
    thresholds: Thresholds,
    classes: Vec<RunningCount>,
}

struct RunningCount {
    limits: GoodputLimits,
    /// No more requests than this will be judged.
    planned: u64,
    failed: u64,
    too_slow: u64,
}

impl Judge {
    pub fn new(limits: GoodputLimits, thresholds: Thresholds, opening: u64) -> Self {
        let collector = EvidenceCollector { opening, ..EvidenceCollector::default() };
        Self { collector, limits, thresholds, classes: Vec::new() }
    }

    pub fn conclude(self, result: &RunResult) -> (Assessment, Evidence) {
        let (was_stopped, evidence) =
            (self.has_seen_enough(), self.collector.into_evidence(result));
        let mut assessment = evidence.assess(|nth| self.classes[nth].limits, was_stopped);
        // A stopped run is judged against the requests that were planned, so that only a class with too
        // many misses even for the whole run counts as missed.
        for (misses, class) in assessment.miss_counts.iter_mut().zip(&self.classes) {
            misses.planned = was_stopped.then_some(class.planned);
        }
        assessment.overruns = evidence.overruns(|nth| self.classes[nth].limits);
        (assessment, evidence)
    }
}

impl Observer for Judge {
    fn handle_start(&mut self, origin: Origin, facts: &Facts) {
        self.collector.handle_start(origin, facts);
        let opening = self.collector.opening;
        let judged = facts.requests.map_or(u64::MAX, |count| count.saturating_sub(opening));
        let weights: f64 = facts.classes.iter().map(|class| class.weight).sum();
        let count = |limits, samples: u64| {
            let planned = samples.saturating_mul(facts.most_requests.max(1));
            RunningCount { limits, planned, failed: 0, too_slow: 0 }
        };
        let of_class = |(class, nth): (&Class, u8)| {
            let share = (judged as f64 * class.weight / weights) as u64;
            // Classes are dealt out evenly, so a class exceeds its share by a few samples at most.
            let most = share.saturating_add(2 * facts.classes.len() as u64).min(judged);
            count(facts.limits_of(nth).unwrap_or_default(), most)
        };
        self.classes = facts.classes.iter().zip(0..).map(of_class).collect();
        self.classes.extend(facts.classes.is_empty().then(|| count(self.limits, judged)));
    }

    fn handle_record(&mut self, record: &Record, figures: &RequestFigures) {
        let count = self.classes.get_mut(usize::from(record.tags.class));
        let Some((class, count)) = self.collector.add(record, figures).zip(count) else { return };
        let timing = Timing::of(record, figures);
        let is_slow = timing.misses(&class.measurable(count.limits));
        count.failed = class.failed;
        count.too_slow += u64::from(is_slow && record.outcome.failure().is_none());
    }

    fn has_seen_enough(&self) -> bool {
        let allowed = |class: &RunningCount| self.thresholds.allowed(class.planned);
        self.classes.iter().any(|it| it.failed.saturating_add(it.too_slow) > allowed(it))
    }
}
