//! What a user gets from a stream, and what a user should get.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::record::Instant;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    #[serde(alias = "prompt_tokens")]
    pub input_tokens: u64,
    #[serde(alias = "completion_tokens")]
    pub output_tokens: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolCall {
    pub name: String,
    /// The arguments as JSON text.
    pub arguments: String,
}

impl ToolCall {
    /// Whether the two calls mean the same, however their JSON is spelled.
    pub fn is_like(&self, other: &Self) -> bool {
        let meaning = |call: &Self| serde_json::from_str::<Value>(&call.arguments).ok();
        self.name == other.name && meaning(self) == meaning(other)
    }
}

/// All that a reply says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Content {
    pub text: String,
    pub finish: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reasoning: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
}

/// A part of a reply that an adapter need not report. It displays as the adapter's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum OptionalKey {
    Usage,
    Reasoning,
    ToolCalls,
}

impl Content {
    /// The length of the text, the reasoning and the calls' arguments together.
    pub fn output_bytes(&self) -> usize {
        let arguments = self.tool_calls.iter().map(|call| call.arguments.len()).sum::<usize>();
        self.text.len() + self.reasoning.len() + arguments
    }

    pub fn has(&self, key: OptionalKey) -> bool {
        match key {
            OptionalKey::Usage => self.usage.is_some(),
            OptionalKey::Reasoning => !self.reasoning.is_empty(),
            OptionalKey::ToolCalls => !self.tool_calls.is_empty(),
        }
    }
}

/// What came out of the subject.
#[derive(Clone, Debug, Default)]
pub struct Answer {
    pub content: Content,
    pub error: Option<String>,
    /// The keys that the subject does not report.
    pub missing_keys: Vec<OptionalKey>,
    /// How a gateway's reply looked on the wire. A client has none.
    pub wire: Option<WireView>,
}

#[derive(Clone, Debug, Default)]
pub struct WireView {
    pub status: Option<u16>,
    /// Whether the API's last event came, such as `[DONE]`.
    pub has_end_marker: bool,
    /// Whether the body came to its proper end.
    pub is_whole: bool,
    pub lacks_call_id: bool,
    /// The length of the output after each read, with the time of that read.
    pub arrivals: Vec<(usize, Instant)>,
}

/// What must come of a stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expected {
    pub end: End,
    #[serde(flatten)]
    pub content: Content,
}

/// How a stream ends. It displays as what the subject must do then.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum End {
    #[strum(to_string = "the whole reply")]
    Whole,
    /// The reply has finished, but what should follow is missing.
    #[strum(to_string = "the whole reply, or an error")]
    Unsealed,
    /// The body ends cleanly in the middle of the reply.
    #[strum(to_string = "no finish reason")]
    Stopped,
    /// The connection is lost in the middle of the reply.
    #[strum(to_string = "an error")]
    Cut,
    /// An event is no JSON.
    #[strum(to_string = "an error")]
    Garbled,
    /// The upstream reports an error.
    #[strum(to_string = "the upstream's error")]
    Failed,
    /// The caller hangs up.
    #[strum(to_string = "a closed connection to the upstream")]
    HungUp,
}
