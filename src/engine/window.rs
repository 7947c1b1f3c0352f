//! Tells which bytes the server had to keep because the client's receive window was full. No I/O and
//! no clock.
//!
//! Such bytes leave when a read has made room, so even their packets are late. They come after a
//! silence, a round trip after a large and late read, and in segments that hold many writes.

use std::ops::Range;

use super::reading::LATE;
use crate::model::{Instant, Nanos};
use crate::sys::TcpState;

/// Half of the window with which Linux opens a connection.
const LARGE_READ_BYTES: usize = 32 * 1024;
/// A segment this long may be followed by more of the same backlog, a round trip later.
const FULL_SEGMENT_BYTES: usize = 1024;
/// Segments this close left one behind the other.
const BACK_TO_BACK: Nanos = Nanos::from_micros(250);

#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    /// When the latest bytes came, and how many came then.
    latest: (Instant, usize),
    /// When bytes would come for which the latest large reads have made room.
    release: Option<(Instant, Instant)>,
    closed_at: Option<Instant>,
    longest_pause: Nanos,
}

impl Window {
    /// Takes the next `len` bytes, and says since when the server may have kept them.
    #[inline]
    pub fn handle_bytes(&mut self, len: usize, at: Instant) -> Option<Instant> {
        let (before, len_before) = self.latest;
        self.latest = (at, if at == before { len_before.saturating_add(len) } else { len });
        self.release.take_if(|(_, until)| at > *until);
        let pause = if len_before < FULL_SEGMENT_BYTES { BACK_TO_BACK } else { self.longest_pause };
        if self.release.is_some_and(|(from, _)| at >= from) && at - before > LATE {
            self.closed_at.get_or_insert(before);
        } else if at - before > pause {
            self.closed_at = None;
        }
        self.closed_at
    }

    /// A late read `during` this span has taken out `len` bytes, which it has been handed.
    #[inline]
    pub fn handle_read(&mut self, len: usize, during: Range<Instant>, state: Option<&TcpState>) {
        let Some(state) = state else { return };
        if len >= LARGE_READ_BYTES.min(state.receive_window / 2) {
            let round_trip = state.round_trip.unwrap_or_default();
            self.longest_pause = round_trip + round_trip + LATE;
            let from = self.release.map_or(during.start + (round_trip - LATE), |(from, _)| from);
            self.release = Some((from, during.end + self.longest_pause));
        }
    }

    /// What comes next is an answer to a request that was `sent_at` this instant.
    pub fn handle_request(&mut self, sent_at: Instant) {
        *self = Self { latest: (sent_at, 0), ..Self::default() };
    }
}
