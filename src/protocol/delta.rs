//! What one event says, in terms that no dialect owns.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::json::{self, Raw};
use super::usage::InputParts;
use crate::record::{Nanos, ServerTimings, StatedSound, Usage};

/// Decodes one event, or one whole reply.
pub type Decode = for<'a> fn(&'a str) -> Result<Delta<'a>, serde_json::Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Answer,
    Reasoning,
    /// Text about reasoning that is not itself sent.
    Summary,
    /// With the number of its tool call, if the server gives one.
    Call(CallPart, Option<u32>),
}

/// An event holds a call's parts in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CallPart {
    /// It tells calls apart, but is not generated.
    Id,
    Name,
    Arguments,
    /// Arguments as a JSON value, and not inside a string.
    Object,
}

impl Channel {
    pub const GROUPS: usize = 3;

    /// Channels of one group make one text.
    pub fn group(self) -> usize {
        match self {
            Self::Answer => 0,
            Self::Reasoning | Self::Summary => 1,
            Self::Call(..) => 2,
        }
    }
}

/// The finish reasons with which a server gives up on a request. Any other is a success.
const ERROR_FINISH_REASONS: [&str; 11] = [
    "error",
    "abort",
    "aborted",
    "cancelled",
    "canceled",
    "timeout",
    "recover_stop",
    "insufficient_system_resource",
    "network_error",
    "function_call_filter",
    "malformed_function_call",
];

/// A piece of generated output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fragment<'a> {
    pub channel: Channel,
    /// The inside of a JSON string, borrowed from the event. Empty for output that has no text.
    pub escaped: &'a str,
}

#[derive(Debug, Default)]
pub struct Delta<'a> {
    /// Which of the reply's sequences it is about.
    pub choice: u32,
    /// What the same event says about further ones.
    pub others: Vec<Self>,
    pub fragments: SmallList<Fragment<'a>>,
    /// It has a place for output, filled or not. A usage trailer has none.
    pub has_choice: bool,
    pub has_role: bool,
    /// A text field is there but empty, and not as part of a role announcement.
    pub has_empty_text: bool,
    pub finish_reason: Option<Cow<'static, str>>,
    pub usage: Usage,
    /// That output count is its sequence's alone.
    pub is_usage_per_choice: bool,
    pub error: Option<String>,
    /// The dialect's end marker.
    pub is_end: bool,
    /// Its text is likely to be all of the text so far.
    pub is_cumulative: bool,
    /// Its texts and calls are whole, and each counts only if it has not come before.
    pub is_snapshot: bool,
    /// It is a recap of one passage of a transcript, which counts unless text comes in finer pieces.
    pub is_segment: bool,
    /// It shows that the model reasons, whether or not it has any of that.
    pub shows_reasoning: bool,
    /// The insides of strings that hold base64.
    pub audio: SmallList<&'a str>,
    pub stated_sound: Option<StatedSound>,
    /// Its finish reason is about audio or an image, and does not time the text.
    pub is_media: bool,
    /// How many embeddings or scores it holds.
    pub results: u32,
    pub input_parts: Option<InputParts>,
    pub timings: ServerTimings,
    /// The server's clock at this event, from when it began on the request.
    pub elapsed: Option<Nanos>,
}

impl<'a> Delta<'a> {
    /// Adds a text field that stands for one step of generation, even if it is empty.
    pub fn add_text(&mut self, channel: Channel, text: Option<&'a str>) {
        self.has_choice |= text.is_some();
        match text {
            None => {}
            Some("") => self.has_empty_text = true,
            Some(escaped) => self.fragments.push(Fragment { channel, escaped }),
        }
    }

