//! Which runs have a steady state, on simulated queues. Times are in milliseconds.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::{Gamma, LogNormal};

use super::fixtures::{ms, request, summarise, summarise_with};
use crate::metrics::counts::Counts;
use crate::metrics::facts::Facts;
use crate::metrics::groups::Membership;
use crate::metrics::latency::{NoSteadyState, SteadyStateSearch, Timeline};
use crate::metrics::metric::Metric;
use crate::metrics::request::{CountSource, RequestFigures};
use crate::metrics::rows::{Row, SparseVec};
use crate::metrics::summary::Summary;
use crate::record::{Failure, InSession, Instant, Outcome, Pace, Ramp, Record, Tokens};

fn scheduled(records: impl IntoIterator<Item = Record>) -> Summary {
    summarise_with(Vec::from_iter(records), |facts, _| facts.pace = Pace::Trace)
}

/// A closed loop of one slot and 100 requests. `times` gives each one's TTFT and TPOT.
fn closed_loop(times: impl Fn(u64) -> (u64, u64)) -> Summary {
    let mut start = 0;
    let next = |nth| {
        let (ttft, tpot) = times(nth);
        let record = request(start, [ttft, ttft + tpot], None);
        start += ttft + tpot;
        record
    };
    summarise((0..100).map(next).collect())
}

/// The latency that drifts, and whether it climbs.
fn drift(summary: &Summary) -> Option<(Metric, bool)> {
    assert_ne!(summary.steady.is_some(), summary.no_steady_state.is_some());
    match summary.no_steady_state? {
        NoSteadyState::Latency { metric, from, to } => Some((metric, to > from)),
        other => panic!("{other:?}"),
    }
}

/// Whether random arrivals at a server with four slots get a steady state. Its requests take a second
/// on average. The aggregator is left out, since it takes far longer than the simulation.
fn queue_is_steady(requests: u64, utilisation: f64, burstiness: f64, seed: u64) -> bool {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let gaps = Gamma::new(burstiness, 250.0 / utilisation / burstiness).unwrap();
    let services = LogNormal::from_mean_cv(1000.0, 0.5).unwrap();
    let (mut start, mut free_at) = (0, BinaryHeap::from([Reverse(0); 4]));
    let (mut rows, origin) = (SparseVec::default(), Instant::default());
    for index in 0..requests {
        start += rng.sample::<f64, _>(gaps).round() as u64;
        let service = rng.sample::<f64, _>(services) as u64;
        let wait = free_at.pop().unwrap().0.max(start) - start;
        free_at.push(Reverse(start + wait + service));
        let record = request(start, [wait + service / 10, wait + service], None);
        let figures = RequestFigures::of(&record, (Tokens(2), CountSource::Events), None);
        rows.insert(
            index,
            Row::new(&record, &figures, Membership::of(&record, Default::default())),
        );
    }
    let run = SteadyStateSearch {
        facts: &Facts { pace: Pace::Trace, ..Facts::default() },
        counts: &Counts::default(),
        rows: &rows,
        timeline: &Timeline::new(origin, ms(0)),
        origin,
        sessions: &[],
        first_interrupted: None,
    };
    run.find().is_ok()
}

/// The percentage of `runs` such queues that get no steady state.
fn refusals(runs: u64, requests: u64, utilisation: f64, burstiness: f64) -> u64 {
    let refused = |seed: &u64| !queue_is_steady(requests, utilisation, burstiness, *seed);
    (0..runs).filter(refused).count() as u64 * 100 / runs
}

#[test]
fn stable_queues_keep_their_steady_state_and_overloaded_ones_have_none() {
    assert!(refusals(40, 100, 0.5, 1.0) <= 5);
    assert!(refusals(20, 1000, 0.8, 1.0) <= 5);
    assert!(refusals(20, 1000, 0.7, 0.2) <= 5);
    assert!(refusals(40, 100, 1.5, 1.0) >= 90);
    assert!(refusals(20, 1000, 1.2, 1.0) >= 95);
}

#[test]
#[ignore = "prints the table in docs/figures.md"]
fn steady_state_refusals() {
    for (requests, burstiness) in [(100, 1.0), (100, 0.2), (1000, 1.0), (1000, 0.2)] {
        let row =
            [0.5, 0.8, 0.9, 1.1, 1.2, 1.5].map(|load| refusals(100, requests, load, burstiness));
        println!("{requests} requests, burstiness {burstiness}: {row:?}");
    }
}

#[test]
fn a_latency_that_climbs_falls_or_steps_leaves_no_steady_state() {
    let step = |nth, before, after| if nth < 50 { before } else { after };
    assert_eq!(drift(&closed_loop(|nth| (100 + nth, 10))), Some((Metric::Ttft, true)));
    assert_eq!(drift(&closed_loop(|nth| (30 + nth, 20_000))), Some((Metric::Ttft, true)));
    assert_eq!(drift(&closed_loop(|nth| (200 - nth, 10))), Some((Metric::Ttft, false)));
    assert_eq!(drift(&closed_loop(|nth| (900, 10 + nth / 10))), Some((Metric::Tpot, true)));
    assert_eq!(drift(&closed_loop(|nth| (step(nth, 100, 150), 10))), Some((Metric::Ttft, true)));
    assert_eq!(drift(&closed_loop(|nth| (90, step(nth, 20, 10)))), Some((Metric::Tpot, false)));
    assert_eq!(
        drift(&closed_loop(|nth| (nth.max(70) * 20 - 1300, 10))),
        Some((Metric::Ttft, true))
    );
}

