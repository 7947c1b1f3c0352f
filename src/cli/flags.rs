//! The flags of `tokenwire run`.

use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use clap::{Args, ValueEnum};
use serde_json::{Map, Value};

use super::dataset_flags::DatasetFlags;
use super::distributed::DistributedFlags;
use super::limit_flags::LimitFlags;
use super::output_flags::OutputFlags;
use super::values::{self, List};
use crate::api::LimitField;
use crate::model::Nanos;

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct RunFlags {
    #[command(flatten)]
    pub server: ServerFlags,
    #[command(flatten)]
    pub load: LoadFlags,
    #[command(flatten)]
    pub dataset: DatasetFlags,
    #[command(flatten)]
    pub request: RequestFlags,
    #[command(flatten)]
    pub client: ClientFlags,
    #[command(flatten)]
    pub limits: LimitFlags,
    #[command(flatten)]
    pub output: OutputFlags,
    #[command(flatten)]
    pub machines: DistributedFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Server")]
pub struct ServerFlags {
    /// The API to speak
    #[arg(long, alias = "endpoint-type", default_value = "openai", value_parser = PossibleValuesParser::new(values::backend_names()))]
    pub backend: String,
    /// The server's URL, with or without /v1; replaces --host and --port. Several share the
    /// requests and the concurrency evenly
    #[arg(long, value_name = "URL", num_args = 1..)]
    pub base_url: Vec<String>,
    /// FastDeploy's way to give several servers
    #[arg(long, value_name = "HOST:PORT", num_args = 1.., value_delimiter = ',', hide = true)]
    pub ip_list: Vec<String>,
    /// vllm-omni's switch; the backend already says all that it does
    #[arg(long, hide = true)]
    pub omni: bool,
    /// The server's host, over plain HTTP
    #[arg(long, default_value = "127.0.0.1")]
    pub host: String,
    /// The server's port
    #[arg(long, default_value_t = 8000)]
    pub port: u16,
    /// The path to post to [default: the backend's own]
    #[arg(long, value_name = "PATH")]
    pub endpoint: Option<String>,
    /// The model [default: the first that the server lists]
    #[arg(long, value_name = "NAME")]
    pub model: Option<String>,
    /// The name to send, if not the model's
    #[arg(long, value_name = "NAME")]
    pub served_model_name: Option<String>,
    /// LoRA adapters, one of which each request names in place of the model
    #[arg(long, value_name = "NAME", num_args = 1..)]
    pub lora_modules: Vec<String>,
    /// How requests get their adapter
    #[arg(long, value_name = "WAY", default_value = "random")]
    pub lora_assignment: LoraAssignment,
    /// The key to send [default: $OPENAI_API_KEY, or $ANTHROPIC_API_KEY for that backend]
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    pub api_key: Option<String>,
    /// Headers for every request
    #[arg(long, value_name = "NAME=VALUE", num_args = 1..)]
    pub header: Vec<String>,
    /// Also trust the certificates in this PEM file
    #[arg(long, value_name = "FILE")]
    pub ca_cert: Option<PathBuf>,
    /// Do not check the server's certificate
    #[arg(long)]
    pub insecure: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LoraAssignment {
    Random,
    #[value(alias = "round_robin")]
    RoundRobin,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum RampStrategy {
    Linear,
    Exponential,
}

#[derive(Args)]
#[command(next_help_heading = "Load")]
pub struct LoadFlags {
    /// How many requests or conversations to measure; 0 takes every row of a file [default: 1000,
    /// or no limit with --duration]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(-1..=i64::from(u32::MAX)))]
    pub num_prompts: Option<i64>,
    /// Start requests for this long, then let those in flight finish
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
    pub duration: Option<Nanos>,
    /// Requests per second; inf sends them as fast as the concurrency allows
    #[arg(long, value_name = "RATE", default_value = "inf", value_parser = values::positive_or_inf)]
    pub request_rate: f64,
    /// The gamma shape of the gaps: 1 is Poisson, less is burstier, inf is even
    #[arg(long, value_name = "SHAPE", default_value = "1", value_parser = values::positive_or_inf)]
    pub burstiness: f64,
    /// Raise the rate from request to request, in place of --request-rate
    #[arg(long, value_name = "SHAPE")]
    pub ramp_up_strategy: Option<RampStrategy>,
    /// The first request's rate
    #[arg(long, value_name = "RATE", value_parser = values::rate)]
    pub ramp_up_start_rps: Option<u64>,
    /// The last request's rate
    #[arg(long, value_name = "RATE", value_parser = values::rate)]
    pub ramp_up_end_rps: Option<u64>,
    /// Think time between a reply and a conversation's next turn
    #[arg(long, value_name = "MS", alias = "think-time-ms", value_parser = values::millis)]
    pub multi_turn_delay_ms: Option<Nanos>,
    /// The same as --max-concurrency, for conversations
    #[arg(long, value_name = "N", value_parser = values::size, hide = true)]
    pub multi_turn_concurrency: Option<usize>,
    /// The most requests in flight, or conversations under way
    #[arg(long, value_name = "N", value_parser = values::size)]
    pub max_concurrency: Option<usize>,
    /// Unmeasured requests to send first, with prompts of their own
    #[arg(long, alias = "warmup-requests", value_name = "N", default_value_t = 0)]
    pub num_warmups: u32,
    /// Hand the warm-up's slots to the measured requests one by one, so that they open without a
    /// burst. Give at least as many --num-warmups as --max-concurrency
    #[arg(long)]
    pub warmup_overlap: bool,
    /// Empty the prefix cache of SGLang, vLLM or llama.cpp after the warm-up
    #[arg(long)]
    pub flush_cache: bool,
    /// How long a busy server may take to allow that [default: 60 for SGLang, 2 for vLLM]
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds_or_zero, hide = true)]
    pub flush_cache_timeout: Option<Nanos>,
    /// Wait up to this long for a small request to succeed; 0 sends none
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = values::seconds_or_zero)]
    pub ready_check_timeout_sec: Nanos,
    /// Post to /start_profile before the run and /stop_profile after it
    #[arg(long)]
    pub profile: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Request")]
