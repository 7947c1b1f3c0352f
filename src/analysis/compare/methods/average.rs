//! How the values of many blocks make one figure for each side.

use super::block::is_throughput;
use crate::analysis::compare::side::mean;
use crate::metrics::{Figure, Statistic};

/// The average that gives what one long run would have given.
#[derive(Clone, Copy)]
pub enum Average {
    /// For means and totals, in which a few slow blocks must count in full.
    Arithmetic,
    /// For throughputs, since blocks have equal work and unequal times.
    Harmonic,
    /// For percentiles, which a few slow blocks hardly move.
    Geometric,
}

impl Average {
    pub fn of(figure: Figure) -> Self {
        match figure {
            Figure::Total(total) if is_throughput(total) => Self::Harmonic,
            Figure::Total(_) | Figure::Of(_, Statistic::Mean) => Self::Arithmetic,
            _ => Self::Geometric,
        }
    }

    /// Returns the figures of A and B, and for each unit its estimate of the logarithm of B over A. The
    /// spread of those estimates gives the interval.
    pub fn combine(self, units: &[[f64; 2]]) -> Option<([f64; 2], Vec<f64>)> {
        let means = |scale: fn(f64) -> f64| {
            let of_side =
                |side: usize| mean(&Vec::from_iter(units.iter().map(|it| scale(it[side]))));
            Some([of_side(0)?, of_side(1)?])
        };
        let values @ [all_a, all_b] = match self {
            Self::Arithmetic => means(|value| value)?,
            Self::Harmonic => means(f64::recip)?.map(f64::recip),
            Self::Geometric => means(f64::ln)?.map(f64::exp),
        };
        // A ratio of sums is no mean of ratios, so it is made linear by the delta method.
        let estimate = |&[a, b]: &[f64; 2]| match self {
            Self::Arithmetic => (all_b / all_a).ln() + b / all_b - a / all_a,
            Self::Harmonic => (all_b / all_a).ln() + all_a / a - all_b / b,
            Self::Geometric => (b / a).ln(),
        };
        Some((values, units.iter().map(estimate).collect()))
    }
}
