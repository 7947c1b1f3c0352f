//! Puts a trace's requests in order, and says what each waits for.

use std::collections::BTreeMap;

use super::WekaTrace;
use super::chains::{TIME_TOLERANCE, chains};
use super::trace::{Call, List, SubAgent, Trace};
use crate::record::Nanos;
use crate::workload::sessions::{Cue, Gate, Step};

/// One request. An agent's nodes are in order, but the sub-agents' nodes lie between those of the
/// main agent.
pub struct Node<'a> {
    pub list: &'a List,
    pub call: &'a Call,
    /// When the request started, on the replay's clock.
    pub time: Nanos,
    /// The index of the same agent's previous request.
    pub before: Option<usize>,
    /// The step for the script. Its prompt and its output limit are filled in later.
    pub step: Step,
}

/// The requests of one agent other than the main agent.
struct Branch<'a> {
    list: &'a List,
    calls: Vec<&'a Call>,
    /// When the agent starts. Siblings that the same request waits for all get the earliest of
    /// their starts.
    start: Nanos,
    /// The main agent's request that waits for this agent to end.
    join: Option<usize>,
}

pub fn nodes<'a>(trace: &'a Trace, spec: &WekaTrace) -> Vec<Node<'a>> {
    let agents = trace.lists.iter().flat_map(|list| {
        let calls_of =
            |chain: Vec<usize>| Vec::from_iter(chain.iter().map(|nth| &list.calls[*nth]));
        chains(&list.calls).into_iter().map(move |chain| (list, calls_of(chain)))
    });
    let mut agents = agents.collect::<Vec<_>>().into_iter();
    let Some((list, own)) = agents.next() else { return Vec::new() };
    let mut graph = Graph { clock: Clock::new(trace, spec), spec, nodes: Vec::new(), agents: 0 };
    let mut branches = Vec::from_iter(own.iter().map(|_| Vec::new()));
    for (list, calls) in agents {
        let (spawn, branch) = graph.branch(&own, list, calls);
        branches[spawn].push(branch);
    }
    let (mut joins, mut before) = (vec![Vec::new(); own.len()], None);
    for ((nth, call), mut branches) in own.iter().enumerate().zip(branches) {
        let spawn = graph.add(list, call, before, Step::default());
        graph.nodes[spawn].step.gate.joins = std::mem::take(&mut joins[nth]);
        before = Some(spawn);
        share_starts(&mut branches);
        for branch in branches {
            let last = graph.add_branch(spawn, &branch);
            branch.join.into_iter().for_each(|join| joins[join].extend(last));
        }
    }
    graph.nodes
}

/// Gives siblings that the same request waits for one common start, so that they keep their
/// recorded offsets from each other.
fn share_starts(branches: &mut [Branch<'_>]) {
    let group = |branch: &Branch<'_>| (branch.join, branch.list.entry.is_some());
    let mut starts = BTreeMap::new();
    for branch in &*branches {
        let start = starts.entry(group(branch)).or_insert(branch.start);
        *start = branch.start.min(*start);
    }
    branches.iter_mut().for_each(|branch| branch.start = starts[&group(branch)]);
}

struct Graph<'a, 's> {
    clock: Clock,
    spec: &'s WekaTrace,
    nodes: Vec<Node<'a>>,
    agents: u32,
}

impl<'a> Graph<'a, '_> {
    /// Makes the branch for `calls`. Also returns which of the main agent's requests, `own`, starts
    /// it.
    fn branch(&self, own: &[&Call], list: &'a List, calls: Vec<&'a Call>) -> (usize, Branch<'a>) {
        let entry = list.entry.unwrap_or_else(|| SubAgent {
            position: calls[0].position,
            start: calls[0].start,
            end: calls.iter().map(|call| call.end()).max().unwrap_or_default(),
        });
        let spawn = own.iter().rposition(|call| call.position < entry.position).unwrap_or(0);
        let end = self.clock.time(entry.end);
        let join = (spawn + 1..own.len())
            .find(|nth| self.clock.time(own[*nth].start) + TIME_TOLERANCE >= end);
        (spawn, Branch { list, calls, start: self.clock.time(entry.start), join })
    }

    /// Adds a node for each request of a branch, and returns the index of the last.
    fn add_branch(&mut self, spawn: usize, branch: &Branch<'a>) -> Option<usize> {
        self.agents += 1;
        let (parent, time) = (self.nodes[spawn].call, self.clock.time(branch.calls.first()?.start));
        let parent_start = self.clock.time(parent.start);
        let (cue, since) =
            match branch.start < parent_start + parent.duration && parent.duration.0 > 0 {
                true => (Cue::Start(spawn), parent_start),
                false => (Cue::End(spawn), branch.start),
            };
        let delay = self.spec.replay.pauses.scaled(time - since);
        let gate = Gate { after: vec![cue], delay, ..Gate::default() };
        let step = Step { gate, agent: self.agents, parent: Some(spawn), ..Step::default() };
        let add = |before, call: &&'a Call| Some(self.add(branch.list, call, before, step.clone()));
        branch.calls.iter().fold(None, add)
    }

    /// Adds a node and returns its index. An agent's first request keeps the gate of `step`. A
    /// later one waits for `before` and for the recorded pause.
    fn add(
        &mut self,
        list: &'a List,
        call: &'a Call,
        before: Option<usize>,
        mut step: Step,
    ) -> usize {
        let (pauses, time) = (self.spec.replay.pauses, self.clock.time(call.start));
        if let Some((nth, earlier)) = before.map(|nth| (nth, &self.nodes[nth])) {
            let gap = time - self.clock.time(earlier.call.start) - earlier.call.duration;
            let thought = call.think_time.filter(|_| self.spec.uses_think_time);
            step.gate = Gate::after(nth, thought.map_or(pauses.scaled(gap), |it| pauses.of(it)));
            step.turn = earlier.step.turn + 1;
        }
        self.nodes.push(Node { list, call, time: pauses.scaled(time), before, step });
        self.nodes.len() - 1
    }
}

/// Maps recorded times to a clock on which no gap between two requests' starts exceeds the longest
/// pause.
struct Clock {
    /// Each request's start, in the recording and on this clock.
    starts: Vec<(Nanos, Nanos)>,
    longest: Nanos,
}

impl Clock {
    fn new(trace: &Trace, spec: &WekaTrace) -> Self {
        let longest = spec.replay.pauses.longest.unwrap_or(Nanos::MAX);
        let mut starts = Vec::from_iter(trace.calls().map(|call| (call.start, Nanos::ZERO)));
        starts.sort_unstable();
        for nth in 1..starts.len() {
            let (recorded, own) = starts[nth - 1];
            starts[nth].1 = own + (starts[nth].0 - recorded).min(longest);
        }
        Self { starts, longest }
    }

    fn time(&self, recorded: Nanos) -> Nanos {
        let earlier = &self.starts[..self.starts.partition_point(|(start, _)| *start <= recorded)];
        let Some((start, own)) = earlier.last() else { return Nanos::ZERO };
        *own + (recorded - *start).min(self.longest)
    }
}
