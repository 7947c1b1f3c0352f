//! Server dialects: a request body out, token events in. Nothing here does I/O or reads a clock.

mod body;
mod delta;
mod dialects;
mod errors;
mod form;
mod hints;
mod json;
mod prompt;
mod reader;
mod recorded;
mod rejection;
pub mod settings;
#[cfg(test)]
mod tests;
mod usage;

use std::cmp::Reverse;

use serde_json::{Map, Value};

pub use self::body::{BodyOptions, LimitField};
pub use self::dialects::{DIALECTS, arguments};
use self::dialects::{Feature, sglang};
pub use self::errors::status_failure;
pub use self::hints::hint_for;
pub use self::prompt::{Ask, Clip, Input, Message, Prompt, Text};
pub use self::reader::{Arrival, Cadence, Limits, ReplyReader, Stage, compression_of};
pub use self::recorded::{RECORDED_LIMITS, recorded_inputs, recorded_limit};
use crate::record::ReplyKind;
use crate::wire::request::Body;

/// One kind of endpoint.
pub struct Dialect {
    /// The values of `--backend` that select it.
    pub names: &'static [&'static str],
    pub endpoint: &'static str,
    /// How the paths of its endpoints end. A last `*` is any one segment. Empty if any path will do.
    pub path_suffix: &'static str,
    pub input: Input,
    pub output: ReplyKind,
    /// The header that carries the key, if it is not a bearer token.
    pub key_header: Option<&'static str>,
    pub headers: &'static [(&'static str, &'static str)],
    /// Whether bodies name the model, so that it must be looked up when the user gives none.
    pub names_model: bool,
    /// Its other endpoints, which `--endpoint` selects.
    siblings: &'static [&'static Dialect],
    parameters: dialects::Parameters,
    format: Format,
    write_fields: fn(&mut body::FieldWriter<'_>, &Ask<'_>),
    decode: delta::Decode,
}

/// How many choices, embeddings or scores a request asks for. Its reply is whole only with all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choices(pub u32);

impl Default for Choices {
    fn default() -> Self {
        Self(1)
    }
}

/// How a reply is framed, and what shows it to be complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    /// Server-sent events or one JSON document. A finish reason or the end marker completes it.
    Events,
    /// The same, but output may follow a finish reason, so only the end marker does.
    EventsUntilMarker,
    /// The same, but only the end of the body does.
    EventsUntilBodyEnds,
    /// NDJSON, which a finish reason or the end marker completes.
    Lines,
    /// Raw audio, up to the end of the body.
    Pcm,
}

impl Dialect {
    pub fn named(name: &str) -> Option<&'static Self> {
        DIALECTS.iter().copied().find(|dialect| dialect.names.contains(&name))
    }

    pub fn serving(path: &str) -> Option<&'static Self> {
        best_for(path, DIALECTS.iter().flat_map(|dialect| dialect.family()))
    }

    /// The dialect to speak at `path` when `--backend` names this one. The error is how the path
    /// should have ended. A chat endpoint selects the chat body, since no other would be accepted.
    pub fn at(&'static self, path: &str) -> Result<&'static Self, &'static str> {
        match best_for(path, self.family()) {
            Some(own) => Ok(own),
            None if self.path_suffix.is_empty() || Self::serving(path).is_none() => Ok(self),
            None => Err(self.path_suffix),
        }
    }

    /// The flags behind `options` that this dialect has no way to send. `--ignore-eos` is not among
    /// them, since datasets ask for it too; see [`Self::can_ignore_eos`].
    pub fn unusable_flags(&self, options: &BodyOptions) -> Vec<String> {
        let lacks = |feature| !self.parameters.features.contains(&feature);
        let audio_format = options.overrides.get("response_format");
        let others = [
            ("--logprobs", options.logprobs.is_some() && lacks(Feature::Logprobs)),
            ("--max-tokens-field", options.limit_field.is_some() && lacks(Feature::LimitField)),
            (
                "a response_format other than json",
                self.input == Input::Audio
                    && audio_format
                        .is_some_and(|name| !name.as_str().is_some_and(|it| it.ends_with("json"))),
            ),
            ("--non-streaming", options.whole_replies && lacks(Feature::WholeReplies)),
            (
                "a response_format other than pcm",
                self.format == Format::Pcm && audio_format.is_some_and(|name| name != "pcm"),
            ),
        ];
        let sampling = options.sampling.keys().filter(|key| self.parameters.name_of(key).is_none());
        (sampling.map(|key| format!("--{}", key.replace('_', "-"))))
            .chain(others.iter().filter(|(_, unusable)| *unusable).map(|(flag, _)| (*flag).into()))
            .collect()
    }

    /// Whether a body can ask the server to go on past the end-of-sequence token.
    pub fn can_ignore_eos(&self) -> bool {
        self.parameters.features.contains(&Feature::IgnoreEos)
    }

    pub fn usual_limits(&self) -> Limits {
        let restates = [&sglang::DIALECT, &dialects::LLM_API].map(|it| std::ptr::eq(self, it));
        if restates.contains(&true) { Limits::CUMULATIVE } else { Limits::USUAL }
    }

    pub fn write_body(&self, body: &mut Body, options: &BodyOptions, ask: &Ask<'_>) -> Choices {
        let mut user_fields = self.parameters.user_fields(options, ask.fields);
        if let Prompt::Recorded(recorded) = ask.prompt {
            recorded::merge_into(&mut user_fields, recorded, self, options, ask);
        }
        let choices = self.choices_in(options, &user_fields, ask.prompt);
        let mut fields = body::FieldWriter::open(body, options, user_fields, ask);
        (self.write_fields)(&mut fields, ask);
        fields.close();
        choices
    }

    /// `user_fields` are the user's and the dataset's fields, which may replace the prompt's texts.
    fn choices_in(
        &self,
        options: &BodyOptions,
        user_fields: &Map<String, Value>,
        prompt: &Prompt,
    ) -> Choices {
        let sent = |name: &str| user_fields.get(name).filter(|_| !options.withholds(name));
        let texts = |name| match sent(name) {
            Some(field) => recorded_inputs(field).len() as u32,
            None => prompt.sequences(self.input),
        };
        let each = self.parameters.choices_in(options, user_fields).0;
        Choices(match self.input {
            Input::Text => each.saturating_mul(prompt.sequences(self.input)),
            Input::Batch => texts("input"),
            // A limit of zero or less asks for all documents.
            Input::Ranking => (["top_n", "top_k"].into_iter())
                .filter_map(|name| sent(name)?.as_f64().filter(|most| *most >= 1.0))
                .fold(texts("documents"), |count, most| count.min(most as u32)),
            Input::Messages | Input::Audio => each,
        })
    }

    fn family(&'static self) -> impl Iterator<Item = &'static Self> {
        std::iter::once(self).chain(self.siblings.iter().copied())
    }
}

/// The first of those whose suffix matches the most whole segments of `path`.
fn best_for(
    path: &str,
    dialects: impl Iterator<Item = &'static Dialect>,
) -> Option<&'static Dialect> {
    let path = path.trim_end_matches('/');
    let serves = |dialect: &&Dialect| {
        let (path, suffix) = match dialect.path_suffix.strip_suffix("/*") {
            Some(folder) => (path.rsplit_once('/').unwrap_or_default().0, folder),
            None => (path, dialect.path_suffix),
        };
        path.strip_suffix(suffix).is_some_and(|before| before.ends_with('/'))
    };
    dialects.filter(serves).min_by_key(|dialect| Reverse(dialect.path_suffix.len()))
}
