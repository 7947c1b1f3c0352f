//! How long the blocks of `ab` are, in which order they run, and when the budget is spent.

use crate::analysis::compare::FIRST_LOOK;
use crate::record::{Nanos, Rate, digest};

/// Without `--duration`, the budget is this, or as long as the first look takes if that is longer.
const USUAL_BUDGET: Nanos = Nanos::from_secs(120);
/// The shorter a block is, the less a machine drifts within a pair. Much shorter ones would consist
/// mostly of setting up.
const SHORTEST_BLOCK: Nanos = Nanos::from_millis(500);
/// A block has a wave of requests in which the load builds up, and as many in which it drains as its long
/// replies take. In between come this many times as many that count, or the lower number on a tight budget.
const SETTLED: [f64; 2] = [1.0, 2.0];
/// A larger budget makes the blocks longer, so that the files and the memory stay within bounds.
const MOST_PAIRS: u64 = 100;

/// The load that each block has.
#[derive(Clone, Copy, Debug)]
pub enum Load {
    /// A closed loop with this many requests or sessions at once.
    Slots(u64),
    /// A rate, with its limit on concurrency.
    Rate(Rate, Option<u64>),
}

/// What `--duration` and `--num-prompts` allow. The requests are those of each side.
#[derive(Clone, Copy, Debug, Default)]
pub struct Budget {
    pub time: Option<Nanos>,
    pub requests: Option<u64>,
}

/// What the warm-up showed of the slower side.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timing {
    /// How long a request or a session takes.
    pub request: Nanos,
    /// How long a block takes to set up, as for opening its connections.
    pub setup: Nanos,
    /// How many times the mean a long reply is.
    pub length_ratio: f64,
}

/// The size of each block, and the limits of the whole.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Schedule {
    pub requests: u64,
    pub block_time: Nanos,
    /// It is absent if only `--num-prompts` limits the study.
    pub time: Option<Nanos>,
    most_pairs: u64,
}

impl Timing {
    /// Returns the larger of each part.
    pub fn max(self, other: Self) -> Self {
        Self {
            request: self.request.max(other.request),
            setup: self.setup.max(other.setup),
            length_ratio: self.length_ratio.max(other.length_ratio),
        }
    }
}

impl Load {
    /// How many requests are in flight at once, and how long it takes to get through them.
    fn wave(self, request: Nanos) -> (u64, Nanos) {
        match self {
            Self::Slots(slots) => (slots, request),
            Self::Rate(Rate(rate), limit) => {
                let requests = ((rate * request.as_secs_f64()).ceil() as u64)
                    .clamp(1, limit.unwrap_or(u64::MAX).max(1));
                (requests, Nanos::from_secs_f64(requests as f64 / rate).max(request))
            }
        }
    }

    /// The requests with which a side is warmed up and timed.
    pub fn warm_up(self) -> u64 {
        self.wave(SHORTEST_BLOCK).0
    }
}

impl Schedule {
    pub fn new(load: Load, timing: Timing, budget: Budget) -> Self {
        let (wave, wave_time) = load.wave(timing.request);
        let waves_in = |time: Nanos| time.0 / wave_time.0.max(1);
        // The waves that a block may have if the budget is to last for so many pairs.
        let affordable = |pairs: u64| {
            let by_time = budget.time.map(|time| waves_in(time / (2 * pairs) - timing.setup));
            let by_count = budget.requests.map(|requests| requests / pairs / wave.max(1));
            by_time.into_iter().chain(by_count).min()
        };
        let [least, usual] =
            SETTLED.map(|it| 1 + ((1.0 + it) * timing.length_ratio.max(1.0)).round() as u64);
        let wanted = (waves_in(SHORTEST_BLOCK.max(timing.setup)) + 1).max(usual);
        // The budget should last a little beyond the first look, since the warm-up takes some of it.
        let waves = wanted
            .min(affordable(FIRST_LOOK as u64 + 2).unwrap_or(wanted))
            .max(affordable(MOST_PAIRS).unwrap_or_default())
            .max(least);
        let (requests, block_time) = (waves.saturating_mul(wave), wave_time.times(waves as f64));
        let first_look = (block_time + timing.setup).times(2.0 * (FIRST_LOOK + 2) as f64);
        Self {
            requests,
            block_time,
            time: budget.time.or(budget.requests.is_none().then(|| USUAL_BUDGET.max(first_look))),
            most_pairs: budget.requests.map_or(u64::MAX, |most| most / requests.max(1)),
        }
    }

