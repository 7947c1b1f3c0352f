//! All that a run found.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{
    Audit, Counts, Detail, Distribution, Group, GroupKey, NetworkFigures, Ordered, Row, Samples,
    SessionFigures, Tail,
};
use crate::model::{Figure, Instant, Metric, Nanos, Tokens};

/// Read from a result file, it has the figures, the main counts, the verdict and any samples.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// Each figure that is reported, in order and in its unit. One without samples has no value.
    pub figures: Vec<(Figure, Option<f64>)>,
    pub origin: Instant,
    pub counts: Counts,
    /// From the schedule's start until the last request ended.
    pub duration: Nanos,
    /// Requests that met the goodput limits, if there are any.
    pub good_requests: Option<u64>,
    /// The same, with TTFT and E2EL counted from when each was due.
    pub good_requests_from_schedule: Option<u64>,
    /// Requests started per second, up to the last start.
    pub achieved_rate: Option<f64>,
    /// The most output tokens that arrived in one second.
    pub peak_output: Option<Tokens>,
    pub peak_concurrency: u64,
    /// The latencies to report, in order.
    pub latencies: Vec<(Metric, Distribution)>,
    /// The intervals of their percentiles.
    pub tails: BTreeMap<Metric, Vec<Tail>>,
    pub steady: Option<Steady>,
    /// Why `steady` is absent. A result file does not bring this back.
    pub no_steady_state: Option<NoSteadyState>,
    /// Present if requests that the client gave up had already outlasted a reported P99.
    pub cut_tail: Option<CutTail>,
    /// The other metrics to report, each in its unit.
    pub extras: Vec<(Metric, Distribution<f64>)>,
    pub decode_speed: Distribution<f64>,
    pub groups: BTreeMap<GroupKey, Group>,
    pub sessions: Option<SessionFigures>,
    pub connect: Distribution,
    pub tls_handshake: Distribution,
    pub network: NetworkFigures,
    pub audit: Audit,
    pub rows: Ordered<Row>,
    /// Empty unless details were asked for.
    pub details: Ordered<Detail>,
    pub gaps: Samples,
    pub course: Vec<Moment>,
}

#[derive(Clone, Debug)]
pub struct Steady {
    /// From the start of the schedule.
    pub window: Range<Nanos>,
    /// Successful requests that started in the window. The latencies are theirs.
    pub requests: u64,
    pub request_throughput: f64,
    pub output_throughput: f64,
    pub latencies: Vec<(Metric, Distribution)>,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum NoSteadyState {
    /// Too little of the run lies between the filling and the draining.
    TooShort,
    /// The rate was asked to change.
    Ramp,
    /// A latency climbs or falls between these typical values.
    #[strum(serialize = "latency_drifts")]
    Latency { metric: Metric, from: Nanos, to: Nanos },
    /// The successful requests per second climb or fall between these values.
    #[strum(serialize = "rate_drifts")]
    Rate { from: f64, to: f64 },
    /// The share of the requests that fail, in the first and in the second half.
    #[strum(serialize = "failures_drift")]
    Failures { from: f64, to: f64 },
}

/// A P99 that is too low, because the slowest requests were cancelled or interrupted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CutTail {
    pub metric: Metric,
    /// The P99 of the successful requests.
    pub reported: Nanos,
    /// The P99 if each request that was given up had been served at that very instant.
    pub at_least: Nanos,
}

/// One step of the run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Moment {
    /// Its middle, from the start of the schedule.
    pub at: Nanos,
    pub output_throughput: f64,
    /// The mean over the step.
    pub in_flight: f64,
    pub failures_per_second: f64,
}
