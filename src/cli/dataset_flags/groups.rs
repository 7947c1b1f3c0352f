//! The flags that shape a dataset. None has a default here, so that those given can be told apart.

use clap::{Args, ValueEnum};
use serde::Serialize;
use serde_json::{Map, Value};

use super::images::{self, Buckets};
use crate::cli::values;
use crate::model::Tokens;
use crate::workload::RangeRatio;

#[derive(Args, Clone, Serialize)]
pub struct ShapeFlags {
    #[command(flatten)]
    #[serde(flatten)]
    pub common: CommonFlags,
    #[command(flatten)]
    #[serde(flatten)]
    pub random: RandomFlags,
    #[command(flatten)]
    #[serde(flatten)]
    pub prefix: PrefixFlags,
    #[command(flatten)]
    #[serde(flatten)]
    pub gsp: SharedPrefixFlags,
    #[command(flatten)]
    #[serde(flatten)]
    pub rows: RowFlags,
    #[command(flatten)]
    #[serde(flatten)]
    pub hf: HfFlags,
    #[command(flatten)]
    #[serde(flatten)]
    pub trace: TraceFlags,
    #[command(flatten)]
    #[serde(flatten)]
    pub turns: TurnFlags,
}

#[derive(Args, Clone, Serialize)]
#[command(next_help_heading = "Dataset")]
pub struct CommonFlags {
    /// Replaces the input length of random and sonnet
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens_or_zero)]
    pub input_len: Option<Tokens>,
    /// Replaces any dataset's output length
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens)]
    pub output_len: Option<Tokens>,
    /// Send completion prompts bare; for chat, only the server applies a template
    #[arg(long)]
    pub skip_chat_template: bool,
    /// Variables for the chat template of custom, EBChat, hf and sonnet
    #[arg(long, value_name = "JSON", value_parser = values::json_object)]
    pub chat_template_kwargs: Option<Map<String, Value>>,
    /// Accepted for vLLM's sake; images always go in chat messages
    #[arg(long, hide = true)]
    pub enable_multimodal_chat: bool,
}

#[derive(Args, Clone, Serialize)]
#[command(next_help_heading = "Datasets random, random-mm and random-rerank")]
pub struct RandomFlags {
    /// The length of a prompt [default: 1024]
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens_or_zero)]
    pub random_input_len: Option<Tokens>,
    /// The output limit [default: 128]
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens)]
    pub random_output_len: Option<Tokens>,
    /// Further tokens that every prompt starts with [default: 0]
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens_or_zero)]
    pub random_prefix_len: Option<Tokens>,
    /// Draws lengths within this share of their mean; or {"input": A, "output": B}. With --flavor,
    /// from this share of the length up to it [default: 0]
    #[arg(long, value_name = "RATIO", value_parser = range_ratio)]
    pub random_range_ratio: Option<RangeRatio>,
    /// Wrap completion prompts in the chat template, whose tokens are part of the input length
    #[arg(long, conflicts_with = "skip_chat_template")]
    pub use_chat_template: bool,
    /// Inputs in each embedding request, or documents in each rerank request [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    pub random_batch_size: Option<u16>,
    /// The ranking model embeds each text alone, so each has the whole input length
    #[arg(long)]
    pub no_reranker: bool,
    /// The mean number of images in a request [default: 1]
    #[arg(long, value_name = "N")]
    pub random_mm_base_items_per_request: Option<u16>,
    /// Draws the number of images within this share of its mean [default: 0]
    #[arg(long, value_name = "RATIO", value_parser = values::share)]
    pub random_mm_num_mm_items_range_ratio: Option<f64>,
    /// The most images in a request [default: {"image": 255}]
    #[arg(long, value_name = "JSON", value_parser = images::limit)]
    pub random_mm_limit_mm_per_prompt: Option<u16>,
    /// (height, width, 1) and its weight [default: {(256, 256, 1): 0.5, (720, 1280, 1): 0.5}]
    #[arg(long, value_name = "SIZES", value_parser = images::buckets)]
    pub random_mm_bucket_config: Option<Buckets>,
}

