//! Decides when each request is due. The gaps between requests are gamma-distributed, and are
//! scaled so that the last of N requests is due at exactly N / rate.

use rand_distr::{Distribution, Gamma};

use super::{Purpose, Rng, Seeds};
use crate::record::{Nanos, Ramp, Rate};

/// Scaling needs the sum of all gaps in advance. A run with more requests than this is not scaled,
/// since the sum is then within 0.02% of its mean anyway.
const MAX_SUMMED_GAPS: u64 = 50_000_000;

/// An endless iterator over due times, counted from the start of the run.
#[derive(Clone)]
pub struct Arrivals {
    /// A changing rate, and the number of requests over which it changes. Without a ramp, every gap
    /// has the same mean.
    ramp: Option<(Ramp, u64)>,
    /// How many gaps have been drawn.
    index: u64,
    /// The distribution of gaps, with a mean of 1. It is `None` if the requests are evenly spaced.
    gaps: Option<Gamma<f64>>,
    rng: Rng,
    /// The sum of the gaps so far, before scaling.
    elapsed_gaps: f64,
    seconds_per_gap: f64,
}

impl Arrivals {
    /// A `burstiness` of 1 gives a Poisson process. Lower values give bursts, and infinity gives
    /// even spacing.
    pub fn new(rate: Rate, burstiness: f64, count: u64, seeds: Seeds) -> Self {
        let gaps =
            Gamma::new(burstiness, burstiness.recip()).ok().filter(|_| burstiness.is_finite());
        let rng = seeds.rng(Purpose::Arrivals);
        let mut arrivals = Self {
            ramp: None,
            index: 0,
            gaps,
            rng,
            elapsed_gaps: 0.0,
            seconds_per_gap: rate.0.recip(),
        };
        if count <= MAX_SUMMED_GAPS {
            let mut preview = arrivals.clone();
            let total: f64 = (0..count).map(|_| preview.gap()).sum();
            arrivals.seconds_per_gap *= count as f64 / total.max(f64::MIN_POSITIVE.sqrt());
        }
        arrivals
    }

    /// Arrivals whose rate changes from request to request. As in vLLM, their gaps are not scaled.
    pub fn ramping(ramp: Ramp, burstiness: f64, count: u64, seeds: Seeds) -> Self {
        Self {
            ramp: Some((ramp, count)),
            seconds_per_gap: 1.0,
            ..Self::new(Rate(1.0), burstiness, 0, seeds)
        }
    }

    fn gap(&mut self) -> f64 {
        let rate = self.ramp.map_or(1.0, |(ramp, count)| ramp.rate_at(self.index, count).0);
        self.index += 1;
        self.gaps.map_or(1.0, |gaps| gaps.sample(&mut self.rng)) / rate
    }
}

impl Iterator for Arrivals {
    type Item = Nanos;

    fn next(&mut self) -> Option<Nanos> {
        self.elapsed_gaps += self.gap();
        Some(Nanos::from_secs_f64(self.elapsed_gaps * self.seconds_per_gap))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEEDS: Seeds = Seeds { shape: 0, text: 0 };

    #[test]
    fn the_last_request_falls_at_n_over_rate_and_burstiness_sets_the_spread() {
        for (burstiness, variation) in [(0.25, 2.0), (1.0, 1.0), (f64::INFINITY, 0.0)] {
            let due: Vec<_> =
                Arrivals::new(Rate(200.0), burstiness, 20_000, SEEDS).take(20_000).collect();
            assert_eq!(due[19_999], Nanos::from_secs(100));
            let gaps = due.windows(2).map(|pair| (pair[1] - pair[0]).as_millis_f64() / 5.0);
            let deviation = (gaps.map(|gap| (gap - 1.0).powi(2)).sum::<f64>() / 20_000.0).sqrt();
            assert!((deviation - variation).abs() < 0.08, "{burstiness}: {deviation}");
        }
    }

    #[test]
    fn a_ramp_goes_by_index() {
        for (is_exponential, millis) in [(false, [1000, 1400, 1650]), (true, [1000, 1500, 1750])] {
            let ramp = Ramp { is_exponential, start: 1, end: 4 };
            let due: Vec<_> = Arrivals::ramping(ramp, f64::INFINITY, 3, SEEDS).take(3).collect();
            assert_eq!(due, millis.map(Nanos::from_millis));
            let end = Arrivals::ramping(ramp, f64::INFINITY, 1000, SEEDS).nth(999).unwrap();
            assert!(ramp.mean_rate().requests_in(end).abs_diff(1000) <= 2);
        }
    }

    #[test]
    fn the_first_request_waits_too() {
        let first = Arrivals::new(Rate(10.0), f64::INFINITY, 8, SEEDS).next();
        assert_eq!(first, Some(Nanos::from_millis(100)));
    }
}
