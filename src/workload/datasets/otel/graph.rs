//! Finds what each of a session's calls depends on, and where the live replies belong in its prompt.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::call::{Call, Messages, RecordedMessage, Role};
use crate::workload::sessions::{
    AfterFailure, CallPlace, Context, Cue, Gate, Part, Quote, ReplaySpec, Script, Step,
};

/// `calls` are one session's, in the order of their starts.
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
    /// In the order of their starts.
    calls: &'a [Call],
    messages: &'a [RecordedMessage],
    steps: Vec<Step>,
    /// By step: whether it waits for each earlier one, directly or not.
    ancestors: Vec<Vec<bool>>,
    /// By message: how many calls it has been held against, and those whose reply it holds.
    sources: HashMap<usize, (usize, Vec<usize>)>,
    /// The recorded prompts as a tree: a node and a message give the next node, and the steps through it.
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
        let step = Step { gate, context, ..Step::saying(parts, limit, call.extras.clone()) };
        self.assign_agent(nth, step, predecessors.last().copied())
    }

    /// The calls whose reply it holds, and the one that started last of those that had ended.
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

    /// Leaves out the predecessors that another of them waits for.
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

    /// The ancestor that shares the most leading messages. Those go as it sent them.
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

    /// The part for the message `at` a place in the `nth` call's prompt.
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
                    let call = CallPlace { step, nth: place, among };
                    Some(Part::ToolResult { message: json?, tokens, call })
                })
            }
            Role::System | Role::Other => None,
        };
        live.unwrap_or_else(|| recorded.part.clone())
    }

    /// The earlier call whose reply is the message `at` a place in the `nth` call's prompt.
    fn source(&self, nth: usize, at: usize, context: Option<Context>) -> Option<usize> {
        let place = self.calls[nth].messages[at];
        let Role::Assistant { text, call_ids } = &self.messages[place].role else { return None };
        // Several calls may have had the same reply. The one that follows a whole prompt is to that prompt.
        let asker = context.filter(|it| at == it.parts && at == self.calls[it.step].messages.len());
        let others = self.sources.get(&place).into_iter().flat_map(|(_, sources)| sources);
        let is_its = |step: &usize| {
            let call = &self.calls[*step];
            *call_ids == call.call_ids && (!call_ids.is_empty() || call.reply == *text)
        };
        let steps = asker.map(|it| it.step).into_iter().chain(others.rev().copied());
        steps.filter(|step| *step < nth).find(is_its)
    }

    /// A call goes on for an agent whose latest call it waits for, if both open with the same message. So
    /// does one that ran alone, if neither has a system prompt to tell them apart. Any other begins a
    /// sub-agent.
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