#[derive(Args, Clone, Serialize)]
#[command(next_help_heading = "Datasets sonnet and prefix_repetition")]
pub struct PrefixFlags {
    /// The length of a prompt, its prefix included [default: 550]
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens)]
    pub sonnet_input_len: Option<Tokens>,
    /// The tokens that all prompts share [default: 200]
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens)]
    pub sonnet_prefix_len: Option<Tokens>,
    /// The output limit [default: 150]
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens)]
    pub sonnet_output_len: Option<Tokens>,
    /// The length of each prefix [default: 256]
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens_or_zero)]
    pub prefix_repetition_prefix_len: Option<Tokens>,
    /// A prompt's own tokens, after its prefix [default: 256]
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens_or_zero)]
    pub prefix_repetition_suffix_len: Option<Tokens>,
    /// How many prefixes there are [default: 10]
    #[arg(long, value_name = "N", value_parser = values::size)]
    pub prefix_repetition_num_prefixes: Option<usize>,
    /// The output limit [default: 128]
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens)]
    pub prefix_repetition_output_len: Option<Tokens>,
}

// Hidden, since those who use them know them from SGLang.
#[derive(Args, Clone, Serialize)]
pub struct SharedPrefixFlags {
    #[arg(long, hide = true, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub gsp_num_groups: Option<u32>,
    #[arg(long, hide = true, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub gsp_prompts_per_group: Option<u32>,
    #[arg(long, hide = true, value_name = "TOKENS", value_parser = values::tokens_or_zero)]
    pub gsp_system_prompt_len: Option<Tokens>,
    #[arg(long, hide = true, value_name = "TOKENS", value_parser = values::tokens_or_zero)]
    pub gsp_question_len: Option<Tokens>,
    #[arg(long, hide = true, value_name = "TOKENS", value_parser = values::tokens)]
    pub gsp_output_len: Option<Tokens>,
    #[arg(long, hide = true, value_name = "RATIO", value_parser = values::share)]
    pub gsp_range_ratio: Option<f64>,
    #[arg(long, hide = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    pub gsp_num_turns: Option<u16>,
    #[arg(long, hide = true)]
    pub gsp_ordered: bool,
    #[arg(long, hide = true, value_name = "SHAPE")]
    pub gsp_group_distribution: Option<GroupDistribution>,
    #[arg(long, hide = true, value_name = "X", value_parser = factor)]
    pub gsp_zipf_alpha: Option<f64>,
}

impl SharedPrefixFlags {
    /// The groups, and the prompts of each.
    pub fn counts(&self) -> (u32, u32) {
        (self.gsp_num_groups.unwrap_or(64), self.gsp_prompts_per_group.unwrap_or(16))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
pub enum GroupDistribution {
    Uniform,
    Zipf,
}

#[derive(Args, Clone, Serialize)]
#[command(next_help_heading = "Datasets sharegpt, custom, EB and EBChat")]
pub struct RowFlags {
    /// The output limit [default: the length of each row's reply]
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens)]
    pub sharegpt_output_len: Option<Tokens>,
    /// SGLang's filter in place of vLLM's, with this limit on a prompt and its reply together
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens_or_zero, hide = true)]
    pub sharegpt_context_len: Option<Tokens>,
    /// Wrap sharegpt's completion prompts in the chat template, as SGLang does
    #[arg(long, hide = true, conflicts_with = "skip_chat_template")]
    pub apply_chat_template: bool,
    /// The output limit; -1 takes each row's output_tokens [default: 256]
    #[arg(long, value_name = "TOKENS", value_parser = output_length)]
    pub custom_output_len: Option<OutputLength>,
    /// Send fewer requests instead of repeating rows
    #[arg(long)]
    pub no_oversample: bool,
    /// Take rows in the file's order, as EB and EBChat do anyway
    #[arg(long, overrides_with = "shuffle")]
    pub disable_shuffle: bool,
    /// Shuffle the rows of EB and EBChat too
    #[arg(long)]
    pub shuffle: bool,
}

