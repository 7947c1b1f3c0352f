//! What a request says, in terms that no dialect owns.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Map, Value};

use crate::record::{ClipLength, EscapedText, Tokens};

/// Stands in for no limit where an API requires one. Every model of Anthropic's allows this much.
const FALLBACK_LIMIT: Tokens = Tokens(4096);

/// Text in JSON's escaped form, in runs. Long runs are shared with other texts.
#[derive(Clone, Debug, Default)]
pub struct Text {
    pub runs: Vec<Bytes>,
}

impl Text {
    pub fn new(text: &str) -> Self {
        let quoted = Bytes::from(Value::from(text).to_string());
        Self { runs: vec![quoted.slice(1..quoted.len() - 1)] }
    }

    pub fn plain(&self) -> String {
        let mut text = EscapedText::default();
        self.runs.iter().for_each(|run| text.push(run));
        text.unescape()
    }
}

#[derive(Clone, Debug)]
pub enum Message {
    Text {
        role: &'static str,
        text: Text,
    },
    /// A whole message in the form of OpenAI's chat API, perhaps with images or tool calls.
    Json(Arc<Value>),
}

/// A whole WAV file.
#[derive(Clone, Debug)]
pub struct Clip {
    pub wav: Bytes,
    pub length: ClipLength,
}

#[derive(Clone, Debug)]
pub enum Prompt {
    /// Every dialect that reads text takes this; a chat dialect sends it as one message from the user.
    Text(Text),
    /// Only for [`Input::Messages`].
    Messages(Vec<Message>),
    /// Only for [`Input::Batch`] and [`Input::Ranking`], whose query comes first.
    Batch(Vec<Text>),
    /// Only for [`Input::Audio`].
    Audio(Clip),
    /// A whole body in the dialect's own terms. Only for OpenAI's dialects.
    Recorded(Arc<Map<String, Value>>),
}

impl Prompt {
    /// Its texts, if they are all that it has.
    pub(super) fn texts(&self) -> &[Text] {
        match self {
            Self::Text(text) => std::slice::from_ref(text),
            Self::Batch(texts) => texts,
            Self::Messages(_) | Self::Recorded(_) | Self::Audio(_) => &[],
        }
    }

    pub fn clip_length(&self) -> Option<ClipLength> {
        if let Self::Audio(clip) = self { Some(clip.length) } else { None }
    }

    /// How many texts a dialect that takes `input` is to continue, embed or rank.
    pub fn sequences(&self, input: Input) -> u32 {
        let count = match self {
            Self::Batch(texts) => texts.len().saturating_sub(usize::from(input == Input::Ranking)),
            Self::Recorded(body) => super::recorded::sequences(body, input),
            _ => 1,
        };
        u32::try_from(count).unwrap_or(u32::MAX)
    }
}

/// What a dialect takes besides plain text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    Text,
    /// The server applies a chat template.
    Messages,
    Batch,
    Ranking,
    /// A file in a multipart form, and no text.
    Audio,
}

/// What sets one request's body apart.
#[derive(Clone, Copy)]
pub struct Ask<'a> {
    pub model: &'a str,
    pub prompt: &'a Prompt,
    /// Zero asks for none.
    pub limit: Tokens,
    /// The dataset row's own fields, such as `tools`, in OpenAI's chat form. They win over all others.
    pub fields: Option<&'a Map<String, Value>>,
}

impl Ask<'_> {
    pub(super) fn optional_limit(&self) -> Option<Tokens> {
        Some(self.limit).filter(|limit| *limit > Tokens::ZERO)
    }

    pub(super) fn required_limit(&self) -> Tokens {
        self.optional_limit().unwrap_or(FALLBACK_LIMIT)
    }
}
