//! Describes a session: its requests, what each one waits for, and what each prompt is made of.
//!
//! A step refers only to earlier steps, so a script has no cycle. A prompt that repeats the start
//! of an earlier one refers to it instead of copying it. So a script's size grows with its new
//! text, and not with the sum of its prompts' lengths.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::blocks::{BlockSpan, BlockText};
use crate::protocol::{Message, Prompt};
use crate::record::{Lengths, Nanos, Tokens};
use crate::wire::request::unshared_bytes;
use crate::workload::Sample;

/// Everything that one session is to send.
#[derive(Clone, Debug, Default)]
pub struct Script {
    /// The session's id, if its dataset names it.
    pub name: Option<String>,
    /// One step for each request. There is at least one, and the first waits for no other.
    pub steps: Vec<Step>,
    pub after_failure: AfterFailure,
    /// Whether each sub-agent sends a session id of its own, so that a router may place it apart
    /// from its parent.
    pub has_agent_ids: bool,
    /// Whether the first prompt is sent as plain text and not as a message. Each dialect has its
    /// own way to send that.
    pub opens_as_text: bool,
    /// Requests that are sent before the run and not measured. They leave the server's cache as the
    /// skipped earlier turns would have.
    pub primers: Vec<Step>,
    /// The generator for any [`Part::Blocks`] in the steps.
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
    /// Every other request is still sent, since no prompt needs a live reply.
    GoOn,
    /// The session goes on, but a request that is too long for the model ends its agent.
    GoOnUnlessTooLong,
}

/// One request of a session.
#[derive(Clone, Debug, Default)]
pub struct Step {
    pub gate: Gate,
    /// The agent that sends the request: zero for the main agent, and above zero for a sub-agent.
    pub agent: u32,
    /// The request's position among those of its agent, from zero.
    pub turn: u32,
    /// In a sub-agent, the step that started the sub-agent.
    pub parent: Option<usize>,
    /// The start of the prompt, if it repeats the start of an earlier step's.
    pub context: Option<Context>,
    /// The messages that follow the context.
    pub parts: Vec<Part>,
    /// The input tokens that are in no part: special tokens and tool definitions.
    pub overhead: Tokens,
    /// The output limit. Zero means that none is sent.
    pub output: Tokens,
    /// The request's own body fields, such as `tools`.
    pub fields: Option<Arc<Map<String, Value>>>,
    pub repeated: Repeated,
}

/// What a step waits for. It is due `delay` after the last event in `after`, or after the session's
/// start if `after` is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gate {
    pub after: Vec<Cue>,
    pub delay: Nanos,
    /// The last steps of sub-agents that must also end first. If one ends later than the events in
    /// `after`, the step is due at once, without the delay.
    pub joins: Vec<usize>,
    /// The earliest due time, counted from the session's start.
    pub not_before: Nanos,
}

/// An event that a step may wait for: the start or the end of the step with this index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cue {
    Start(usize),
    End(usize),
}

/// The first `parts` messages of an earlier step's whole prompt, its own context included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Context {
    pub step: usize,
    pub parts: usize,
}

/// One message of a prompt.
#[derive(Clone, Debug)]
pub enum Part {
    /// A fixed message, and its length.
    Said(Message, Tokens),
    Reply(Quote),
    /// A tool's result. Its `tool_call_id` is replaced by the id of the live call that it answers.
    ToolResult {
        message: Arc<Value>,
        tokens: Tokens,
        call: ToolCallRef,
    },
    /// Synthetic text for the blocks of a trace.
    Blocks(BlockSpan),
}

/// Identifies a tool call: it is the `nth` in the reply to `step`, for which `among` calls were
/// recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ToolCallRef {
    pub step: usize,
    pub nth: usize,
    pub among: usize,
}

/// A placeholder for the server's live reply to `step`. The step that holds it must wait for
/// `step`, directly or through others.
#[derive(Clone, Debug)]
pub struct Quote {
    pub step: usize,
    /// An estimate of the reply's length.
    pub tokens: Tokens,
    /// The recorded message, if it called tools. It is sent in place of a live reply that has too
    /// few valid calls, since the tool results that follow would otherwise answer nothing.
    pub calls: Option<Arc<Value>>,
}

/// The start of a prompt that a prefix cache of unlimited size would hold: so many whole parts, and
/// so many further tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Repeated {
    pub parts: usize,
    pub tokens: Tokens,
}

/// A request's own body fields, and the input tokens that are in none of its messages.
#[derive(Clone, Default)]
pub struct BodyFields {
    pub fields: Option<Arc<Map<String, Value>>>,
    pub overhead: Tokens,
}