#[derive(Args, Clone, Serialize)]
#[command(next_help_heading = "Dataset hf")]
pub struct HfFlags {
    /// The subset [default: the only one, or the data set's own default]
    #[arg(long, value_name = "NAME")]
    pub hf_subset: Option<String>,
    /// The split [default: the only one, or train]
    #[arg(long, value_name = "NAME")]
    pub hf_split: Option<String>,
    /// The hub name of a local copy, which selects vLLM's rules for it
    #[arg(long, value_name = "NAME")]
    pub hf_name: Option<String>,
    /// The column of prompts or messages [default: the first with a usual name]
    #[arg(long, value_name = "NAME")]
    pub hf_prompt_column: Option<String>,
    /// The column of output limits, in tokens
    #[arg(long, value_name = "NAME")]
    pub hf_output_column: Option<String>,
    /// The column of answers, whose lengths are the output limits
    #[arg(long, value_name = "NAME")]
    pub hf_answer_column: Option<String>,
    /// The output limit [default: the length of a row's reply, or 256]
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens)]
    pub hf_output_len: Option<Tokens>,
    /// Accepted for vLLM's sake; a split is always downloaded whole
    #[arg(long, hide = true)]
    pub no_stream: bool,
}

#[derive(Args, Clone, Serialize)]
#[command(next_help_heading = "Datasets timed_trace, azure_trace and burstgpt")]
pub struct TraceFlags {
    /// Send each row at its own time [default: on, except for burstgpt]
    #[arg(long, overrides_with = "no_self_timed")]
    pub self_timed: bool,
    /// Use the rows' lengths, but not their times
    #[arg(long)]
    pub no_self_timed: bool,
    /// Play the trace this many times as fast [default: 1]
    #[arg(long, value_name = "X", value_parser = factor)]
    pub time_scale: Option<f64>,
    /// The tokens that one hash stands for [default: what fits the rows, or 16]
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens)]
    pub timed_trace_chunk_hash_size: Option<Tokens>,
    /// The seconds in one of a timestamp [default: 0.001 for Mooncake's traces, or 1]
    #[arg(long, value_name = "X", value_parser = factor)]
    pub timed_trace_sec_multiplier: Option<f64>,
    /// The field of the time [default: timestamp]
    #[arg(long, value_name = "NAME")]
    pub timed_trace_label_timestamp: Option<String>,
    /// The field of the input length [default: input_length]
    #[arg(long, value_name = "NAME")]
    pub timed_trace_label_input_length: Option<String>,
    /// The field of the output length [default: output_length]
    #[arg(long, value_name = "NAME")]
    pub timed_trace_label_output_length: Option<String>,
    /// The field of the hashes [default: hash_ids]
    #[arg(long, value_name = "NAME")]
    pub timed_trace_label_hash_ids: Option<String>,
}

#[derive(Args, Clone, Serialize)]
#[command(next_help_heading = "Conversations, from random or sharegpt")]
pub struct TurnFlags {
    /// Send conversations, each turn with the real replies before it
    #[arg(long)]
    pub multi_turn: bool,
    /// The turns of each conversation [default: 3 for random; a row's own for sharegpt]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    pub multi_turn_num_turns: Option<u16>,
    /// The fewest turns; shorter rows are left out [default: 2 for sharegpt]
    #[arg(long, value_name = "N")]
    pub multi_turn_min_turns: Option<u16>,
    /// The most turns; longer rows are cut
    #[arg(long, value_name = "N")]
    pub multi_turn_max_turns: Option<u16>,
    /// The length of each random turn after the first [default: the input length]
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens_or_zero)]
    pub per_turn_input_len: Option<Tokens>,
}

#[derive(Clone, Copy, Serialize)]
pub enum OutputLength {
    Fixed(Tokens),
    OfRow,
}

fn output_length(text: &str) -> Result<OutputLength, String> {
    if text.trim() == "-1" {
        return Ok(OutputLength::OfRow);
    }
    values::tokens(text).map(OutputLength::Fixed).map_err(|expected| format!("{expected}, or -1"))
}

/// Whether 1 is allowed depends on the flavor, so that is checked later.
fn range_ratio(text: &str) -> Result<RangeRatio, String> {
    if text.trim().parse() == Ok(1.0) {
        return Ok(RangeRatio { input: 1.0, output: 1.0 });
    }
    values::range_ratio(text).map_err(|expected| format!("{expected}. With --flavor, give 0 to 1"))
}

fn factor(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().parse().ok();
    number.filter(|number| (1e-12..=1e12).contains(number)).ok_or("give a number above zero")
}
