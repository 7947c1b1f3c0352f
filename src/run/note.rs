//! Notes on what happened around the measured requests.

use std::fmt;

use crate::record::{Failure, Notable, Tokens};

#[derive(Clone, Debug, PartialEq, strum::AsRefStr)]
#[strum(serialize_all = "snake_case")]
pub enum RunNote {
    /// With why the model's own could not be used, if it was tried.
    NoTokenizer {
        cause: Option<String>,
    },
    DatasetTooSmall {
        requests: u64,
    },
    WarmUpFailed {
        requests: u64,
        first: Failure,
    },
    CacheNotFlushed {
        origin: String,
        refusal: FlushRefusal,
    },
    ProfilerNotStarted(Failure),
    ProfilerNotStopped(Failure),
    /// The run was interrupted before the server had answered.
    ProfilerStillStopping {
        origin: String,
    },
    ConnectionsNotReused,
    /// Nothing that was given limits the load.
    UsualLoad {
        requests: u64,
        input: Option<Tokens>,
    },
}

impl Notable for RunNote {
    fn subject(&self) -> &str {
        match self {
            Self::CacheNotFlushed { origin, .. } | Self::ProfilerStillStopping { origin } => origin,
            Self::WarmUpFailed { first, .. } => &first.message,
            _ => "",
        }
    }
}

impl fmt::Display for RunNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const ENABLE: &str = "Start the server with its profiler enabled.";
        match self {
            Self::NoTokenizer { cause } => {
                f.write_str(
                    "There is no tokenizer, so prompt lengths are approximate and counts come from \
                     the server's usage; --tokenizer makes lengths exact.",
                )?;
                cause
                    .iter()
                    .try_for_each(|why| write!(f, " The model's own could not be used: {why}."))
            }
            Self::DatasetTooSmall { requests } => {
                write!(f, "The dataset gives only {requests} requests, and does not repeat.")
            }
            Self::WarmUpFailed { requests, first } => {
                write!(f, "{requests} warm-up requests failed, the first with {first}")
            }
            Self::CacheNotFlushed { origin, refusal } => {
                let refusal = refusal.to_string();
                write!(
                    f,
                    "The cache of {origin} was not flushed: {}.",
                    refusal.trim_end_matches('.')
                )
            }
            Self::ProfilerNotStarted(failure) => {
                write!(f, "/start_profile failed ({failure}). {ENABLE}")
            }
            Self::ProfilerNotStopped(failure) => {
                write!(f, "/stop_profile failed ({failure}). {ENABLE}")
            }
            Self::ProfilerStillStopping { origin } => write!(
                f,
                "{origin} has not answered /stop_profile yet. Check that its profiler has stopped."
            ),
            Self::UsualLoad { requests, input } => {
                let length = input.map(|input| format!(" of {input} tokens")).unwrap_or_default();
                write!(
                    f,
                    "All {requests} prompts{length} will be sent at once. --max-concurrency or \
                     --request-rate paces them, and --num-prompts sets how many."
                )
            }
            Self::ConnectionsNotReused => f.write_str(
                "The server closes connections after one reply without saying so, so they were not \
                 reused. Connecting is outside TTFT.",
            ),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum FlushRefusal {
    NoReset,
    /// The path answers, but as a page for every path does, or with an error.
    Unconfirmed {
        path: String,
        answer: String,
    },
    /// Only some of the workers behind a router were flushed.
    Partial {
        path: String,
    },
    Failed {
        path: String,
        failure: Failure,
    },
    Held {
        path: String,
    },
    TooLate,
}

impl fmt::Display for FlushRefusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const REMEDY: &str = "vLLM needs VLLM_SERVER_DEV_MODE=1; restart any other server";
        match self {
            Self::NoReset => {
                write!(f, "it has no /flush_cache, /reset_prefix_cache or /slots. {REMEDY}")
            }
            Self::Unconfirmed { path, answer } => {
                write!(f, "{path} answered {answer:?}, and no other way worked. {REMEDY}")
            }
            Self::Partial { path } => write!(
                f,
                "{path} reached only some of its workers. See the router's log for the others"
            ),
            Self::Failed { path, failure } => write!(f, "{path} gave {failure}"),
            Self::Held { path } => write!(
                f,
                "{path} answered \"success\": false, so requests still hold it. Stop other clients, or raise --flush-cache-timeout"
            ),
            Self::TooLate => {
                f.write_str("the other ranks had already started. Give a later --start-at")
            }
        }
    }
}
