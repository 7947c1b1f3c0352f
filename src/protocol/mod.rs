//! The servers' APIs: writes request bodies, and reads replies into token events.
//!
//! A [`Dialect`] describes one API, and the files in `dialects/` define one each. A dialect decodes
//! each event into a [`Delta`], and the [`ReplyReader`] builds the reply from those, whatever the
//! dialect. Nothing here does I/O or reads a clock.

mod body;
mod delta;
mod dialects;
mod errors;
mod form;
mod hints;
mod json;
mod options;
mod prompt;
mod reader;
mod recorded;
mod rejection;
pub mod settings;
mod small_list;
#[cfg(test)]
mod tests;
mod timings;
mod usage;

use std::cmp::Reverse;

use serde_json::{Map, Value};

// A dialect's file imports what it needs from here, including the private names.
use self::body::{FieldWriter, ListItem, conversation};
use self::delta::{CallPart, Channel, Decode, Delta, Fragment, each_choice};
use self::dialects::parameters::{ALL_SAMPLING, Parameters};
pub use self::dialects::{DIALECTS, arguments};
pub use self::errors::status_failure;
use self::errors::{error_in, message_in};
pub use self::hints::hint_for;
use self::json::Raw;
pub use self::options::{BodyOptions, LimitField, Unusable};
pub use self::prompt::{BodyContent, Clip, Input, Message, Prompt, Text, recorded_inputs};
pub use self::reader::{Arrival, Cadence, Limits, ReplyReader, Stage, compression_of};
pub use self::recorded::{RECORDED_LIMITS, recorded_limit};
use self::small_list::SmallList;
use self::usage::UsageCounts;
use crate::record::ReplyKind;
use crate::wire::request::Body;

/// One server API: where its requests go, how their bodies are written and how its replies are
/// decoded.
pub struct Dialect {
    /// The values of `--backend` that select the dialect.
    pub names: &'static [&'static str],
    /// The default path of its requests.
    pub endpoint: &'static str,
    /// The ending by which a path is recognised as this dialect's. A final `*` matches any one
    /// segment, and an empty suffix accepts any path.
    pub path_suffix: &'static str,
    pub input: Input,
    pub output: ReplyKind,
    /// The header that carries the API key, or `None` for a bearer token.
    pub key_header: Option<&'static str>,
    /// Further headers that every request needs.
    pub headers: &'static [(&'static str, &'static str)],
    /// Whether bodies name the model. If they do and the user gives none, the server is asked for
    /// its models.
    pub names_model: bool,
    /// The variants of this dialect at other endpoints, which `--endpoint` selects.
    siblings: &'static [&'static Dialect],
    parameters: Parameters,
    format: Format,
    /// Each event of a stream repeats all the text so far, so replies need higher size limits.
    has_cumulative_stream: bool,
    write_fields: WriteFields,
    decode: Decode,
}

/// Writes a dialect's default fields for one request.
type WriteFields = fn(&mut FieldWriter<'_>);

/// How many choices, embeddings or scores a request asks for. Its reply is complete only if it has
/// all of them.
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
    /// Server-sent events, or one JSON document. A finish reason or the end marker completes the
    /// reply.
    Events,
    /// Server-sent events in which output may follow a finish reason, so that only the end marker
    /// completes the reply.
    EventsUntilMarker,
    /// Server-sent events without an end marker, so that the end of the body completes the reply.
    EventsUntilBodyEnds,
    /// NDJSON. A finish reason or the end marker completes the reply.
    Lines,
    /// Raw audio, up to the end of the body.
    Pcm,
}

impl Dialect {
    /// The values that most dialects share: text in, text out as server-sent events, a bearer token
    /// and a model name. A dialect sets its names, its paths and whatever else differs.
    const fn new(write_fields: WriteFields, decode: Decode) -> Self {
        Self {
            names: &[],
            endpoint: "",
            path_suffix: "",
            input: Input::Text,
            output: ReplyKind::Text,
            key_header: None,
            headers: &[],
            names_model: true,
            siblings: &[],
            parameters: Parameters::NONE,
            format: Format::Events,
            has_cumulative_stream: false,
            write_fields,
            decode,
        }
    }

