//! What a session is to send: requests, what each waits for, and what its prompt is made of.
//!
//! A step refers only to earlier steps, so a script has no cycle. A prompt repeats the start of an
//! earlier one by reference, so a script grows with its new text and not with its requests' lengths.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::blocks::{BlockText, Span};
use crate::protocol::{Message, Prompt};
use crate::record::{Lengths, Nanos, Tokens};
use crate::wire::request::unshared_bytes;
use crate::workload::Sample;

#[derive(Clone, Debug, Default)]
pub struct Script {
    /// The session's id, if its dataset names it.
    pub name: Option<String>,
    /// At least one. The first waits for no other.
    pub steps: Vec<Step>,
    pub after_failure: AfterFailure,
    /// Each sub-agent sends a session id of its own, so a router may place it apart from its parent.
    pub has_agent_ids: bool,
    /// Its first prompt is a plain text, which each dialect has its own way to send.
    pub opens_as_text: bool,
    /// Requests that go unmeasured before the run, to leave the cache as earlier turns would have.
    pub primers: Vec<Step>,
    /// Present if any part is [`Part::Blocks`].
    pub blocks: Option<BlockText>,
}

/// What becomes of a session when the server fails one of its requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AfterFailure {
    /// Nothing more of the session is sent.
    EndSession,
    /// The requests that wait for the failed one are not sent.
    #[default]
    EndDependents,
    /// All is sent, since no prompt needs a live reply.
    GoOn,
    /// The session goes on, but a request that is too long for the model ends its agent.
    GoOnUnlessTooLong,
}

#[derive(Clone, Debug, Default)]
pub struct Step {
    pub gate: Gate,
    /// Zero for the session's own agent.
    pub agent: u32,
    /// Among its agent's requests, from zero.
    pub turn: u32,
    /// The step that started its sub-agent.
    pub parent: Option<usize>,
    pub context: Option<Context>,
    /// What follows the context.
    pub parts: Vec<Part>,
    /// The input's tokens that are in no part: special tokens and tools.
    pub overhead: Tokens,
    /// Zero sends no limit.
    pub output: Tokens,
    pub fields: Option<Arc<Map<String, Value>>>,
    pub repeated: Repeated,
}

/// A step is due `delay` after the last of `after`, or after the session's start if there are none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gate {
    pub after: Vec<Cue>,
    pub delay: Nanos,
    /// Sub-agents' last steps. If one ends later than `after`, the wait for it replaces the delay.
    pub joins: Vec<usize>,
    /// Counted from the session's start.
    pub not_before: Nanos,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cue {
    Start(usize),
    End(usize),
}

/// The first `parts` of an earlier step's whole prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Context {
    pub step: usize,
    pub parts: usize,
}

/// One message of a prompt.
#[derive(Clone, Debug)]
pub enum Part {
    Said(Message, Tokens),
    Reply(Quote),
    /// A tool's message, which takes the id of the live call that it answers.
    ToolResult {
        message: Arc<Value>,
        tokens: Tokens,
        call: CallPlace,
    },
    Blocks(Span),
}

/// The `nth` of the calls in a step's reply, `among` so many as were recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallPlace {
    pub step: usize,
    pub nth: usize,
    pub among: usize,
}

/// The server's live reply to a step that this one waits for, directly or not.
#[derive(Clone, Debug)]
pub struct Quote {
    pub step: usize,
    /// About how long it will be.
    pub tokens: Tokens,
    /// The recorded message, if that called tools. It stands in for a reply with too few sound
    /// calls, since the results that follow would answer nothing.
    pub calls: Option<Arc<Value>>,
}

/// The start of a prompt that an unbounded prefix cache would hold: whole parts, and further tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Repeated {
    pub parts: usize,
    pub tokens: Tokens,
}

/// A request's own body fields, and the tokens of its input that are in no message.
#[derive(Clone, Default)]
pub struct Extras {
    pub fields: Option<Arc<Map<String, Value>>>,
    pub overhead: Tokens,
}

