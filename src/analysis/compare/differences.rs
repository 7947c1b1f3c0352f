//! What differs between two runs besides the server's speed.

use crate::analysis::workload_differences::Workload;
use crate::metrics::{Facts, Figure, Metric, NORMAL_99, RunResult, Source, Total};
use crate::record::Pace;

/// Mean lengths that differ by more than this share make another workload.
const LIKE_LENGTHS: f64 = 0.02;
/// A model that stops by itself varies its lengths, so only this much less work voids a figure.
const LESS_WORK: f64 = 0.1;
/// The further share of requests that may fail by chance: if none failed before, and if some did.
const STRAY_FAILURES: f64 = 0.01;
const CHANCE_FAILURES: f64 = 0.1;

pub struct Difference {
    pub is_of_tools: bool,
    pub what: String,
    pub values: [String; 2],
}

/// Why the second run's figure may look better than its server is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UnequalWork {
    /// Of each run, the requests that failed and all that ended.
    Failures([(u64, u64); 2]),
    EndedEarly,
    /// Mean lengths.
    ShorterOutputs([f64; 2]),
    ShorterInputs([f64; 2]),
}

pub fn differences(runs: &[RunResult; 2]) -> Vec<Difference> {
    let both = |of: &dyn Fn(&RunResult) -> String| Some(runs.each_ref().map(of));
    let setting = |of: fn(&Facts) -> Option<String>, unset: &str| {
        both(&|run| of(&run.facts).unwrap_or(unset.to_owned()))
    };
    let are_ours = runs.iter().all(|run| run.source != Source::ForeignResult);
    let own = |of: fn(&RunResult) -> String| both(&of).filter(|_| are_ours);
    let lengths = |total| {
        let [a, b] = mean_lengths(runs, total)?;
        ((a - b).abs() > LIKE_LENGTHS * a.max(b)).then(|| [a, b].map(|mean| format!("{mean:.1}")))
    };
    let ramp =
        |run: &RunResult| if let Pace::Ramp(ramp) = run.facts.pace { Some(ramp) } else { None };
    let number = |value: Option<u64>| value.map_or("null".to_owned(), |value| value.to_string());
    let workload = [
        ("model_id", setting(|facts| quoted(&facts.model_id), "null")),
        ("backend", setting(|facts| quoted(&facts.backend), "null")),
        ("num_prompts", both(&|run| run.num_prompts().to_string())),
        ("request_rate", setting(|facts| Some(format!("{:?}", facts.pace.rate()?.0)), "\"inf\"")),
        ("burstiness", setting(|facts| Some(format!("{:?}", facts.burstiness?)), "\"inf\"")),
        ("max_concurrency", setting(|facts| Some(facts.max_concurrency?.to_string()), "null")),
        ("ramp_up_start_rps", both(&|run| number(ramp(run).map(|ramp| ramp.start)))),
        ("ramp_up_end_rps", both(&|run| number(ramp(run).map(|ramp| ramp.end)))),
        ("dataset", own(|run| format!("{:?}", run.facts.dataset))),
        ("seed", own(|run| run.facts.seed.to_string())),
        ("mean input length", lengths(Total::InputTokens)),
        ("mean output length", lengths(Total::OutputTokens)),
    ];
    let program =
        |run: &RunResult| format!("{:?}", run.audit().map_or("another tool", |_| "tokenwire"));
    let tools = [
        ("program", both(&program)),
        ("version", own(|run| format!("{:?}", run.facts.version))),
        ("clock", own(|run| format!("\"{}\"", run.summary.audit.clock))),
    ];
    let named = |is_of_tools| {
        move |(what, values): (&str, Option<[String; 2]>)| {
            Some(Difference {
                is_of_tools,
                what: what.to_owned(),
                values: values.filter(|[a, b]| a != b)?,
            })
        }
    };
    let mut all = Vec::from_iter(workload.into_iter().filter_map(named(false)));
    if let [Some(a), Some(b)] = runs.each_ref().map(|run| Workload::of(&run.facts)) {
        all.extend(a.differences(&b).map(|it| (it.name, Some(it.values))).filter_map(named(false)));
    }
    all.extend(tools.into_iter().filter_map(named(true)));
    all
}

fn quoted(name: &str) -> Option<String> {
    (!name.is_empty()).then(|| format!("{name:?}"))
}

fn mean_lengths(runs: &[RunResult; 2], total: Total) -> Option<[f64; 2]> {
    let [a, b] = runs.each_ref().map(|run| {
        Some(run.total(total)? / run.counts().completed as f64).filter(|mean| mean.is_finite())
    });
    Some([a?, b?])
}

pub fn flatteries(runs: &[RunResult; 2], figure: Figure) -> Vec<UnequalWork> {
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
            .filter(|_| spans_the_reply(figure))
            .map(UnequalWork::ShorterOutputs),
        shorter(Total::InputTokens)
            .filter(|_| is_speed && count_alike)
            .map(UnequalWork::ShorterInputs),
    ];
    all.into_iter().flatten().collect()
}

/// Only successes enter a figure, and the requests that fail may be the slow ones.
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
fn spans_the_reply(figure: Figure) -> bool {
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
