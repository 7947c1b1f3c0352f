//! Starts a trace in its middle, as if it had been playing since before the run.

use super::graph::Node;
use crate::record::{Nanos, Tokens};
use crate::workload::sessions::{Context, Cue, Gate, Script, Step};

/// The point at which a replay enters a trace.
pub struct Start {
    /// The time of that point, on the replay's clock.
    at: Nanos,
    /// For each node, its index among the measured requests. It is `None` if the node started
    /// before `at`.
    new_indexes: Vec<Option<usize>>,
    /// For each agent that goes on after `at`, its last request before then. These are sent first,
    /// to fill the server's cache.
    primers: Vec<usize>,
    /// When each node started.
    times: Vec<Nanos>,
}

impl Start {
    /// `share` is the part to skip, from 0 to 1, of the time between the first request's start and
    /// the last one's.
    pub fn new(nodes: &[Node<'_>], share: f64) -> Self {
        let times = Vec::from_iter(nodes.iter().map(|node| node.time));
        let last = times.iter().copied().max().unwrap_or_default();
        let (at, mut new_indexes) =
            (Nanos::from_secs_f64(last.as_secs_f64() * share).min(last), 0..);
        let new_indexes =
            Vec::from_iter(times.iter().map(|time| (*time >= at).then(|| new_indexes.next())?));
        let sent = nodes.iter().zip(&new_indexes).filter(|(_, place)| place.is_some());
        let primers =
            sent.filter_map(|(node, _)| node.before.filter(|it| new_indexes[*it].is_none()));
        Self { at, primers: primers.collect(), new_indexes, times }
    }

    /// The nodes that reach the server, measured or not.
    pub fn sent(&self) -> Vec<usize> {
        let measured = (0..self.new_indexes.len()).filter(|nth| self.new_indexes[*nth].is_some());
        self.primers.iter().copied().chain(measured).collect()
    }

    /// Removes the steps before the start, and adds the primers. `whole` has one step for each
    /// node.
    pub fn cut(&self, whole: Script) -> Script {
        let alone = |step: &Step| {
            let mut parts = Vec::from_iter(whole.parts_backwards(step).cloned());
            parts.reverse();
            Step { context: None, parts, ..step.clone() }
        };
        let primer = |nth: &usize| Step {
            gate: Gate::default(),
            parent: None,
            output: Tokens(1),
            ..alone(&whole.steps[*nth])
        };
        let moved = |(nth, step): (usize, &Step)| {
            self.new_indexes[nth]?;
            let context =
                step.context.map(|it| Some(Context { step: self.new_indexes[it.step]?, ..it }));
            let own = if context == Some(None) { alone(step) } else { step.clone() };
            let (gate, parent) =
                (self.gate(nth, &step.gate), step.parent.and_then(|it| self.new_indexes[it]));
            Some(Step { gate, parent, context: context.flatten(), ..own })
        };
        let steps = whole.steps.iter().enumerate().filter_map(moved).collect();
        Script { steps, primers: self.primers.iter().map(primer).collect(), ..whole }
    }

    /// Renumbers what a step waits for. If all of that lies before the start, the step keeps its
    /// recorded distance from the start.
    fn gate(&self, nth: usize, gate: &Gate) -> Gate {
        let moved = |cue: &Cue| match *cue {
            Cue::Start(step) => self.new_indexes[step].map(Cue::Start),
            Cue::End(step) => self.new_indexes[step].map(Cue::End),
        };
        let after = Vec::from_iter(gate.after.iter().filter_map(moved));
        Gate {
            delay: if after.is_empty() { self.times[nth] - self.at } else { gate.delay },
            after,
            joins: gate.joins.iter().filter_map(|step| self.new_indexes[*step]).collect(),
            not_before: Nanos::ZERO,
        }
    }
}
