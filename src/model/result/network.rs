//! What the network did to a run.

use super::Distribution;
use crate::model::Nanos;

/// The counts are the sums of each request's [`Network`](crate::model::Network).
#[derive(Clone, Debug, Default)]
pub struct NetworkFigures {
    /// Over the requests that succeeded.
    pub round_trip: Distribution,
    /// The median round trip over the median TTFT.
    pub share_of_ttft: Option<f64>,
    pub resent: u64,
    pub out_of_order: u64,
    pub reads: u64,
    pub missed_reads: u64,
    /// Reads whose bytes the server had kept until a late read acknowledged the ones before.
    pub held_reads: u64,
    pub ack_waits: Option<AckWaits>,
}

/// Replies whose first tokens seem to have waited for this machine's delayed acknowledgement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AckWaits {
    pub replies: u64,
    pub mean: Nanos,
}
