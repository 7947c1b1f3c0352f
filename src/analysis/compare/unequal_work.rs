//! Finds the ways in which run B did less work than run A. B may then look fast without being so.

use super::change::Change;
use super::side::{Failures, Side};
use crate::metrics::{Figure, Metric, NORMAL_99, Total};

/// B's mean length must be shorter by this share before it counts, since a model that stops by
/// itself varies its lengths.
const LESS_WORK: f64 = 0.1;
/// A rise this large in the share of failed requests always counts, if run A had no failures.
const STRAY_FAILURES: f64 = 0.01;
/// A rise this large in the share of failed requests always counts, even if run A had some too.
const CHANCE_FAILURES: f64 = 0.1;

const CAVEAT: &str = "so B may only look fast";

/// Why a figure of run B may look better than its server is.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum UnequalWork {
    #[error("{} of B's {} requests failed, against {} of A's {}, {CAVEAT}", b.failed, b.of, a.failed, a.of)]
    Failures { a: Failures, b: Failures },
    #[error("run B ended early, {CAVEAT}")]
    EndedEarly,
    /// Each run's mean output length.
    #[error("B's replies have {b:.1} tokens on average, against {a:.1}, {CAVEAT}", a = .0[0], b = .0[1])]
    ShorterOutputs([f64; 2]),
    /// Each run's mean input length.
    #[error("B's prompts have {b:.1} tokens on average, against {a:.1}, {CAVEAT}", a = .0[0], b = .0[1])]
    ShorterInputs([f64; 2]),
}

/// Each difference in work that could improve `figure` in run B by itself.
pub fn unequal_work(runs: [&Side; 2], figure: Figure) -> Vec<UnequalWork> {
    let shorter = |total| mean_lengths(runs, total).filter(|[a, b]| *b < a * (1.0 - LESS_WORK));
    // Tools count a chat template's tokens differently.
    let count_alike = runs[0].is_audited() == runs[1].is_audited();
    let is_speed = !figure.is_count();
    let all = [
        more_failures(runs, figure).filter(|_| {
            is_speed || matches!(figure, Figure::Total(Total::Completed | Total::Failed))
        }),
        runs[1].is_partial().then_some(UnequalWork::EndedEarly),
        shorter(Total::OutputTokens)
            .filter(|_| improves_with_shorter_replies(figure))
            .map(UnequalWork::ShorterOutputs),
        shorter(Total::InputTokens)
            .filter(|_| is_speed && count_alike)
            .map(UnequalWork::ShorterInputs),
    ];
    all.into_iter().flatten().collect()
}

/// Whether run B had markedly more failures. Only successes enter a figure, and the requests that fail may be the slow ones.
fn more_failures(runs: [&Side; 2], figure: Figure) -> Option<UnequalWork> {
    let counts = runs.map(Side::failures);
    let [(failed_a, all_a), (failed_b, all_b)] = counts.map(|it| (it.failed as f64, it.of as f64));
    let (rise, pooled) =
        (failed_b / all_b - failed_a / all_a, (failed_a + failed_b) / (all_a + all_b));
    let error = (pooled * (1.0 - pooled) * (all_a.recip() + all_b.recip())).sqrt();
    let percent = if let Figure::Of(_, statistic) = figure { statistic.percent() } else { None };
    let tail = percent.map_or(1.0, |percent| 1.0 - percent / 100.0);
    let most = if failed_a == 0.0 { STRAY_FAILURES.min(tail) } else { CHANCE_FAILURES };
    (rise > 0.0 && (rise > NORMAL_99 * error || rise >= most - 1e-9))
        .then_some(UnequalWork::Failures { a: counts[0], b: counts[1] })
}

/// Whether the replies of the second side are shorter by at least half of the `change`. However little
/// that is, it may then be the whole reason.
pub fn shorter_replies_explain(change: &Change, sides: [&Side; 2]) -> bool {
    let [a, b] = change.values;
    let is_explained = |[own, other]: [f64; 2]| (own / other).ln() >= (a / b).ln().abs() / 2.0;
    improves_with_shorter_replies(change.figure)
        && mean_lengths(sides, Total::OutputTokens).is_some_and(is_explained)
}

/// Each side's mean tokens for a request, where `total` counts its input or its output.
pub fn mean_lengths([a, b]: [&Side; 2], total: Total) -> Option<[f64; 2]> {
    Some([a.mean_length(total)?, b.mean_length(total)?])
}

/// Whether a shorter reply improves the figure by itself.
fn improves_with_shorter_replies(figure: Figure) -> bool {
    use Metric::{E2el, E2elFromSchedule, E2elIncludingClientQueue, ServerE2el};
    use Total::{
        Duration, RequestGoodput, RequestGoodputFromSchedule, RequestThroughput, TokenThroughput,
    };
    let latencies = [E2el, E2elFromSchedule, E2elIncludingClientQueue, ServerE2el];
    let queued = [Metric::TtftFromSchedule, Metric::ClientQueueTime];
    let totals =
        [Duration, RequestThroughput, RequestGoodput, RequestGoodputFromSchedule, TokenThroughput];
    figure.metric().is_some_and(|it| latencies.contains(&it) || queued.contains(&it))
        || totals.map(Figure::Total).contains(&figure)
}
