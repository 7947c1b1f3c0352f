//! Estimates how long sessions take when some were cut before their end.
//!
//! Long sessions are the likeliest to be cut, so the statistics of the completed ones alone are too
//! low. The Kaplan-Meier estimate corrects that: a session that was cut hands its weight to those
//! that went on for longer. Weight that reaches no completed session leaves the tail unknown.

use super::distribution::Distribution;
use super::samples::Samples;
use crate::record::Nanos;
use crate::record::histogram::interpolate_spans;

/// The estimate ends where one session would stand for more than this many, unless
/// [`ENOUGH_SESSIONS`] are still under way.
const MOST_WEIGHT: f64 = 2.0 + 1e-9;
const ENOUGH_SESSIONS: usize = 10;
/// A statistic is known if its bounds are within this ratio of each other.
const TOLERANCE: f64 = 1.05;

/// A session's whole time, and its active time.
pub type SessionTimes = [Nanos; 2];

/// What was seen of one session.
pub struct Observation {
    /// The session's times when it completed, or when its observation ended.
    pub seen: SessionTimes,
    pub is_complete: bool,
    /// Lower bounds on the session's true times.
    pub least: SessionTimes,
}

/// A time, and how many sessions it stands for.
#[derive(Clone, Copy)]
struct Weighted {
    time: Nanos,
    weight: f64,
    /// If this is false, `time` is only a lower bound.
    is_exact: bool,
}

/// The distributions of the whole time and of the active time. A statistic that the observations
/// leave unknown is `None`.
pub fn kaplan_meier(mut all: Vec<Observation>, percents: &[f64]) -> [Distribution; 2] {
    all.sort_unstable_by_key(|it| (it.seen[0], !it.is_complete, it.seen[1], it.least));
    let weights = weights(&all);
    [0, 1].map(|nth| {
        let weighted = all.iter().zip(&weights).filter_map(|(it, &(weight, is_exact))| {
            (weight > 0.0).then_some(Weighted { time: it.seen[nth], weight, is_exact })
        });
        let floor = Samples::listed(all.iter().map(|it| it.least[nth]));
        describe(weighted.collect(), &floor, percents)
    })
}

/// Each observation's weight, and whether it counts as a completed session.
///
/// `all` is sorted by the whole time. That time decides which sessions are cut, so the same weights
/// serve for the active time.
fn weights(all: &[Observation]) -> Vec<(f64, bool)> {
    let last_complete = all.iter().rposition(|it| it.is_complete);
    let (mut weight, mut has_ended) = (1.0, false);
    let weigh = |(nth, observation): (usize, &Observation)| {
        let under_way = all.len() - nth;
        has_ended |= Some(nth) > last_complete;
        has_ended |= weight > MOST_WEIGHT && under_way < ENOUGH_SESSIONS;
        if has_ended || observation.is_complete {
            return (weight, !has_ended);
        }
        weight *= under_way as f64 / (under_way - 1) as f64;
        (0.0, false)
    };
    all.iter().enumerate().map(weigh).collect()
}

/// The statistics of weighted times. `floor` holds the least that each session can have taken.
fn describe(mut times: Vec<Weighted>, floor: &Samples, percents: &[f64]) -> Distribution {
    times.sort_by_key(|it| it.time);
    let count = floor.count();
    let at = |percent| {
        let percentile = |has_bounds: bool| {
            let among = || times.iter().filter(|it| it.is_exact || has_bounds);
            interpolate_spans(count, percent, |rank| at_rank(among(), rank))
        };
        // The upper estimate takes every session of unknown length to be endless.
        let (upper, lower, floor) =
            (percentile(false)?, percentile(true)?, floor.percentile(percent)?);
        (upper <= lower.times(TOLERANCE) && floor <= upper.times(TOLERANCE))
            .then(|| upper.max(floor))
    };
    let mean_of = |of: &dyn Fn(f64) -> f64| {
        times.iter().map(|it| it.weight * of(it.time.as_secs_f64())).sum::<f64>() / count as f64
    };
    let moments = at(100.0).map(|_| {
        let mean = mean_of(&|time| time);
        let deviation = mean_of(&|time| (time - mean).powi(2)).sqrt();
        (Nanos::from_secs_f64(mean), Nanos::from_secs_f64(deviation))
    });
    Distribution::new(count, moments, percents, at)
}

/// The time that covers `rank`, counted from zero, if the weights reach that far.
fn at_rank<'a>(mut sorted: impl Iterator<Item = &'a Weighted>, rank: u64) -> Option<Nanos> {
    let mut covered = 0.0;
    let found = sorted.find(|it| {
        covered += it.weight;
        covered > rank as f64 + 0.5
    });
    found.map(|it| it.time)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::tests::ms;

    fn observed(millis: u64, is_complete: bool) -> Observation {
        let seen = [ms(millis), ms(millis / 2)];
        Observation { seen, is_complete, least: seen }
    }

    #[test]
    fn without_cuts_the_statistics_are_the_plain_ones() {
        let times = [10, 20, 40, 130];
        let [time, _] = kaplan_meier(times.map(|it| observed(it, true)).into(), &[25.0]);
        assert_eq!(time, Distribution::exact(times.into_iter().map(ms), &[25.0]));
    }

    #[test]
    fn cuts_at_random_ages_do_not_shorten_the_estimate() {
        // Sessions take from 0 to 1,000 ms, and each is cut at an unrelated age of up to 1,500 ms.
        let pairs = (0..2000).map(|nth| (nth / 2, nth * 7919 % 1500));
        let all = pairs.map(|(time, cut)| observed(time.min(cut), time <= cut));
        let [time, active] = kaplan_meier(all.collect(), &[]);
        assert!(time.median.unwrap().distance_to(ms(500)) < ms(15), "{time:?}");
        assert!(active.median.unwrap().distance_to(ms(250)) < ms(8), "{active:?}");
    }

    #[test]
    fn one_survivor_does_not_speak_for_many_that_were_cut() {
        let all = (0..8).map(|nth| observed(1000 + nth * 100, nth == 7));
        assert_eq!(kaplan_meier(all.collect(), &[])[0].median, None);
    }
}
