//! Builds the request for each step of a script, with the live replies so far. It works on any
//! thread.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde_json::Value;

use super::live_reply::LiveReply;
use super::script::{Part, Quote, Script, Step};
use crate::protocol::{Input, Message, Prompt, Text};
use crate::record::{InSession, Lengths, PrefixUse, Reply, Tags, Tokens};
use crate::wire::request::{Body, SHARE_FROM_BYTES};
use crate::workload::Sample;
use crate::workload::messages::text_of;
use crate::workload::renderer::{Label, Renderer};
use crate::workload::request::Request;

/// A request that takes no more copying than this is built in a few tens of microseconds.
const QUICK_BYTES: usize = 48 << 10;
/// The cost of a part besides its text, in bytes of copying.
const PART_BYTES: usize = 256;
/// The cost of a token that has yet to be generated or escaped, in bytes of copying.
const TOKEN_BYTES: usize = 12;

/// One playing of a [`Script`]. The event loop and the builder's thread share it.
pub struct Play {
    renderer: Arc<Renderer>,
    pub(super) script: Script,
    /// The label of the first step. Step n takes this index plus n, whenever it is sent.
    pub(super) label: Label,
    /// For each step, a slot for its live reply. It is `None` if no later prompt holds that reply.
    replies: Vec<Option<OnceLock<LiveReply>>>,
}

impl Play {
    pub fn new(renderer: Arc<Renderer>, script: Script, label: Label) -> Self {
        let mut replies = Vec::from_iter(script.steps.iter().map(|_| None));
        for step in script.steps.iter().flat_map(|step| &step.parts).filter_map(Part::quoted) {
            replies[step] = Some(OnceLock::new());
        }
        Self { renderer, script, label, replies }
    }

    /// Stores the reply to `step`, if a later prompt holds it.
    pub(super) fn keep_reply(&self, step: usize, reply: &Reply) {
        let Some(Some(place)) = self.replies.get(step) else { return };
        place.get_or_init(|| LiveReply::of(reply));
    }

    /// Whether the step's request is so cheap to build that the event loop may do it itself.
    pub fn is_quick(&self, step: usize) -> bool {
        let copied = |text: &Text| {
            text.runs.iter().map(Bytes::len).filter(|len| *len < SHARE_FROM_BYTES).sum::<usize>()
        };
        let cost = |part: &Part| match part {
            Part::Said(Message::Text { text, .. }, _) => copied(text),
            // The content may hold images, whose size the token count does not show.
            Part::Said(Message::Json(message), _) if message["content"].is_array() => QUICK_BYTES,
            Part::Reply(Quote { step, calls, tokens }) => {
                let live = self.live_reply(*step).map(LiveReply::cost);
                let recorded = calls.as_ref().map_or(0, |_| tokens.as_usize());
                live.map_or(0, |(text, made)| copied(text) + made)
                    .saturating_add(recorded.saturating_mul(TOKEN_BYTES))
            }
            _ => part.tokens().as_usize().saturating_mul(TOKEN_BYTES),
        };
        let step = &self.script.steps[step];
        let mut bytes = step.overhead.as_usize().saturating_mul(TOKEN_BYTES);
        self.script.parts_backwards(step).all(|part| {
            bytes = bytes.saturating_add(cost(part)).saturating_add(PART_BYTES);
            bytes <= QUICK_BYTES
        })
    }

    /// Builds the request of the `nth` step. `body` is a scratch buffer.
    pub fn request(&self, nth: usize, body: &mut Body) -> Request {
        let (step, parts) = self.parts_of(nth);
        let (lengths, mut label) = self.describe(nth, &parts);
        if self.script.has_agent_ids && step.agent > 0 {
            label.session_id =
                label.session_id.map(|id| format!("{id}__agent_{}", step.agent).into());
        }
        let sample =
            Sample { fields: step.fields.clone(), ..Sample::new(self.prompt(&parts), lengths) };
        let request = self.renderer.render(body, label, &sample);
        body.clear();
        // A record has the id of the whole session, even if the header had a sub-agent's id.
        Request { session_id: self.label.session_id.clone(), ..request }
    }

    /// The request of the `nth` step without its bytes, for recording a step that will not be sent.
    pub fn unmade_request(&self, nth: usize) -> Request {
        let (asked, Label { index, tags, session_id }) = self.describe(nth, &self.parts_of(nth).1);
        Request { index, asked, tags, session_id, ..Request::default() }
    }

    fn parts_of(&self, nth: usize) -> (&Step, Vec<&Part>) {
        let step = &self.script.steps[nth];
        let mut parts = Vec::from_iter(self.script.parts_backwards(step));
        parts.reverse();
        (step, parts)
    }

