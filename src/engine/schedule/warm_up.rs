//! A warm-up that runs in the same phase as the measured requests, ahead of them in the intake.
//!
//! The run's clock starts when a slot first goes to a measured request. No warm-up leaves a record.

use std::fmt;
use std::sync::OnceLock;

use crate::record::{Instant, Nanos};
use crate::workload::Request;

/// Warm-ups take their indexes from here up, since the pool tells requests apart by index.
const FIRST_WARM_UP: u64 = 1 << 63;

pub fn as_warm_up(request: Request) -> Request {
    Request { index: request.index | FIRST_WARM_UP, ..request }
}

#[inline]
pub fn is_warm_up(index: u64) -> bool {
    index >= FIRST_WARM_UP
}

/// A request's index as a log shows it.
pub struct RequestName(pub u64);

impl fmt::Display for RequestName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = if is_warm_up(self.0) { "warm-up" } else { "request" };
        write!(f, "{what} {}", self.0 & !FIRST_WARM_UP)
    }
}

/// Shared by all loops of a run.
#[derive(Clone, Copy)]
pub struct Handover<'a> {
    /// The start of the measured run. The first loop to reach a measured request sets it.
    pub origin: &'a OnceLock<Instant>,
    pub duration: Option<Nanos>,
}
