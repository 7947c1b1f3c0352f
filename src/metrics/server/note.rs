//! Notes on the server's own metrics and on the GPUs' energy.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::energy::EnergyTrouble;
use crate::record::{Failure, Notable};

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

impl fmt::Display for ServerNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const EVERY_REPLICA: &str = "Give each replica's own address to --base-url, or give \
            --server-metrics a page that covers them all.";
        match self {
            Self::ServerMetricsUnread(trouble) => write!(
                f,
                "The server's metrics were not read: {trouble}. Give --server-metrics their URL; llama.cpp needs --metrics."
            ),
            Self::ServerMetricsIncomplete(trouble) => {
                write!(f, "Some samples of the server's metrics are missing: {trouble}.")
            }
            Self::NoAcceptance(None) => f.write_str(
                "There is no acceptance rate, since the server's metrics show no speculative decoding.",
            ),
            Self::NoAcceptance(Some(trouble)) => write!(
                f,
                "There is no acceptance rate, since the server's metrics were not read: {trouble}. \
                 --server-metrics takes their URL; SGLang needs --enable-metrics."
            ),
            Self::ApproximateAcceptance { rate, length } => write!(
                f,
                "The acceptance {} approximate: the server's gauges show only its latest steps, and \
                 this is the mean of their readings.",
                match (rate, length) {
                    (true, true) => "rate and length are",
                    (true, false) => "rate is",
                    (false, _) => "length is",
                }
            ),
            Self::MetricsOfReplicas { origin } => write!(
                f,
                "The server's metrics are left out: the counters at {origin} fell or leapt, as they \
                 do when several replicas answer there. {EVERY_REPLICA}"
            ),
            Self::ServerRestarted { origin } => write!(
                f,
                "The counters at {origin} began again from zero, so that server restarted during \
                 the run. Its figures lack what it counted after its last sample before that."
            ),
            Self::MetricsOfAPart { counted, received } => write!(
                f,
                "The server's metrics count {counted} of the {received} output tokens, so they \
                 describe only a part of the run, such as one of several replicas. {EVERY_REPLICA}"
            ),
            Self::MetricsOfOthers { counted, expected } => write!(
                f,
                "The server's metrics count {counted} output tokens where the run explains about \
                 {expected}, so they mostly describe other traffic, or mix the pages of several replicas."
            ),
            Self::EnergyUnread(trouble) => write!(f, "There is no energy figure, since {trouble}. Check --gpu-metrics."),
            Self::NoEnergy(lack) => write!(f, "There is no energy figure, since {lack}."),
            Self::EnergyOfAPart { cover } => write!(f,
                "The GPUs' power was measured over {:.0}% of the run, and taken to hold for the rest.", cover * 100.0),
            Self::OtherGpus { shown, given } => write!(f,
                "The energy is that of the {shown} GPUs that --gpu-metrics shows, but --gpus is {given}. \
                 --gpu-ids picks some, and --gpu-metrics takes an exporter for each machine."),
        }
    }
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

impl fmt::Display for MetricsTrouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed { origin, failure } => write!(f, "{origin} gave {failure}"),
            Self::NoKnownMetric => f.write_str(
                "it has no metric of vLLM, llama.cpp, SGLang, TGI, TensorRT-LLM or Dynamo",
            ),
            Self::FirstSampleMissing => f.write_str("there is none from before the run"),
            Self::LastSampleMissing => f.write_str("the records hold none from after the run"),
            Self::LastSampleLate => f.write_str("the last one did not come in time for the result"),
            Self::Local { cause } => f.write_str(cause),
        }
    }
}