/// What a turn's prompt holds of the turn before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum History {
    #[default]
    None,
    /// Its messages. The file has the replies among them.
    Recorded,
    /// Its messages, and the server's reply.
    Live,
}

impl Gate {
    pub fn after(step: usize, delay: Nanos) -> Self {
        Self { after: vec![Cue::End(step)], delay, ..Self::default() }
    }

    pub fn cues(&self) -> impl Iterator<Item = Cue> {
        self.after.iter().copied().chain(self.joins.iter().copied().map(Cue::End))
    }
}

impl Cue {
    pub fn step(self) -> usize {
        let (Self::Start(step) | Self::End(step)) = self;
        step
    }
}

impl Part {
    /// Before any reply is known.
    pub fn tokens(&self) -> Tokens {
        match self {
            Self::Said(_, tokens) | Self::ToolResult { tokens, .. } => *tokens,
            Self::Reply(quote) => quote.tokens,
            Self::Blocks(span) => span.tokens,
        }
    }

    pub(super) fn quoted(&self) -> Option<usize> {
        if let Self::Reply(quote) = self { Some(quote.step) } else { None }
    }
}

impl Step {
    /// How many parts its whole prompt has.
    pub fn part_count(&self) -> usize {
        self.inherited() + self.parts.len()
    }

    pub fn saying(parts: Vec<Part>, output: Tokens, extras: Extras) -> Self {
        Self { parts, output, fields: extras.fields, overhead: extras.overhead, ..Self::default() }
    }

    /// Makes it the next turn of the agent whose latest is `steps[before]`.
    pub fn following(self, steps: &[Self], before: usize, delay: Nanos, history: History) -> Self {
        let earlier = &steps[before];
        Self {
            gate: Gate { not_before: self.gate.not_before, ..Gate::after(before, delay) },
            agent: earlier.agent,
            turn: earlier.turn.saturating_add(1),
            parent: earlier.parent,
            ..self.inheriting(steps, before, history)
        }
    }

    /// Opens its prompt with the `history` of `steps[step]`.
    pub fn inheriting(mut self, steps: &[Self], step: usize, history: History) -> Self {
        let (parts, tokens) = (steps[step].part_count(), steps[step].output);
        if history == History::Live {
            self.parts.insert(0, Part::Reply(Quote { step, tokens, calls: None }));
        }
        self.context = (history != History::None && parts > 0).then_some(Context { step, parts });
        self
    }

    /// Whether the request leaves the model no choice but to call a tool.
    pub(super) fn forces_call(&self) -> bool {
        let choice = self.fields.as_ref().and_then(|fields| fields.get("tool_choice"));
        choice.is_some_and(|choice| choice.is_object() || choice == "required")
    }

    pub(super) fn inherited(&self) -> usize {
        self.context.map_or(0, |context| context.parts)
    }
}

impl Script {
    /// Each later turn has the real replies before it, and follows the last of them by `pause`.
    pub fn of_conversation(sample: Sample, pause: Nanos) -> Self {
        let Sample { prompt, lengths, fields, later_turns, .. } = sample;
        let opens_as_text = matches!(prompt, Prompt::Text(_));
        let messages = match prompt {
            Prompt::Messages(messages) => messages,
            Prompt::Text(text) => vec![Message::Text { role: "user", text }],
            Prompt::Batch(_) | Prompt::Recorded(_) | Prompt::Audio(_) => Vec::new(),
        };
        // Only the sum of the opening messages' lengths is known.
        let shares = [lengths.input].into_iter().chain(std::iter::repeat(Tokens::ZERO));
        let parts = messages.into_iter().zip(shares).map(|(said, tokens)| Part::Said(said, tokens));
        let first =
            Step { parts: parts.collect(), output: lengths.output, fields, ..Step::default() };
        let mut steps = vec![first];
        for (step, turn) in later_turns.into_iter().enumerate() {
            let before = &steps[step];
            let said = Message::Text { role: "user", text: turn.text };
            steps.push(Step {
                gate: Gate::after(step, pause),
                turn: before.turn.saturating_add(1),
                context: Some(Context { step, parts: before.part_count() }),
                parts: vec![
                    Part::Reply(Quote { step, tokens: before.output, calls: None }),
                    Part::Said(said, turn.lengths.input),
                ],
                output: turn.lengths.output,
                fields: before.fields.clone(),
                repeated: Repeated { parts: before.part_count() + 1, tokens: Tokens::ZERO },
                ..Step::default()
            });
        }
        Self { steps, opens_as_text, ..Self::default() }
    }

