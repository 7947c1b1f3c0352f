//! What one event says, in terms that no dialect owns.

use std::borrow::Cow;

use crate::record::Usage;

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
}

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
            self.push(item);
        }
        Ok(self)
    }
}
