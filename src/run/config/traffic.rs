//! The settings that say where requests go, when, and with what in them.

use std::path::PathBuf;

use serde_json::{Map, Value};
use strum::{Display, EnumString, VariantNames};

use super::parsers;
use super::table::settings;
use crate::protocol::LimitField;
use crate::record::Nanos;
use crate::record::values::{self, Millis};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum LoraAssignment {
    Random,
    #[strum(to_string = "round-robin", serialize = "round_robin")]
    RoundRobin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum RampStrategy {
    Linear,
    Exponential,
}

settings! {
    Server in server, "Server" {
        /// The API to speak [default: openai]
        backend: Option<String> = "BACKEND" parsers::backend, choices(&parsers::listed_backends()), rival("endpoint-type");
        /// Older vLLM's --backend, which wins over that one
        endpoint_type: Option<String> = "BACKEND" parsers::backend, hidden();
        /// The server's URL, with or without /v1; replaces --host and --port. Several share the
        /// requests and the concurrency evenly
        base_url: Vec<String> = "URL" values::plain, rival("ip-list"), last_list_wins();
        /// FastDeploy's way to give several servers
        ip_list: Vec<String> = "HOST:PORT" values::plain, rival("base-url"), last_list_wins(), separated(), hidden();
        /// vllm-omni's switch; the backend already says all that it does
        omni: bool, hidden();
        /// The server's host, over plain HTTP [default: 127.0.0.1]
        host: Option<String> = "HOST" values::plain;
        /// The server's port [default: 8000]
        port: Option<u16> = "PORT" values::whole;
        /// The path to post to [default: the backend's own]
        endpoint: Option<String> = "PATH" values::plain;
        /// The model [default: the first that the server lists for this backend]
        model: Option<String> = "NAME" values::plain;
        /// The name to send, if not the model's
        served_model_name: Option<String> = "NAME" values::plain;
        /// LoRA adapters, one of which each request names in place of the model
        lora_modules: Vec<String> = "NAME" values::plain;
        /// How requests get their adapter [default: random]
        lora_assignment: Option<LoraAssignment> = "WAY" values::choice, choices(LoraAssignment::VARIANTS);
        /// The key to send [default: $OPENAI_API_KEY, or $ANTHROPIC_API_KEY for that backend or host]
        api_key: Option<String> = "KEY" values::plain, secret();
        /// Headers for every request
        header: Vec<String> = "NAME=VALUE" values::plain, pairs("=");
        /// Send each session's id in this header, so that a router can keep it on one replica
        session_header: Option<String> = "NAME" values::header_name;
        /// Also trust the certificates in this PEM file
        ca_cert: Option<PathBuf> = "FILE" values::plain;
        /// Do not check the server's certificate
        insecure: bool;
    }

    Load in load, "Load" {
        /// How many requests, conversations or sessions to measure; 0 takes every row of a file
        /// [default: 1000, each of a file's sessions, or no limit with --duration]
        num_prompts: Option<i64> = "N" values::prompts;
        /// Start requests for this long, then let those in flight finish
        duration: Option<Nanos> = "SECONDS" values::seconds;
        /// Requests per second; inf sends them as fast as the concurrency allows [default: inf]
        request_rate: Option<f64> = "RATE" values::positive_or_inf;
        /// The gamma shape of the gaps: 1 is Poisson, less is burstier, inf is even [default: 1]
        burstiness: Option<f64> = "SHAPE" values::positive_or_inf;
        /// Raise the rate from request to request, in place of --request-rate
        ramp_up_strategy: Option<RampStrategy> = "SHAPE" values::choice, choices(RampStrategy::VARIANTS);
        /// The first request's rate
        ramp_up_start_rps: Option<u64> = "RATE" values::rate;
        /// The last request's rate
        ramp_up_end_rps: Option<u64> = "RATE" values::rate;
        /// Think time between a reply and a conversation's next turn
        multi_turn_delay_ms: Option<Millis> = "MS" values::in_millis, alias("think-time-ms");
        /// The same as --max-concurrency, for conversations
        multi_turn_concurrency: Option<usize> = "N" values::size, hidden();
        /// The most requests in flight, or conversations or sessions under way
        max_concurrency: Option<usize> = "N" values::size, rival("multi-turn-concurrency");
        /// Close this share of the requests early, as users who press stop do
        cancel_share: Option<f64> = "SHARE" values::share;
        /// How long after such a request is sent [default: 0]
        cancel_after_ms: Option<Millis> = "MS" values::in_millis;
        /// Unmeasured requests to send first, with prompts of their own [default: 0]
        num_warmups: Option<u32> = "N" values::whole, alias("warmup-requests");
        /// Hand the warm-up's slots to the measured requests one by one, so that they open without a
        /// burst. Give at least as many --num-warmups as --max-concurrency
        warmup_overlap: bool;
        /// Empty the prefix cache of SGLang, vLLM or llama.cpp after the warm-up
        flush_cache: bool;
        /// How long a busy server may take to allow that [default: 60 for SGLang, 2 for vLLM]
        flush_cache_timeout: Option<Nanos> = "SECONDS" values::seconds_or_zero, hidden();
        /// Wait up to this long for a small request to succeed; 0 sends none [default: 0]
        ready_check_timeout_sec: Option<Nanos> = "SECONDS" values::seconds_or_zero;
        /// Post to /start_profile before the run and /stop_profile after it
        profile: bool;
    }

    Body in body, "Request" {
        /// Ask for whole replies instead of streams
        non_streaming: bool, alias("disable-stream");
        /// Generate up to the limit [default: on for random, unless the host is known to refuse it]
        ignore_eos: bool, opposite("no-ignore-eos"), denial("disable-ignore-eos");
        /// For strict servers: never send ignore_eos, nor an unasked field that measuring does not need
        no_ignore_eos: bool;
        /// SGLang's way to write --without-fields ignore_eos
        disable_ignore_eos: bool, opposite("ignore-eos"), hidden();
        /// max_tokens or max_completion_tokens [default: the first, except for chat at OpenAI, Azure, Anthropic and Gemini]
        max_tokens_field: Option<LimitField> = "FIELD" parsers::limit_field;
        /// Sent only if given, like the six that follow
        temperature: Option<f64> = "X" values::finite;
        top_p: Option<f64> = "X" values::finite;
        top_k: Option<i64> = "N" values::whole;
        min_p: Option<f64> = "X" values::finite;
        frequency_penalty: Option<f64> = "X" values::finite;
        presence_penalty: Option<f64> = "X" values::finite;
        repetition_penalty: Option<f64> = "X" values::finite;
        /// Log-probabilities per token, for completions
        logprobs: Option<u32> = "N" values::whole;
        /// Fields to add to the body or replace in it; also --extra-body.KEY VALUE
        extra_body: Option<Map<String, Value>> = "JSON" values::json_object, alias("extra-request-body");
        /// Fields to leave out of the body, whoever sets them
        without_fields: Vec<String> = "NAME" values::plain, separated();
        /// A YAML file of further body fields; sampling flags and --extra-body win over it
        hyperparameter_path: Option<PathBuf> = "FILE" values::plain;
        /// The sample rate of raw 16-bit mono audio in replies [default: 24000]
        audio_sample_rate: Option<u32> = "HZ" values::at_least_one;
        /// x-request-id is this and the request's index [default: bench-<8 hex digits>-]
        request_id_prefix: Option<String> = "TEXT" values::header_safe;
    }
}
