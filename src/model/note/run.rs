//! Notes on what happened around the measured requests.

use serde::{Deserialize, Serialize};

use super::Notable;
use crate::model::{EnergyTrouble, Failure, Tokens};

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

impl Notable for RunNote {}

/// A note on the server's own metrics or on the GPUs' energy.
#[derive(Clone, Debug, PartialEq, strum::AsRefStr)]
#[cfg_attr(test, derive(strum::IntoStaticStr))]
#[strum(serialize_all = "snake_case")]
pub enum ServerNote {
    ServerMetricsUnread(MetricsTrouble),
    ServerMetricsIncomplete(MetricsTrouble),
    /// The dataset is one for speculative decoding. Without trouble, the metrics show no drafts.
    NoAcceptance(Option<MetricsTrouble>),
    /// Which of the two come from gauges.
    ApproximateAcceptance {
        rate: bool,
        length: bool,
    },
    /// One address gave the pages of several servers.
    MetricsOfReplicas {
        origin: String,
    },
    ServerRestarted {
        origin: String,
    },
    /// The servers counted far fewer output tokens than the client received.
    MetricsOfAPart {
        counted: u64,
        received: u64,
    },
    /// The servers counted far more output tokens than the run can have caused.
    MetricsOfOthers {
        counted: u64,
        expected: u64,
    },
    EnergyUnread(MetricsTrouble),
    NoEnergy(EnergyTrouble),
    EnergyOfAPart {
        cover: f64,
    },
    OtherGpus {
        shown: usize,
        given: u32,
    },
}

impl Notable for ServerNote {}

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

/// A sample in a record file holds this as its `error`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum MetricsTrouble {
    Failed {
        origin: String,
        failure: Failure,
    },
    NoKnownMetric,
    FirstSampleMissing,
    LastSampleLate,
    /// The records end before the run did.
    LastSampleMissing,
    /// This machine had no TLS settings or no thread for it.
    Local {
        cause: String,
    },
}
