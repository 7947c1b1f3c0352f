//! The settings of a request's body, and the limits on a reply.

use std::path::PathBuf;

use clap::Args;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

use super::{LimitField, Limits};
use crate::record::ByteCount;
use crate::record::values::{self, Parsed, Tag, write};

/// What a request's body holds besides its prompt.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Request")]
pub struct BodySettings {
    /// Ask for whole replies instead of streams
    #[arg(long, alias = "disable-stream", group = Tag::WholeRun)]
    pub non_streaming: bool,
    /// Generate up to the limit [default: on for random, unless the host is known to refuse it]
    #[arg(long)]
    pub ignore_eos: bool,
    /// For strict servers: never send ignore_eos, nor any other field that you did not ask for and
    /// that measuring does not need
    #[arg(long)]
    pub no_ignore_eos: bool,
    /// SGLang's way to write --without-fields ignore_eos
    #[arg(long, hide = true)]
    pub disable_ignore_eos: bool,
    /// max_tokens or max_completion_tokens [default: the first, except for chat at OpenAI, Azure,
    /// Anthropic and Gemini]
    #[arg(long, value_name = "FIELD", value_parser = limit_field)]
    #[serde(serialize_with = "write_limit_field")]
    pub max_tokens_field: Option<LimitField>,
    /// The sampling temperature. Each sampling flag is sent only if it is given
    #[arg(long, value_name = "X", value_parser = values::finite)]
    pub temperature: Option<f64>,
    /// The top_p to send
    #[arg(long, value_name = "X", value_parser = values::finite)]
    pub top_p: Option<f64>,
    /// The top_k to send
    #[arg(long, value_name = "N", value_parser = values::whole::<i64>)]
    pub top_k: Option<i64>,
    /// The min_p to send
    #[arg(long, value_name = "X", value_parser = values::finite)]
    pub min_p: Option<f64>,
    /// The frequency_penalty to send
    #[arg(long, value_name = "X", value_parser = values::finite)]
    pub frequency_penalty: Option<f64>,
    /// The presence_penalty to send
    #[arg(long, value_name = "X", value_parser = values::finite)]
    pub presence_penalty: Option<f64>,
    /// The repetition_penalty to send
    #[arg(long, value_name = "X", value_parser = values::finite)]
    pub repetition_penalty: Option<f64>,
    /// Log-probabilities per token, for completions
    #[arg(long, value_name = "N", value_parser = values::whole::<u32>)]
    pub logprobs: Option<u32>,
    /// Fields to add to the body or replace in it; also --extra-body.KEY VALUE
    #[arg(long, alias = "extra-request-body", value_name = "JSON")]
    #[arg(value_parser = values::json_object, groups = [Tag::Secret, Tag::Json])]
    pub extra_body: Option<Map<String, Value>>,
    /// Fields to leave out of the body, whether a flag, the dataset or tokenwire sets them
    #[arg(long, value_name = "NAME", num_args = 1.., value_delimiter = ',')]
    #[arg(value_parser = values::trimmed)]
    pub without_fields: Vec<String>,
    /// A YAML file of further body fields; sampling flags and --extra-body win over it
    #[arg(long, value_name = "FILE")]
    #[serde(serialize_with = "write::path")]
    pub hyperparameter_path: Option<PathBuf>,
    /// The sample rate of raw 16-bit mono audio in replies
    #[arg(long, value_name = "HZ", default_value = "24000")]
    #[arg(value_parser = values::at_least_one::<u32>, group = Tag::WholeRun)]
    pub audio_sample_rate: u32,
    /// The x-request-id header is this prefix and the request's index [default: bench-<8 hex
    /// digits>-]
    #[arg(long, value_name = "TEXT", value_parser = values::header_safe, group = Tag::WholeRun)]
    pub request_id_prefix: Option<String>,
}

/// The sizes at which a reply counts as failed. Their defaults depend on the dialect.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Limits on a reply")]
pub struct LimitSettings {
    /// The status line and headers; sizes may end in K, M or G [default: 256K]
    #[arg(long, value_name = "SIZE", value_parser = values::bytes)]
    #[serde(serialize_with = "write::bytes")]
    pub max_head_bytes: Option<ByteCount>,
    /// One event, or a reply that is one JSON document [default: 32M]
    #[arg(long, value_name = "SIZE", value_parser = values::bytes)]
    #[serde(serialize_with = "write::bytes")]
    pub max_event_bytes: Option<ByteCount>,
    /// The whole reply, as it is sent [default: 256M, or 8G for sglang]
    #[arg(long, value_name = "SIZE", value_parser = values::bytes)]
    #[serde(serialize_with = "write::bytes")]
    pub max_reply_bytes: Option<ByteCount>,
    /// The whole reply, decompressed [default: 256M, or 8G for sglang]
    #[arg(long, value_name = "SIZE", value_parser = values::bytes)]
    #[serde(serialize_with = "write::bytes")]
    pub max_decompressed_bytes: Option<ByteCount>,
    /// The token events of one reply [default: 1000000]
    #[arg(long, value_name = "N", value_parser = values::count)]
    pub max_token_events: Option<u64>,
    /// The nesting depth of an event's JSON [default: 128]
    #[arg(long, value_name = "N", value_parser = values::size)]
    pub max_json_depth: Option<usize>,
}

impl LimitSettings {
    /// Returns the limits that were given, and `defaults` for the others.
    pub fn or(&self, defaults: Limits) -> Limits {
        Limits {
            head: self.max_head_bytes.unwrap_or(defaults.head),
            event: self.max_event_bytes.unwrap_or(defaults.event),
            reply: self.max_reply_bytes.unwrap_or(defaults.reply),
            decompressed: self.max_decompressed_bytes.unwrap_or(defaults.decompressed),
            token_events: self.max_token_events.unwrap_or(defaults.token_events),
            json_depth: self.max_json_depth.unwrap_or(defaults.json_depth),
        }
    }
}

fn limit_field(text: &str) -> Parsed<LimitField> {
    let fields = [LimitField::MaxTokens, LimitField::MaxCompletionTokens];
    let found = fields.into_iter().find(|field| field.name() == text.replace('-', "_"));
    found.ok_or("give max_tokens or max_completion_tokens".to_owned())
}

fn write_limit_field<S: Serializer>(field: &Option<LimitField>, out: S) -> Result<S::Ok, S::Error> {
    field.map(LimitField::name).serialize(out)
}
