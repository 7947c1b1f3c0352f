//! Confidence intervals by the method of batch means.
//!
//! Neighbouring requests share a queue and a batch on the server, so they are not independent. Long
//! stretches of a run nearly are. So a run is cut into batches, and the spread between the batches
//! gives the standard error.

use std::ops::Range;

use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

use crate::record::Nanos;

/// The number of batches that a run is cut into. Fewer would widen the intervals; more would be too
/// short to be independent.
const BATCHES: usize = 10;
/// How many standard deviations hold 99% of a normal distribution.
pub const NORMAL_99: f64 = 2.575_829;
/// Two runs' batches move together if pairing them leaves less than this share of the unpaired
/// error.
const PAIRED: f64 = 0.25;

/// The index ranges of the batches into which `len` items fall.
pub fn batch_ranges(len: usize) -> impl Iterator<Item = Range<usize>> {
    let count = BATCHES.min(len);
    (0..count).map(move |nth| nth * len / count..(nth + 1) * len / count)
}

/// The confidence level of an interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Confidence {
    /// A 95% interval, for one figure by itself.
    Single,
    /// For a figure that is compared with the same figure of another run, so that their difference
    /// has a 99% interval. The level is higher because a comparison has many rows, and any one of
    /// them may raise a false alarm.
    Compared,
}

impl Confidence {
    /// How many standard errors the interval reaches to each side.
    pub fn critical_value(self, batches: usize) -> f64 {
        let degrees = batches.saturating_sub(1).max(1);
        match self {
            Self::Single => student_bound(0.05, degrees),
            Self::Compared => student_bound(0.01, 2 * degrees),
        }
    }
}

/// The distance from zero beyond which the share `outside` of Student's t distribution lies. It is
/// infinite without a degree of freedom.
pub fn student_bound(outside: f64, degrees: usize) -> f64 {
    let distribution = StudentsT::new(0.0, 1.0, degrees as f64);
    distribution.map_or(f64::INFINITY, |it| it.inverse_cdf(1.0 - outside / 2.0))
}

/// The distance from zero beyond which the share `outside` of the standard normal distribution lies.
pub fn normal_bound(outside: f64) -> f64 {
    Normal::standard().inverse_cdf(1.0 - outside / 2.0)
}

/// One batch's numerator and denominator in a ratio of sums. For a mean, they are the sum and the
/// count.
#[derive(Clone, Copy, Debug, Default)]
pub struct BatchSums {
    pub total: f64,
    pub weight: f64,
}

/// The ratio over all batches, and its standard error. Returns `None` for a single batch, which
/// shows no spread.
pub fn ratio(batches: &[BatchSums]) -> Option<(f64, f64)> {
    let count = batches.len() as f64;
    let weight: f64 = batches.iter().map(|batch| batch.weight).sum();
    let ratio = batches.iter().map(|batch| batch.total).sum::<f64>() / weight;
    let squares: f64 =
        batches.iter().map(|batch| (batch.total - ratio * batch.weight).powi(2)).sum();
    let error = (squares * count / (count - 1.0)).sqrt() / weight;
    error.is_finite().then_some((ratio, error))
}

/// The mean of values that weigh the same, and its standard error.
fn mean(values: &[f64]) -> Option<(f64, f64)> {
    ratio(&values.iter().map(|&total| BatchSums { total, weight: 1.0 }).collect::<Vec<_>>())
}

