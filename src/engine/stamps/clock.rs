//! Converts the kernel's receive stamps from the realtime clock to the monotonic clock.
//!
//! The two clocks are slewed together, so their offset changes only when the realtime clock is
//! stepped. A stamp that may have been taken before a step is not used.

use crate::record::{Instant, Nanos, WallTime};
use crate::sys::Host;

/// A larger change of the offset is a step. Smaller ones are the noise of reading the two clocks in
/// turn.
const STEP: Nanos = Nanos::from_micros(5);

/// A reading of both clocks at one moment.
#[derive(Clone, Copy, Debug)]
pub struct ClockPair {
    pub instant: Instant,
    pub wall: WallTime,
}

impl ClockPair {
    /// Reads the realtime clock first. If the thread stalls between the two readings, a stamp up to
    /// `wall` then still cannot seem to lie after `instant`.
    #[inline]
    pub fn read(host: &impl Host) -> Self {
        let wall = host.wall_time();
        Self { instant: host.now(), wall }
    }

    /// Reads both clocks several times and keeps the quickest attempt, so that one preemption does
    /// not skew the offset.
    pub fn read_carefully(host: &impl Host) -> Self {
        let attempt = |_| {
            let (instant, wall) = (host.now(), host.wall_time());
            let width = host.now() - instant;
            (width, Self { instant: instant + width / 2, wall })
        };
        let best = (0..8).map(attempt).min_by_key(|(width, _)| *width);
        best.map_or_else(|| Self::read(host), |(_, pair)| pair)
    }

    #[inline]
    fn offset(self) -> u64 {
        self.wall.0.0.wrapping_sub(self.instant.0.0)
    }
}

/// The offset between the two clocks, and when it last changed.
pub struct ClockMap {
    offset: u64,
    stepped_at: Instant,
}

impl ClockMap {
    pub fn new(reference: ClockPair) -> Self {
        Self { offset: reference.offset(), stepped_at: Instant::default() }
    }

    /// Converts `stamp`, which was taken between `not_before` and `now`. Returns `None` if the
    /// realtime clock may have been stepped in that time.
    #[inline]
    pub fn instant_of(
        &mut self,
        stamp: WallTime,
        not_before: Instant,
        now: ClockPair,
        read_carefully: impl FnOnce() -> ClockPair,
    ) -> Option<Instant> {
        if self.disagrees_with(now) {
            let careful = read_carefully();
            if self.disagrees_with(careful) {
                *self = Self { offset: careful.offset(), stepped_at: careful.instant };
            }
        }
        let instant = Instant(Nanos(stamp.0.0.wrapping_sub(self.offset)));
        (not_before >= self.stepped_at && instant <= now.instant + STEP)
            .then(|| instant.min(now.instant))
    }

    #[inline]
    fn disagrees_with(&self, pair: ClockPair) -> bool {
        pair.offset().wrapping_sub(self.offset).cast_signed().unsigned_abs() > STEP.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64) -> Instant {
        Instant(Nanos::from_millis(millis))
    }

    fn wall(millis: u64) -> WallTime {
        WallTime(Nanos::from_millis(millis))
    }

    fn pair(instant: u64, wall_millis: u64) -> ClockPair {
        ClockPair { instant: at(instant), wall: wall(wall_millis) }
    }

    #[test]
    fn a_preemption_between_the_clock_reads_is_no_step() {
        let mut map = ClockMap::new(pair(0, 9_000));
        let mapped = map.instant_of(wall(9_010), at(5), pair(12, 9_019), || pair(20, 9_020));
        assert_eq!(mapped, Some(at(10)));
    }

    #[test]
    fn stamps_around_a_step_are_dropped_and_later_ones_are_right() {
        for epoch in [5_000, 9_001, 70_000] {
            let mut map = ClockMap::new(pair(0, 9_000));
            let now = pair(12, epoch + 12);
            assert_eq!(map.instant_of(wall(9_010), at(5), now, || now), None);
            let now = pair(25, epoch + 25);
            assert_eq!(map.instant_of(wall(9_011), at(5), now, || now), None);
            assert_eq!(map.instant_of(wall(epoch + 20), at(13), now, || now), Some(at(20)));
        }
    }
}
