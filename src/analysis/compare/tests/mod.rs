//! Comparisons of simulated runs.

mod several_runs;

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};
use rand_distr::{Exp1, StandardNormal};

use super::change::{Change, ChangeVerdict};
use super::gate::GateFailure;
use super::methods::Method;
use super::unequal_work::UnequalWork;
use super::{Comparison, Side, Tolerance};
use crate::metrics::{Columns, Figure, RunResult, Stop, Total};
use crate::record::Nanos;

fn change(name: &str, runs: &[RunResult; 2]) -> Change {
    let sides = runs.clone().map(|run| Side::from_iter([run]));
    Method::of(&sides).change(Figure::named(name).unwrap(), 1).unwrap()
}

/// A closed loop with these latencies, in seconds.
fn run(latencies: &[f64], failed: u64, totals: &[(Total, f64)]) -> RunResult {
    let mut run = RunResult::default();
    let completed = latencies.len() as u64;
    (run.summary.counts.completed, run.summary.counts.failed) = (completed, failed);
    let counts = [(Total::Completed, completed as f64), (Total::Failed, failed as f64)];
    run.summary.figures = counts
        .iter()
        .chain(totals)
        .map(|(total, value)| (Figure::Total(*total), Some(*value)))
        .collect();
    let e2els = latencies.iter().copied().map(Nanos::from_secs_f64).collect();
    Columns { e2els, ..Columns::default() }.add_to(&mut run.summary);
    run
}

fn steady(count: u32, seconds: f64) -> Vec<f64> {
    (0..count).map(|nth| seconds * (1.0 + f64::from(nth * 37 % 101) / 500.0)).collect()
}

/// The verdict on the last of `names`, and the gate's failures with 5% allowed for each.
fn gate(runs: [RunResult; 2], names: &[&str]) -> (Option<ChangeVerdict>, Vec<GateFailure>) {
    let tolerance = |name: &&str| Tolerance { figure: Figure::named(name).unwrap(), share: 0.05 };
    let tolerances: Vec<_> = names.iter().map(tolerance).collect();
    let sides = runs.map(|run| Side::from_iter([run]));
    let found = Comparison::of(sides, &tolerances).unwrap().points.remove(0);
    let last = found.changes.iter().find(|it| it.figure == tolerances[names.len() - 1].figure);
    (last.map(Change::verdict), found.gate.failures)
}

#[test]
fn too_few_samples_give_no_verdict_and_excuse_nothing() {
    for (count, name, verdict) in [
        (2, "e2el.p99", ChangeVerdict::Unknown),
        (9, "e2el.mean", ChangeVerdict::Unknown),
        (9, "e2el.median", ChangeVerdict::Unknown),
        (99, "e2el.p99", ChangeVerdict::Unknown),
        (99, "e2el.p1", ChangeVerdict::Unknown),
        (500, "e2el.p99.9", ChangeVerdict::Unknown),
        (500, "e2el.p100", ChangeVerdict::Unknown),
        (10, "e2el.mean", ChangeVerdict::Worse),
        (100, "e2el.p99", ChangeVerdict::Worse),
    ] {
        let (found, gate_failures) =
            gate([run(&steady(2000, 1.0), 0, &[]), run(&steady(count, 1.8), 0, &[])], &[name]);
        assert_eq!((found, gate_failures.len()), (Some(verdict), 1), "{name} of {count}");
    }
}

#[test]
fn no_interval_is_wide_enough_to_excuse_a_tenfold_slowdown() {
    let wild = [steady(9, 1.0), vec![100.0]].concat();
    let (verdict, gate_failures) =
        gate([run(&steady(1000, 1.0), 0, &[]), run(&wild, 0, &[])], &["e2el.mean"]);
    assert_eq!((verdict, gate_failures.len()), (Some(ChangeVerdict::Unknown), 1));
}

#[test]
fn a_run_that_is_fast_because_it_failed_does_not_pass() {
    let passes = |[a, b]: [u32; 2], names: &[&str]| {
        let runs = [(a, 2.0), (b, 1.0)]
            .map(|(failed, seconds)| run(&steady(1000 - failed, seconds), failed.into(), &[]));
        gate(runs, names).1.is_empty()
    };
    for (failures, is_passed) in [
        ([0, 0], true),
        ([0, 1], true),
        ([0, 10], false),
        ([50, 60], true),
        ([50, 120], false),
        ([200, 0], true),
    ] {
        assert_eq!(passes(failures, &["e2el.p99"]), is_passed, "{failures:?}");
    }
    assert!(!passes([0, 2], &["e2el.p99.9"]) && passes([0, 2], &["e2el.p99.9", "completed"]));
    // A tolerance for the counts excuses only as many failures as it allows.
    for names in [&["e2el.mean", "completed"][..], &["completed"]] {
        assert!(!passes([0, 70], names), "{names:?}");
    }
    assert!(!passes([0, 2], &["e2el.p99.9", "failed"]));
}

