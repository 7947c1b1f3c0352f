//! The flags that more than one dataset uses.

use clap::Args;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::record::values::{self, OutputLength, RangeRatio, Tag, write};
use crate::record::{Nanos, Tokens};
use crate::workload::synthetic::{self, SequenceDistribution};

/// The flags that any dataset may use.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Dataset")]
pub struct CommonFlags {
    /// Replaces the input length of random and sonnet
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens_or_zero)]
    #[arg(group = Tag::InputLength)]
    pub input_len: Option<Tokens>,
    /// Replaces any dataset's output length
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens, group = Tag::OutputLength)]
    pub output_len: Option<Tokens>,
    /// Send completion prompts without the chat template. For chat, only the server applies one
    #[arg(long)]
    pub skip_chat_template: bool,
    /// Variables for the chat template of custom, EBChat, hf and sonnet
    #[arg(long, value_name = "JSON", value_parser = values::json_object)]
    #[arg(groups = [Tag::Secret, Tag::Json])]
    pub chat_template_kwargs: Option<Map<String, Value>>,
    /// Accepted for compatibility with vLLM; images always go in chat messages
    #[arg(long, hide = true)]
    pub enable_multimodal_chat: bool,
}

impl CommonFlags {
    /// Takes `--input-len`, or else the dataset's `own` flag for that length.
    pub fn take_input_len_or(&mut self, own: &mut Option<Tokens>) -> Option<Tokens> {
        take_either(&mut self.input_len, own)
    }

    /// Takes `--output-len`, or else the dataset's `own` flag for that length.
    pub fn take_output_len_or(&mut self, own: &mut Option<Tokens>) -> Option<Tokens> {
        take_either(&mut self.output_len, own)
    }
}

/// If the general flag wins with another value, the dataset's own is left, and so counts as unused.
fn take_either(general: &mut Option<Tokens>, own: &mut Option<Tokens>) -> Option<Tokens> {
    let chosen = general.take().or(*own);
    own.take_if(|own| Some(*own) == chosen);
    chosen
}

/// The flags of generated text.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Datasets random, random-mm and random-rerank")]
pub struct RandomFlags {
    /// The length of a prompt
    #[arg(long, alias = "isl", value_name = "TOKENS", default_value = "1024")]
    #[arg(value_parser = values::tokens_or_zero, group = Tag::InputLength)]
    pub random_input_len: Option<Tokens>,
    /// The output limit [default: 128]
    #[arg(long, alias = "osl", value_name = "TOKENS", value_parser = values::tokens)]
    #[arg(group = Tag::OutputLength)]
    pub random_output_len: Option<Tokens>,
    /// Further tokens that every prompt starts with
    #[arg(long, value_name = "TOKENS", default_value = "0", value_parser = values::tokens_or_zero)]
    #[arg(group = Tag::SweepAxis)]
    pub random_prefix_len: Option<Tokens>,
    /// Draws lengths within this share of their mean; or {"input": A, "output": B}. With --flavor,
    /// from this share of the length up to it [default: 0]
    #[arg(long, value_name = "RATIO", value_parser = values::range_ratio, group = Tag::Json)]
    pub random_range_ratio: Option<RangeRatio>,
    /// Draws lengths from INPUT,OUTPUT:WEIGHT pairs, as in '256,128:70;4096,512:30'. A length may
    /// be MEAN|STDDEV, or MEAN|STDDEV|lognormal
    #[arg(long, alias = "seq-dist", value_name = "PAIRS", value_parser = synthetic::parse_distribution)]
    #[serde(serialize_with = "write::text")]
    pub sequence_distribution: Option<SequenceDistribution>,
    /// AIPerf's standard deviation of the input length
    #[arg(long, value_name = "TOKENS", value_parser = synthetic::parse_deviation, hide = true)]
    pub isl_stddev: Option<f64>,
    /// AIPerf's standard deviation of the output length
    #[arg(long, value_name = "TOKENS", value_parser = synthetic::parse_deviation, hide = true)]
    pub osl_stddev: Option<f64>,
    /// Wrap completion prompts in the chat template, whose tokens are part of the input length
    #[arg(long)]
    pub use_chat_template: bool,
    /// Inputs in each embedding request, or documents in each rerank request
    #[arg(long, value_name = "N", default_value = "1", value_parser = values::at_least_one::<u16>)]
    pub random_batch_size: Option<u16>,
}