/// How much of the previous turn a turn's prompt repeats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum History {
    #[default]
    None,
    /// The previous turn's prompt. The file supplies the reply as one of the next turn's messages.
    Recorded,
    /// The previous turn's prompt, and the server's live reply to it.
    Live,
}

impl Gate {
    /// Waits for the end of `step`, and then for `delay`.
    pub fn after(step: usize, delay: Nanos) -> Self {
        Self { after: vec![Cue::End(step)], delay, ..Self::default() }
    }

    /// All the events that the step waits for.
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
    /// The part's length. For a live reply, it is only an estimate.
    pub fn tokens(&self) -> Tokens {
        match self {
            Self::Said(_, tokens) | Self::ToolResult { tokens, .. } => *tokens,
            Self::Reply(quote) => quote.tokens,
            Self::Blocks(span) => span.tokens,
        }
    }

    /// The step whose live reply this part stands for, if it is one.
    pub(super) fn quoted(&self) -> Option<usize> {
        if let Self::Reply(quote) = self { Some(quote.step) } else { None }
    }
}

impl Step {
    /// How many parts the whole prompt has, with its context.
    pub fn part_count(&self) -> usize {
        self.inherited() + self.parts.len()
    }

    /// A step that sends `parts`, and waits for nothing.
    pub fn new(parts: Vec<Part>, output: Tokens, extras: BodyFields) -> Self {
        Self { parts, output, fields: extras.fields, overhead: extras.overhead, ..Self::default() }
    }

    /// Makes this step the turn that follows `steps[before]` in the same agent, `delay` after that
    /// step ends.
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

    /// Starts this step's prompt with the `history` of `steps[step]`.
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

    /// How many parts the context has.
    pub(super) fn inherited(&self) -> usize {
        self.context.map_or(0, |context| context.parts)
    }
}

impl Script {
    /// Turns a sample with later turns into a chain of steps. Each turn's prompt holds the live
    /// replies so far, and is due `pause` after the last of them.
    pub fn of_conversation(sample: Sample, pause: Nanos) -> Self {
        let Sample { prompt, lengths, fields, later_turns, .. } = sample;
        let opens_as_text = matches!(prompt, Prompt::Text(_));
        let messages = match prompt {
            Prompt::Messages(messages) => messages,
            Prompt::Text(text) => vec![Message::Text { role: "user", text }],
            Prompt::Batch(_) | Prompt::Recorded(_) | Prompt::Audio(_) => Vec::new(),
        };
        // Only the total length of the opening messages is known, so the first message gets all of
        // it.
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
    pub fn continue_after_failure_if_possible(self) -> Self {
        let mut parts = self.steps.iter().flat_map(|step| &step.parts);
        match parts.any(|part| part.quoted().is_some()) {
            true => self,
            false => Self { after_failure: AfterFailure::GoOn, ..self },
        }
    }

    /// Whether the requests are reported as a session. A single step without a name is an ordinary
    /// request.
    pub fn is_session(&self) -> bool {
        self.steps.len() > 1 || self.name.is_some()
    }

    /// All parts of a step's prompt, with its context, from the last to the first.
    pub fn parts_backwards<'a>(&'a self, step: &'a Step) -> impl Iterator<Item = &'a Part> {
        let earlier = |&(step, kept): &(&'a Step, usize)| {
            let context = step.context?;
            Some((self.steps.get(context.step)?, kept.min(context.parts)))
        };
        std::iter::successors(Some((step, usize::MAX)), earlier).flat_map(|(step, kept)| {
            step.parts.iter().take(kept.saturating_sub(step.inherited())).rev()
        })
    }

    /// Finds the step whose own `parts` hold the last part of `context`. Returns that step, and how
    /// many of its own parts are in the context.
    pub(super) fn locate(&self, mut context: Context) -> (usize, usize) {
        loop {
            let step = &self.steps[context.step];
            match step.context.filter(|own| own.parts >= context.parts) {
                Some(own) => context.step = own.step,
                None => return (context.step, context.parts - step.inherited()),
            }
        }
    }

    /// Each step's lengths, and how many of its input tokens are repeated. Live replies count by
    /// their estimates.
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

    /// An upper bound on how many of the session's requests are in flight at once.
    pub fn width(&self) -> usize {
        // Steps form a lane if each waits for the end of the one before. A lane needs only one
        // socket.
        let mut is_followed = vec![false; self.steps.len()];
        let opens_lane = |step: &&Step| {
            let mut ends = step.gate.cues().filter(|cue| matches!(cue, Cue::End(_)));
            !ends.any(|cue| !std::mem::replace(&mut is_followed[cue.step()], true))
        };
        self.steps.iter().filter(opens_lane).count()
    }

    /// The bytes that dropping the script would free.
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
