//! Finds what each of a session's calls depends on, and where the live replies belong in its prompt.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::call::{Call, Messages, RecordedMessage, Role};
use crate::workload::sessions::{
    AfterFailure, Context, Cue, Gate, Part, Quote, ReplaySpec, Script, Step, ToolCallRef,
};

/// Builds the script of one session from its `calls`, which are in the order of their starts.
pub fn script(calls: &[Call], messages: &Messages, spec: &ReplaySpec) -> Script {
    let mut graph = Graph { calls, messages: &messages.all, ..Graph::default() };
    for nth in 0..calls.len() {
        let step = graph.step(nth, spec);
        graph.steps.push(step);
    }
    let name = calls.first().and_then(|call| call.session.name.clone());
    let after_failure = AfterFailure::EndSession;
    Script { name, steps: graph.steps, after_failure, ..Script::default() }
}

#[derive(Default)]
struct Graph<'a> {
    /// The session's calls, in the order of their starts. Call n becomes step n.
    calls: &'a [Call],
    messages: &'a [RecordedMessage],
    steps: Vec<Step>,
    /// For each step, whether it waits for each earlier step, directly or through others.
    ancestors: Vec<Vec<bool>>,
    /// For each message: how many calls it has been compared with, and those of them whose reply it
    /// holds.
    sources: HashMap<usize, (usize, Vec<usize>)>,
    /// A trie of the recorded prompts. A node and a message map to the next node, and to the steps
    /// whose prompts pass through it.
    prompts: HashMap<(usize, usize), (usize, Vec<usize>)>,
    /// Each agent's latest step.
    agents: Vec<usize>,
}