    /// Returns the dialect that `--backend NAME` selects.
    pub fn named(name: &str) -> Option<&'static Self> {
        DIALECTS.iter().copied().find(|dialect| dialect.names.contains(&name))
    }

    /// Returns the dialect whose endpoint `path` is, judged by how the path ends.
    pub fn serving(path: &str) -> Option<&'static Self> {
        best_for(path, DIALECTS.iter().flat_map(|dialect| dialect.family()))
    }

    /// Returns the variant of this dialect to use at `path`. For example, `--backend vllm` with a
    /// path that ends in `chat/completions` gives the chat dialect, since the server would accept
    /// no other body there. If the path belongs to an unrelated dialect, the error is the suffix
    /// that was expected.
    pub fn at(&'static self, path: &str) -> Result<&'static Self, &'static str> {
        match best_for(path, self.family()) {
            Some(own) => Ok(own),
            None if self.path_suffix.is_empty() || Self::serving(path).is_none() => Ok(self),
            None => Err(self.path_suffix),
        }
    }

    /// Lists the flags in `options` that this dialect cannot send. `--ignore-eos` is never listed,
    /// since datasets set that option too; see [`Self::can_ignore_eos`].
    pub fn unusable_flags(&self, options: &BodyOptions) -> Vec<Unusable> {
        let Parameters { has_logprobs, has_limit_field, only_streams, .. } = self.parameters;
        let audio_format = options.overrides.get("response_format");
        let is_json = |format: &Value| format.as_str().is_some_and(|name| name.ends_with("json"));
        let is_not_pcm = audio_format.is_some_and(|name| name != "pcm");
        let others = [
            (Unusable::Logprobs, options.logprobs.is_some() && !has_logprobs),
            (Unusable::LimitField, options.limit_field.is_some() && !has_limit_field),
            (Unusable::NotJson, self.input == Input::Audio && !audio_format.is_none_or(is_json)),
            (Unusable::NonStreaming, options.whole_replies && only_streams),
            (Unusable::NotPcm, self.format == Format::Pcm && is_not_pcm),
        ];
        let sampling = options.sampling.keys().filter(|key| self.parameters.name_of(key).is_none());
        let sampling = sampling.map(|key| Unusable::Sampling(key.replace('_', "-")));
        sampling.chain(others.into_iter().filter(|it| it.1).map(|it| it.0)).collect()
    }

    /// Whether a body can ask the server to go on past the end-of-sequence token.
    pub fn can_ignore_eos(&self) -> bool {
        self.parameters.can_ignore_eos
    }

    /// The limits on a reply that apply unless flags change them.
    pub fn usual_limits(&self) -> Limits {
        if self.has_cumulative_stream { Limits::CUMULATIVE } else { Limits::USUAL }
    }

    /// Writes one request's body, and returns how many choices it asks for.
    pub fn write_body(
        &self,
        body: &mut Body,
        options: &BodyOptions,
        ask: &BodyContent<'_>,
    ) -> Choices {
        let mut user_fields = self.parameters.user_fields(options, ask.fields);
        if let Prompt::Recorded(recorded) = ask.prompt {
            recorded::merge_into(&mut user_fields, recorded, self, options, ask);
        }
        self.parameters.remove_withheld(&mut user_fields, options);
        let choices = self.choices_in(&user_fields, ask.prompt);
        let mut fields = FieldWriter::open(body, options, user_fields, *ask);
        (self.write_fields)(&mut fields);
        fields.close();
        choices
    }

    /// Counts the choices that a body asks for. `user_fields` may replace the prompt's texts, and
    /// so change the count.
    fn choices_in(&self, user_fields: &Map<String, Value>, prompt: &Prompt) -> Choices {
        let texts = |name: &str| match user_fields.get(name) {
            Some(field) => recorded_inputs(field).len() as u32,
            None => prompt.sequences(self.input),
        };
        let each = self.parameters.choices_in(user_fields);
        Choices(match self.input {
            Input::Text => each.saturating_mul(prompt.sequences(self.input)),
            Input::Batch => texts("input"),
            // A limit of zero or less asks for all documents.
            Input::Ranking => (["top_n", "top_k"].into_iter())
                .filter_map(|name| user_fields.get(name)?.as_f64().filter(|most| *most >= 1.0))
                .fold(texts("documents"), |count, most| count.min(most as u32)),
            Input::Messages | Input::Audio => each,
        })
    }

    /// This dialect and its siblings.
    fn family(&'static self) -> impl Iterator<Item = &'static Self> {
        std::iter::once(self).chain(self.siblings.iter().copied())
    }
}

/// Whether some dialect sets the output limit with a field of this name.
fn is_limit_field(name: &str) -> bool {
    let mut dialects = DIALECTS.iter().flat_map(|dialect| dialect.family());
    matches!(name, "max_tokens" | "max_completion_tokens")
        || dialects.any(|dialect| dialect.parameters.limit == Some(name))
}

/// Returns the dialect with the longest suffix that matches whole segments at the end of `path`.
/// Among equals, the first one wins.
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