/// A value with its confidence interval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    /// The mean of independent runs, with its 95% interval.
    pub fn of_repeats(values: &[f64]) -> Option<Self> {
        let (value, error) = mean(values)?;
        let margin = error * Confidence::Single.critical_value(values.len());
        Some(Self { value, low: value - margin, high: value + margin })
    }

    /// The relative change between two values, where `margin` is on a log scale. Returns `None` if it
    /// has no bounds.
    pub fn of_change([before, after]: [f64; 2], margin: f64) -> Option<Self> {
        let growth = (after / before).ln();
        let [value, low, high] = [growth, growth - margin, growth + margin].map(f64::exp_m1);
        (growth.is_finite() && high.is_finite()).then_some(Self { value, low, high })
    }

    /// A ratio of sums. It cannot be negative, so its interval is symmetric on a log scale.
    pub fn of_ratio(batches: &[BatchSums], level: Confidence) -> Option<Self> {
        let (value, error) = ratio(batches).filter(|(value, _)| *value > 0.0)?;
        let factor = (error / value * level.critical_value(batches.len())).exp();
        Some(Self { value, low: value / factor, high: value * factor })
    }

    /// The rate per second of events at `times`, with the interval for a comparison.
    pub fn of_rate(mut times: Vec<Nanos>) -> Option<Self> {
        times.sort_unstable();
        let batch = |gaps: Range<usize>| BatchSums {
            total: gaps.len() as f64,
            weight: (times[gaps.end] - times[gaps.start]).as_secs_f64(),
        };
        let batches: Vec<_> = batch_ranges(times.len().saturating_sub(1)).map(batch).collect();
        Self::of_ratio(&batches, Confidence::Compared)
    }

    /// The interval of a relative change `share` between two runs, from the changes of their paired
    /// batches.
    ///
    /// Returns `None` unless the batches rise and fall together, as they do when both runs send a
    /// queue the same load.
    pub fn of_paired(share: f64, [a, b]: [&[f64]; 2]) -> Option<Self> {
        let logs = |values: &[f64]| values.iter().map(|value| value.ln()).collect::<Vec<_>>();
        let error = |values: &[f64]| mean(values).map(|(_, error)| error);
        let (a, b) = (logs(a), logs(b));
        let paired = error(&a.iter().zip(&b).map(|(a, b)| b - a).collect::<Vec<_>>())?;
        let move_together = a.len() == BATCHES
            && b.len() == BATCHES
            && paired < PAIRED * error(&a)?.hypot(error(&b)?);
        let factor = (paired * student_bound(0.01, BATCHES - 1)).exp();
        move_together.then_some(Self {
            value: share,
            low: (1.0 + share) / factor - 1.0,
            high: (1.0 + share) * factor - 1.0,
        })
    }

    /// Widens the interval of a relative change by a further independent error. `margin` is on a
    /// log scale.
    pub fn widened(self, margin: f64) -> Self {
        let growth = self.value.ln_1p();
        let side = |end: f64| (end.ln_1p() - growth).hypot(margin);
        Self {
            low: (growth - side(self.low)).exp_m1(),
            high: (growth + side(self.high)).exp_m1(),
            ..self
        }
    }

    /// This interval, scaled so that it lies around `value`.
    pub fn around(self, value: f64) -> Option<Self> {
        let scale = value / self.value;
        scale.is_finite().then_some(Self { value, low: self.low * scale, high: self.high * scale })
    }

    /// The relative change from this estimate to `after`, where 0.1 is 10% more.
    ///
    /// The two errors are independent. The change's lower bound combines the lower margin of
    /// `after` with the upper margin of `self`, and its upper bound the other two.
    pub fn change_to(self, after: Self) -> Option<Self> {
        let below = |of: Self| (of.value / of.low).ln();
        let above = |of: Self| (of.high / of.value).ln();
        let growth = (after.value / self.value).ln();
        growth.is_finite().then(|| Self {
            value: growth.exp_m1(),
            low: (growth - below(after).hypot(above(self))).exp_m1(),
            high: (growth + above(after).hypot(below(self))).exp_m1(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn critical_values_agree_with_the_tables() {
        for (batches, alone, compared) in
            [(2, 12.706, 9.925), (3, 4.303, 4.604), (4, 3.182, 3.707), (10, 2.262, 2.878)]
        {
            assert!(
                (Confidence::Single.critical_value(batches) / alone - 1.0).abs() < 0.005,
                "{batches}"
            );
            assert!(
                (Confidence::Compared.critical_value(batches) / compared - 1.0).abs() < 0.005,
                "{batches}"
            );
        }
    }

    #[test]
    fn bounds_far_in_the_tails_agree_with_the_tables() {
        for (degrees, bound) in [(1, 636.62), (2, 31.599), (5, 6.869), (30, 3.646)] {
            assert!((student_bound(0.001, degrees) / bound - 1.0).abs() < 0.001, "{degrees}");
        }
        assert!((normal_bound(0.01) - NORMAL_99).abs() < 1e-5);
    }

    #[test]
    fn repeats_give_students_interval_and_one_run_gives_none() {
        let estimate = Estimate::of_repeats(&[9.0, 10.0, 11.0]).unwrap();
        assert!(estimate.value == 10.0 && (estimate.high - 12.484).abs() < 0.001);
        assert_eq!(Estimate::of_repeats(&[9.0]), None);
    }
}
