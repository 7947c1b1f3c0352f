//! What the self-audit found.

use serde::{Deserialize, Serialize, Serializer};

use crate::metrics::figure::Descriptor;
use crate::metrics::groups::GroupKey;
use crate::metrics::latency::Distribution;
use crate::metrics::metric::Metric;
use crate::record::{CpuLimit, Nanos, Tokens};

/// The source of a run's arrival times. `docs/timing.md` explains each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Clock {
    /// The kernel's stamp on each TCP segment, from a packet ring.
    Packet,
    /// The kernel's stamp on the last bytes of each read from a socket.
    Kernel,
    /// The client's own clock at the time of each read.
    #[default]
    User,
}

/// Why the packet clock could not be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoPackets {
    /// The process lacks `CAP_NET_RAW`.
    NoCapability,
    /// The system has no packet ring, or ignores its filter.
    Unsupported,
    /// The server's packets carry other addresses than the connection, as they do behind this
    /// machine's NAT.
    ServerUnseen,
}

impl NoPackets {
    /// How to give the process `CAP_NET_RAW`.
    pub const GRANT: &str = "Grant it with `sudo setcap cap_net_raw+ep $(command -v tokenwire)`; in \
        Docker, run as root with `--cap-add NET_RAW`; in Kubernetes, run as root with `NET_RAW` in the \
        container's `securityContext.capabilities.add`";
}

/// How the load fell short of the one asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Shortfall {
    /// There were fewer requests, or sessions, than slots.
    TooFewSamples { asked: u64, sent: u64 },
    /// There were enough requests, but never that many in flight at once.
    Concurrency { asked: u64, peak: u64 },
    /// Only `sent` of the requests, or sessions, had started when the last one was due.
    Schedule { due: u64, sent: u64 },
}

/// What the client was late with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lateness {
    Reads,
    Uploads,
    /// Late sends move only the figures from the schedule, since only those include the wait.
    Sends,
}

/// What a client-limited run cannot be trusted for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Impact {
    /// The figures may not be the server's own times.
    pub on_figures: bool,
    /// The server may not have got the load that was asked for.
    pub on_load: bool,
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
    /// The client's lateness may have moved a statistic from its true value to `reported`, by up to
    /// `by`.
    UncertainFigure {
        late: Lateness,
        scope: Scope,
        metric: Metric,
        descriptor: Descriptor,
        reported: Nanos,
        by: Nanos,
    },
    /// The client's lateness leaves it open whether this many requests met the goodput limits.
    Goodput { late: Lateness, requests: u64 },
    /// Late reads may have added this many tokens to the busiest second.
    Peak { by: Tokens },
    /// The server held back the bytes of this many reads until a late read had acknowledged earlier
    /// ones.
    HeldAcks { reads: u64 },
    /// The requests that were due at the start took this long to send.
    SlowBurst { requests: u64, took: Nanos },
    /// Slots stood empty for this share of the time while the client was late to fill them.
    IdleSlots { share: f64 },
    /// This many requests waited because the connection pool was full.
    PoolFull { requests: u64 },
    /// Requests were held back because the aggregator had fallen behind.
    AggregatorBehind,
    /// One server's backlog filled the memory, so another's requests could not be made in time.
    SlowServer,
    /// The first request left this long after the agreed start.
    LateStart(Nanos),
    /// One process of a merged run was client-limited by itself.
    Rank(usize, Impact),
    /// This many requests failed because this machine had no socket for them.
    NoSockets { requests: u64 },
    /// A result file says that its run was client-limited.
    Recorded,
}

impl Cause {
    pub fn lateness(self) -> Option<Lateness> {
        match self {
            Self::UncertainFigure { late, .. } | Self::Goodput { late, .. } => Some(late),
            Self::Peak { .. } => Some(Lateness::Reads),
            _ => None,
        }
    }

    pub fn impact(self) -> Impact {
        let on_figures = match self {
            Self::Rank(_, impact) => return impact,
            Self::Recorded => return Impact { on_figures: true, on_load: true },
            Self::HeldAcks { .. } => true,
            _ => self.lateness().is_some_and(|late| late != Lateness::Sends),
        };
        Impact { on_figures, on_load: !on_figures }
    }
}

