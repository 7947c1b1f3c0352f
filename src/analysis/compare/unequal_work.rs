//! Finds the ways in which run B did less work than run A. B may then look fast without being so.

use std::fmt;

use super::differences::mean_lengths;
use crate::metrics::{Figure, Metric, NORMAL_99, RunResult, Total};

/// B's mean length must be shorter by this share before it counts, since a model that stops by
/// itself varies its lengths.
const LESS_WORK: f64 = 0.1;
/// A rise this large in the share of failed requests always counts, if run A had no failures.
const STRAY_FAILURES: f64 = 0.01;
/// A rise this large in the share of failed requests always counts, even if run A had some too.
const CHANCE_FAILURES: f64 = 0.1;

/// Why a figure of run B may look better than its server is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UnequalWork {
    /// For each run, the number of requests that failed and the number that ended.
    Failures([(u64, u64); 2]),
    EndedEarly,
    /// Each run's mean output length.
    ShorterOutputs([f64; 2]),
    /// Each run's mean input length.
    ShorterInputs([f64; 2]),
}

impl fmt::Display for UnequalWork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failures([(failed_a, all_a), (failed_b, all_b)]) => {
                write!(
                    f,
                    "{failed_b} of B's {all_b} requests failed, against {failed_a} of A's {all_a}"
                )
            }
            Self::EndedEarly => f.write_str("run B ended early"),
            Self::ShorterOutputs([a, b]) => {
                write!(f, "B's replies have {b:.1} tokens on average, against {a:.1}")
            }
            Self::ShorterInputs([a, b]) => {
                write!(f, "B's prompts have {b:.1} tokens on average, against {a:.1}")
            }
        }?;
        f.write_str(", so B may only look fast")
    }
}

/// Each difference in work that could improve `figure` in run B by itself.
pub fn unequal_work(runs: &[RunResult; 2], figure: Figure) -> Vec<UnequalWork> {
    let shorter = |total| mean_lengths(runs, total).filter(|[a, b]| *b < a * (1.0 - LESS_WORK));
    // Tools count a chat template's tokens differently.
    let count_alike = runs[0].audit().is_some() == runs[1].audit().is_some();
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
fn more_failures(runs: &[RunResult; 2], figure: Figure) -> Option<UnequalWork> {
    let counts = runs
        .each_ref()
        .map(|run| (run.counts().failed, run.counts().failed + run.counts().completed));
    let [(failed_a, all_a), (failed_b, all_b)] =
        counts.map(|(failed, all)| (failed as f64, all as f64));
    let (rise, pooled) =
        (failed_b / all_b - failed_a / all_a, (failed_a + failed_b) / (all_a + all_b));
    let error = (pooled * (1.0 - pooled) * (all_a.recip() + all_b.recip())).sqrt();
    let percent = if let Figure::Of(_, statistic) = figure { statistic.percent() } else { None };
    let tail = percent.map_or(1.0, |percent| 1.0 - percent / 100.0);
    let most = if failed_a == 0.0 { STRAY_FAILURES.min(tail) } else { CHANCE_FAILURES };
    (rise > 0.0 && (rise > NORMAL_99 * error || rise >= most - 1e-9))
        .then_some(UnequalWork::Failures(counts))
}

/// Whether a shorter reply improves the figure by itself.
fn improves_with_shorter_replies(figure: Figure) -> bool {
    use Metric::{E2el, E2elFromSchedule, E2elIncludingClientQueue, ServerE2el};
    use Total::{
        Duration, RequestGoodput, RequestGoodputFromSchedule, RequestThroughput, TokenThroughput,
    };
    let holds_a_queue =
        matches!(figure.metric(), Some(Metric::TtftFromSchedule | Metric::ClientQueueTime));
    holds_a_queue
        || matches!(
            figure.metric(),
            Some(E2el | E2elFromSchedule | E2elIncludingClientQueue | ServerE2el)
        )
        || matches!(
            figure,
            Figure::Total(
                Duration
                    | RequestThroughput
                    | RequestGoodput
                    | RequestGoodputFromSchedule
                    | TokenThroughput
            )
        )
}
