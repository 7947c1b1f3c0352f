//! Writes a request's JSON body. The user's own fields replace the dialect's.

use serde::Serialize;
use serde_json::{Map, Value};

use super::prompt::Prompt;
use crate::units::Tokens;
use crate::wire::request::Body;

/// The body field that carries the output limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitField {
    MaxTokens,
    MaxCompletionTokens,
}

impl LimitField {
    pub fn name(self) -> &'static str {
        match self {
            Self::MaxTokens => "max_tokens",
            Self::MaxCompletionTokens => "max_completion_tokens",
        }
    }
}

/// What all bodies of a run share.
#[derive(Clone, Debug, Default)]
pub struct BodyOptions {
    pub whole_replies: bool,
    /// The host refuses fields that OpenAI's API does not define.
    pub strict: bool,
    pub limit_field: Option<LimitField>,
    pub logprobs: Option<u32>,
    pub ignore_eos: bool,
    /// The sampling flags that were given, under the names of OpenAI's and vLLM's APIs.
    pub sampling: Map<String, Value>,
    /// `--extra-body`, which wins over all of the above.
    pub overrides: Map<String, Value>,
}

impl BodyOptions {
    /// The output limit that `--extra-body` sets for every request, if it does.
    pub fn fixed_limit(&self) -> Option<Tokens> {
        let fields = [LimitField::MaxCompletionTokens, LimitField::MaxTokens];
        fields.iter().find_map(|field| self.overrides.get(field.name())?.as_u64()).map(Tokens)
    }
}

pub(super) struct Fields<'a> {
    body: &'a mut Body,
    pub options: &'a BodyOptions,
    is_empty: bool,
}

impl<'a> Fields<'a> {
    pub fn open(body: &'a mut Body, options: &'a BodyOptions) -> Self {
        body.push(b"{");
        Self { body, options, is_empty: true }
    }

    pub fn value(&mut self, key: &str, value: &impl Serialize) {
        if self.default_key(key) {
            self.json(value);
        }
    }

    /// A field whose value is given as JSON text.
    pub fn raw(&mut self, key: &str, json: &str) {
        if self.default_key(key) {
            self.body.push(json.as_bytes());
        }
    }

    /// A field whose value is the prompt, as a string between two pieces of JSON text.
    pub fn prompt(&mut self, key: &str, before: &str, prompt: &Prompt, after: &str) {
        if self.default_key(key) {
            self.body.push(before.as_bytes());
            self.body.push(b"\"");
            if let Prompt::Text(text) = prompt {
                text.runs.iter().for_each(|run| self.body.push_shared(run));
            }
            self.body.push(b"\"");
            self.body.push(after.as_bytes());
        }
    }

    pub fn close(mut self) {
        for (key, value) in &self.options.overrides {
            self.key(key);
            self.json(value);
        }
        self.body.push(b"}");
    }

    fn default_key(&mut self, key: &str) -> bool {
        let wanted = !self.options.overrides.keys().any(|overridden| overridden == key);
        if wanted {
            self.key(key);
        }
        wanted
    }

    fn key(&mut self, key: &str) {
        if !std::mem::take(&mut self.is_empty) {
            self.body.push(b",");
        }
        self.json(&key);
        self.body.push(b":");
    }

    fn json(&mut self, value: &impl Serialize) {
        // Plain values and an in-memory writer leave nothing that can fail.
        let _ = serde_json::to_writer(&mut *self.body, value);
    }
}
