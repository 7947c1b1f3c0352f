//! Comparisons of repeats, of several loads, and of runs whose tokens were held back.

use super::super::change::ChangeVerdict::{self, Better, NoClearChange, Unknown, Worse};
use super::super::matching::match_loads;
use super::super::point::Point;
use super::super::{Comparison, Side};
use super::{run, steady};
use crate::analysis::as_flags;
use crate::analysis::study_file::StoredPoint;
use crate::metrics::{Estimate, Figure, RunResult, Total};

/// A result of 100 requests with 101 output tokens each, which has these figures but no samples.
fn summary(figures: &[(&str, f64)]) -> RunResult {
    let mut run = RunResult::default();
    run.summary.counts.completed = 100;
    let all = figures.iter().chain(&[("total_output_tokens", 10_100.0)]);
    run.summary.figures = all.map(|(name, it)| (Figure::named(name).unwrap(), Some(*it))).collect();
    run
}

fn repeats(tpots: &[f64]) -> Side {
    tpots.iter().map(|tpot| summary(&[("tpot.mean", *tpot)])).collect()
}

fn point(sides: [Side; 2], limit: &str) -> Point {
    Comparison::of(sides, &[limit.parse().unwrap()]).unwrap().points.remove(0)
}

fn verdict(point: &Point, name: &str) -> ChangeVerdict {
    point.changes.iter().find(|it| Some(it.figure) == Figure::named(name)).unwrap().verdict()
}

/// The numbers of failed, undecided and kept limits.
fn gate(point: &Point) -> [usize; 3] {
    [point.gate.failures.len(), point.gate.undecided.len(), point.gate.kept.len()]
}

#[test]
fn the_spread_between_repeats_decides_the_verdict_and_the_gate() {
    let (calm, noisy) = ([10.0, 10.02, 9.98, 10.01], [10.0, 11.0, 9.0, 10.5]);
    for (runs, factor, expected) in [
        (&calm[..], 1.0, (NoClearChange, [0, 0, 1])),
        (&calm, 1.03, (Worse, [0, 0, 1])),
        (&calm, 1.08, (Worse, [1, 0, 0])),
        (&calm, 0.9, (Better, [0, 0, 1])),
        (&noisy, 1.0, (NoClearChange, [0, 1, 0])),
        (&noisy, 1.08, (NoClearChange, [0, 1, 0])),
        (&[10.0, 10.3], 2.0, (Worse, [1, 0, 0])),
    ] {
        let changed = Vec::from_iter(runs.iter().map(|it| it * factor));
        let found = point([repeats(runs), repeats(&changed)], "tpot.mean:5%");
        assert_eq!((verdict(&found, "tpot.mean"), gate(&found)), expected, "{runs:?} × {factor}");
    }
}

#[test]
fn a_sweeps_row_gives_the_interval_that_its_repeats_give() {
    let (runs, figure) = ([10.0, 10.4, 9.9], Figure::named("tpot.mean").unwrap());
    let Estimate { value, low, high } = Estimate::of_repeats(&runs).unwrap();
    let mut row = Side::default();
    let (result, intervals) = (summary(&[("tpot.mean", value)]), vec![(figure, [low, high])]);
    row.push_stored(StoredPoint { result, intervals, repeats: 3, ..StoredPoint::default() });
    let [of_row, of_runs] = [row, repeats(&runs)].map(|side| {
        point([side, repeats(&[12.0, 12.1])], "tpot.mean:5%").changes[0].interval.unwrap().low
    });
    assert!((of_row - of_runs).abs() < 1e-9, "{of_row} {of_runs}");
}

#[test]
fn one_run_a_side_leaves_a_small_change_undecided_and_calls_a_large_one() {
    let single = |seconds| Side::from_iter([run(&steady(500, seconds), 0, &[])]);
    for (seconds, expected) in [(1.1, (NoClearChange, [0, 1, 0])), (1.3, (Worse, [1, 0, 0]))] {
        let found = point([single(1.0), single(seconds)], "e2el.mean:5%");
        assert_eq!((verdict(&found, "e2el.mean"), gate(&found)), expected);
    }
    // Without samples there is no interval, so the change alone decides the gate.
    for (tpot, expected) in
        [(10.2, (Unknown, [0, 0, 1])), (11.0, (Unknown, [1, 0, 0])), (25.0, (Worse, [1, 0, 0]))]
    {
        let found = point([repeats(&[10.0]), repeats(&[tpot])], "tpot.mean:5%");
        assert_eq!((verdict(&found, "tpot.mean"), gate(&found)), expected);
    }
}

#[test]
fn tokens_that_are_only_held_back_make_neither_side_faster() {
    let side = |ttft: f64, tpot: f64| {
        let run = |it: f64| summary(&[("ttft.mean", ttft * it), ("tpot.mean", tpot * it)]);
        Side::from_iter([0.999, 1.0, 1.001].map(run))
    };
    let tpot_of = |sides| verdict(&point(sides, "ttft.mean:5%"), "tpot.mean");
    assert_eq!(tpot_of([side(50.0, 10.0), side(550.0, 5.0)]), Unknown);
    assert_eq!(tpot_of([side(550.0, 5.0), side(50.0, 10.0)]), Unknown);
    assert_eq!(tpot_of([side(50.0, 10.0), side(100.0, 5.0)]), Better);
    assert_eq!(gate(&point([side(50.0, 10.0), side(550.0, 5.0)], "tpot.mean:5%")), [0, 1, 0]);
}

#[test]
fn replies_that_are_shorter_by_as_much_as_the_change_make_neither_side_faster() {
    let side = |seconds: f64, tokens: f64| {
        let totals = [(Total::OutputTokens, tokens * 100.0)];
        let with_mean = |factor: f64| run(&steady(100, seconds * factor), 0, &totals);
        Side::from_iter([0.999, 1.0, 1.001].map(with_mean))
    };
    let e2el_of = |sides| verdict(&point(sides, "e2el.mean:50%"), "e2el.mean");
    assert_eq!(e2el_of([side(1.0, 100.0), side(0.95, 95.0)]), Unknown);
    assert_eq!(e2el_of([side(0.95, 95.0), side(1.0, 100.0)]), Unknown);
    assert_eq!(e2el_of([side(1.0, 100.0), side(0.95, 99.0)]), Better);
}

#[test]
fn runs_are_matched_by_their_load_and_lengths_whatever_their_order_and_model() {
    let stored = |model: &str, (slots, input): (usize, f64)| {
        let mut result = summary(&[("total_input_tokens", input * 100.0)]);
        (result.facts.max_concurrency, result.facts.model_id) = (Some(slots), model.to_owned());
        StoredPoint { result, ..StoredPoint::default() }
    };
    let a =
        [(1, 100.0), (8, 100.0), (1, 104.0), (8, 1000.0), (64, 100.0)].map(|it| stored("x", it));
    let b = [(8, 990.0), (8, 101.0), (1, 100.0)].map(|it| stored("y", it));
    let matched = match_loads([a.into(), b.into()]);
    let described = |(load, sides): &(Vec<_>, [Side; 2])| {
        let input = sides[1].mean_length(Total::InputTokens).unwrap();
        format!("{}: {} and {input}", as_flags(load), sides[0].repeats())
    };
    assert_eq!(
        Vec::from_iter(matched.common.iter().map(described)),
        [
            "--max-concurrency 1 --input-len 100: 2 and 100",
            "--max-concurrency 8 --input-len 100: 1 and 101",
            "--max-concurrency 8 --input-len 1000: 1 and 990",
        ]
    );
    assert_eq!(matched.unmatched.map(|loads| loads.len()), [1, 0]);
}