    /// Whether the budget allows two more pairs, after `pairs` of them have taken `in_pairs` of the
    /// time `spent` so far.
    pub fn allows_a_round(&self, pairs: u64, in_pairs: Nanos, spent: Nanos) -> bool {
        let round = (in_pairs / pairs).times(2.0);
        pairs + 2 <= self.most_pairs && self.time.is_none_or(|time| spent + round <= time)
    }
}

/// The order of the sides in a pair, where 0 is A. Pairs are counted from 0.
///
/// Two pairs make a round, ABBA or BAAB, so that a steady drift favours neither side. Of two rounds,
/// one is of each kind, so that neither side has had longer rests. The seed picks which comes first.
pub fn order(seed: u64, pair: u64) -> [usize; 2] {
    let is_b_first = (digest((seed, pair / 4)) ^ (pair / 2) ^ pair) & 1 == 1;
    if is_b_first { [1, 0] } else { [0, 1] }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(
        load: Load,
        request_ms: u64,
        seconds: Option<u64>,
        requests: Option<u64>,
    ) -> Schedule {
        let timing = Timing { request: Nanos::from_millis(request_ms), ..Timing::default() };
        Schedule::new(load, timing, Budget { time: seconds.map(Nanos::from_secs), requests })
    }

    #[test]
    fn a_block_lasts_half_a_second_and_four_waves_unless_the_budget_says_otherwise() {
        let eight = Load::Slots(8);
        for (found, requests) in [
            (schedule(eight, 55, None, None), 80),
            (schedule(eight, 5000, None, None), 32),
            (schedule(eight, 5000, Some(60), None), 24),
            (schedule(eight, 50, Some(7), None), 40),
            (schedule(eight, 50, None, Some(560)), 40),
            (schedule(eight, 100, Some(3600), None), 1440),
            (schedule(Load::Rate(Rate(10.0), None), 2000, None, None), 80),
            (schedule(Load::Rate(Rate(0.5), None), 100, None, None), 4),
            (schedule(Load::Rate(Rate(200.0), Some(2)), 500, None, None), 8),
        ] {
            assert_eq!(found.requests, requests, "{found:?}");
        }
    }

    #[test]
    fn a_block_is_several_times_as_long_as_its_long_replies() {
        let timing =
            Timing { request: Nanos::from_secs(1), setup: Nanos::ZERO, length_ratio: 10.0 };
        assert_eq!(Schedule::new(Load::Slots(2), timing, Budget::default()).requests, 62);
    }

    #[test]
    fn the_usual_budget_grows_for_slow_requests_but_a_given_one_does_not() {
        let seconds =
            |ms, given| schedule(Load::Slots(8), ms, given, None).time.unwrap().as_secs_f64();
        assert_eq!(
            [seconds(100, None), seconds(5000, None), seconds(5000, Some(60))],
            [120.0, 560.0, 60.0]
        );
        let (minute, counted) = (
            schedule(Load::Slots(8), 100, Some(60), None),
            schedule(Load::Slots(8), 100, None, Some(560)),
        );
        let allows = |it: Schedule, pairs, seconds| {
            it.allows_a_round(pairs, Nanos::from_secs(seconds), Nanos::from_secs(seconds))
        };
        assert!(allows(minute, 10, 50) && !allows(minute, 10, 51));
        assert!(allows(counted, 12, 9999) && !allows(counted, 14, 1));
    }

    #[test]
    fn every_four_pairs_are_abba_and_baab_in_a_seeded_order() {
        let letters = |seed, first: u64| {
            String::from_iter(
                (first..first + 4).flat_map(|it| order(seed, it)).map(|it| ['A', 'B'][it]),
            )
        };
        let all = Vec::from_iter((0..20).map(|nth| letters(7, 4 * nth)));
        assert!(all.iter().all(|it| it == "ABBABAAB" || it == "BAABABBA"), "{all:?}");
        assert!(all.iter().any(|it| *it != all[0]));
        assert!((0..20).any(|nth| letters(8, 4 * nth) != all[nth as usize]));
    }
}
