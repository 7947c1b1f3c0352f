//! The content of a request, in a form that is the same for all dialects.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Map, Value};

use super::form;
use crate::record::{ClipLength, EscapedText, Tokens};

/// The output limit that is sent when a request has none but the API requires one. Every Anthropic
/// model allows this many tokens.
const FALLBACK_LIMIT: Tokens = Tokens(4096);

/// Text in JSON's escaped form. It is stored in pieces, so that long pieces can be shared between
/// prompts.
#[derive(Clone, Debug, Default)]
pub struct Text {
    pub runs: Vec<Bytes>,
}

impl Text {
    pub fn new(text: &str) -> Self {
        let quoted = Bytes::from(Value::from(text).to_string());
        Self { runs: vec![quoted.slice(1..quoted.len() - 1)] }
    }

    /// Returns the text without JSON's escapes.
    pub fn plain(&self) -> String {
        let mut text = EscapedText::default();
        self.runs.iter().for_each(|run| text.push(run));
        text.unescape()
    }
}

/// One message of a chat prompt.
#[derive(Clone, Debug)]
pub enum Message {
    Text {
        role: &'static str,
        text: Text,
    },
    /// A whole message in OpenAI's chat format, which may have images or tool calls.
    Json(Arc<Value>),
}

/// A whole WAV file.
#[derive(Clone, Debug)]
pub struct Clip {
    pub wav: Bytes,
    pub length: ClipLength,
}

impl Clip {
    /// Whether the clip can be sent in a multipart form. It cannot if its bytes contain the form's
    /// boundary.
    pub fn fits_in_form(&self) -> bool {
        memchr::memmem::find(&self.wav, form::DELIMITER.as_bytes()).is_none()
    }
}

/// What a request asks the model to work on.
#[derive(Clone, Debug)]
pub enum Prompt {
    /// Plain text, which every dialect that reads text accepts. A chat dialect sends it as one
    /// message from the user.
    Text(Text),
    /// A conversation, for [`Input::Messages`] only.
    Messages(Vec<Message>),
    /// Several texts, for [`Input::Batch`] and [`Input::Ranking`] only. For ranking, the first text
    /// is the query.
    Batch(Vec<Text>),
    /// An audio file, for [`Input::Audio`] only.
    Audio(Clip),
    /// A whole request body that another client wrote, for OpenAI's dialects only.
    Recorded(Arc<Map<String, Value>>),
}

impl Prompt {
    /// The prompt's texts, or none if the prompt is not plain text.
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
        let recorded = |field: Option<&Value>| field.map_or(1, |it| recorded_inputs(it).len());
        let count = match (self, input) {
            (Self::Batch(texts), Input::Ranking) => texts.len().saturating_sub(1),
            (Self::Batch(texts), _) => texts.len(),
            (Self::Recorded(body), Input::Text) => recorded(body.get("prompt")),
            (Self::Recorded(body), Input::Batch) => recorded(body.get("input")),
            _ => 1,
        };
        u32::try_from(count).unwrap_or(u32::MAX)
    }
}

/// Lists the prompts or texts in a recorded `field`. A list of numbers is one prompt, given as
/// token ids.
pub fn recorded_inputs(field: &Value) -> &[Value] {
    match field {
        Value::Array(list) if !list.iter().any(Value::is_number) => list,
        one => std::slice::from_ref(one),
    }
}

/// The kind of prompt that a dialect is made for. All but `Audio` also accept plain text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    Text,
    /// Chat messages, to which the server applies a chat template.
    Messages,
    /// Several texts to embed.
    Batch,
    /// A query, and the documents to rank against it.
    Ranking,
    /// A file in a multipart form, and no text.
    Audio,
}

/// The parts of a body that differ from one request to the next.
#[derive(Clone, Copy)]
pub struct BodyContent<'a> {
    pub model: &'a str,
    pub prompt: &'a Prompt,
    /// The most output tokens. Zero means no limit.
    pub limit: Tokens,
    /// The dataset row's own fields, such as `tools`, in OpenAI's chat format. They override all
    /// other fields.
    pub fields: Option<&'a Map<String, Value>>,
}

impl BodyContent<'_> {
    pub(super) fn optional_limit(&self) -> Option<Tokens> {
        Some(self.limit).filter(|limit| *limit > Tokens::ZERO)
    }

    pub(super) fn required_limit(&self) -> Tokens {
        self.optional_limit().unwrap_or(FALLBACK_LIMIT)
    }
}
