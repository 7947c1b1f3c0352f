//! The simulation against hand-worked cases. `tests/it/predicting.rs` fits models to running servers.

use super::model::{Admission, Costs, Model, Policy};
use super::simulation::{Traffic, simulate};
use crate::record::{Lengths, Nanos, Tokens};
use crate::run::Turn;
use crate::workload::{Cue, Gate};

fn turn(input: u64, output: u64) -> Turn {
    Turn { lengths: Lengths { input: Tokens(input), output: Tokens(output) }, ..Turn::default() }
}

/// The milliseconds at which each request starts, gets its first token, and ends. A step takes 10 ms,
/// and a prefilled token 0.1 ms.
fn times(policy: Policy, samples: &[Vec<Turn>], due_ms: &[u64]) -> Vec<[u64; 3]> {
    let costs = Costs { constant: 10.0, per_prefilled_token: 0.1, ..Costs::default() };
    let due_times = &Vec::from_iter(due_ms.iter().copied().map(Nanos::from_millis));
    let traffic =
        Traffic { samples, count: Some(samples.len() as u64), due_times, ..Traffic::default() };
    let run = simulate(&Model { costs, policy }, traffic).unwrap();
    let millis = |time: Nanos| time.as_millis_f64().round() as u64;
    run.requests.iter().map(|it| [it.start, it.first, it.last].map(millis)).collect()
}

#[test]
fn each_policy_gives_a_joining_request_its_own_times() {
    let (plain, both) = (Policy::default(), [vec![turn(100, 6)], vec![turn(300, 2)]]);
    for (policy, expected) in [
        (plain, [[0, 20, 100], [25, 70, 80]]),
        (Policy { token_budget: Some(Tokens(100)), ..plain }, [[0, 20, 100], [25, 90, 100]]),
        (Policy { has_prefill_steps: true, ..plain }, [[0, 10, 90], [25, 60, 70]]),
        (Policy { slots: Some(1), ..plain }, [[0, 20, 70], [25, 110, 120]]),
        (Policy { kv_tokens: Some(Tokens(350)), ..plain }, [[0, 20, 70], [25, 110, 120]]),
        (Policy { admission: Admission::Every(3), ..plain }, [[0, 20, 100], [25, 90, 100]]),
    ] {
        assert_eq!(times(policy, &both, &[0, 25]), expected, "{policy:?}");
    }
}

#[test]
fn a_preempted_request_is_computed_again_once_there_is_room() {
    let policy = Policy { kv_tokens: Some(Tokens(205)), ..Policy::default() };
    let both = [vec![turn(100, 5)], vec![turn(100, 5)]];
    assert_eq!(times(policy, &both, &[0, 0]), [[0, 30, 70], [0, 30, 110]]);
}

#[test]
fn a_prefix_cache_spares_only_the_repeated_tokens() {
    let repeating = [vec![Turn { repeated: Tokens(900), ..turn(1000, 1) }]];
    let first = |has_prefix_cache| {
        times(Policy { has_prefix_cache, ..Policy::default() }, &repeating, &[])[0][1]
    };
    assert_eq!([first(Some(true)), first(Some(false))], [20, 110]);
}

#[test]
fn a_sessions_turns_wait_for_their_cues_and_for_its_sub_agents() {
    let gated = |output, gate| Turn { gate, ..turn(100, output) };
    let sub_agent =
        Gate { after: vec![Cue::Start(0)], delay: Nanos::from_millis(100), ..Gate::default() };
    let joining = Gate { joins: vec![1], ..Gate::after(0, Nanos::from_millis(5)) };
    let session = [vec![
        turn(100, 1),
        gated(3, sub_agent),
        gated(1, joining),
        gated(1, Gate::after(2, Nanos::from_millis(40))),
    ]];
    let expected = [[0, 20, 20], [100, 120, 140], [140, 160, 160], [200, 220, 220]];
    assert_eq!(times(Policy::default(), &session, &[]), expected);
}

#[test]
fn a_closed_loop_sends_until_its_duration_is_over() {
    let model = Model { costs: Costs { constant: 10.0, ..Costs::default() }, ..Model::default() };
    let (samples, duration) = (&[vec![turn(1, 10)]], Some(Nanos::from_millis(950)));
    let run =
        simulate(&model, Traffic { samples, concurrency: Some(1), duration, ..Traffic::default() });
    assert_eq!(run.unwrap().requests.len(), 10);
}
