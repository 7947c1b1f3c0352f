//! Detects tokens that Nagle's algorithm in the server held back because the client was late. No I/O and no
//! clock.
//!
//! Such a server sends nothing while a small segment is unacknowledged, and then sends all that has piled
//! up at once. So a steady stream whose segment lies unread skips a token, and its next segment is twice
//! as long. Unlike the echoes in `path_stats`, that sign survives a path with jitter.

use super::LATE_READ;
use crate::record::{Instant, Nanos};

/// An unread segment is acknowledged after this time at the latest, with room for a coarse timer.
const LONGEST_ACK_DELAY: Nanos = Nanos::from_millis(60);

/// One segment of a stream: the gap before it, and its length in bytes.
#[derive(Clone, Copy, Debug, Default)]
struct Step {
    gap: Nanos,
    len: usize,
}

impl Step {
    fn is_like(self, other: Self) -> bool {
        self.gap.distance_to(other.gap) < other.gap / 4
            && self.len.abs_diff(other.len) < other.len / 4
    }

    /// Whether this segment came in the place of at least two `usual` ones. Tokens differ in length,
    /// so a little less than twice the bytes is enough.
    fn makes_up_for(self, usual: Self) -> bool {
        self.gap > usual.gap + usual.gap / 2 && self.len > usual.len * 7 / 4
    }
}

/// Watches the captured segments of one reply.
#[derive(Clone, Copy, Debug, Default)]
pub struct NagleWait {
    latest: Step,
    arrived_at: Instant,
    read_at: Instant,
    /// The latest step that was like the one before it.
    usual: Option<Step>,
    /// A segment came on time although the one before it was still unread.
    sends_freely: bool,
}

impl NagleWait {
    /// Notes a segment of `len` bytes that arrived `at` this instant and is read `now`. If the server may
    /// have held it back, returns since when.
    #[inline]
    pub fn handle_segment(
        &mut self,
        len: usize,
        at: Instant,
        now: Instant,
        round_trip: Nanos,
    ) -> Option<Instant> {
        let Self { latest, arrived_at: before, read_at, usual, .. } = *self;
        let step = Step { gap: at - before, len };
        (self.latest, self.arrived_at, self.read_at) = (step, at, now);
        // Only a read that was late for most of the silence can have caused it.
        let was_read_late = read_at - before > LATE_READ.max(step.gap / 2);
        // The read's acknowledgement would have released the segment, within a round trip and some jitter.
        let was_released = at - read_at < round_trip + round_trip + step.gap / 8;
        let was_held = was_read_late
            && was_released
            && !self.sends_freely
            && usual.is_some_and(|usual| step.makes_up_for(usual))
            && step.gap < LONGEST_ACK_DELAY + round_trip + round_trip;
        if !was_held && step.is_like(latest) {
            self.usual = Some(step);
            self.sends_freely |= read_at > at && step.gap > LATE_READ;
        }
        was_held.then_some(before)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64) -> Instant {
        Instant(Nanos::from_millis(millis))
    }

    #[test]
    fn only_a_pile_of_tokens_behind_an_unread_segment_may_have_waited_for_the_client() {
        for (what, steady_gaps, unread_for, silence, len, was_held) in [
            ("a delayed acknowledgement", 3, 75, 45, 200, true),
            ("a late read", 3, 38, 43, 200, true),
            ("a client that kept reading", 3, 1, 45, 200, false),
            ("a read that was only a little late", 3, 21, 45, 200, false),
            ("a pile that came long after the read", 3, 30, 45, 200, false),
            ("a slow step", 3, 75, 45, 100, false),
            ("a reply's end", 3, 75, 20, 300, false),
            ("a long pause of the server", 3, 75, 200, 900, false),
            ("a first token", 1, 75, 45, 200, false),
        ] {
            let (mut wait, latest) = (NagleWait::default(), 20 * steady_gaps);
            for millis in (20..=latest).step_by(20) {
                let read_at = at(if millis == latest { millis + unread_for } else { millis });
                assert_eq!(wait.handle_segment(100, at(millis), read_at, Nanos::ZERO), None);
            }
            let held_since = wait.handle_segment(len, at(latest + silence), at(999), Nanos::ZERO);
            assert_eq!(held_since, was_held.then_some(at(latest)), "{what}");
        }
    }

    /// Which of these segments are marked. Each has its length, and its arrival and its read in microseconds.
    fn marked(segments: &[(usize, u64, u64)]) -> Vec<usize> {
        let (mut wait, at) = (NagleWait::default(), |micros| Instant(Nanos::from_micros(micros)));
        let mut is_marked = |(len, came, read)| {
            wait.handle_segment(len, at(came), at(read), Nanos::from_millis(10)).is_some()
        };
        (0..segments.len()).filter(|nth| is_marked(segments[*nth])).collect()
    }

    #[test]
    fn piles_in_a_row_are_all_marked_and_a_round_trip_lengthens_the_wait() {
        let steady = [(100, 20_000, 20_000), (100, 40_000, 40_000), (100, 60_000, 999_000)];
        let piles = [130_000, 200_000, 270_000].map(|came| (300, came, 999_000));
        assert_eq!(marked(&[steady, piles].concat()), [3, 4, 5]);
    }

    #[test]
    fn a_server_that_joins_its_writes_by_itself_is_not_taken_to_wait() {
        let back_to_back = [(100, 10, 60), (100, 20, 60), (100, 30, 60), (400, 20_000, 20_050)];
        assert_eq!(marked(&back_to_back), [0; 0]);
        let unread = [10_000, 20_000, 30_000].map(|came| (100, came, 99_000));
        assert_eq!(marked(&[&unread[..], &[(300, 50_000, 99_000)]].concat()), [0; 0]);
    }
}
