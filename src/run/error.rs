//! Why a run gave no result, or one that does not pass.

use std::io;

use super::discover;
use super::peers::MeetingError;
use crate::engine::OPENING_REQUESTS;
use crate::metrics::NoPackets;
use crate::net::TrustError;
use crate::protocol::hint_for;
use crate::record::{Failure, Nanos};
use crate::render::files::OutputError;
use crate::workload::{DatasetError, TokenizerError};

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("cannot reach {origin}: {}{}", .failure.message, discover::remedy(.failure))]
    Unreachable { origin: String, failure: Failure },
    #[error("cannot find out which model {origin} serves ({failure}). {}", discover::lookup_remedy(.failure))]
    NoModel { origin: String, failure: Failure },
    #[error(
        "{origin} offers {listed} models, such as {example}. Name the one to measure with --model"
    )]
    SeveralModels { origin: String, listed: usize, example: String },
    #[error(
        "{origin} was not ready within {waited}; its last failure was {failure}. {}", discover::ready_remedy(.failure)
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
    Meeting(#[from] MeetingError),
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
    #[error("interrupted")]
    Interrupted,
    #[error(
        "stopped, because the first {OPENING_REQUESTS} requests all failed with {0}. {hint}",
        hint = hint_for(.0.class, &.0.message).unwrap_or("Check the server's log".into())
    )]
    Hopeless(Failure),
    #[error("stopped, because the event loop failed: {0}")]
    Broken(String),
    #[error("no request succeeded; any failures are listed above")]
    NoSuccess,
    #[error("the run was client-limited, and --fail-if-client-limited is set")]
    ClientLimited,
    #[error("{}", .0.join("; "))]
    Unmet(Vec<String>),
}

fn packet_clock_trouble(cause: &io::Error) -> String {
    match cause.kind() {
        io::ErrorKind::PermissionDenied => {
            format!("needs the capability CAP_NET_RAW. {}", NoPackets::GRANT)
        }
        _ => format!(
            "needs Linux's packet ring, which is not to be had here ({cause}). Use another machine"
        ),
    }
}

impl RunError {
    /// In whichever wait the interrupt came.
    pub fn is_interrupt(&self) -> bool {
        matches!(
            self,
            Self::Interrupted
                | Self::Meeting(MeetingError::Interrupted)
                | Self::Output(OutputError::Interrupted)
        )
    }
}
