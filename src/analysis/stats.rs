//! Robust statistics: medians and quantiles, which a few outliers do not move.

use crate::record::Nanos;

pub fn sorted(times: impl Iterator<Item = Nanos>) -> Vec<Nanos> {
    let mut times = Vec::from_iter(times);
    times.sort_unstable();
    times
}

/// Returns the value that has `share` of the others below it, or `None` if there are no values.
pub fn quantile<T: PartialOrd + Copy>(
    values: impl IntoIterator<Item = T>,
    share: f64,
) -> Option<T> {
    let mut values = Vec::from_iter(values);
    let nth = (values.len().checked_sub(1)? as f64 * share).round() as usize;
    let order = |a: &T, b: &T| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal);
    Some(*values.select_nth_unstable_by(nth, order).1)
}

pub fn median<T: PartialOrd + Copy>(values: impl IntoIterator<Item = T>) -> Option<T> {
    quantile(values, 0.5)
}

/// Returns the median of `(value, weight)` pairs.
pub fn weighted_median(values: impl IntoIterator<Item = (f64, f64)>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let mut left = values.iter().map(|(_, weight)| weight).sum::<f64>() / 2.0;
    let reaches_half = |(_, weight): &&(f64, f64)| {
        left -= weight;
        left <= 0.0
    };
    values.iter().find(reaches_half).map(|(value, _)| *value)
}

/// Returns the median absolute deviation, which is the median distance from the median.
pub fn median_deviation(values: impl IntoIterator<Item = Nanos> + Clone) -> Option<Nanos> {
    let middle = median(values.clone())?;
    median(values.into_iter().map(|value| value.distance_to(middle)))
}

/// Whether `time` is within 25% of `reference`.
pub fn is_similar(time: Nanos, reference: Nanos) -> bool {
    time.distance_to(reference) < reference / 4
}
