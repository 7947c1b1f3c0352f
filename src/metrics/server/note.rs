//! Notes on the server's own metrics and on the GPUs' energy.

use super::energy::EnergyTrouble;
use super::samples::MetricsTrouble;
use crate::record::Notable;

const EVERY_REPLICA: &str = "Give each replica's own address to --base-url, or give \
    --server-metrics a page that covers them all.";

/// A note on the server's own metrics or on the GPUs' energy.
#[derive(Clone, Debug, PartialEq, strum::AsRefStr, thiserror::Error)]
#[strum(serialize_all = "snake_case")]
pub enum ServerNote {
    #[error(
        "The server's metrics were not read: {0}. Give --server-metrics their URL; llama.cpp \
         needs --metrics."
    )]
    ServerMetricsUnread(MetricsTrouble),
    #[error("Some samples of the server's metrics are missing: {0}.")]
    ServerMetricsIncomplete(MetricsTrouble),
    /// The fields say which of the two figures come from gauges.
    #[error("The acceptance {which} approximate: the server's gauges show only its latest steps, \
         and this is the mean of their readings.", which = approximate_figures(*.rate, *.length))]
    ApproximateAcceptance { rate: bool, length: bool },
    /// One address gave the pages of several servers.
    #[error(
        "The server's metrics are left out: the counters at {origin} fell or leapt, as they \
         do when several replicas answer there. {EVERY_REPLICA}"
    )]
    MetricsOfReplicas { origin: String },
    #[error(
        "The counters at {origin} began again from zero, so that server restarted during \
         the run. Its figures lack what it counted after its last sample before that."
    )]
    ServerRestarted { origin: String },
    /// The servers counted far fewer output tokens than the client received.
    #[error(
        "The server's metrics count {counted} of the {received} output tokens, so they \
         describe only a part of the run, such as one of several replicas. {EVERY_REPLICA}"
    )]
    MetricsOfAPart { counted: u64, received: u64 },
    /// The servers counted far more output tokens than the run can have caused.
    #[error(
        "The server's metrics count {counted} output tokens where the run explains about \
         {expected}, so they mostly describe other traffic, or mix the pages of several replicas."
    )]
    MetricsOfOthers { counted: u64, expected: u64 },
    #[error("There is no energy figure, since {0}. Check --gpu-metrics.")]
    EnergyUnread(MetricsTrouble),
    #[error("There is no energy figure, since {0}.")]
    NoEnergy(EnergyTrouble),
    #[error("The GPUs' power was measured over {percent:.0}% of the run, and taken to hold for the \
         rest.", percent = .coverage * 100.0)]
    EnergyOfAPart { coverage: f64 },
    #[error(
        "The energy is that of the {shown} GPUs that --gpu-metrics shows, but --gpus is {given}. \
         --gpu-ids picks some, and --gpu-metrics takes an exporter for each machine."
    )]
    OtherGpus { shown: usize, given: u32 },
}

impl Notable for ServerNote {}

fn approximate_figures(rate: bool, length: bool) -> &'static str {
    match (rate, length) {
        (true, true) => "rate and length are",
        (true, false) => "rate is",
        (false, _) => "length is",
    }
}
