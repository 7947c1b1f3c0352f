//! Lets a helper thread share a core with an event loop.

use super::now;
use crate::record::{Instant, Nanos};

/// How long a helper thread runs before it yields. The operating system's own time slice would keep the
/// event loop waiting for milliseconds.
const TIME_SLICE: Nanos = Nanos::from_micros(25);

/// Tracks how long a helper thread has run since it last yielded.
pub struct CpuYield {
    slice_end: Instant,
}

impl CpuYield {
    pub fn begin() -> Self {
        Self { slice_end: now() + TIME_SLICE }
    }

    /// Yields the core if the time slice is used up. A helper thread calls this between small pieces of work.
    #[inline]
    pub fn yield_if_due(&mut self) {
        if now() >= self.slice_end {
            std::thread::yield_now();
            *self = Self::begin();
        }
    }
}
