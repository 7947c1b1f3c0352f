//! The APIs that can be tested. Each has a file that writes its events, and reads them back from a gateway.
//!
//! These readers are strict, and share nothing with `protocol`, whose readers repair what they can.

mod chat;
mod messages;
mod responses;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::answer::{Answer, Content, Usage};

/// The usage of every reply that has one.
pub const USAGE: Usage = Usage { input_tokens: 11, output_tokens: 7 };
pub const ERROR_MESSAGE: &str = "the upstream failed on purpose";
/// The model that replies name.
const MODEL: &str = "m";
const MAX_OUTPUT_TOKENS: u32 = 4096;

/// An API, named as `--backend` names it.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
pub enum Api {
    #[serde(rename = "openai-chat")]
    #[strum(serialize = "openai-chat")]
    Chat,
    #[serde(rename = "anthropic")]
    #[strum(serialize = "anthropic")]
    Messages,
    #[serde(rename = "openai-responses")]
    #[strum(serialize = "openai-responses")]
    Responses,
}

/// One thing that a reply says, in terms that all APIs share.
#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Part {
    Opening,
    Text(String),
    Reasoning(String),
    /// A tool call begins. Calls are numbered from zero.
    Call {
        index: usize,
        name: &'static str,
    },
    Arguments {
        index: usize,
        text: String,
    },
    Finish(Finish),
    /// Only the chat API has an event for this. The others give the usage when they finish.
    Usage(Usage),
    /// The API's end marker.
    End,
    Error(ErrorForm),
    /// An event with a token whose JSON is cut short.
    Garbled,
    /// An event that says nothing, such as a ping.
    Filler(Event),
}

impl Part {
    /// What the part adds to the text, the reasoning or a call's arguments.
    pub fn output(&self) -> &str {
        match self {
            Self::Text(text) | Self::Reasoning(text) | Self::Arguments { text, .. } => text,
            _ => "",
        }
    }

    pub fn is_output(&self) -> bool {
        !self.output().is_empty()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    Stop,
    Length,
    ToolCalls,
    Filtered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorForm {
    Usual,
    /// In the chat API the event is named `error`, and in the Responses API it is `response.failed`.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub name: Option<String>,
    pub data: String,
}

impl Event {
    pub fn unnamed(data: impl ToString) -> Self {
        Self { name: None, data: data.to_string() }
    }

    /// An event that is named after its `type`.
    pub fn typed(data: &Value) -> Self {
        Self { name: data["type"].as_str().map(str::to_owned), data: data.to_string() }
    }

    fn cut_short(mut self) -> Self {
        self.data.truncate(self.data.len() / 2);
        self
    }
}

impl Api {
    /// The end of the path that requests are posted to.
    pub fn path(self) -> &'static str {
        match self {
            Self::Chat => "/chat/completions",
            Self::Messages => "/messages",
            Self::Responses => "/responses",
        }
    }

    pub fn request(self, model: &str, prompt: &str) -> Value {
        let messages = json!([{"role": "user", "content": prompt}]);
        match self {
            Self::Chat => {
                let options = json!({"include_usage": true});
                json!({"model": model, "messages": messages, "stream": true, "stream_options": options})
            }
            Self::Messages => {
                json!({"model": model, "messages": messages, "stream": true, "max_tokens": MAX_OUTPUT_TOKENS})
            }
            Self::Responses => json!({"model": model, "input": prompt, "stream": true}),
        }
    }

    /// The body of a reply with an error status.
    pub fn error_body(self) -> Value {
        match self {
            Self::Messages => messages::error(),
            Self::Chat | Self::Responses => chat::error(),
        }
    }

    pub fn finish_reason(self, finish: Finish) -> &'static str {
        match (self, finish) {
            (Self::Chat, Finish::Stop) => "stop",
            (Self::Chat, Finish::Length) => "length",
            (Self::Chat, Finish::ToolCalls) => "tool_calls",
            (Self::Chat, Finish::Filtered) => "content_filter",
            (Self::Messages, Finish::Filtered) => "refusal",
            (Self::Messages, Finish::Stop) => "end_turn",
            (Self::Messages, Finish::Length) => "max_tokens",
            (Self::Messages, Finish::ToolCalls) => "tool_use",
            (Self::Responses, Finish::Length) => "incomplete",
            (Self::Responses, _) => "completed",
        }
    }

