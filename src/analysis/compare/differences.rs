//! What differs between two runs besides the server's speed.

use super::side::Side;
use super::unequal_work::mean_lengths;
use crate::analysis::workload_differences::Workload;
use crate::metrics::{Facts, RunResult, Source, Total};
use crate::record::Pace;

/// Mean lengths that differ by more than this share make another workload.
const LIKE_LENGTHS: f64 = 0.02;

/// Returns a warning for each thing in which the workloads or the measuring tools differ.
pub fn differences([a, b]: &[Side; 2]) -> Vec<String> {
    // A side's runs are repeats, so the first stands for all of them.
    let (Some(first_a), Some(first_b)) = (a.runs().next(), b.runs().next()) else {
        return Vec::new();
    };
    let (sides, runs) = ([a, b], [first_a, first_b]);
    let both = |of: &dyn Fn(&RunResult) -> String| Some(runs.map(of));
    let setting = |of: fn(&Facts) -> Option<String>, unset: &str| {
        both(&|run| of(&run.facts).unwrap_or(unset.to_owned()))
    };
    let are_ours = runs.iter().all(|run| run.source != Source::ForeignResult);
    let own = |of: fn(&RunResult) -> String| both(&of).filter(|_| are_ours);
    let lengths = |total| {
        let [a, b] = mean_lengths(sides, total)?;
        ((a - b).abs() > LIKE_LENGTHS * a.max(b)).then(|| [a, b].map(|mean| format!("{mean:.1}")))
    };
    let ramp =
        |run: &RunResult| if let Pace::Ramp(ramp) = run.facts.pace { Some(ramp) } else { None };
    let number = |value: Option<u64>| value.map_or("none".to_owned(), |value| value.to_string());
    let workload = [
        ("model", setting(|facts| quoted(&facts.model_id), "none")),
        ("backend", setting(|facts| quoted(&facts.backend), "none")),
        ("the number of prompts", both(&|run| run.num_prompts().to_string())),
        ("request rate", setting(|facts| Some(format!("{:?}", facts.pace.rate()?.0)), "inf")),
        ("burstiness", setting(|facts| Some(format!("{:?}", facts.burstiness?)), "inf")),
        ("concurrency", setting(|facts| Some(facts.max_concurrency?.to_string()), "none")),
        ("the ramp's first rate", both(&|run| number(ramp(run).map(|ramp| ramp.start)))),
        ("the ramp's last rate", both(&|run| number(ramp(run).map(|ramp| ramp.end)))),
        ("dataset", own(|run| format!("{:?}", run.facts.dataset))),
        ("seed", own(|run| run.facts.seed.to_string()).filter(|_| a.repeats() + b.repeats() == 2)),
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
    let contrast = |(what, values): (&str, Option<[String; 2]>)| {
        values.filter(|[a, b]| a != b).map(|[a, b]| format!("differ in {what}: {a} against {b}."))
    };
    let mut of_work = Vec::from_iter(workload.into_iter().filter_map(contrast));
    if let [Some(a), Some(b)] = runs.map(|run| Workload::of(&run.facts)) {
        of_work.extend(a.differences(&b).filter_map(|it| contrast((it.name, Some(it.values)))));
    }
    let of_tools = tools.into_iter().filter_map(contrast);
    let of_tools =
        of_tools.map(|it| format!("the measuring tools {it} Part of a change may be theirs."));
    of_work.iter().map(|it| format!("the workloads {it}")).chain(of_tools).collect()
}

fn quoted(name: &str) -> Option<String> {
    (!name.is_empty()).then(|| format!("{name:?}"))
}
