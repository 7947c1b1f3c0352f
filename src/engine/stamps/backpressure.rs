//! Detects bytes that the server had to hold back because the client did not read. No I/O and no
//! clock.
//!
//! Even the packets of such bytes are late. They arrive after a silence, in segments that hold many
//! of the server's writes. There are three causes:
//!
//! - The receive window was full. The bytes then arrive one round trip after a large, late read.
//! - Unread bytes delayed the acknowledgements, and a fast stream filled its congestion window. One
//!   segment then makes up for the silence.
//! - The server uses Nagle's algorithm, and a lazy socket on trial withheld an acknowledgement.

use std::ops::Range;

use super::LATE_READ;
use crate::record::{Instant, Nanos};
use crate::sys::TcpState;

/// A late read of this size may have reopened a full receive window. It is half of the window with
/// which Linux opens a connection.
const LARGE_READ_BYTES: usize = 32 * 1024;
/// A segment of this size may be followed by more of the same backlog, one round trip later.
const FULL_SEGMENT_BYTES: usize = 1024;
/// Segments that arrive this close together were sent one right after the other.
const BACK_TO_BACK: Nanos = Nanos::from_micros(250);
/// A stream is fast after this many gaps in a row of at most [`FAST_GAP`]. Only a fast stream can
/// fill the smallest congestion window before a delayed acknowledgement is due.
const MIN_FAST_GAPS: u32 = 3;
const FAST_GAP: Nanos = Nanos::from_millis(10);
/// A segment makes up for a silence only if the silence is this many times the previous gap, and
/// the segment is this many times the size of the previous one.
const CATCH_UP_FACTOR: u64 = 3;

#[derive(Clone, Copy, Debug, Default)]
pub struct Backpressure {
    /// When the latest bytes arrived, and how many arrived at that instant.
    latest: (Instant, usize),
    /// The gap before the latest bytes.
    last_gap: Nanos,
    /// How many gaps in a row were at most [`FAST_GAP`].
    fast_gaps: u32,
    /// The period in which the bytes would arrive that the latest large reads made room for.
    release: Option<(Instant, Instant)>,
    /// Since when the server may have been holding bytes back, if it seems to be.
    held_since: Option<Instant>,
    /// The longest gap between two full segments that still belong to one backlog.
    longest_pause: Nanos,
}

impl Backpressure {
    /// Notes `len` bytes that arrived `at` this instant, in a socket that was last seen empty at
    /// `empty_at`. If the server may have held them back, returns since when.
    #[inline]
    pub fn handle_bytes(&mut self, len: usize, at: Instant, empty_at: Instant) -> Option<Instant> {
        let (before, len_before) = self.latest;
        let gap = at - before;
        self.release.take_if(|(_, until)| at > *until);
        let is_released = self.release.is_some_and(|(from, _)| at >= from);
        let pause = match len_before {
            FULL_SEGMENT_BYTES.. => self.longest_pause.max(BACK_TO_BACK),
            _ if is_released => BACK_TO_BACK,
            _ => Nanos::ZERO,
        };
        let waited_again = self.held_since.is_some() && len >= FULL_SEGMENT_BYTES;
        let was_unread = empty_at <= before;
        if gap > LATE_READ
            && (is_released || was_unread && (waited_again || self.catches_up(len, gap)))
        {
            self.held_since.get_or_insert(before);
        } else if gap > pause {
            self.held_since = None;
        }
        self.latest = (at, if at == before { len_before.saturating_add(len) } else { len });
        if at != before {
            self.last_gap = gap;
            self.fast_gaps = if gap <= FAST_GAP { self.fast_gaps.saturating_add(1) } else { 0 };
        }
        self.held_since
    }

    /// Whether `len` bytes are a large part of what a fast stream would have sent during the
    /// `silence` before them.
    fn catches_up(&self, len: usize, silence: Nanos) -> bool {
        let writes = (len / self.latest.1.max(1)) as u64;
        let missed = silence.0 / self.last_gap.0.max(1);
        self.fast_gaps >= MIN_FAST_GAPS
            && writes.min(missed) >= CATCH_UP_FACTOR
            && (len >= FULL_SEGMENT_BYTES || writes >= missed / 2)
    }

    /// Notes a late read of `len` bytes, made `during` this period. The bytes must already have
    /// been passed to [`Self::handle_bytes`].
    #[inline]
    pub fn handle_read(&mut self, len: usize, during: Range<Instant>, state: Option<&TcpState>) {
        let Some(state) = state else { return };
        if len >= LARGE_READ_BYTES.min(state.receive_window / 2) {
            let round_trip = state.round_trip.unwrap_or_default();
            self.longest_pause = round_trip + round_trip + LATE_READ;
            let from =
                self.release.map_or(during.start + (round_trip - LATE_READ), |(from, _)| from);
            self.release = Some((from, during.end + self.longest_pause));
        }
    }

    /// Notes that an acknowledgement, which the server may have been waiting for, left `during` this period.
    pub fn handle_late_acknowledgement(
        &mut self,
        during: Range<Instant>,
        state: Option<&TcpState>,
    ) {
        let round_trip = state.and_then(|state| state.round_trip).unwrap_or_default();
        self.release = Some((during.start, during.end + round_trip + round_trip + BACK_TO_BACK));
    }

    /// Starts afresh for the reply to a request that was sent at `sent_at`.
    pub fn handle_request(&mut self, sent_at: Instant) {
        *self = Self { latest: (sent_at, 0), ..Self::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64) -> Instant {
        Instant(Nanos::from_millis(millis))
    }

    #[test]
    fn a_fast_stream_that_catches_up_on_unread_bytes_may_have_waited_for_the_client() {
        for (what, pace, silence, len, is_read, was_held) in [
            ("all that the silence lacked", 2, 16, 800, false, true),
            ("its first full segment", 1, 40, 1448, false, true),
            ("a client that kept reading", 2, 16, 800, true, false),
            ("a pause of the server", 2, 16, 100, false, false),
            ("a pause, then a few tokens", 2, 60, 400, false, false),
            ("several tokens in a step", 2, 2, 800, false, false),
            ("a slow stream", 20, 160, 800, false, false),
        ] {
            let (mut backpressure, latest) = (Backpressure::default(), 5 * pace);
            for nth in 1..=5 {
                assert_eq!(backpressure.handle_bytes(100, at(nth * pace), at(0)), None);
            }
            let empty_at = if is_read { at(latest + 1) } else { at(0) };
            let held_since = backpressure.handle_bytes(len, at(latest + silence), empty_at);
            assert_eq!(held_since, was_held.then_some(at(latest)), "{what}");
            assert_eq!(backpressure.handle_bytes(100, at(latest + silence + pace), empty_at), None);
        }
    }

    #[test]
    fn stamps_stay_uncertain_while_segments_are_full() {
        let mut backpressure = Backpressure::default();
        let segments = [1, 2, 3, 4].map(|millis| (100, millis * 1000)).into_iter();
        let later = [(3000, 34_000), (3000, 64_000), (100, 64_100), (100, 64_200)];
        let kept = segments.chain(later).map(|(len, micros)| {
            backpressure.handle_bytes(len, Instant(Nanos::from_micros(micros)), at(0))
        });
        assert_eq!(Vec::from_iter(kept.skip(4)), [Some(at(4)), Some(at(4)), Some(at(4)), None]);
    }
}
