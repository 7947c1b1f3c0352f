//! Lets a helper thread share a core with an event loop.

use super::now;
use crate::record::{Instant, Nanos};

/// Left to itself, the scheduler would keep the loop waiting for milliseconds.
const TURN: Nanos = Nanos::from_micros(25);

pub struct CpuYield {
    turn_ends: Instant,
}

impl CpuYield {
    pub fn begin() -> Self {
        Self { turn_ends: now() + TURN }
    }

    /// Gives up the core if this thread has had it for a while.
    pub fn give_way(&mut self) {
        if now() >= self.turn_ends {
            std::thread::yield_now();
            *self = Self::begin();
        }
    }
}
