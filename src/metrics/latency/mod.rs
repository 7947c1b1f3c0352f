//! Distributions of latencies, their confidence intervals, and how a run changed over time.

mod backlog;
mod confidence;
mod distribution;
mod drift;
mod extras;
mod recent;
mod samples;
mod steady;
mod survival;
mod time_series;
mod timeline;

pub use self::backlog::Backlog;
pub use self::confidence::{Estimate, NORMAL_99, normal_bound, student_bound};
pub use self::distribution::{Distribution, Latencies, latency_keys};
pub use self::extras::ExtraSamples;
pub use self::recent::{ProgressSnapshot, RecentRequests};
pub use self::samples::{PercentileInterval, Samples};
pub use self::steady::{NoSteadyState, Steady, SteadyStateSearch};
pub use self::survival::{Observation, SessionTimes, kaplan_meier};
pub use self::time_series::{TimeSeriesPoint, time_series};
pub use self::timeline::Timeline;
