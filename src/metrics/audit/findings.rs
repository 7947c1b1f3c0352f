//! What the self-audit found.

use crate::metrics::figure::Aspect;
use crate::metrics::groups::GroupKey;
use crate::metrics::latency::Distribution;
use crate::metrics::metric::Metric;
use crate::record::{CpuLimit, Nanos, Tokens};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Clock {
    Packet,
    Kernel,
    #[default]
    User,
}

/// Why the packet clock could not be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoPackets {
    /// The process lacks `CAP_NET_RAW`.
    NoCapability,
    /// The system has no packet ring, or ignores its filter.
    Unsupported,
    /// The server's packets bear other addresses than the connection, as behind this machine's NAT.
    ServerUnseen,
}

impl NoPackets {
    pub const GRANT: &str = "Grant it with `sudo setcap cap_net_raw+ep $(command -v tokenwire)`; in \
        Docker, run as root with `--cap-add NET_RAW`; in Kubernetes, run as root with `NET_RAW` in the \
        container's `securityContext.capabilities.add`";
}

/// How the load fell short of the one asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Shortfall {
    /// There were fewer requests, or sessions, than slots.
    TooFewSamples { asked: u64, sent: u64 },
    /// There were enough, but never so many in flight at once.
    Concurrency { asked: u64, peak: u64 },
    /// Only `sent` of the requests, or sessions, had started when the last one was due.
    Schedule { due: u64, sent: u64 },
}

/// In what the client was late.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lateness {
    Reads,
    Uploads,
    /// Only the figures from the schedule have the wait for a send inside them.
    Sends,
}

/// Which of a run's two claims does not hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Harm {
    /// That its figures are the server's own times.
    pub to_figures: bool,
    /// That the server got the load that was asked for.
    pub to_load: bool,
}

/// The requests that a figure is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Run,
    Steady,
    Group(GroupKey),
}

/// Why a run is client-limited.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// The client's lateness leaves a statistic in doubt.
    Doubt {
        late: Lateness,
        scope: Scope,
        metric: Metric,
        aspect: Aspect,
        reported: Nanos,
        by: Nanos,
    },
    /// It leaves it open whether this many requests met the goodput limits.
    Goodput {
        late: Lateness,
        requests: u64,
    },
    /// Late reads may have crowded this many tokens into the fullest second.
    Peak {
        by: Tokens,
    },
    /// The server kept the bytes of this many reads until a late read had acknowledged earlier ones.
    HeldAcks {
        reads: u64,
    },
    /// The requests that were due at the start left over this long a time.
    SlowBurst {
        requests: u64,
        took: Nanos,
    },
    /// Slots stood empty for this share of the time while the client was late to fill them.
    IdleSlots {
        share: f64,
    },
    PoolFull {
        requests: u64,
    },
    AggregatorBehind,
    /// One server's backlog filled the memory, so another's requests could not be made in time.
    SlowServer,
    /// The first request left this long after an agreed start.
    LateStart(Nanos),
    /// One process of a merged run was client-limited by itself.
    Rank(usize, Harm),
    NoSockets {
        requests: u64,
    },
    /// The result that was read says so.
    Recorded,
}

impl Cause {
    pub fn lateness(self) -> Option<Lateness> {
        match self {
            Self::Doubt { late, .. } | Self::Goodput { late, .. } => Some(late),
            Self::Peak { .. } => Some(Lateness::Reads),
            _ => None,
        }
    }

    pub fn harm(self) -> Harm {
        let to_figures = match self {
            Self::Rank(_, harm) => return harm,
            Self::Recorded => return Harm { to_figures: true, to_load: true },
            Self::HeldAcks { .. } => true,
            _ => self.lateness().is_some_and(|late| late != Lateness::Sends),
        };
        Harm { to_figures, to_load: !to_figures }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Audit {
    /// Some request succeeded.
    pub has_figures: bool,
    pub clock: Clock,
    pub read_delay: Distribution,
    pub send_lag: Distribution,
    /// The most that the client can have added to one upload.
    pub longest_upload_lag: Nanos,
    /// These three are absent when the run was rebuilt from records that lack its ending.
    pub cpu_limit: Option<CpuLimit>,
    pub loop_load: Option<f64>,
    pub longest_stall: Option<Nanos>,
    pub uncertain_events: u64,
    /// No uncertain stamp is later than the truth by more than this.
    pub uncertainty: Nanos,
    /// Token events that came together with the one before, after a silence that the loop witnessed.
    pub bunched_events: u64,
    /// Requests that waited for a socket, and the longest such wait.
    pub socket_waits: u64,
    pub longest_socket_wait: Nanos,
    pub causes: Vec<Cause>,
    /// It need not be the client's fault, so it is no cause.
    pub shortfall: Option<Shortfall>,
}

impl Audit {
    pub fn is_client_limited(&self) -> bool {
        !self.causes.is_empty()
    }

    /// Whether late reads have left some figure in doubt.
    pub fn has_late_reads(&self) -> bool {
        self.causes.iter().any(|cause| cause.lateness() == Some(Lateness::Reads))
    }

    /// Whether the figure that the verdict doubts is one of `scope`.
    pub fn doubts(&self, scope: Scope) -> bool {
        matches!(self.causes.first(), Some(Cause::Doubt { scope: own, .. }) if *own == scope)
    }

    pub fn harm(&self) -> Harm {
        let harms = || self.causes.iter().map(|cause| cause.harm());
        Harm {
            to_figures: harms().any(|harm| harm.to_figures),
            to_load: harms().any(|harm| harm.to_load),
        }
    }

    /// The container's limit, if it held the client for long enough to explain `cause`.
    pub fn throttling(&self, cause: Cause) -> Option<CpuLimit> {
        let stall = match cause {
            Cause::SlowBurst { took, .. } => took,
            Cause::IdleSlots { .. } | Cause::HeldAcks { .. } => self.longest_stall?,
            _ => cause.lateness().and(self.longest_stall)?,
        };
        self.cpu_limit.filter(|limit| limit.throttled > stall / 2)
    }

    /// Busy enough that its own work, and not the scheduler, is the likely cause of late reads.
    pub fn is_loop_busy(&self) -> bool {
        self.loop_load > Some(0.5)
    }

    pub fn is_loop_saturated(&self) -> bool {
        self.loop_load > Some(0.9)
    }
}