    /// Lets the session go on after a failure, as AIPerf does, unless some prompt holds a live reply.
    pub fn going_on_if_it_can(self) -> Self {
        let mut parts = self.steps.iter().flat_map(|step| &step.parts);
        match parts.any(|part| part.quoted().is_some()) {
            true => self,
            false => Self { after_failure: AfterFailure::GoOn, ..self },
        }
    }

    /// A row that stands alone is a request like any other.
    pub fn is_session(&self) -> bool {
        self.steps.len() > 1 || self.name.is_some()
    }

    /// A step's parts, from the last to the first.
    pub fn parts_backwards<'a>(&'a self, step: &'a Step) -> impl Iterator<Item = &'a Part> {
        let earlier = |&(step, kept): &(&'a Step, usize)| {
            let context = step.context?;
            Some((self.steps.get(context.step)?, kept.min(context.parts)))
        };
        std::iter::successors(Some((step, usize::MAX)), earlier).flat_map(|(step, kept)| {
            step.parts.iter().take(kept.saturating_sub(step.inherited())).rev()
        })
    }

    /// The step that brought in the last part of `context`, and how many of its own parts count.
    pub(super) fn locate(&self, mut context: Context) -> (usize, usize) {
        loop {
            let step = &self.steps[context.step];
            match step.context.filter(|own| own.parts >= context.parts) {
                Some(own) => context.step = own.step,
                None => return (context.step, context.parts - step.inherited()),
            }
        }
    }

    /// Each step's lengths and its repeated tokens, with estimates for the replies in its prompt.
    pub fn expected_lengths(&self) -> Vec<(Lengths, Tokens)> {
        let mut inherited = Vec::<Tokens>::with_capacity(self.steps.len());
        let lengths = |(nth, step): (usize, &Step)| {
            let up_to = |inherited: &[Tokens], context| {
                let (step, own) = self.locate(context);
                let own = self.steps[step].parts.iter().take(own).map(Part::tokens);
                inherited[step] + own.sum::<Tokens>()
            };
            inherited.push(step.context.map_or(Tokens::ZERO, |it| up_to(&inherited, it)));
            let [whole, repeated] = [step.part_count(), step.repeated.parts].map(|parts| {
                let context = (parts > 0).then_some(Context { step: nth, parts });
                context.map_or(Tokens::ZERO, |context| up_to(&inherited, context))
            });
            let input = step.overhead + whole;
            (Lengths { input, output: step.output }, input.min(repeated + step.repeated.tokens))
        };
        self.steps.iter().enumerate().map(lengths).collect()
    }

    /// No more of its requests are ever in flight at once.
    pub fn width(&self) -> usize {
        // Steps that each wait for the end of the one before can share a socket.
        let mut is_followed = vec![false; self.steps.len()];
        let opens_lane = |step: &&Step| {
            let mut ends = step.gate.cues().filter(|cue| matches!(cue, Cue::End(_)));
            !ends.any(|cue| !std::mem::replace(&mut is_followed[cue.step()], true))
        };
        self.steps.iter().filter(opens_lane).count()
    }

    /// The memory that dropping it would free.
    pub(super) fn own_bytes(&self) -> usize {
        let of_part = |part: &Part| match part {
            Part::Said(Message::Text { text, .. }, _) => unshared_bytes(text.runs.iter()),
            Part::Blocks(span) => span.hashes.bytes(),
            _ => 0,
        };
        let parts = self.steps.iter().flat_map(|step| &step.parts);
        size_of_val(&*self.steps)
            + parts.map(|part| size_of::<Part>() + of_part(part)).sum::<usize>()
    }
}
