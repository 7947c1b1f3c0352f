//! Accustoms a server to late acknowledgements, so that it does not take them for losses. No I/O and no clock.
//!
//! A sender repeats its latest segment if two or more go unacknowledged for twice its smoothed round-trip
//! time. That is TCP's *tail loss probe*, and it would follow the second token of every unread batch. So a
//! socket's first lazy reads take two segments each. The first of the two has waited for a whole gap, which
//! raises the server's estimate of the round trip, until a long batch no longer looks like a loss.

use crate::record::{Instant, Nanos};

/// How many segments a read of the ramp takes. A single unacknowledged segment causes no probe.
pub const RAMP_BATCH: u64 = 2;
/// Six reads would raise the estimate far enough. But Linux has an allowance of 16 prompt acknowledgements,
/// which would lower it again. Any acknowledgement uses up one of them, so the ramp leaves two at most.
const RAMP_READS: u8 = 14;
/// Linux renews that allowance after a silence this long, and when a segment comes twice.
const LONG_SILENCE: Nanos = Nanos::from_millis(200);

#[derive(Clone, Copy, Debug, Default)]
pub struct AckRamp {
    reads_left: u8,
    /// When the latest bytes arrived, even those of an earlier reply.
    latest_at: Instant,
}

impl AckRamp {
    pub fn restart(&mut self) {
        self.reads_left = RAMP_READS;
    }

    /// Notes bytes that arrived `at` this instant, in a read that may have had duplicates.
    #[inline]
    pub fn handle_bytes(&mut self, at: Instant, has_duplicates: bool) {
        if at - std::mem::replace(&mut self.latest_at, at) > LONG_SILENCE || has_duplicates {
            self.restart();
        }
    }

    /// Returns whether the next lazy read belongs to the ramp, and counts it.
    pub fn take_read(&mut self) -> bool {
        let is_ramping = self.reads_left > 0;
        self.reads_left = self.reads_left.saturating_sub(1);
        is_ramping
    }
}