    /// Whether `reason` says, in any API, that the model came to an end.
    pub fn is_normal_finish(reason: &str) -> bool {
        let is_of = |api: Self| {
            [Finish::Stop, Finish::Length, Finish::ToolCalls]
                .iter()
                .any(|it| api.finish_reason(*it) == reason)
        };
        // An incomplete response may just as well have been cut off.
        reason != "incomplete"
            && [Self::Chat, Self::Messages, Self::Responses].into_iter().any(is_of)
    }

    /// Returns the events of each part. A part comes with whether it shares the event of the part
    /// before it, which only the chat API allows.
    pub fn events<'a>(self, parts: impl Iterator<Item = (&'a Part, bool)>) -> Vec<Vec<Event>> {
        match self {
            Self::Chat => chat::events(parts),
            Self::Messages => {
                let mut writer = messages::Writer::default();
                parts.map(|(part, _)| writer.events(part)).collect()
            }
            Self::Responses => {
                let mut writer = responses::Writer::default();
                parts.map(|(part, _)| writer.events(part)).collect()
            }
        }
    }
}

/// Reads a gateway's events as the API's own SDK would.
pub struct Reader {
    api: Api,
    pub answer: Answer,
    pub has_end_marker: bool,
    /// The API's own index of each call in the answer.
    call_indexes: Vec<Option<u64>>,
    /// The places in the answer of the calls that have had an id, without which none can be answered.
    calls_with_id: BTreeSet<usize>,
}

impl Reader {
    pub fn new(api: Api) -> Self {
        let (answer, call_indexes, calls_with_id) = Default::default();
        Self { api, answer, has_end_marker: false, call_indexes, calls_with_id }
    }

    pub fn lacks_call_id(&self) -> bool {
        self.calls_with_id.len() < self.call_indexes.len()
    }

    pub fn handle_event(&mut self, name: &str, data: &str) {
        let is_skipped = match self.api {
            Api::Chat => !matches!(name, "" | "message" | "error"),
            Api::Messages => matches!(name, "" | "message" | "ping"),
            Api::Responses => false,
        };
        if is_skipped
            || data.trim().is_empty()
            || self.has_end_marker
            || self.answer.error.is_some()
        {
            return;
        }
        if data.trim() == "[DONE]" {
            self.has_end_marker = true;
            return;
        }
        match serde_json::from_str::<Value>(data) {
            Err(error) => {
                self.answer.error = Some(format!("an event is no JSON ({error}): {data}"))
            }
            Ok(event)
                if name == "error" || event["type"] == "error" || !event["error"].is_null() =>
            {
                self.answer.error = Some(data.to_owned());
            }
            Ok(event) => match self.api {
                Api::Chat => chat::read(&event, self),
                Api::Messages => messages::read(&event, self),
                Api::Responses => responses::read(&event, self),
            },
        }
    }

    fn content(&mut self) -> &mut Content {
        &mut self.answer.content
    }

    /// Adds a piece of the name or of the arguments to the call that has this index in the API.
    fn add_to_call(&mut self, index: &Value, id: &Value, name: &Value, arguments: &Value) {
        let (index, calls) = (index.as_u64(), &mut self.answer.content.tool_calls);
        let place = self.call_indexes.iter().rposition(|it| *it == index).unwrap_or(calls.len());
        if place == calls.len() {
            self.call_indexes.push(index);
            calls.push(Default::default());
        }
        self.calls_with_id.extend((!text_of(id).is_empty()).then_some(place));
        calls[place].name += text_of(name);
        calls[place].arguments += text_of(arguments);
    }
}

fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
