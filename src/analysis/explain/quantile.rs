//! Order statistics, which a few wild values do not move.

use super::finding::Sign;
use crate::record::Nanos;

/// So many signs of a cause are named.
const SIGNS: usize = 3;

pub fn sorted(times: impl Iterator<Item = Nanos>) -> Vec<Nanos> {
    let mut times = Vec::from_iter(times);
    times.sort_unstable();
    times
}

/// The value with `share` of the others below it.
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

/// Of values with their weights.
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

/// The median distance from the median.
pub fn scatter(values: impl IntoIterator<Item = Nanos> + Clone) -> Option<Nanos> {
    let middle = median(values.clone())?;
    median(values.into_iter().map(|value| value.distance_to(middle)))
}

pub fn longest(signs: impl IntoIterator<Item = Sign>) -> Vec<Sign> {
    signs.into_iter().fold(Vec::new(), |mut kept, sign| {
        kept.insert(kept.partition_point(|it: &Sign| it.span >= sign.span), sign);
        kept.truncate(SIGNS);
        kept
    })
}
