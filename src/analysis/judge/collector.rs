//! Watches a run's requests, live or from its records, and collects the evidence on it.

use super::evidence::{ClassEvidence, Evidence, Timing};
use super::growth::{Wait, WaitGrowth};
use super::{Case, Standard};
use crate::analysis::real_load::has_unused_slots;
use crate::metrics::{Class, Facts, Figures, GoodputLimits, Observer, RunResult};
use crate::record::{Nanos, Origin, Record};

#[derive(Default)]
pub struct Witness {
    /// This many samples open the run and are not judged. A trial at a set concurrency adds them,
    /// because its first requests all come at once.
    opening: u64,
    facts: Facts,
    samples: u64,
    classes: Vec<ClassEvidence>,
    longest_lag: Nanos,
    waits: Vec<Wait>,
}

impl Witness {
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
            is_underfilled: facts.is_underfilled_by(samples) || has_unused_slots(result),
        }
    }

    /// Gives the request's class, unless the request is not judged.
    fn add(&mut self, record: &Record, figures: &Figures) -> Option<&ClassEvidence> {
        self.samples += u64::from(record.tags.opens_sample());
        let class = self.classes.get_mut(usize::from(record.tags.class));
        let class = class.filter(|_| record.tags.sample >= self.opening)?;
        let timing = Timing::of(record, figures);
        if record.outcome.failure().is_some() {
            // Otherwise a conversation that is refused at once would weigh less than a served one.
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

impl Observer for Witness {
    fn handle_start(&mut self, _: Origin, facts: &Facts) {
        self.classes = vec![ClassEvidence::default(); facts.classes.len().max(1)];
        self.facts = facts.clone();
    }

    fn handle_record(&mut self, record: &Record, figures: &Figures) {
        self.add(record, figures);
    }
}

/// A witness that knows the limits, and so can stop a run once too many requests have missed.
pub struct Judge {
    witness: Witness,
    /// For a run without classes. A mix's classes have their own.
    limits: GoodputLimits,
    standard: Standard,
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
    pub fn new(limits: GoodputLimits, standard: Standard, opening: u64) -> Self {
        let witness = Witness { opening, ..Witness::default() };
        Self { witness, limits, standard, classes: Vec::new() }
    }

    pub fn conclude(self, result: &RunResult) -> (Case, Evidence) {
        let (was_stopped, evidence) = (self.has_seen_enough(), self.witness.into_evidence(result));
        let mut case = evidence.case(|nth| self.classes[nth].limits, was_stopped);
        // A run that was stopped is judged by the classes that had already missed for good.
        for (tally, class) in case.tallies.iter_mut().zip(&self.classes) {
            tally.planned = was_stopped.then_some(class.planned);
        }
        (case, evidence)
    }
}

impl Observer for Judge {
    fn handle_start(&mut self, origin: Origin, facts: &Facts) {
        self.witness.handle_start(origin, facts);
        let opening = self.witness.opening;
        let judged = facts.requests.map_or(u64::MAX, |count| count.saturating_sub(opening));
        let weights: f64 = facts.classes.iter().map(|class| class.weight).sum();
        let count = |limits, samples: u64| {
            let planned = samples.saturating_mul(facts.most_requests.max(1));
            RunningCount { limits, planned, failed: 0, too_slow: 0 }
        };
        let of_class = |(class, nth): (&Class, u8)| {
            let share = (judged as f64 * class.weight / weights) as u64;
            // A class has its share of any stretch, to within a sample or so at either end.
            let most = share.saturating_add(2 * facts.classes.len() as u64).min(judged);
            count(facts.limits_of(nth).unwrap_or_default(), most)
        };
        self.classes = facts.classes.iter().zip(0..).map(of_class).collect();
        self.classes.extend(facts.classes.is_empty().then(|| count(self.limits, judged)));
    }

    fn handle_record(&mut self, record: &Record, figures: &Figures) {
        let count = self.classes.get_mut(usize::from(record.tags.class));
        let Some((class, count)) = self.witness.add(record, figures).zip(count) else { return };
        let timing = Timing::of(record, figures);
        let is_slow = timing.misses(&class.measurable(count.limits));
        count.failed = class.failed;
        count.too_slow += u64::from(is_slow && record.outcome.failure().is_none());
    }

    fn has_seen_enough(&self) -> bool {
        let allowed = |class: &RunningCount| self.standard.allowed(class.planned);
        self.classes.iter().any(|it| it.failed.saturating_add(it.too_slow) > allowed(it))
    }
}
