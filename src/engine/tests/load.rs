//! Schedules, durations, conversations and the overlapped warm-up.

use super::bench::{Bench, conversations, heavy, millis, ms, paced, unpaced};
use super::script::{Seen, good, lasting, whole};
use super::world::Incident;
use crate::engine::as_warm_up;
use crate::workload::Request;

fn for_millis(bench: Bench, duration: u64) -> Bench {
    bench.with(|bench| bench.duration = Some(ms(duration)))
}

#[test]
fn a_schedule_is_kept_whatever_the_server_takes_and_however_the_loop_waits() {
    for busy_poll in [false, true] {
        let bench = Bench::new(9, |seen| lasting(20 - seen.index * 5));
        let ran = bench.policy(|policy| policy.busy_poll = busy_poll).run(paced(4, 3));
        assert_eq!(
            (ran.assert_ok(4).starts(), ran.ends()),
            (vec![3, 6, 9, 12], vec![23, 21, 19, 17])
        );
    }
}

#[test]
fn queueing_behind_the_concurrency_limit_is_slot_wait_and_moves_no_due_time() {
    let ran = Bench::new(1, |_| lasting(500)).run(paced(3, 100));
    assert_eq!(ran.assert_ok(3).times(|record| record.sending.due), [100, 200, 300]);
    let waits = ran.each(|record| [record.sending.slot_wait, record.sending.send_lag].map(millis));
    assert_eq!((waits, ran.starts()), (vec![[0, 0], [400, 0], [800, 0]], vec![100, 600, 1100]));
}

#[test]
fn a_stall_is_send_lag_and_the_schedule_does_not_slip() {
    let ran = Bench::new(9, |_| good()).at(150, Incident::Stall(200)).run(paced(4, 100));
    assert_eq!(ran.assert_ok(4).each(|record| millis(record.sending.send_lag)), [0, 150, 50, 0]);
    assert_eq!(ran.starts(), [100, 350, 350, 400]);
}

#[test]
fn a_duration_lets_requests_in_flight_finish() {
    let slow = |slots, duration| for_millis(Bench::new(slots, |_| lasting(1000)), duration);
    assert_eq!(slow(2, 1800).run(unpaced(u64::MAX)).assert_ok(4).ends(), [1000, 1000, 2000, 2000]);
    slow(99, 500).run(paced(99, 25)).assert_ok(20);
    slow(2, 500).run(paced(99, 25)).assert_ok(2);
}

#[test]
fn a_conversation_holds_its_slot_while_it_thinks_and_carries_each_answer_on() {
    let ran = Bench::new(1, |_| good()).run(conversations(2, 400));
    assert_eq!(ran.assert_ok(6).starts(), [0, 410, 820, 830, 1240, 1650]);
    assert_eq!(ran.records[1].sending.due - ran.records[0].end, ms(400));
    assert!(
        String::from_utf8_lossy(&ran.seen[4].bytes).contains(r#""assistant","content":"3 3 ""#)
    );
}

#[test]
fn a_failed_turn_ends_its_conversation_only() {
    let bench = Bench::new(1, |seen| if seen.index == 0 { whole("500 No", "") } else { good() });
    let ran = bench.run(conversations(2, 0));
    assert_eq!(
        ran.each(|record| (record.index, record.unsent_turns)),
        [(0, 2), (3, 0), (4, 0), (5, 0)]
    );
}

#[test]
fn a_conversation_that_would_outlast_the_duration_keeps_its_slot() {
    let ran = for_millis(Bench::new(2, |_| good()), 500).run(conversations(99, 400));
    let turns = ran.assert_ok(4).each(|record| (record.index, record.unsent_turns));
    assert_eq!(turns, [(0, 0), (1, 1), (3, 0), (4, 1)]);
}

fn warm_up_number(seen: &Seen) -> Option<u64> {
    seen.index.checked_sub(as_warm_up(Request::default()).index)
}

fn after_warm_ups(count: u64, measured: u64) -> impl Iterator<Item = Request> {
    let first = as_warm_up(Request::default()).index;
    (first..first + count).map(|index| super::bench::request(index, b"{}")).chain(unpaced(measured))
}

fn overlapping(bench: Bench) -> Bench {
    bench.with(|bench| bench.opens_with_warm_up = true)
}

#[test]
fn a_warm_up_hands_over_its_slots_one_by_one_and_enters_no_figure() {
    let bench =
        Bench::new(3, |seen| lasting(warm_up_number(seen).map_or(700, |nth| 2000 + 200 * nth)));
    let ran = overlapping(bench).at(500, Incident::Stall(300)).run(after_warm_ups(3, 5));
    assert_eq!((ran.assert_ok(5).starts(), ran.seen.len()), (vec![0, 200, 400, 700, 900], 8));
    assert!(ran.stats().longest_stall < ms(2));
}

#[test]
fn a_duration_counts_from_the_first_hand_over() {
    let bench = Bench::new(2, |seen| lasting(warm_up_number(seen).map_or(1000, |_| 2000)));
    let ran = for_millis(overlapping(bench), 1800).run(after_warm_ups(2, 99));
    assert_eq!(ran.assert_ok(4).ends(), [1000, 1000, 2000, 2000]);
}

#[test]
fn a_warm_up_neither_stops_a_run_nor_keeps_a_hopeless_one_going() {
    let run = |fails_warm_ups| {
        let bench = Bench::new(2, move |seen| match warm_up_number(seen) {
            nth if nth.is_some() == fails_warm_ups => {
                [lasting(20)[..1].to_vec(), whole("500 No", "")].concat()
            }
            // This warm-up's tokens arrive after the measured run has begun.
            Some(29) => lasting(100),
            _ => good(),
        });
        overlapping(bench).run(after_warm_ups(30, 40))
    };
    assert_eq!(run(true).assert_ok(40).control.failed_warm_ups().map(|(count, _)| count), Some(30));
    assert!(run(false).control.gave_up_on().is_some());
}

#[test]
fn an_interrupt_in_a_warm_up_leaves_no_record() {
    let bench = overlapping(Bench::new(2, |_| Vec::new())).at(50, Incident::Interrupt);
    let ran = bench.run(after_warm_ups(2, 9));
    assert!(
        ran.records.is_empty() && ran.seen.len() == 2 && ran.control.failed_warm_ups().is_none()
    );
}

#[test]
fn a_fast_target_keeps_its_schedule_beside_a_stuck_one_or_says_that_it_could_not() {
    for (mib, is_starved) in [(1, false), (4, true)] {
        let both = paced(200, 5).zip(heavy(mib, 2)).map(|(light, heavy)| match heavy.tags.target {
            0 => light,
            _ => heavy,
        });
        let bench = Bench::new(4, |_| good()).with(|bench| bench.targets = 2);
        let ran = bench.at(800, Incident::OtherTargetEnds).run(both);
        let lag = ran.assert_ok(100).each(|record| record.sending.send_lag).into_iter().max();
        assert_eq!((lag > Some(ms(1)), ran.stats().held_for_slow_server), (is_starved, is_starved));
    }
}
