//! A robust least-squares fit of step time to streams and context.
//!
//! Steps far off the fit get less weight, by Tukey's biweight. The intervals come from a jackknife: the
//! fit is repeated with each stretch of the run left out, so they allow for noise that lasts a while.

use super::DecodeStep;
use crate::analysis::stats::median;
use crate::metrics::Estimate;

const MIN_STEPS: usize = 24;
/// More steps add only time, so a longer run is sampled in whole blocks of this many steps.
const MAX_STEPS: usize = 16_384;
const SAMPLED_BLOCK: usize = 256;
const STRETCHES: usize = 12;
/// Student's t for a 95% interval, with one degree of freedom less than there are stretches.
const T_95: f64 = 2.2;
const REWEIGHTINGS: usize = 5;
/// A step gets no weight beyond this many median residuals, which is Tukey's usual 4.7 deviations.
const CUTOFF: f64 = 7.0;
/// The cutoff is at least this share of a step. Stamps in whole milliseconds leave most residuals at zero.
const LEAST_CUTOFF: f64 = 0.12;
/// Streams and context cannot be told apart if one explains more than this share of the other.
const COLLINEAR: f64 = 0.9999;

/// The variables whose cost is fitted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Terms {
    Streams,
    Both,
}

/// Costs in milliseconds. A term that was not asked for is `None`.
#[derive(Clone, Copy)]
pub struct Fit {
    pub constant: Estimate,
    pub per_stream: Estimate,
    pub per_context_token: Option<Estimate>,
}

/// A step's streams, its context, and its duration in milliseconds.
type Row = [f64; 3];

/// Returns `None` if the steps are too few or too alike. Each `window` of consecutive steps has a level of
/// its own, so that only differences within a window count.
pub fn fit(steps: &[DecodeStep], terms: Terms, window: usize) -> Option<Fit> {
    let stride = steps.len().div_ceil(MAX_STEPS).max(1);
    let sampled = steps.chunks(SAMPLED_BLOCK).step_by(stride).flatten();
    let row =
        |it: &DecodeStep| [it.streams.into(), it.context.as_f64(), it.duration.as_millis_f64()];
    let rows = Vec::from_iter(sampled.map(row));
    if rows.len() < MIN_STEPS {
        return None;
    }
    let weights = robust_weights(&rows, terms, window)?;
    let all = solve(&rows, &weights, terms, window)?;
    let without = |stretch: usize| {
        let mut weights = weights.clone();
        weights[rows.len() * stretch / STRETCHES..rows.len() * (stretch + 1) / STRETCHES].fill(0.0);
        solve(&rows, &weights, terms, window)
    };
    // A term that rests on a single stretch cannot be checked, so the fit fails.
    let repeats = (0..STRETCHES).map(without).collect::<Option<Vec<_>>>()?;
    let [constant, per_stream, per_context_token] = [0, 1, 2].map(|nth| {
        let squares: f64 = repeats.iter().map(|it| (it[nth] - all[nth]).powi(2)).sum();
        let margin = T_95 * (squares * (STRETCHES - 1) as f64 / STRETCHES as f64).sqrt();
        // A term that adds under a thousandth of a step is rounding, however small its error.
        let least = if nth == 0 { 0.0 } else { 1e-3 * rows[0][2] / largest(&rows, nth - 1) };
        let margin = if all[nth] < least { margin.max(least) } else { margin };
        Estimate { value: all[nth], low: all[nth] - margin, high: all[nth] + margin }
    });
    Some(Fit {
        constant,
        per_stream,
        per_context_token: (terms != Terms::Streams).then_some(per_context_token),
    })
}

fn largest(rows: &[Row], column: usize) -> f64 {
    rows.iter().map(|row| row[column]).fold(1.0, f64::max)
}

fn robust_weights(rows: &[Row], terms: Terms, window: usize) -> Option<Vec<f64>> {
    let mut weights = vec![1.0; rows.len()];
    let least_cutoff = LEAST_CUTOFF * median(rows.iter().map(|row| row[2]))?;
    for _ in 0..REWEIGHTINGS {
        let [_, per_stream, per_token] = solve(rows, &weights, terms, window)?;
        let level =
            |[streams, context, time]: &Row| time - per_stream * streams - per_token * context;
        let residuals = Vec::from_iter(rows.chunks(window).flat_map(|rows| {
            let usual = median(rows.iter().map(level)).unwrap_or_default();
            rows.iter().map(move |row| (level(row) - usual).abs())
        }));
        let cutoff = (CUTOFF * median(residuals.iter().copied())?).max(least_cutoff);
        let biweight = |residual: &f64| (1.0 - (residual / cutoff).powi(2)).max(0.0).powi(2);
        weights = residuals.iter().map(biweight).collect();
    }
    Some(weights)
}

/// Returns the constant, and the costs of a stream and of a token of context.
fn solve(rows: &[Row], weights: &[f64], terms: Terms, window: usize) -> Option<[f64; 3]> {
    // These are sums of products about the windows' means, with s for streams, c for context and t for time.
    let [mut ss, mut sc, mut cc, mut st, mut ct] = [0.0; 5];
    for (rows, weights) in rows.chunks(window).zip(weights.chunks(window)) {
        let Some(mean) = weighted_mean(rows, weights) else { continue };
        for (row, weight) in rows.iter().zip(weights) {
            let [s, c, t] = [0, 1, 2].map(|nth| row[nth] - mean[nth]);
            (ss, sc, cc) = (ss + weight * s * s, sc + weight * s * c, cc + weight * c * c);
            (st, ct) = (st + weight * s * t, ct + weight * c * t);
        }
    }
    // A variable that never changes by one has a sum of squares below one.
    let (per_stream, per_token) = match terms {
        Terms::Streams if ss > 0.5 => (st / ss, 0.0),
        Terms::Both if ss > 0.5 && cc > 0.5 && sc * sc < COLLINEAR * ss * cc => {
            let determinant = ss * cc - sc * sc;
            ((st * cc - ct * sc) / determinant, (ct * ss - st * sc) / determinant)
        }
        _ => return None,
    };
    let [streams, context, time] = weighted_mean(rows, weights)?;
    Some([time - per_stream * streams - per_token * context, per_stream, per_token])
}

fn weighted_mean(rows: &[Row], weights: &[f64]) -> Option<Row> {
    let total: f64 = weights.iter().sum();
    let sum =
        |nth: usize| rows.iter().zip(weights).map(|(row, weight)| row[nth] * weight).sum::<f64>();
    (total > 0.0).then(|| [0, 1, 2].map(|nth| sum(nth) / total))
}
