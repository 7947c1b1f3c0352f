//! Sessions with forks and joins, and requests that are cancelled.

use super::bench::{Bench, millis, ms, opening, request, unpaced};
use super::script::Step::Wait;
use super::script::{good, lasting, whole};
use super::world::Incident;
use crate::protocol::{Message, Text};
use crate::record::{Nanos, Tokens};
use crate::workload::Request;
use crate::workload::sessions::{Cue, Gate, Part, Step};

fn step(gate: Gate) -> Step {
    Step { gate, ..Step::default() }
}

/// A parent, two sub-agents after it, and two more requests of the parent, each joining one of
/// them.
fn fork(first: u64) -> Request {
    let joining = |after, child| step(Gate { joins: vec![child], ..Gate::after(after, ms(500)) });
    let children = [0, 30].map(|delay| step(Gate::after(0, ms(delay))));
    let steps = [vec![Step::default()], children.into(), vec![joining(0, 1), joining(3, 2)]];
    opening(request(first, b"{}"), steps.concat())
}

fn wide(bench: Bench) -> Bench {
    bench.with(|bench| bench.sockets = 3 * bench.slots)
}

#[test]
fn sub_agents_run_in_parallel_in_one_slot_and_a_wait_for_one_replaces_the_pause() {
    let bench =
        wide(Bench::new(1, |seen| lasting([100, 200, 100, 100, 100][seen.index as usize % 5])));
    let ran = bench.run([fork(0), fork(5)].into_iter());
    assert_eq!(ran.assert_ok(10).starts()[..6], [0, 100, 130, 300, 900, 1000]);
}

#[test]
fn a_failure_ends_what_depends_on_it_and_no_more() {
    for (failing, expected) in [
        (0, vec![(0, 4)]),
        (1, vec![(0, 0), (1, 2), (2, 0)]),
        (2, vec![(0, 0), (1, 0), (2, 1), (3, 0)]),
    ] {
        let reply = move |index| if index == failing { whole("500 No", "") } else { good() };
        let ran = wide(Bench::new(1, move |seen| reply(seen.index))).run([fork(0)].into_iter());
        assert_eq!(ran.each(|record| (record.index, record.unsent_turns)), expected);
    }
}

#[test]
fn a_request_may_follow_the_start_of_another() {
    let beside = step(Gate { after: vec![Cue::Start(0)], delay: ms(40), ..Gate::default() });
    let session = opening(request(0, b"{}"), vec![Step::default(), beside]);
    let ran = wide(Bench::new(1, |_| lasting(100))).run([session].into_iter());
    assert_eq!(ran.assert_ok(2).starts(), [0, 40]);
}

#[test]
fn a_sub_agent_without_a_socket_is_late_by_the_clients_doing() {
    let ran = Bench::new(1, |_| lasting(100)).run([fork(0)].into_iter());
    assert_eq!(ran.assert_ok(5).each(|record| millis(record.sending.send_lag))[1..3], [0, 70]);
}

#[test]
fn a_slow_builder_shows_as_send_lag_and_holds_up_no_other_request() {
    let text = Message::Text { role: "user", text: Text::new(&"x".repeat(10_000)) };
    let long = Step { parts: vec![Part::Said(text, Tokens(1)); 20], ..step(Gate::after(0, ms(0))) };
    let steps = vec![Step::default(), long, step(Gate::after(0, ms(1)))];
    let bench = wide(Bench::new(1, |_| lasting(100))).with(|bench| bench.builder_turns = 400);
    let ran = bench.run([opening(request(0, b"{}"), steps)].into_iter());
    let (long, short) = (&ran.assert_ok(3).records[1].sending, &ran.records[2].sending);
    assert!(long.send_lag > ms(5) && short.send_lag < ms(1), "{long:?} {short:?}");
    assert_eq!(long.due + long.send_lag + long.socket_wait, long.start.unwrap());
    assert!(ran.seen.iter().any(|seen| seen.bytes.len() > 200_000));
}

#[test]
fn with_nothing_in_flight_all_timers_jump_together() {
    let pausing = |first, pause| {
        opening(request(first, b"{}"), vec![Step::default(), step(Gate::after(0, ms(pause)))])
    };
    let run = |duration| {
        let bench = Bench::new(2, |_| lasting(100))
            .with(|bench| (bench.longest_idle, bench.duration) = (Some(ms(200)), duration));
        bench.run([pausing(0, 60_000), pausing(2, 60_150)].into_iter())
    };
    assert_eq!(run(None).assert_ok(4).starts(), [0, 300, 0, 450]);
    assert_eq!(run(Some(ms(400))).assert_ok(3).starts(), [0, 300, 0]);
}

#[test]
fn a_session_may_open_with_a_pause() {
    let late = || step(Gate { delay: ms(70), ..Gate::default() });
    let run = |duration| {
        let bench = Bench::new(1, |_| lasting(100)).with(|bench| bench.duration = duration);
        bench.run((0..3).map(move |nth| opening(request(nth, b"{}"), vec![late()])))
    };
    assert_eq!(run(None).assert_ok(3).starts(), [70, 240, 410]);
    assert_eq!(run(Some(ms(200))).assert_ok(1).starts(), [70]);
}

#[test]
fn every_request_of_a_graph_is_accounted_for_whenever_the_run_stops() {
    for at in (5..1000).step_by(45) {
        let bench = wide(Bench::new(2, |_| lasting(100))).at(at, Incident::Interrupt);
        let ran = bench.run([fork(0), fork(5)].into_iter());
        assert_eq!(ran.each(|record| 1 + record.unsent_turns).iter().sum::<u64>(), 10, "{at}");
    }
}

#[test]
fn a_cancelled_request_loses_its_connection_on_time_and_frees_its_slot() {
    let bench = Bench::new(1, |seen| match seen.index {
        0 => [vec![Wait(5000)], good()].concat(),
        1 => lasting(5000),
        _ => lasting(150),
    });
    let cancelled = |request| Request { cancel_after: Some(ms(200)), ..request };
    let ran = bench.run(unpaced(4).map(cancelled));
    assert_eq!(ran.outcomes(), ["cancelled", "cancelled", "ok", "ok"]);
    let took = ran.each(|record| millis(record.end - record.sending.start.unwrap()));
    assert_eq!((took, ran.links.len()), (vec![200, 200, 150, 150], 3));
    assert!(ran.records.iter().all(|record| record.sending.send_lag < Nanos::from_millis(1)));
}