impl Graph<'_> {
    fn step(&mut self, nth: usize, spec: &ReplaySpec) -> Step {
        let (call, predecessors) = (&self.calls[nth], self.predecessors(nth));
        let ended = predecessors.iter().map(|earlier| self.calls[*earlier].end).max();
        let delay = spec.pauses.of(call.start - ended.unwrap_or(self.calls[0].start));
        let gate = Gate { after: self.cues(nth, &predecessors), delay, ..Gate::default() };
        let context = self.context(nth);
        let kept = context.map_or(0, |context| context.parts);
        let part = |at| self.part(nth, at, context);
        let parts = (kept..call.messages.len()).map(part).collect();
        let limit = spec.output.unwrap_or(call.limit());
        let step = Step { gate, context, ..Step::new(parts, limit, call.extras.clone()) };
        self.assign_agent(nth, step, predecessors.last().copied())
    }

    /// The calls that the `nth` call depends on: those whose reply its prompt holds, and, among the
    /// calls that ended before it, the one that started last.
    fn predecessors(&mut self, nth: usize) -> BTreeSet<usize> {
        let (call, calls) = (&self.calls[nth], self.calls);
        let mut found =
            BTreeSet::from_iter(calls[..nth].iter().rposition(|it| it.end <= call.start));
        for place in &call.messages {
            let (tried, sources) = self.sources.entry(*place).or_default();
            let role = &self.messages[*place].role;
            sources.extend((*tried..nth).filter(|earlier| holds(role, &calls[*earlier])));
            *tried = nth;
            found.extend(&*sources);
        }
        found
    }

    /// Returns the events that the `nth` call waits for, and records its ancestors. A predecessor
    /// that another predecessor already waits for is left out.
    fn cues(&mut self, nth: usize, predecessors: &BTreeSet<usize>) -> Vec<Cue> {
        let (mut ancestors, mut cues) = (vec![false; nth], Vec::new());
        for &earlier in predecessors.iter().rev() {
            if !std::mem::replace(&mut ancestors[earlier], true) {
                cues.push(Cue::End(earlier));
                for (own, inherited) in ancestors.iter_mut().zip(&self.ancestors[earlier]) {
                    *own |= inherited;
                }
            }
        }
        self.ancestors.push(ancestors);
        cues
    }

    /// Finds the ancestor whose prompt shares the most leading messages with the `nth` call's.
    /// The shared messages are sent exactly as the ancestor sent them.
    fn context(&mut self, nth: usize) -> Option<Context> {
        let (mut node, mut context) = (0, None);
        for (place, parts) in self.calls[nth].messages.iter().zip(1..) {
            let new = self.prompts.len() + 1;
            let (next, steps) = self.prompts.entry((node, *place)).or_insert((new, Vec::new()));
            let ancestor = steps.iter().rfind(|step| self.ancestors[nth][**step]);
            context = ancestor.map(|&step| Context { step, parts }).or(context);
            steps.push(nth);
            node = *next;
        }
        context
    }

    /// Makes the part for message number `at` in the `nth` call's prompt. A recorded reply becomes
    /// a placeholder for the live one.
    fn part(&self, nth: usize, at: usize, context: Option<Context>) -> Part {
        let prompt = &self.calls[nth].messages;
        let recorded = &self.messages[prompt[at]];
        let (tokens, json) = (recorded.part.tokens(), recorded.json().map(Arc::clone));
        let live = match &recorded.role {
            Role::Assistant { call_ids, .. } => self.source(nth, at, context).map(|step| {
                Part::Reply(Quote { step, tokens, calls: json.filter(|_| !call_ids.is_empty()) })
            }),
            // A result takes a live id only if the message with its call becomes the live reply.
            Role::Tool { call_id } => {
                let with_its_call = |before: usize| {
                    let Role::Assistant { call_ids, .. } = &self.messages[prompt[before]].role
                    else {
                        return None;
                    };
                    Some((before, call_ids.iter().position(|id| id == call_id)?, call_ids.len()))
                };
                (0..at).rev().find_map(with_its_call).and_then(|(before, place, among)| {
                    let step = self.source(nth, before, context)?;
                    let call = ToolCallRef { step, nth: place, among };
                    Some(Part::ToolResult { message: json?, tokens, call })
                })
            }
            Role::System | Role::Other => None,
        };
        live.unwrap_or_else(|| recorded.part.clone())
    }

    /// Finds the earlier call whose reply is message number `at` in the `nth` call's prompt.
    fn source(&self, nth: usize, at: usize, context: Option<Context>) -> Option<usize> {
        let place = self.calls[nth].messages[at];
        let Role::Assistant { text, call_ids } = &self.messages[place].role else { return None };
        // Several calls may have had the same reply. If the message directly follows one call's
        // whole prompt, that call is tried first.
        let asker = context.filter(|it| at == it.parts && at == self.calls[it.step].messages.len());
        let others = self.sources.get(&place).into_iter().flat_map(|(_, sources)| sources);
        let is_its = |step: &usize| {
            let call = &self.calls[*step];
            *call_ids == call.call_ids && (!call_ids.is_empty() || call.reply == *text)
        };
        let steps = asker.map(|it| it.step).into_iter().chain(others.rev().copied());
        steps.filter(|step| *step < nth).find(is_its)
    }

    /// Decides which agent a call belongs to. It continues an agent if it waits for that agent's
    /// latest call, and both prompts begin with the same message. The first messages may differ if
    /// the call overlapped no other, and neither prompt has a system message. Any other call starts
    /// a sub-agent.
    fn assign_agent(&mut self, nth: usize, step: Step, parent: Option<usize>) -> Step {
        let (call, opening) = (&self.calls[nth], |step: usize| self.calls[step].messages.first());
        let is_bare =
            |step| opening(step).is_some_and(|it| !matches!(self.messages[*it].role, Role::System));
        let overlaps = |other: &&Call| other.start < call.end && call.start < other.end;
        let ran_alone = self.calls.iter().filter(overlaps).count() <= 1;
        let goes_on = |latest: &usize| {
            let is_alike =
                opening(*latest) == opening(nth) || (ran_alone && is_bare(*latest) && is_bare(nth));
            self.ancestors[nth][*latest] && is_alike
        };
        let Some(agent) = self.agents.iter().position(goes_on) else {
            self.agents.push(nth);
            return Step { agent: self.agents.len() as u32 - 1, parent, ..step };
        };
        let before = &self.steps[std::mem::replace(&mut self.agents[agent], nth)];
        Step { agent: before.agent, turn: before.turn + 1, parent: before.parent, ..step }
    }
}

/// Whether a message holds a call's reply, or answers one of its tool calls.
fn holds(role: &Role, call: &Call) -> bool {
    match role {
        Role::Assistant { text, call_ids } => {
            (!call.reply.is_empty() && text.contains(&call.reply))
                || (!call.call_ids.is_empty()
                    && call.call_ids.iter().all(|id| call_ids.contains(id)))
        }
        Role::Tool { call_id } => call.call_ids.contains(call_id),
        Role::System | Role::Other => false,
    }
}
