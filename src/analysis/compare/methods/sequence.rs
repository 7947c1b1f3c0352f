//! An interval for a mean that stays valid however often it is looked at: a confidence sequence.
//!
//! An ordinary interval that is checked after every new value misses the truth sooner or later. This
//! one is the Gaussian-mixture t sequence of Wang and Ramdas, "Anytime-valid t-tests and confidence
//! sequences for Gaussian means with unknown variance" (2023).

use crate::analysis::compare::side::mean;
use crate::metrics::student_bound;

/// No decision to stop may rest on fewer values. Fewer are therefore looked at only once, and get
/// Student's ordinary interval.
pub const FIRST_LOOK: usize = 12;
/// The sequence is narrowest for changes of about five standard deviations, which is 1 / √0.04. That
/// lets a clear change be found in few values, and costs little with many.
const PRIOR_PRECISION: f64 = 0.04;

/// The count of some values, and their standard deviation.
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    pub count: usize,
    deviation: f64,
}

impl Spread {
    /// Returns `None` for fewer than two values.
    pub fn of(values: &[f64]) -> Option<Self> {
        let (count, mean) = (values.len(), mean(values)?);
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        (count > 1).then(|| Self { count, deviation: (squares / (count - 1) as f64).sqrt() })
    }

    /// Multiplies the count by `factor` and keeps the deviation, to foresee the margin of a longer study.
    pub fn with_more(self, factor: f64) -> Self {
        Self { count: (self.count as f64 * factor) as usize, ..self }
    }

    /// How far the true mean may lie from that of the values, if they are looked at only once.
    pub fn margin_of_one_look(self, alarms: f64) -> f64 {
        student_bound(alarms, self.count - 1) * self.deviation / (self.count as f64).sqrt()
    }

    /// How far the true mean may lie from that of the values. Only a share `alarms` of all sequences
    /// ever miss it. The margin is infinite while there are too few values.
    pub fn margin_at_any_time(self, alarms: f64) -> f64 {
        let count = self.count as f64;
        let weight = PRIOR_PRECISION / (count + PRIOR_PRECISION);
        let root = (alarms.powi(2) * weight).powf(count.recip());
        if root <= weight {
            return f64::INFINITY;
        }
        self.deviation * ((count - 1.0) / count * (1.0 - root) / (root - weight)).sqrt()
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus as Rng;
    use rand::{RngExt, SeedableRng};
    use rand_distr::StandardNormal;

    use super::*;

    #[test]
    fn looking_after_every_value_fools_students_interval_but_not_the_sequence() {
        let mut rng = Rng::seed_from_u64(1);
        let (mut fooled_once, mut fooled_sequence) = (0, 0);
        for _ in 0..400 {
            let values: Vec<f64> = (0..60).map(|_| rng.sample(StandardNormal)).collect();
            let misses = |margin: fn(Spread, f64) -> f64| {
                (2..values.len())
                    .map(|count| &values[..count])
                    .any(|seen| mean(seen).unwrap().abs() > margin(Spread::of(seen).unwrap(), 0.05))
            };
            fooled_once += u32::from(misses(Spread::margin_of_one_look));
            fooled_sequence += u32::from(misses(Spread::margin_at_any_time));
        }
        assert!(fooled_once > 100, "{fooled_once} of 400");
        assert!((1..=20).contains(&fooled_sequence), "{fooled_sequence} of 400");
    }
}