/// What the client measured about itself, and what it concludes from that. The measurements
/// serialize as a result file's `audit` object.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Audit {
    /// The time from the kernel's stamp on some bytes until the client read them.
    #[serde(flatten, serialize_with = "read_delay_keys")]
    pub read_delay: Distribution,
    /// How late requests were sent once they had both a slot and a socket.
    #[serde(flatten, serialize_with = "send_lag_keys")]
    pub send_lag: Distribution,
    /// The share of the time that the event loop was busy. This, `longest_stall` and `cpu_limit`
    /// are `None` if the run was rebuilt from a record file that lacks its last line.
    pub loop_load: Option<f64>,
    #[serde(rename = "longest_stall_ns")]
    pub longest_stall: Option<Nanos>,
    /// The token events that may have arrived earlier than their stamp says.
    pub uncertain_events: u64,
    /// The most by which any uncertain stamp may be too late.
    #[serde(rename = "uncertainty_ns")]
    pub uncertainty: Nanos,
    /// The token events that came together with the one before, after a silence during which the
    /// loop was watching.
    pub bunched_events: u64,
    /// The number of requests that waited for a socket.
    pub socket_waits: u64,
    #[serde(rename = "longest_socket_wait_ns")]
    pub longest_socket_wait: Nanos,
    /// The most that the client can have added to one upload.
    #[serde(rename = "longest_upload_lag_ns")]
    pub longest_upload_lag: Nanos,
    /// The container's CPU limit.
    #[serde(flatten, serialize_with = "cpu_limit_keys")]
    pub cpu_limit: Option<CpuLimit>,
    /// Whether any request succeeded.
    #[serde(skip)]
    pub has_figures: bool,
    #[serde(skip)]
    pub clock: Clock,
    /// Why the run was client-limited. The verdict names the first cause.
    #[serde(skip)]
    pub causes: Vec<Cause>,
    /// How the load fell short. That need not be the client's fault, so it is not among the causes.
    #[serde(skip)]
    pub shortfall: Option<Shortfall>,
}

fn read_delay_keys<S: Serializer>(delay: &Distribution, out: S) -> Result<S::Ok, S::Error> {
    delay.write_keys("read_delay", out)
}

fn send_lag_keys<S: Serializer>(lag: &Distribution, out: S) -> Result<S::Ok, S::Error> {
    lag.write_keys("send_lag", out)
}

fn cpu_limit_keys<S: Serializer>(limit: &Option<CpuLimit>, out: S) -> Result<S::Ok, S::Error> {
    let (cores, throttled) = limit.map(|limit| (limit.cores, limit.throttled)).unzip();
    serde_json::json!({ "cpu_limit_cores": cores, "cpu_throttled_ns": throttled }).serialize(out)
}

impl Audit {
    pub fn is_client_limited(&self) -> bool {
        !self.causes.is_empty()
    }

    /// Whether late reads have made some figure uncertain.
    pub fn has_late_reads(&self) -> bool {
        self.causes.iter().any(|cause| cause.lateness() == Some(Lateness::Reads))
    }

    /// Whether the uncertain figure that the verdict names belongs to `scope`.
    pub fn has_uncertain_figure_in(&self, scope: Scope) -> bool {
        matches!(self.causes.first(), Some(Cause::UncertainFigure { scope: own, .. }) if *own == scope)
    }

    pub fn impact(&self) -> Impact {
        let harms = || self.causes.iter().map(|cause| cause.impact());
        Impact {
            on_figures: harms().any(|impact| impact.on_figures),
            on_load: harms().any(|impact| impact.on_load),
        }
    }

    /// The container's CPU limit, if it throttled the client for long enough to explain `cause`.
    pub fn throttling(&self, cause: Cause) -> Option<CpuLimit> {
        let stall = match cause {
            Cause::SlowBurst { took, .. } => took,
            Cause::IdleSlots { .. } | Cause::HeldAcks { .. } => self.longest_stall?,
            _ => cause.lateness().and(self.longest_stall)?,
        };
        self.cpu_limit.filter(|limit| limit.throttled > stall / 2)
    }

    /// Whether the loop was so busy that its own work, and not the scheduler, is the likely cause
    /// of late reads.
    pub fn is_loop_busy(&self) -> bool {
        self.loop_load > Some(0.5)
    }

    /// Whether the loop was so busy that it may have limited the throughput.
    pub fn is_loop_saturated(&self) -> bool {
        self.loop_load > Some(0.9)
    }
}
