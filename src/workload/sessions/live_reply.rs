//! Keeps a server's live reply, for the later prompts of its session.
//!
//! Models write broken tool calls, and sometimes spend their whole output limit on reasoning. A
//! history with a broken call would be refused, and one with an empty answer would be shorter than
//! the load that the user asked for. So a broken call is replaced by the recorded one, and an empty
//! answer by the reasoning or by filler words.

use std::sync::OnceLock;

use bytes::Bytes;
use serde_json::{Map, Value, json};

use crate::protocol::Text;
use crate::record::{Reply, Tokens, ToolCall};
use crate::workload::messages::tool_calls;

/// An answer of more bytes than this is not checked for being only white space.
const LONGEST_BLANK: usize = 64;
/// A word of one token. It is repeated once for each token whose text the server withheld.
const FILLER: &str = "the ";
const MAX_FILLERS: Tokens = Tokens(1 << 17);
/// The longest tool name that OpenAI's and Anthropic's APIs accept.
const LONGEST_NAME: usize = 64;

/// A reply, as the assistant's turn in later prompts.
pub struct LiveReply {
    /// The text is still JSON-escaped, so storing it and sending it only copy bytes.
    text: Text,
    origin: TextOrigin,
    /// The tokens of the assistant's turn.
    pub tokens: Tokens,
    calls: Vec<ToolCall>,
    /// Whether the output limit cut the reply short.
    met_its_limit: bool,
    /// How many of `calls` are valid. It is computed on first use, so that the thread that builds
    /// the next request pays for the parsing.
    valid_calls: OnceLock<usize>,
}

/// Where the text of the assistant's turn comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum TextOrigin {
    Answer,
    /// The reply had no answer, so its reasoning or its tool calls serve as the text.
    OtherText,
    /// The reply had no text at all, as when the server hides the reasoning.
    Filler,
}

impl LiveReply {
    pub fn of(reply: &Reply) -> Self {
        let [answer, other] = [&reply.answer, &reply.other_text].map(|text| text.as_bytes());
        let is_blank =
            || answer.len() <= LONGEST_BLANK && reply.answer.unescape().trim().is_empty();
        let generated = reply.usage.output.unwrap_or(reply.sure_events());
        let (origin, text, tokens) = match (answer, other) {
            ([], []) => (TextOrigin::Filler, answer, generated.clamp(Tokens(1), MAX_FILLERS)),
            (_, [_, ..]) if is_blank() => {
                (TextOrigin::OtherText, other, generated - reply.unstreamed_reasoning)
            }
            _ => (TextOrigin::Answer, answer, reply.answer_tokens()),
        };
        Self {
            text: Text { runs: vec![Bytes::copy_from_slice(text)] },
            origin,
            tokens,
            calls: reply.calls.clone(),
            met_its_limit: reply.met_its_limit(),
            valid_calls: OnceLock::new(),
        }
    }

    /// The text of the assistant's turn, which is never empty.
    pub fn text(&self) -> Text {
        match self.origin {
            TextOrigin::Filler => Text::new(FILLER.repeat(self.tokens.as_usize()).trim_end()),
            TextOrigin::Answer | TextOrigin::OtherText => self.text.clone(),
        }
    }

    /// Whether the turn's text is the answer that the server generated, and so may have cached.
    pub fn is_answer(&self) -> bool {
        self.origin == TextOrigin::Answer
    }

    /// What it costs to put this reply into a prompt: the text that may be shared, and how many
    /// more bytes must be generated.
    pub fn cost(&self) -> (&Text, usize) {
        let fillers = if self.origin == TextOrigin::Filler { self.tokens.as_usize() } else { 0 };
        let arguments = self.calls.iter().map(|call| call.arguments.as_bytes().len());
        (&self.text, fillers * FILLER.len() + arguments.sum::<usize>())
    }

    /// Whether the reply has at least as many valid tool calls as the `recorded` message.
    pub fn can_replace(&self, recorded: &Value) -> bool {
        self.valid_calls().len() >= tool_calls(recorded).len()
    }

    /// Builds a message with as many live tool calls as the `recorded` one has. Returns `None` if
    /// the reply has too few valid calls.
    pub fn in_place_of(&self, recorded: &Value) -> Option<Value> {
        let recorded = tool_calls(recorded);
        let calls = self.valid_calls().get(..recorded.len())?.iter().zip(recorded).enumerate();
        let calls = calls.map(|(nth, (call, its_place))| {
            let id = self.call_id(nth, recorded.len()).map_or(its_place["id"].clone(), Value::from);
            let arguments = Some(call.arguments()).filter(|text| !text.trim().is_empty());
            let arguments = arguments.unwrap_or_else(|| "{}".to_owned());
            let function = json!({ "name": call.name.unescape(), "arguments": arguments });
            json!({ "id": id, "type": "function", "function": function })
        });
        let (content, calls) = (self.is_answer().then(|| self.text.plain()), Vec::from_iter(calls));
        Some(json!({ "role": "assistant", "content": content, "tool_calls": calls }))
    }

    /// The live id of the `nth` call, where `among` calls were recorded. It is `None` if the
    /// recorded ids must stay: because the live calls are not sent, or because the server did not
    /// give each a distinct id.
    pub fn call_id(&self, nth: usize, among: usize) -> Option<String> {
        let calls = self.valid_calls().get(..among)?;
        let has_own_id = |(nth, call): (usize, &ToolCall)| {
            let id = call.id.as_bytes();
            !id.is_empty() && calls[..nth].iter().all(|earlier| earlier.id.as_bytes() != id)
        };
        let are_distinct = calls.iter().enumerate().all(has_own_id);
        calls.get(nth).filter(|_| are_distinct).map(|call| call.id.unescape())
    }

    /// The reply's tool calls, up to the first one that a server would refuse in a prompt.
    fn valid_calls(&self) -> &[ToolCall] {
        let is_valid = |(nth, call): &(usize, &ToolCall)| {
            let (name, arguments) = (call.name.as_bytes(), call.arguments());
            let is_name = (1..=LONGEST_NAME).contains(&name.len())
                && name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(byte));
            let is_whole = match arguments.trim() {
                // Empty arguments are valid for a tool without parameters, but not in a last call
                // that the output limit cut short.
                "" => !self.met_its_limit || nth + 1 < self.calls.len(),
                json => serde_json::from_str::<Map<String, Value>>(json).is_ok(),
            };
            is_name && is_whole
        };
        let count = || self.calls.iter().enumerate().take_while(is_valid).count();
        &self.calls[..*self.valid_calls.get_or_init(count)]
    }
}
