//! Warm-up requests that run in the same phase as the measured requests, ahead of them in the
//! queue.
//!
//! The run's clock starts when the first slot passes to a measured request. A warm-up request
//! produces no record.

use std::fmt;
use std::sync::OnceLock;

use crate::record::{Instant, Nanos};
use crate::workload::Request;

/// Warm-up requests have indexes from here up, because the pool needs each index to be unique.
const FIRST_WARM_UP: u64 = 1 << 63;

pub fn as_warm_up(request: Request) -> Request {
    Request { index: request.index | FIRST_WARM_UP, ..request }
}

#[inline]
pub fn is_warm_up(index: u64) -> bool {
    index >= FIRST_WARM_UP
}

/// Shows a request's index in a log, as "request 7" or "warm-up 7".
pub struct RequestName(pub u64);

impl fmt::Display for RequestName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = if is_warm_up(self.0) { "warm-up" } else { "request" };
        write!(f, "{what} {}", self.0 & !FIRST_WARM_UP)
    }
}

/// The state of an overlapped warm-up, which all loops of a run share.
#[derive(Clone, Copy)]
pub struct OverlappedWarmUp<'a> {
    /// The start of the measured run. The first loop to reach a measured request sets it.
    pub origin: &'a OnceLock<Instant>,
    /// How long the measured run lasts from `origin`.
    pub duration: Option<Nanos>,
}
