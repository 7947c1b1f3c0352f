//! What the self-audit found.

use super::{Distribution, GroupKey};
use crate::model::{Aspect, Metric, Nanos, Tokens};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Clock {
    Kernel,
    #[default]
    User,
}

impl std::fmt::Display for Clock {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::Kernel { "kernel" } else { "user" })
    }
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
    /// Late reads, or for a figure from the schedule late sends, leave a statistic in doubt.
    Doubt {
        scope: Scope,
        metric: Metric,
        aspect: Aspect,
        reported: Nanos,
        by: Nanos,
    },
    /// They leave it open whether this many requests met the goodput limits.
    Goodput {
        requests: u64,
    },
    /// Late reads may have crowded this many tokens into the fullest second.
    Peak {
        by: Tokens,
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
    Rank(usize),
    NoSockets {
        requests: u64,
    },
    /// The result that was read says so.
    Recorded,
}

#[derive(Clone, Debug, Default)]
pub struct Audit {
    /// Some request succeeded.
    pub has_figures: bool,
    pub clock: Clock,
    pub read_delay: Distribution,
    pub send_lag: Distribution,
    /// These two are absent when the run was rebuilt from its records.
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
}

impl Audit {
    pub fn is_client_limited(&self) -> bool {
        !self.causes.is_empty()
    }

    /// Busy enough that its own work, and not the scheduler, is the likely cause of late reads.
    pub fn is_loop_busy(&self) -> bool {
        self.loop_load > Some(0.5)
    }

    pub fn is_loop_saturated(&self) -> bool {
        self.loop_load > Some(0.9)
    }
}