#[test]
fn a_run_that_ended_early_or_did_less_work_is_not_better() {
    let with = |seconds, input: f64, output: f64| {
        run(
            &steady(100, seconds),
            0,
            &[(Total::InputTokens, input * 100.0), (Total::OutputTokens, output * 100.0)],
        )
    };
    let against = |b| gate([with(2.0, 50.0, 50.0), b], &["e2el.mean"]);
    assert_eq!(against(with(1.0, 50.0, 48.0)), (Some(ChangeVerdict::Better), Vec::new()));
    for (b, unequal) in [
        (with(1.0, 50.0, 25.0), UnequalWork::ShorterOutputs([50.0, 25.0])),
        (with(1.0, 25.0, 50.0), UnequalWork::ShorterInputs([50.0, 25.0])),
        (
            RunResult { stop: Some(Stop::Interrupted), ..with(1.0, 50.0, 50.0) },
            UnequalWork::EndedEarly,
        ),
    ] {
        assert_eq!(
            against(b),
            (Some(ChangeVerdict::Unknown), vec![GateFailure::UnequalWork(unequal)])
        );
    }
    assert_eq!(against(run(&[], 100, &[])), (None, vec![GateFailure::NoSuccess { side: 1 }]));
}

/// Latencies that drift together, as those of one batch do.
fn drifting(rng: &mut Rng) -> Vec<f64> {
    let mut level: f64 = rng.sample(StandardNormal);
    let mut next = || {
        level = 0.9 * level + 0.19_f64.sqrt() * rng.sample::<f64, _>(StandardNormal);
        0.1 * (0.1 * level).exp()
    };
    (0..1000).map(|_| next()).collect()
}

/// Times in an M/M/1 queue at 70% load: skewed, and strongly correlated.
fn queueing(rng: &mut Rng) -> Vec<f64> {
    let mut stay = 0.0_f64;
    let mut next = || {
        stay = (stay - rng.sample::<f64, _>(Exp1) / 0.7).max(0.0) + rng.sample::<f64, _>(Exp1);
        stay
    };
    (0..1000).map(|_| next()).collect()
}

/// The share of pairs of runs in which each figure is called changed.
fn alarms(latencies: fn(&mut Rng) -> Vec<f64>, shift: f64) -> [f64; 3] {
    const PAIRS: u32 = 300;
    let (mut rng, mut alarms) = (Rng::seed_from_u64(5), [0.0; 3]);
    for _ in 0..PAIRS {
        let sides = [1.0, shift].map(|factor| {
            let latencies: Vec<_> =
                latencies(&mut rng).iter().map(|seconds| seconds * factor).collect();
            run(&latencies, 0, &[])
        });
        for (name, alarms) in ["e2el.mean", "e2el.median", "e2el.p99"].into_iter().zip(&mut alarms)
        {
            let change = change(name, &sides);
            *alarms +=
                f64::from(change.verdict() != ChangeVerdict::NoClearChange) / f64::from(PAIRS);
        }
    }
    println!("mean, median, P99: {alarms:.3?}");
    alarms
}

#[test]
fn like_runs_seldom_raise_an_alarm_though_their_requests_are_correlated() {
    for model in [drifting, queueing] {
        assert!(alarms(model, 1.0).iter().all(|share| *share <= 0.05));
    }
}

#[test]
fn one_run_a_side_finds_a_shift_of_a_quarter_but_not_of_a_tenth() {
    assert!(alarms(drifting, 1.1).iter().all(|share| *share < 0.05));
    let [mean, median, _] = alarms(drifting, 1.25);
    assert!(mean > 0.9 && median > 0.9);
}

#[test]
fn a_queue_that_grows_alike_in_both_runs_is_no_noise() {
    let sides = [0.7, 1.0].map(|pace: f64| {
        let latencies: Vec<_> = (0..500).map(|nth| pace * f64::from(1 + nth / 16)).collect();
        run(&latencies, 0, &[(Total::OutputThroughput, pace.recip())])
    });
    for name in ["e2el.mean", "e2el.median", "e2el.p99", "output_throughput"] {
        assert!(change(name, &sides).is_real == Some(true), "{name}");
    }
}

#[test]
fn failures_that_fall_by_chance_change_nothing() {
    let verdicts = |failures: [u32; 2]| {
        let sides = failures.map(|failed| {
            let completed = 300 - failed;
            run(
                &vec![1.0; completed as usize],
                failed.into(),
                &[(Total::RequestThroughput, completed.into())],
            )
        });
        ["failed", "request_throughput"].map(|name| change(name, &sides).verdict())
    };
    assert_eq!(
        [verdicts([98, 77]), verdicts([0, 60])],
        [[ChangeVerdict::NoClearChange; 2], [ChangeVerdict::Worse; 2]]
    );
}
