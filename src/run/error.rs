//! Why a run gave no result, or one that does not pass.

use std::borrow::Cow;
use std::io;

use super::config::ConfigError;
use super::plan::PlanError;
use super::rendezvous::RendezvousError;
use crate::engine::OPENING_REQUESTS;
use crate::metrics::{NoPackets, ReadError, ShardFlaw};
use crate::net::TrustError;
use crate::protocol::hint_for;
use crate::record::{Failure, FailureKind, Nanos};
use crate::render::files::OutputError;
use crate::workload::{DatasetError, TokenizerError};

/// Why a run could not start, stopped early, did not pass, or could not be rebuilt from its records.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Plan(#[from] PlanError),
    #[error("cannot reach {origin}: {}{}", .failure.message, unreachable_remedy(.failure))]
    Unreachable { origin: String, failure: Failure },
    #[error("cannot find out which model {origin} serves ({failure}). {}", lookup_remedy(.failure))]
    NoModel { origin: String, failure: Failure },
    #[error(
        "{origin} offers {listed} models, such as {example}. Name the one to measure with --model"
    )]
    SeveralModels { origin: String, listed: usize, example: String },
    #[error(
        "{origin} was not ready within {waited}; its last failure was {failure}. {}", ready_remedy(.failure)
    )]
    NotReady { origin: String, waited: Nanos, failure: Failure },
    #[error(
        "{wanted} connections need more open files than the limit of {limit} allows. Raise it with `ulimit -n`, or lower {flag}"
    )]
    FileLimit { wanted: usize, limit: usize, flag: &'static str },
    #[error(
        "{wanted} connections need more local ports than the {ports} that there are. Widen net.ipv4.ip_local_port_range, or lower {flag}"
    )]
    PortLimit { wanted: usize, ports: usize, flag: &'static str },
    #[error(
        "{total} requests leave some of the {ranks} ranks none. Raise --num-prompts, or start fewer ranks"
    )]
    TooFewRequests { total: u64, ranks: usize },
    #[error("--clock packet {}. Or leave the flag out", packet_clock_trouble(.0))]
    NoPacketClock(io::Error),
    #[error(transparent)]
    Rendezvous(#[from] RendezvousError),
    #[error(transparent)]
    Trust(#[from] TrustError),
    #[error(transparent)]
    Tokenizer(#[from] TokenizerError),
    #[error(transparent)]
    Dataset(#[from] DatasetError),
    #[error("in the class {name:?}: {cause}")]
    InClass { name: String, cause: Box<Self> },
    #[error(
        "its share is {needed} samples, but its dataset has only {rows}. Lower --num-prompts or its weight, or let its rows repeat"
    )]
    ClassTooSmall { rows: u64, needed: u64 },
    #[error("the event loop cannot work: {0}")]
    System(#[from] io::Error),
    #[error(transparent)]
    Output(#[from] OutputError),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("{}. The folder should hold one whole file for each rank of one run", .0.iter().map(ShardFlaw::to_string).collect::<Vec<_>>().join("; "))]
    Shards(Vec<ShardFlaw>),
    #[error("interrupted")]
    Interrupted,
    #[error(
        "stopped, because the first {OPENING_REQUESTS} requests all failed with {0}. {hint}",
        hint = hint_for(.0.class, &.0.message).unwrap_or("Check the server's log".into())
    )]
    AllFailed(Failure),
    #[error("stopped, because the event loop failed: {0}")]
    Broken(String),
    #[error("no request succeeded; any failures are listed above")]
    NoSuccess,
    #[error("the run was client-limited, and --fail-if-client-limited is set")]
    ClientLimited,
    #[error("{}", .0.join("; "))]
    Unmet(Vec<String>),
}

fn unreachable_remedy(failure: &Failure) -> &'static str {
    match failure.kind() {
        // A TLS failure's message already ends with its remedy.
        FailureKind::Tls => "",
        FailureKind::Client => ". Raise `ulimit -n` or net.ipv4.ip_local_port_range",
        _ => {
            ". Check that the server is running, and --base-url or --host and --port; --ready-check-timeout-sec waits for it"
        }
    }
}

fn ready_remedy(failure: &Failure) -> Cow<'static, str> {
    let is_refusal = matches!(failure.class.status, Some(400 | 422));
    hint_for(failure.class, &failure.message)
        .filter(|_| is_refusal)
        .unwrap_or("Check the server, or raise --ready-check-timeout-sec".into())
}

fn lookup_remedy(failure: &Failure) -> &'static str {
    match failure.class.status {
        Some(401 | 403) => {
            "Give a key with --api-key or OPENAI_API_KEY, or ANTHROPIC_API_KEY for Anthropic's API"
        }
        _ => "Check --base-url, or name the model with --model",
    }
}

fn packet_clock_trouble(cause: &io::Error) -> String {
    match cause.kind() {
        io::ErrorKind::PermissionDenied => {
            format!("needs the capability CAP_NET_RAW. {}", NoPackets::GRANT)
        }
        _ => format!(
            "needs Linux's packet ring, which is not available here ({cause}). Use another machine"
        ),
    }
}

impl RunError {
    /// Whether the user interrupted the run, during whichever wait.
    pub fn is_interrupt(&self) -> bool {
        matches!(
            self,
            Self::Interrupted
                | Self::Rendezvous(RendezvousError::Interrupted)
                | Self::Output(OutputError::Interrupted)
        )
    }
}
