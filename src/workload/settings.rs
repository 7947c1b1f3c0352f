//! The settings that say how much is sent and when, and from which dataset. The flags that shape a
//! dataset are in `datasets`.

use std::path::PathBuf;

use clap::Args;
use serde::Serialize;
use strum::{EnumString, VariantNames};

use super::DatasetKind;
use crate::record::Nanos;
use crate::record::values::{self, Tag, write};

/// How many requests are sent, at what pace, and what happens before the first one.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Load")]
pub struct LoadSettings {
    /// How many requests, conversations or sessions to measure; 0 takes every row of a file
    /// [default: 1000, each of a file's sessions, or no limit with --duration]
    #[arg(long, value_name = "N", value_parser = values::prompts, group = Tag::SweepAxis)]
    pub num_prompts: Option<i64>,
    /// Start requests for this long, then let those in flight finish
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
    #[serde(serialize_with = "write::seconds")]
    pub duration: Option<Nanos>,
    /// Requests per second; inf sends them as fast as the concurrency allows [default: inf]
    #[arg(long, value_name = "RATE", value_parser = values::positive_or_inf)]
    #[arg(group = Tag::SweepAxis)]
    #[serde(serialize_with = "write::number_or_inf")]
    pub request_rate: Option<f64>,
    /// The shape of the gamma distribution of the gaps between requests: 1 is Poisson, less is
    /// burstier, inf is even [default: 1]
    #[arg(long, value_name = "SHAPE", value_parser = values::positive_or_inf)]
    #[serde(serialize_with = "write::number_or_inf")]
    pub burstiness: Option<f64>,
    /// Raise the rate from request to request, in place of --request-rate
    #[arg(long, value_name = "SHAPE", value_parser = values::choice::<RampStrategy>())]
    pub ramp_up_strategy: Option<RampStrategy>,
    /// The first request's rate
    #[arg(long, value_name = "RATE", value_parser = values::rate)]
    pub ramp_up_start_rps: Option<u64>,
    /// The last request's rate
    #[arg(long, value_name = "RATE", value_parser = values::rate)]
    pub ramp_up_end_rps: Option<u64>,
    /// Think time between a reply and a conversation's next turn
    #[arg(long, value_name = "MS", value_parser = values::millis, group = Tag::PerClass)]
    #[serde(serialize_with = "write::millis")]
    pub multi_turn_delay_ms: Option<Nanos>,
    /// vLLM's name for --max-concurrency in a run of conversations
    #[arg(long, value_name = "N", value_parser = values::size, hide = true)]
    pub multi_turn_concurrency: Option<usize>,
    /// The most requests in flight, or conversations or sessions under way
    #[arg(long, value_name = "N", value_parser = values::size, group = Tag::SweepAxis)]
    pub max_concurrency: Option<usize>,
    /// Close this share of the requests early, as users who press stop do
    #[arg(long, value_name = "SHARE", value_parser = values::share, group = Tag::PerClass)]
    pub cancel_share: Option<f64>,
    /// How long after it is sent a --cancel-share request is closed [default: 0]
    #[arg(long, value_name = "MS", value_parser = values::millis, group = Tag::PerClass)]
    #[serde(serialize_with = "write::millis")]
    pub cancel_after_ms: Option<Nanos>,
    /// Unmeasured requests to send first, with prompts of their own [default: 0]
    #[arg(long, alias = "warmup-requests", value_name = "N", value_parser = values::whole::<u32>)]
    pub num_warmups: Option<u32>,
    /// Hand the warm-up's slots to the measured requests one by one, so that they open without a
    /// burst. Give at least as many --num-warmups as --max-concurrency
    #[arg(long)]
    pub warmup_overlap: bool,
    /// Empty the prefix cache of SGLang, vLLM or llama.cpp after the warm-up
    #[arg(long)]
    pub flush_cache: bool,
    /// How long a busy server may take to empty its cache [default: 60 for SGLang, 2 for vLLM]
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds_or_zero, hide = true)]
    #[serde(serialize_with = "write::seconds")]
    pub flush_cache_timeout: Option<Nanos>,
    /// Wait up to this long for a small request to succeed; 0 sends none
    #[arg(long, value_name = "SECONDS", default_value = "0")]
    #[arg(value_parser = values::seconds_or_zero)]
    #[serde(serialize_with = "write::seconds")]
    pub ready_check_timeout_sec: Nanos,
    /// Post to /start_profile before the run and /stop_profile after it
    #[arg(long)]
    pub profile: bool,
}

/// How the rate rises during a ramp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, VariantNames, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum RampStrategy {
    Linear,
    Exponential,
}

/// Where prompts come from: the dataset, the tokenizer and the seeds.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Dataset")]
pub struct SourceSettings {
    /// Where prompts come from [default: random]
    #[arg(long, value_name = "NAME", value_parser = DatasetKind::parser())]
    #[serde(serialize_with = "write::text")]
    pub dataset_name: Option<DatasetKind>,
    /// The dataset's file; for hf, audio and speed_bench also a folder, and for hf a name on the
    /// hub
    #[arg(long, value_name = "PATH", group = Tag::MayBeOnHub)]
    #[serde(serialize_with = "write::path")]
    pub dataset_path: Option<PathBuf>,
    /// The old spelling of --dataset-name sharegpt --dataset-path FILE
    #[arg(long, value_name = "FILE", hide = true)]
    #[serde(serialize_with = "write::path")]
    pub dataset: Option<PathBuf>,
    /// A hub name, a folder or a tokenizer.json [default: the model's, if it can be found]
    #[arg(long, value_name = "NAME", group = Tag::MayBeOnHub)]
    pub tokenizer: Option<String>,
    /// Accepted for compatibility with vLLM; tokenizer.json is always used
    #[arg(long, value_name = "MODE")]
    pub tokenizer_mode: Option<String>,
    /// Accepted for compatibility with vLLM; no downloaded code is ever run
    #[arg(long)]
    pub trust_remote_code: bool,
    /// Use no tokenizer
    #[arg(long)]
    pub skip_tokenizer_init: bool,
    /// Fixes lengths, arrivals and text [default: 0, with fresh random text]
    #[arg(long, value_name = "N", value_parser = values::whole::<u64>)]
    pub seed: Option<u64>,
    /// Repeats the random text of the run that recorded this text_seed
    #[arg(long, value_name = "N", value_parser = values::whole::<u64>)]
    pub text_seed: Option<u64>,
    /// Start each prompt from a file with the text seed, so that no earlier run has cached it
    #[arg(long)]
    pub fresh_text: bool,
}

impl SourceSettings {
    /// Returns the dataset that was named, or else the default one.
    pub fn kind(&self) -> DatasetKind {
        let default =
            if self.dataset.is_some() { DatasetKind::sharegpt() } else { DatasetKind::random() };
        self.dataset_name.unwrap_or(default)
    }

    /// Whether a seed was given. Ask before a flavor's default seed is filled in, because only the
    /// user's own seed repeats the text.
    pub fn has_seed(&self) -> bool {
        self.seed.or(self.text_seed).is_some()
    }

    /// Sets the text seed, unless a seed was given.
    pub fn default_text_seed(&mut self, seed: u32) {
        if !self.has_seed() {
            self.text_seed = Some(seed.into());
        }
    }
}
