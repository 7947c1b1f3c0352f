//! The settings that shape a dataset.

use serde_json::{Map, Value};
use strum::{Display, EnumString, VariantNames};

use super::images::{self, Buckets, MostImages};
use super::table::settings;
use crate::record::values::{self, OutputLength, RangeRatio};
use crate::record::{Nanos, Tokens};
use crate::workload::{self, SequenceDistribution};

#[derive(Clone, Default)]
pub struct Shape {
    pub common: CommonShape,
    pub random: RandomShape,
    pub prefix: PrefixShape,
    pub gsp: SharedPrefixShape,
    pub rows: RowShape,
    pub questions: QuestionShape,
    pub audio: AudioShape,
    pub hf: HfShape,
    pub trace: TraceShape,
    pub turns: TurnShape,
    pub sessions: SessionShape,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum GroupDistribution {
    Uniform,
    Zipf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(ascii_case_insensitive)]
pub enum Scenario {
    #[strum(to_string = "agentx", serialize = "inferencex-agentx-mvp")]
    AgentX,
}

settings! {
    CommonShape in shape.common, "Dataset" {
        /// Replaces the input length of random and sonnet
        input_len: Option<Tokens> = "TOKENS" values::tokens_or_zero;
        /// Replaces any dataset's output length
        output_len: Option<Tokens> = "TOKENS" values::tokens;
        /// Send completion prompts bare; for chat, only the server applies a template
        skip_chat_template: bool;
        /// Variables for the chat template of custom, EBChat, hf and sonnet
        chat_template_kwargs: Option<Map<String, Value>> = "JSON" values::json_object;
        /// Accepted for vLLM's sake; images always go in chat messages
        enable_multimodal_chat: bool, hidden();
    }

    RandomShape in shape.random, "Datasets random, random-mm and random-rerank" {
        /// The length of a prompt [default: 1024]
        random_input_len: Option<Tokens> = "TOKENS" values::tokens_or_zero, alias("isl");
        /// The output limit [default: 128]
        random_output_len: Option<Tokens> = "TOKENS" values::tokens, alias("osl");
        /// Further tokens that every prompt starts with [default: 0]
        random_prefix_len: Option<Tokens> = "TOKENS" values::tokens_or_zero;
        /// Draws lengths within this share of their mean; or {"input": A, "output": B}. With --flavor,
        /// from this share of the length up to it [default: 0]
        random_range_ratio: Option<RangeRatio> = "RATIO" values::range_ratio;
        /// Draws lengths from INPUT,OUTPUT:WEIGHT pairs, as in '256,128:70;4096,512:30'. A length may be
        /// MEAN|STDDEV, or MEAN|STDDEV|lognormal
        sequence_distribution: Option<SequenceDistribution> = "PAIRS" workload::parse, alias("seq-dist");
        /// AIPerf's way to write one pair of normal lengths
        isl_stddev: Option<f64> = "TOKENS" workload::deviation, hidden();
        osl_stddev: Option<f64> = "TOKENS" workload::deviation, hidden();
        /// Wrap completion prompts in the chat template, whose tokens are part of the input length
        use_chat_template: bool;
        /// Inputs in each embedding request, or documents in each rerank request [default: 1]
        random_batch_size: Option<u16> = "N" values::at_least_one;
        /// The ranking model embeds each text alone, so each has the whole input length
        no_reranker: bool;
        /// The mean number of images in a request [default: 1]
        random_mm_base_items_per_request: Option<u16> = "N" values::whole;
        /// Draws the number of images within this share of its mean [default: 0]
        random_mm_num_mm_items_range_ratio: Option<f64> = "RATIO" values::share;
        /// The most images in a request [default: {"image": 255}]
        random_mm_limit_mm_per_prompt: Option<MostImages> = "JSON" images::limit;
        /// (height, width, 1) and its weight [default: {(256, 256, 1): 0.5, (720, 1280, 1): 0.5}]
        random_mm_bucket_config: Option<Buckets> = "SIZES" images::buckets;
    }

    PrefixShape in shape.prefix, "Datasets sonnet and prefix_repetition" {
        /// The length of a prompt, its prefix included [default: 550]
        sonnet_input_len: Option<Tokens> = "TOKENS" values::tokens;
        /// The tokens that all prompts share [default: 200]
        sonnet_prefix_len: Option<Tokens> = "TOKENS" values::tokens;
        /// The output limit [default: 150]
        sonnet_output_len: Option<Tokens> = "TOKENS" values::tokens;
        /// The length of each prefix [default: 256]
        prefix_repetition_prefix_len: Option<Tokens> = "TOKENS" values::tokens_or_zero;
        /// A prompt's own tokens, after its prefix [default: 256]
        prefix_repetition_suffix_len: Option<Tokens> = "TOKENS" values::tokens_or_zero;
        /// How many prefixes there are [default: 10]
        prefix_repetition_num_prefixes: Option<usize> = "N" values::size;
        /// The output limit [default: 128]
        prefix_repetition_output_len: Option<Tokens> = "TOKENS" values::tokens;
    }

    SharedPrefixShape in shape.gsp, "Dataset" {
        gsp_num_groups: Option<u32> = "N" values::at_least_one, hidden();
        gsp_prompts_per_group: Option<u32> = "N" values::at_least_one, hidden();
        gsp_system_prompt_len: Option<Tokens> = "TOKENS" values::tokens_or_zero, hidden();
        gsp_question_len: Option<Tokens> = "TOKENS" values::tokens_or_zero, hidden();
        gsp_output_len: Option<Tokens> = "TOKENS" values::tokens, hidden();
        gsp_range_ratio: Option<f64> = "RATIO" values::share, hidden();
        gsp_num_turns: Option<u16> = "N" values::at_least_one, hidden();
        gsp_ordered: bool, hidden();
        gsp_group_distribution: Option<GroupDistribution> = "SHAPE" values::choice, choices(GroupDistribution::VARIANTS), hidden();
        gsp_zipf_alpha: Option<f64> = "X" values::factor, hidden();
    }

    RowShape in shape.rows, "Datasets sharegpt, custom, EB and EBChat" {
        /// The output limit [default: the length of each row's reply]
        sharegpt_output_len: Option<Tokens> = "TOKENS" values::tokens;
        /// SGLang's filter in place of vLLM's, with this limit on a prompt and its reply together
        sharegpt_context_len: Option<Tokens> = "TOKENS" values::tokens_or_zero, hidden();
        /// Wrap sharegpt's completion prompts in the chat template, as SGLang does
        apply_chat_template: bool, hidden();
        /// The output limit; -1 takes each row's output_tokens [default: 256]
        custom_output_len: Option<OutputLength> = "TOKENS" values::output_length;
        /// Send fewer requests instead of repeating rows
        no_oversample: bool;
        /// Take rows in the file's order, as EB and EBChat do anyway
        disable_shuffle: bool, opposite("shuffle");
        /// Shuffle the rows of EB and EBChat too
        shuffle: bool, denial("disable-shuffle");
    }

    QuestionShape in shape.questions, "Datasets spec_bench and speed_bench" {
        /// Use only the rows of this category [default: all]
        spec_bench_category: Option<String> = "NAME" values::plain;
        spec_bench_output_len: Option<Tokens> = "TOKENS" values::tokens, hidden();
        /// The file to read in a folder, without .jsonl, such as throughput_8k [default: qualitative]
        speed_bench_dataset_subset: Option<String> = "NAME" values::plain;
        /// Use only the rows of this category [default: all]
        speed_bench_category: Option<String> = "NAME" values::plain;
        speed_bench_output_len: Option<Tokens> = "TOKENS" values::tokens, hidden();
    }

    AudioShape in shape.audio, "Datasets random-audio and custom_audio" {
        /// The length of a generated clip [default: 10]
        random_audio_len_sec: Option<Nanos> = "SECONDS" values::clip_seconds;
        /// Leave out files that are shorter
        asr_min_audio_len_sec: Option<Nanos> = "SECONDS" values::seconds_or_zero;
        /// Leave out files that are longer
        asr_max_audio_len_sec: Option<Nanos> = "SECONDS" values::seconds;
    }

    HfShape in shape.hf, "Dataset hf" {
        /// The subset [default: the only one, or the data set's own default]
        hf_subset: Option<String> = "NAME" values::plain;
        /// The split [default: the only one, or train]
        hf_split: Option<String> = "NAME" values::plain;
        /// The hub name of a local copy, which selects vLLM's rules for it
        hf_name: Option<String> = "NAME" values::plain;
        /// The column of prompts or messages [default: the first with a usual name]
        hf_prompt_column: Option<String> = "NAME" values::plain;
        /// The column of output limits, in tokens
        hf_output_column: Option<String> = "NAME" values::plain;
        /// The column of answers, whose lengths are the output limits
        hf_answer_column: Option<String> = "NAME" values::plain;
        /// The output limit [default: the length of a row's reply, or 256]
        hf_output_len: Option<Tokens> = "TOKENS" values::tokens;
        /// Accepted for vLLM's sake; a split is always downloaded whole
        no_stream: bool, hidden();
    }

    TraceShape in shape.trace, "Datasets timed_trace, azure_trace and burstgpt" {
        /// Send each row at its own time [default: on, except for burstgpt]
        self_timed: bool, opposite("no-self-timed"), denial("no-self-timed");
        /// Use the rows' lengths, but not their times
        no_self_timed: bool;
        /// Play the trace, or the pauses of sessions, this many times as fast [default: 1]
        time_scale: Option<f64> = "X" values::factor;
        /// The tokens that one hash stands for [default: what fits the rows, or 16]
        timed_trace_chunk_hash_size: Option<Tokens> = "TOKENS" values::tokens;
        /// The seconds in one of a timestamp [default: 0.001 for Mooncake's traces, or 1]
        timed_trace_sec_multiplier: Option<f64> = "X" values::factor;
        /// The field of the time [default: timestamp]
        timed_trace_label_timestamp: Option<String> = "NAME" values::plain;
        /// The field of the input length [default: input_length]
        timed_trace_label_input_length: Option<String> = "NAME" values::plain;
        /// The field of the output length [default: output_length]
        timed_trace_label_output_length: Option<String> = "NAME" values::plain;
        /// The field of the hashes [default: hash_ids]
        timed_trace_label_hash_ids: Option<String> = "NAME" values::plain;
    }

    SessionShape in shape.sessions, "Datasets of agent sessions" {
        /// Leave out each session that has a longer request, its output included
        max_context_length: Option<Tokens> = "TOKENS" values::tokens;
        /// Multiply weka_trace's lengths by this, to fit a smaller model
        length_scale: Option<f64> = "X" values::length_scale;
        /// Shorten a session's recorded gaps to this [default: none, but 15 for otel_trace]
        trace_idle_gap_cap_seconds: Option<Nanos> = "SECONDS" values::seconds_or_zero;
        /// With nothing at all in flight, wait no longer than this [default: none, but 10 for agentx]
        system_idle_gap_cap_seconds: Option<Nanos> = "SECONDS" values::seconds_or_zero, hidden();
        /// Make no pauses within sessions
        ignore_trace_delays: bool;
        /// Pause for weka_trace's think_time, and not for the gap between its requests
        use_think_time_only: bool, hidden();
        /// Send mlperf_agentic's system prompts as they are
        disable_salt: bool, hidden();
        /// Play weka_trace by AgentX's rules, in --max-concurrency lanes
        scenario: Option<Scenario> = "NAME" values::choice, choices(Scenario::VARIANTS);
        /// The share of its trace's time at which a lane starts, at the least [default: 0]
        trajectory_start_min_ratio: Option<f64> = "RATIO" values::share, hidden();
        /// And at the most [default: 1]
        trajectory_start_max_ratio: Option<f64> = "RATIO" values::share, hidden();
    }

    TurnShape in shape.turns, "Conversations, from random or sharegpt" {
        /// Send conversations, each turn with the real replies before it
        multi_turn: bool;
        /// The turns of each conversation [default: 3 for random; a row's own for sharegpt]
        multi_turn_num_turns: Option<u16> = "N" values::at_least_one;
        /// The fewest turns; shorter rows are left out [default: 2 for sharegpt]
        multi_turn_min_turns: Option<u16> = "N" values::whole;
        /// The most turns; longer rows are cut
        multi_turn_max_turns: Option<u16> = "N" values::whole;
        /// The length of each random turn after the first [default: the input length]
        per_turn_input_len: Option<Tokens> = "TOKENS" values::tokens_or_zero;
    }
}