    /// Adds what an event has of a tool call. Some servers send one with nothing in it.
    pub fn add_call(&mut self, index: Option<u32>, id: Raw<'a>, name: Raw<'a>, arguments: Raw<'a>) {
        let (id, name) = (json::word(id), json::word(name));
        let arguments = match arguments.map(RawValue::get) {
            Some(object) if object.starts_with('{') && object != "{}" => (CallPart::Object, object),
            _ => (CallPart::Arguments, json::word(arguments)),
        };
        // An id that comes with every piece of the arguments would keep them off the fast path.
        let id = if name.is_empty() && !arguments.1.is_empty() { "" } else { id };
        for (part, escaped) in [(CallPart::Id, id), (CallPart::Name, name), arguments] {
            if !escaped.is_empty() {
                self.has_choice = true;
                self.fragments.push(Fragment { channel: Channel::Call(part, index), escaped });
            }
        }
    }

    pub fn finish(&mut self, reason: &str) {
        self.finish_reason = Some(match reason {
            "" => return,
            "length" => Cow::Borrowed("length"),
            "stop" => Cow::Borrowed("stop"),
            _ => {
                let (kind, _detail) = reason.split_once(':').unwrap_or((reason, ""));
                let reason: Cow<'_, str> = reason.chars().take(64).collect();
                if ERROR_FINISH_REASONS.iter().any(|known| known.eq_ignore_ascii_case(kind)) {
                    self.error.get_or_insert_with(|| format!("the finish reason is \"{reason}\""));
                }
                reason
            }
        });
    }

    /// Where to put the `nth` choice of an event, which is about sequence `index`.
    pub fn for_choice(&mut self, nth: usize, index: Option<u32>) -> &mut Self {
        let delta = if nth == 0 { self } else { self.others.push_mut(Self::default()) };
        delta.choice = index.unwrap_or(nth as u32);
        delta
    }

    /// A finish reason after which nothing more comes.
    pub fn end(&mut self, reason: &str) {
        self.finish(if reason.is_empty() { "stop" } else { reason });
        self.is_end = true;
    }

    /// Its one piece of text, if it changes nothing else about a reply's first sequence.
    pub fn only_fragment(&self) -> Option<&Fragment<'a>> {
        // Every field is named, so that a new one cannot slip past the fast path.
        match self {
            Self {
                choice: 0,
                others,
                fragments,
                has_choice: _,
                has_role: _,
                has_empty_text: _,
                finish_reason: None,
                usage: Usage { input: None, output: None, cached: None, reasoning: None },
                error: None,
                is_end: false,
                is_usage_per_choice: _,
                is_cumulative: false,
                is_snapshot: false,
                is_segment: false,
                shows_reasoning: _,
                audio,
                stated_sound: _,
                is_media: false,
                results: 0,
                input_parts: None,
                timings: ServerTimings { queue: None, ttft: None, e2el: None },
                elapsed: None,
            } if audio.is_empty() && others.is_empty() => fragments.only(),
            _ => None,
        }
    }
}

/// An item takes up to a hundred times the memory of its text.
const MAX_ITEMS: usize = 4096;

/// A list that allocates only from its second item on.
#[derive(Debug)]
pub struct SmallList<T> {
    first: Option<T>,
    rest: Vec<T>,
}

impl<T> Default for SmallList<T> {
    fn default() -> Self {
        Self { first: None, rest: Vec::new() }
    }
}

impl<T> SmallList<T> {
    pub fn push(&mut self, item: T) {
        match self.first {
            None => self.first = Some(item),
            Some(_) => self.rest.push(item),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.first.iter().chain(&self.rest)
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    pub fn only(&self) -> Option<&T> {
        self.first.as_ref().filter(|_| self.rest.is_empty())
    }
}

impl<'de, T: serde::Deserialize<'de>> serde::Deserialize<'de> for SmallList<T> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de, T: serde::Deserialize<'de>> serde::de::Visitor<'de> for SmallList<T> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: serde::de::SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            if self.rest.len() >= MAX_ITEMS {
                return Err(serde::de::Error::custom("a list is longer than any reply needs"));
            }
            self.push(item);
        }
        Ok(self)
    }
}
