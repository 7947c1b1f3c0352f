//! What one event says, in terms that no dialect owns.

use std::borrow::Cow;

use crate::record::{ServerTimings, Usage};
use crate::units::{Nanos, Tokens};

/// Decodes one event, or one whole reply.
pub type Decode = for<'a> fn(&'a str) -> Result<Delta<'a>, serde_json::Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Answer,
    Reasoning,
    ToolCall,
}

/// A piece of generated output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fragment<'a> {
    pub channel: Channel,
    /// The inside of a JSON string, borrowed from the event. Empty for output that has no text.
    pub escaped: &'a str,
}

#[derive(Debug, Default)]
pub struct Delta<'a> {
    pub fragments: Few<Fragment<'a>>,
    /// It has a place for output, filled or not. A usage trailer has none.
    pub has_choice: bool,
    pub has_role: bool,
    /// A text field is there but empty, and not as part of a role announcement.
    pub has_empty_text: bool,
    pub finish_reason: Option<Cow<'static, str>>,
    pub usage: Usage,
    pub error: Option<String>,
    /// The dialect's end marker.
    pub is_end: bool,
    /// Text that may repeat the whole answer so far, so that only usage shows what is new.
    pub restated: Option<&'a str>,
    /// The insides of strings that hold base64.
    pub audio: Few<&'a str>,
    /// Its finish reason is about audio or an image, and does not time the text.
    pub is_media: bool,
    /// It holds embeddings or scores.
    pub has_numbers: bool,
    pub uncached: Option<Uncached>,
    pub timings: ServerTimings,
    /// The server's clock at this event, from when it began on the request.
    pub elapsed: Option<Nanos>,
}

/// The prompt's tokens that no cache held, where the server gives no total.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Uncached {
    pub plain: Option<Tokens>,
    pub written_to_cache: Option<Tokens>,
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

    pub fn finish(&mut self, reason: &str) {
        match reason {
            "" => {}
            "error" | "abort" => {
                self.error.get_or_insert_with(|| format!("the finish reason is \"{reason}\""));
            }
            "length" => self.finish_reason = Some(Cow::Borrowed("length")),
            "stop" => self.finish_reason = Some(Cow::Borrowed("stop")),
            _ => self.finish_reason = Some(reason.chars().take(64).collect()),
        }
    }

    /// A finish reason after which nothing more comes.
    pub fn end(&mut self, reason: &str) {
        self.finish(if reason.is_empty() { "stop" } else { reason });
        self.is_end = true;
    }

    /// Its one piece of text, if it changes nothing else about the reply.
    pub fn only_fragment(&self) -> Option<&Fragment<'a>> {
        // Every field is named, so that a new one cannot slip past the fast path.
        match self {
            Self {
                fragments,
                has_choice: _,
                has_role: _,
                has_empty_text: _,
                finish_reason: None,
                usage: Usage { input: None, output: None, cached: None, reasoning: None },
                error: None,
                is_end: false,
                restated: None,
                audio,
                is_media: false,
                has_numbers: false,
                uncached: None,
                timings: ServerTimings { queue: None, ttft: None, e2el: None },
                elapsed: None,
            } if audio.is_empty() => fragments.only(),
            _ => None,
        }
    }
}

/// An item takes up to a hundred times the memory of its text.
const MAX_ITEMS: usize = 4096;

/// A list that allocates only from its second item on.
#[derive(Debug)]
pub struct Few<T> {
    first: Option<T>,
    rest: Vec<T>,
}

impl<T> Default for Few<T> {
    fn default() -> Self {
        Self { first: None, rest: Vec::new() }
    }
}

impl<T> Few<T> {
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

impl<'de, T: serde::Deserialize<'de>> serde::Deserialize<'de> for Few<T> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de, T: serde::Deserialize<'de>> serde::de::Visitor<'de> for Few<T> {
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
