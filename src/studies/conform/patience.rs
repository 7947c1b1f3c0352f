//! Says when a subject counts as hung.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::judge::Reason;
use super::upstream::Exchange;
use crate::record::{Instant, Nanos};
use crate::sys;

/// How often a wait looks at the time and at the interrupt.
pub const POLL: Nanos = Nanos::from_millis(10);
/// A large body gets the time limit once more for each so many bytes.
const LARGE_BODY_BYTES: f64 = 500_000.0;
/// A subject that is never silent, and yet never ends, gets this many time limits.
const LIMITS_IN_ALL: f64 = 10.0;

#[derive(Clone, Copy)]
pub struct Patience<'a> {
    /// The longest time in which neither the subject nor the upstream may do anything.
    pub limit: Nanos,
    pub interrupt: &'a AtomicBool,
}

impl Patience<'_> {
    /// Fails once the wait for `exchange` should end. It `began` when the subject was asked, and the
    /// subject was `heard` last then or later.
    pub fn check(self, exchange: &Exchange, began: Instant, heard: Instant) -> Result<(), Reason> {
        let limit = self.limit.times(1.0 + exchange.stream.body_bytes() as f64 / LARGE_BODY_BYTES);
        let active = exchange.log().active_at.map_or(heard, |at| at.max(heard));
        if self.interrupt.load(Relaxed) {
            Err(Reason::NotRun)
        } else if sys::now() > (active + limit).min(began + limit.times(LIMITS_IN_ALL)) {
            Err(Reason::Hang(limit))
        } else {
            Ok(())
        }
    }
}