#[test]
fn a_cold_start_a_stall_and_a_small_drift_leave_the_steady_state() {
    assert_eq!(drift(&closed_loop(|nth| (if nth < 4 { 900 } else { 100 }, 10))), None);
    assert_eq!(drift(&closed_loop(|nth| (if nth == 95 { 9000 } else { 100 }, 10))), None);
    assert_eq!(drift(&closed_loop(|nth| (100 + nth / 10, 10))), None);
    assert_eq!(drift(&closed_loop(|nth| (30 + nth / 4, 1500))), None);
    assert_eq!(drift(&closed_loop(|nth| (1 + nth / 50, 50))), None);
}

#[test]
fn an_overload_is_named_even_if_it_leaves_no_window_or_waits_in_the_client() {
    let in_server = (0..200).map(|nth| request(nth * 25, [100 + nth * 75], None));
    assert_eq!(drift(&scheduled(in_server)), Some((Metric::Ttft, true)));
    // Every twelfth request jumps the queue.
    let jumped = (0..120).map(|nth| {
        request(nth * 33 + nth * nth % 30, [if nth % 12 == 7 { 50 } else { 50 + nth * 17 }], None)
    });
    assert_eq!(drift(&scheduled(jumped)), Some((Metric::Ttft, true)));
    let in_client = (0..200).map(|nth| {
        let mut record = request(nth * 100, [100], None);
        record.sending.due = Instant(ms(nth * 50));
        record
    });
    assert_eq!(drift(&scheduled(in_client)), Some((Metric::TtftFromSchedule, true)));
}

#[test]
fn level_latencies_under_a_changing_load_are_no_steady_state() {
    let level = |start| request(start, [50, 100], None);
    let ramp = summarise_with((0..100).map(|nth| level(nth * 100)).collect(), |facts, _| {
        facts.pace = Pace::Ramp(Ramp { is_exponential: false, start: 9, end: 11 });
    });
    assert_eq!(ramp.no_steady_state, Some(NoSteadyState::Ramp));
    let doubling = (0..200).map(|nth| level(nth * 50 + nth.min(100) * 50));
    let failing = (0..200).map(|nth| match nth > 100 && nth % 2 == 0 {
        true => Record {
            outcome: Outcome::Failure(Failure::status(503, String::new())),
            ..level(nth * 50)
        },
        false => level(nth * 50),
    });
    for summary in [scheduled(doubling), scheduled(failing)] {
        assert!(matches!(summary.no_steady_state, Some(NoSteadyState::Rate { .. })));
    }
}

#[test]
fn a_server_that_sheds_ever_more_requests_has_no_steady_state() {
    let reason = |seed, chance_to_fail: fn(f64) -> f64| {
        let (mut rng, mut start) = (Xoshiro256PlusPlus::seed_from_u64(seed), 0);
        let sent = |nth| {
            start += (-50.0 * rng.random::<f64>().ln()) as u64;
            let outcome = match rng.random_bool(chance_to_fail(f64::from(nth) / 200.0)) {
                true => Outcome::Failure(Failure::status(503, String::new())),
                false => Outcome::Success,
            };
            Record { outcome, ..request(start, [50, 100], None) }
        };
        scheduled((0..200).map(sent)).no_steady_state
    };
    for seed in 0..5 {
        assert!(reason(seed, |progress| 0.9 * progress).is_some(), "seed {seed}");
        assert_eq!(reason(seed, |_| 0.3), None, "seed {seed}");
    }
}

#[test]
fn steady_throughputs_are_never_above_what_the_server_completed() {
    // The server ends ten requests a second. Its backlog grows, but too little to be called a drift.
    let growing = scheduled((0..120).map(|nth| request(nth * 95, [4000 + nth * 5], Some(20))));
    // Whole replies come in waves, and the window holds a part of one wave more than it should.
    let waves = (0..40).map(|nth| request(nth / 10 * 1000 + nth % 10 * 2, [1000], Some(20)));
    for steady in [growing.steady, summarise(waves.collect()).steady].map(Option::unwrap) {
        assert!((9.8..10.15).contains(&steady.request_throughput), "{steady:?}");
        assert!((196.0..203.0).contains(&steady.output_throughput), "{steady:?}");
    }
}

#[test]
fn the_window_closes_before_the_requests_that_an_interruption_cut() {
    let sent = |nth: u64| {
        let (start, e2el) = (nth * 100, if nth.is_multiple_of(4) { 3000 } else { 200 });
        let outcome = if start + e2el > 10_000 { Outcome::Interrupted } else { Outcome::Success };
        Record { outcome, ..request(start, [50, e2el.min(10_000 - start)], None) }
    };
    let steady = scheduled((0..100).map(sent)).steady.unwrap();
    assert!(steady.window.end.distance_to(ms(7200)) < ms(5), "{steady:?}");
}

#[test]
fn the_window_closes_when_the_first_slot_runs_out_of_sessions() {
    let session = |sample: u64, steps: u32| {
        (0..steps).map(move |step| {
            let mut record = request(u64::from(step) * 100, [50, 100], None);
            record.tags.sample = sample;
            record.tags.session = Some(InSession { step, steps, ..InSession::default() });
            record
        })
    };
    let steady = summarise(session(0, 30).chain(session(1, 90)).collect()).steady.unwrap();
    assert!((steady.request_throughput - 20.0).abs() < 0.1, "{steady:?}");
}