/// The flags of files that hold one request in each row.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Datasets sharegpt, custom, EB and EBChat")]
pub struct RowFlags {
    /// Wrap sharegpt's completion prompts in the chat template, as SGLang does
    #[arg(long, hide = true)]
    pub apply_chat_template: bool,
    /// The output limit; -1 takes each row's output_tokens [default: 256]
    #[arg(long, value_name = "TOKENS", value_parser = values::output_length)]
    #[arg(group = Tag::OutputLength)]
    pub custom_output_len: Option<OutputLength>,
    /// Send fewer requests instead of repeating rows
    #[arg(long)]
    pub no_oversample: bool,
    /// Take rows in the file's order, as EB and EBChat do anyway
    #[arg(long)]
    pub disable_shuffle: bool,
    /// Shuffle the rows of EB and EBChat too
    #[arg(long)]
    pub shuffle: bool,
}

/// The flags that choose a part of a data set on the Hugging Face hub.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Dataset hf")]
pub struct HubFlags {
    /// The subset [default: the only one, or the data set's own default]
    #[arg(long, value_name = "NAME")]
    pub hf_subset: Option<String>,
    /// The split [default: the only one, or train]
    #[arg(long, value_name = "NAME")]
    pub hf_split: Option<String>,
}

/// The flags of files whose rows have timestamps.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Datasets timed_trace, azure_trace and burstgpt")]
pub struct TraceFlags {
    /// Send each row at its own time [default: on, except for burstgpt]
    #[arg(long, group = Tag::WholeRun)]
    pub self_timed: bool,
    /// Use the rows' lengths, but not their times
    #[arg(long)]
    pub no_self_timed: bool,
    /// Play the trace, or the pauses of sessions, this many times as fast
    #[arg(long, value_name = "X", default_value = "1", value_parser = values::factor)]
    pub time_scale: Option<f64>,
    /// The tokens that one hash stands for [default: what fits the rows, or 16]
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens)]
    pub timed_trace_chunk_hash_size: Option<Tokens>,
}

/// The flags of conversations.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Conversations, from random or sharegpt")]
pub struct TurnFlags {
    /// Send conversations, each turn with the real replies before it
    #[arg(long)]
    pub multi_turn: bool,
    /// The turns of each conversation [default: 3 for random; a row's own for sharegpt]
    #[arg(long, value_name = "N", value_parser = values::at_least_one::<u16>)]
    pub multi_turn_num_turns: Option<u16>,
    /// The fewest turns; shorter rows are left out [default: 2 for sharegpt]
    #[arg(long, value_name = "N", value_parser = values::whole::<u16>)]
    pub multi_turn_min_turns: Option<u16>,
    /// The most turns; longer rows are cut
    #[arg(long, value_name = "N", value_parser = values::whole::<u16>)]
    pub multi_turn_max_turns: Option<u16>,
    /// The length of each random turn after the first [default: the input length]
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens_or_zero)]
    #[arg(group = Tag::InputLength)]
    pub per_turn_input_len: Option<Tokens>,
}

/// The flags of files of recorded sessions.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Datasets of agent sessions")]
pub struct SessionFlags {
    /// Leave out each session that has a longer request, its output included
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens)]
    pub max_context_length: Option<Tokens>,
    /// Shorten a session's recorded gaps to this [default: none, but 15 for otel_trace]
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds_or_zero)]
    #[serde(serialize_with = "write::seconds")]
    pub trace_idle_gap_cap_seconds: Option<Nanos>,
    /// The longest wait while no request at all is in flight [default: none, but 10 for agentx]
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds_or_zero, hide = true)]
    #[arg(group = Tag::WholeRun)]
    #[serde(serialize_with = "write::seconds")]
    pub system_idle_gap_cap_seconds: Option<Nanos>,
    /// Make no pauses within sessions
    #[arg(long)]
    pub ignore_trace_delays: bool,
}