pub struct RequestFlags {
    /// Ask for whole replies instead of streams
    #[arg(long)]
    pub non_streaming: bool,
    /// Generate up to the limit [default: on for random, unless the host is known to refuse it]
    #[arg(long, overrides_with = "no_ignore_eos")]
    pub ignore_eos: bool,
    /// For strict servers: never send ignore_eos, nor an unasked field that measuring does not need
    #[arg(long, alias = "disable-ignore-eos")]
    pub no_ignore_eos: bool,
    /// max_tokens or max_completion_tokens [default: the first, except for chat at OpenAI, Azure and Gemini]
    #[arg(long, value_name = "FIELD", value_parser = values::limit_field)]
    pub max_tokens_field: Option<LimitField>,
    /// Sent only if given, like the six that follow
    #[arg(long, value_name = "X", value_parser = values::finite)]
    pub temperature: Option<f64>,
    #[arg(long, value_name = "X", value_parser = values::finite)]
    pub top_p: Option<f64>,
    #[arg(long, value_name = "N")]
    pub top_k: Option<i64>,
    #[arg(long, value_name = "X", value_parser = values::finite)]
    pub min_p: Option<f64>,
    #[arg(long, value_name = "X", value_parser = values::finite)]
    pub frequency_penalty: Option<f64>,
    #[arg(long, value_name = "X", value_parser = values::finite)]
    pub presence_penalty: Option<f64>,
    #[arg(long, value_name = "X", value_parser = values::finite)]
    pub repetition_penalty: Option<f64>,
    /// Log-probabilities per token, for completions
    #[arg(long, value_name = "N")]
    pub logprobs: Option<u32>,
    /// Fields to add to the body or replace in it; also --extra-body.KEY VALUE
    #[arg(long, value_name = "JSON", value_parser = values::json_object)]
    pub extra_body: Option<Map<String, Value>>,
    /// Fields to leave out of the body, whoever sets them
    #[arg(long, value_name = "NAME", num_args = 1.., value_delimiter = ',')]
    pub without_fields: Vec<String>,
    /// A YAML file of further body fields; sampling flags and --extra-body win over it
    #[arg(long, value_name = "FILE")]
    pub hyperparameter_path: Option<PathBuf>,
    /// The sample rate of raw 16-bit mono audio in replies
    #[arg(long, value_name = "HZ", default_value_t = 24_000, value_parser = clap::value_parser!(u32).range(1..))]
    pub audio_sample_rate: u32,
    /// x-request-id is this and the request's index [default: bench-<8 hex digits>-]
    #[arg(long, value_name = "TEXT", value_parser = values::header_safe)]
    pub request_id_prefix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ClockChoice {
    Kernel,
    User,
}

#[derive(Args)]
#[command(next_help_heading = "Client")]
pub struct ClientFlags {
    /// The most sockets, without --max-concurrency [default: as many as the schedule needs]
    #[arg(long, value_name = "N", value_parser = values::size)]
    pub connections: Option<usize>,
    /// Replace a connection after this many requests, to spread them behind a balancer
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub requests_per_connection: Option<u32>,
    /// The limit on connecting, TLS included
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = values::seconds)]
    pub connect_timeout: Nanos,
    /// The limit on silence [default: 600, but none before the first token]
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
    pub idle_timeout: Option<Nanos>,
    /// The limit on a whole request
    #[arg(long, value_name = "SECONDS", default_value = "21600", value_parser = values::seconds)]
    pub timeout: Nanos,
    /// Send a request again up to this often if its connection fails, or on status 429 or 503
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub retries: u16,
    #[command(flatten)]
    pub loops: LoopFlags,
}

#[derive(Args)]
pub struct LoopFlags {
    /// Who stamps arrivals; kernel falls back to user where the system gives no stamps
    #[arg(long, value_name = "SOURCE", default_value = "kernel")]
    pub clock: ClockChoice,
    /// Event loops, which share the pool, the schedule and the concurrency limit
    #[arg(long, value_name = "N", default_value = "1", value_parser = values::threads)]
    pub threads: usize,
    /// Keep each loop on one CPU, and other threads off it: 2,3 or 4-7 [default: the last ones]
    #[arg(long, value_name = "CPUS", num_args = 0..=1, default_missing_value = "auto", value_parser = values::cpus)]
    pub pin_cpus: Option<List<usize>>,
    /// Spin instead of sleeping; costs a core for each loop
    #[arg(long)]
    pub busy_poll: bool,
}
