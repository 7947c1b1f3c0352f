//! Finds a side whose tokens were held back, as a buffering proxy holds them.
//!
//! Its first token then comes later, and the rest in a rush. TPOT and ITL fall, although no token
//! arrives any sooner.

use super::side::{Side, mean};
use crate::metrics::{Figure, Metric, Statistic, Total};

/// A gap under this share of the usual one is that of tokens which arrived together.
const TOGETHER: f64 = 0.25;
/// Events that hold this many times the tokens of the other side's were merged.
const MERGED: f64 = 1.01;

/// Whether `figure` may look better on the side `fast` only because its tokens were held back.
pub fn is_held_back(figure: Figure, fast: &Side, other: &Side) -> bool {
    match figure.metric() {
        Some(Metric::Itl) if comes_in_groups(fast) && !comes_in_groups(other) => true,
        Some(Metric::Itl | Metric::Tpot | Metric::DecodeSpeed) => {
            wait_has_moved(fast, other).is_some_and(|saved| !is_spread_out(fast, other, saved))
        }
        _ => false,
    }
}

fn statistic(side: &Side, metric: Metric, statistic: Statistic) -> Option<f64> {
    side.mean(Figure::Of(metric, statistic))
}

fn comes_in_groups(side: &Side) -> bool {
    let [median, mean] =
        [Statistic::Median, Statistic::Mean].map(|it| statistic(side, Metric::Itl, it));
    median.zip(mean).is_some_and(|(median, mean)| median < TOGETHER * mean)
}

/// The share of the time between tokens that `fast` saves, if its first token loses at least half of
/// that time.
fn wait_has_moved(fast: &Side, other: &Side) -> Option<f64> {
    let of_both = |metric| {
        Some([
            statistic(fast, metric, Statistic::Mean)?,
            statistic(other, metric, Statistic::Mean)?,
        ])
    };
    let ([ttft, other_ttft], [tpot, other_tpot]) = (of_both(Metric::Ttft)?, of_both(Metric::Tpot)?);
    let gaps = other.mean_length(Total::OutputTokens)? - 1.0;
    let saved = (other_tpot - tpot) * gaps;
    (saved > 0.0 && ttft - other_ttft >= saved / 2.0).then(|| 1.0 - tpot / other_tpot)
}

/// Whether the gaps of `fast` show that its tokens did come one by one. A server can really trade
/// TTFT for TPOT, as by running smaller batches.
fn is_spread_out(fast: &Side, other: &Side, saved: f64) -> bool {
    let tokens_per_event = |side: &Side| {
        mean(&Vec::from_iter(side.runs().filter_map(|run| run.summary.tokens_per_event())))
    };
    let event_sizes = tokens_per_event(fast).zip(tokens_per_event(other));
    // Holding tokens back saves a share of the time only if as large a share of the gaps vanish.
    let short_gap = statistic(fast, Metric::Itl, Statistic::Percentile(100.0 * saved / 2.0));
    let gaps = short_gap.zip(statistic(other, Metric::Itl, Statistic::Median));
    gaps.is_some_and(|(short, usual)| short > TOGETHER * usual)
        && event_sizes.is_none_or(|(own, other)| own < MERGED * other)
}
