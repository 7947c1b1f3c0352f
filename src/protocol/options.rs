//! The options that decide which fields a request body has.

use serde_json::{Map, Value};

use super::DIALECTS;
use crate::record::Tokens;

/// Defaults that dialects send only because other benchmark clients do. No figure depends on them,
/// so they are left out for strict servers and with `--no-ignore-eos`.
const OPTIONAL_DEFAULTS: [&str; 6] = [
    "repetition_penalty",
    "truncate_prompt_tokens",
    "temperature",
    "top_p",
    "best_of",
    "do_sample",
];

/// The body field that carries the output limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum LimitField {
    MaxTokens,
    MaxCompletionTokens,
}

impl LimitField {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// The options that all request bodies of a run share.
#[derive(Clone, Debug, Default)]
pub struct BodyOptions {
    /// Replies are asked for as one document instead of a stream.
    pub whole_replies: bool,
    /// The server rejects fields that OpenAI's API does not define.
    pub strict: bool,
    /// The server also rejects `max_completion_tokens` and `stream_options`, which were added to
    /// OpenAI's API later.
    pub lacks_newer_fields: bool,
    /// The user wants only the fields that were asked for, and those that measuring needs.
    pub bare: bool,
    pub limit_field: Option<LimitField>,
    pub logprobs: Option<u32>,
    pub ignore_eos: bool,
    /// The sampling flags that were given, under the names that OpenAI's and vLLM's APIs use.
    pub sampling: Map<String, Value>,
    /// The fields of `--extra-body`, which override all the options above.
    pub overrides: Map<String, Value>,
    /// The names of fields that are never sent, whoever sets them.
    pub withheld: Vec<String>,
}

impl BodyOptions {
    /// Whether to send the defaults that only imitate other clients, such as [`OPTIONAL_DEFAULTS`].
    pub(super) fn sends_optional_defaults(&self) -> bool {
        !self.strict && !self.bare
    }

    pub(super) fn withholds(&self, key: &str) -> bool {
        self.withheld.iter().any(|name| name == key)
    }

    /// Whether a dialect may send a default value for `key`.
    pub(super) fn allows_default(&self, key: &str) -> bool {
        let is_unwanted = (!self.sends_optional_defaults() && OPTIONAL_DEFAULTS.contains(&key))
            || (self.lacks_newer_fields && key == "stream_options");
        !is_unwanted && !self.withholds(key)
    }

    /// The output limit that `--extra-body` sets for every request. Any dialect's field counts.
    pub fn fixed_limit(&self) -> Option<Tokens> {
        let fields = [LimitField::MaxCompletionTokens, LimitField::MaxTokens];
        let usual = fields.iter().find_map(|field| self.overrides.get(field.name())?.as_u64());
        let own = DIALECTS.iter().find_map(|dialect| dialect.parameters.limit_in(&self.overrides));
        own.or(usual).map(Tokens)
    }
}

/// An option that a dialect has no way to send.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unusable {
    /// A sampling flag, named without its dashes.
    #[error("--{0}")]
    Sampling(String),
    #[error("--logprobs")]
    Logprobs,
    #[error("--max-tokens-field")]
    LimitField,
    #[error("--non-streaming")]
    NonStreaming,
    #[error("a response_format other than json")]
    NotJson,
    #[error("a response_format other than pcm")]
    NotPcm,
}
