//! Detects tokens that Nagle's algorithm in the server held back because the client was late. No I/O and no
//! clock.
//!
//! Such a server sends nothing while a small segment is unacknowledged, and then sends all that has piled
//! up at once. So a steady stream whose segment lies unread skips a beat, and its next segment is twice
//! as long. Unlike the echoes in `path_stats`, that sign survives a path with jitter.

use crate::record::{Instant, Nanos};

/// An unread segment is acknowledged after this time at the latest, with room for a coarse timer.
const LONGEST_ACK_DELAY: Nanos = Nanos::from_millis(60);

/// The gap before a segment, and its length in bytes.
#[derive(Clone, Copy, Debug, Default)]
struct Beat {
    gap: Nanos,
    len: usize,
}

impl Beat {
    fn is_like(self, other: Self) -> bool {
        self.gap.distance_to(other.gap) < other.gap / 4
            && self.len.abs_diff(other.len) < other.len / 4
    }

    /// Whether this segment came in the place of at least two `usual` ones.
    fn makes_up_for(self, usual: Self) -> bool {
        self.gap > usual.gap + usual.gap / 2 && self.len > usual.len * 7 / 4
    }
}

/// Watches the captured segments of one reply.
#[derive(Clone, Copy, Debug, Default)]
pub struct NagleWait {
    latest: Beat,
    arrived_at: Instant,
    read_at: Instant,
    /// The latest beat that was like the one before it.
    usual: Option<Beat>,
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
        let Self { latest, arrived_at: before, read_at, usual } = *self;
        let beat = Beat { gap: at - before, len };
        let steady = Some(beat).filter(|beat| beat.is_like(latest));
        *self = Self { latest: beat, arrived_at: at, read_at: now, usual: steady.or(usual) };
        let may_have_waited = |usual: Beat| {
            read_at - before > usual.gap
                && beat.makes_up_for(usual)
                && beat.gap < LONGEST_ACK_DELAY + round_trip + round_trip
        };
        let was_held = usual.is_some_and(may_have_waited);
        if was_held {
            self.usual = usual;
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
}