    /// Computes a step's lengths and tags, from the real lengths of the live replies in its prompt.
    fn describe(&self, nth: usize, parts: &[&Part]) -> (Lengths, Label) {
        let (step, first) = (&self.script.steps[nth], &self.label);
        let tokens_in = |count: usize| {
            let live = |part: &&Part| match part {
                Part::Reply(Quote { step, calls: None, .. }) => {
                    self.live_reply(*step).map_or(Tokens::ZERO, |live_reply| live_reply.tokens)
                }
                _ => part.tokens(),
            };
            parts.iter().take(count).map(live).sum::<Tokens>()
        };
        let input = step.overhead + tokens_in(parts.len());
        // Where a stand-in replaces a live reply, the server has not generated that text. So its
        // cache ends there, the first time that the stand-in is sent.
        let is_stand_in = |part: &Part| {
            let Part::Reply(Quote { step, calls, .. }) = part else { return false };
            match (self.live_reply(*step), calls) {
                (None, _) => calls.is_some(),
                (Some(live_reply), None) => !live_reply.is_answer(),
                (Some(live_reply), Some(recorded)) => !live_reply.can_replace(recorded),
            }
        };
        let mut own = step.inherited()..step.repeated.parts.min(parts.len());
        let repeated = input.min(match own.find(|at| is_stand_in(parts[*at])) {
            Some(at) => tokens_in(at) + step.repeated.tokens.min(step.overhead),
            None => tokens_in(step.repeated.parts) + step.repeated.tokens,
        });
        let tags = Tags {
            turn: step.turn,
            prefix: (repeated > Tokens::ZERO)
                .then_some(PrefixUse { tokens: repeated, repeated })
                .or(first.tags.prefix.filter(|_| nth == 0)),
            session: self.script.is_session().then_some(InSession {
                step: nth as u32,
                steps: self.script.steps.len() as u32,
                agent: step.agent,
                parent: step.parent.map(|parent| parent as u32),
            }),
            ..first.tags
        };
        let (index, session_id) = (first.index + nth as u64, first.session_id.clone());
        (Lengths { input, output: step.output }, Label { index, tags, session_id })
    }

    fn prompt(&self, parts: &[&Part]) -> Prompt {
        // The first turn of a conversation is sent just as a single prompt of its dataset would be.
        if let [Part::Said(Message::Text { role: "user", text }, _)] = parts
            && self.script.opens_as_text
        {
            return Prompt::Text(text.clone());
        }
        let takes_messages = self.renderer.dialect.input == Input::Messages;
        let messages = (parts.iter().enumerate())
            .map(|(nth, part)| self.message(part, takes_messages || nth == 0));
        if takes_messages {
            return Prompt::Messages(messages.collect());
        }
        let texts = messages.map(|message| match message {
            Message::Text { text, .. } => text,
            Message::Json(message) => Text::new(&text_of(&message)),
        });
        match self.renderer.dialect.input {
            Input::Batch => Prompt::Batch(texts.collect()),
            _ => Prompt::Text(Text { runs: texts.flat_map(|text| text.runs).collect() }),
        }
    }

    /// Turns a part into the message to send. `opens_text` is passed on to
    /// [`super::BlockText::text`].
    fn message(&self, part: &Part, opens_text: bool) -> Message {
        match part {
            Part::Said(message, _) => message.clone(),
            Part::Blocks(span) => {
                let text = self.script.blocks.as_ref().map(|it| it.text(span, opens_text));
                Message::Text { role: span.role, text: text.unwrap_or_default() }
            }
            Part::Reply(Quote { step, calls: Some(recorded), .. }) => {
                let live =
                    self.live_reply(*step).and_then(|live_reply| live_reply.in_place_of(recorded));
                Message::Json(live.map_or_else(|| Arc::clone(recorded), Arc::new))
            }
            Part::Reply(Quote { step, .. }) => {
                let text = self.live_reply(*step).map(LiveReply::text);
                Message::Text { role: "assistant", text: text.unwrap_or_default() }
            }
            Part::ToolResult { message, call, .. } => {
                let mut message = Arc::clone(message);
                if let Some(id) =
                    self.live_reply(call.step).and_then(|it| it.call_id(call.nth, call.among))
                    && let Value::Object(fields) = Arc::make_mut(&mut message)
                {
                    fields.insert("tool_call_id".to_owned(), id.into());
                }
                Message::Json(message)
            }
        }
    }

    fn live_reply(&self, step: usize) -> Option<&LiveReply> {
        self.replies.get(step)?.as_ref()?.get()
    }
}
