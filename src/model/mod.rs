//! The words that all parts share. Nothing here does I/O.

mod digest;
mod explanation;
mod facts;
mod failure;
mod figure;
pub mod histogram;
mod loop_stats;
mod metric;
mod network;
mod note;
mod outcome;
mod pace;
mod record;
mod result;
mod selection;
mod sequence_distribution;
mod shard;
mod units;

pub use digest::digest;
pub use explanation::*;
pub use facts::{Class, Facts, Output};
pub use failure::{Failure, FailureClass, FailureKind};
pub use figure::{Aspect, Assertion, Figure, Relation, Series, Statistic, Total};
pub use loop_stats::{CpuLimit, LoopStats};
pub use metric::{Metric, Unit};
pub use network::Network;
pub use note::*;
pub use outcome::Outcome;
pub use pace::{Pace, Ramp, Rate};
pub use record::*;
pub use result::*;
pub use selection::{GoodputLimits, Selection};
pub use sequence_distribution::{LengthLaw, LengthPair, SequenceDistribution};
pub use shard::{Shard, Slice};
pub use units::*;
