//! Notes on what happened around the measured requests.

use crate::record::{Failure, Notable, Tokens};

/// Something that happened before, around or after the measured requests.
#[derive(Clone, Debug, PartialEq, strum::AsRefStr, thiserror::Error)]
#[strum(serialize_all = "snake_case")]
pub enum RunNote {
    /// `cause` says why the model's own tokenizer could not be used, if it was tried.
    #[error(
        "There is no tokenizer, so prompt lengths are approximate and counts come from the \
         server's usage; --tokenizer makes lengths exact.{}",
        cause.as_ref().map(|why| format!(" The model's own could not be used: {why}.")).unwrap_or_default()
    )]
    NoTokenizer { cause: Option<String> },
    #[error("The dataset gives only {requests} requests, and does not repeat.")]
    DatasetTooSmall { requests: u64 },
    #[error("{requests} warm-up requests failed, the first with {first}")]
    WarmUpFailed { requests: u64, first: Failure },
    #[error("The cache of {origin} was not flushed: {}.", refusal.to_string().trim_end_matches('.'))]
    CacheNotFlushed { origin: String, refusal: FlushRefusal },
    #[error("/start_profile failed ({0}). Start the server with its profiler enabled.")]
    ProfilerNotStarted(Failure),
    #[error("/stop_profile failed ({0}). Start the server with its profiler enabled.")]
    ProfilerNotStopped(Failure),
    /// The run was interrupted before the server had answered.
    #[error("{origin} has not answered /stop_profile yet. Check that its profiler has stopped.")]
    ProfilerStillStopping { origin: String },
    #[error(
        "The server closes connections after one reply without saying so, so they were not reused. \
         Connecting is outside TTFT."
    )]
    ConnectionsNotReused,
    /// No flag limits the load.
    #[error(
        "All {requests} prompts{} will be sent at once. --max-concurrency or --request-rate paces \
         them, and --num-prompts sets how many.",
        input.map(|input| format!(" of {input} tokens")).unwrap_or_default()
    )]
    UsualLoad { requests: u64, input: Option<Tokens> },
}

impl Notable for RunNote {}

const ENABLE_FLUSH: &str = "vLLM needs VLLM_SERVER_DEV_MODE=1; restart any other server";

/// Why a server's prefix cache was not flushed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum FlushRefusal {
    #[error("it has no /flush_cache, /reset_prefix_cache or /slots. {ENABLE_FLUSH}")]
    NoReset,
    /// The path answered with an error, or with a page that the server gives for every path.
    #[error("{path} answered {answer:?}, and no other way worked. {ENABLE_FLUSH}")]
    Unconfirmed { path: String, answer: String },
    #[error("{path} reached only some of its workers. See the router's log for the others")]
    Partial { path: String },
    #[error("{path} gave {failure}")]
    Failed { path: String, failure: Failure },
    #[error(
        "{path} answered \"success\": false, so requests still hold it. Stop other clients, or \
         raise --flush-cache-timeout"
    )]
    Held { path: String },
    #[error("the other ranks had already started. Give a later --start-at")]
    TooLate,
}
