//! Runs that end early: by the user, by their own verdict, or by a fault of the machine.

use super::bench::{Bench, conversations, ms, paced, unpaced};
use super::script::Step::{Done, Wait};
use super::script::{Accept, FINISH, Peer, begun, chunk, good, lasting, send, token, whole};
use super::world::Incident;

#[test]
fn what_is_in_flight_is_given_up_unless_its_reply_had_ended() {
    for (incident, why) in [(Incident::Interrupt, "interrupted"), (Incident::Cut, "cut")] {
        let ran = Bench::new(6, |seen| match seen.index {
            0 => begun(&[Wait(5), Done]),
            1 => begun(&[send(&chunk(FINISH))]),
            2 => begun(&[]),
            3 => whole("429 No\r\nretry-after: 9", ""),
            _ => Vec::new(),
        })
        .peers(|nth| if nth == 5 { Accept::Never.into() } else { Peer::default() })
        .policy(|policy| policy.retries = 1)
        .with(|bench| bench.ahead = 5)
        .at(100, incident)
        .run(unpaced(99));
        assert_eq!(ran.outcomes(), ["ok", why, why, why, why, why]);
        assert!(ran.ends()[0] == 5 && ran.ends()[1..].iter().all(|end| (100..=101).contains(end)));
        assert_eq!(ran.each(|record| record.reply.token_events()), [1, 1, 1, 0, 0, 0]);
    }
}

#[test]
fn an_interrupt_is_noticed_with_nothing_in_flight() {
    let ran = Bench::new(1, |_| good()).at(1500, Incident::Interrupt).run(paced(9, 1000));
    assert_eq!(ran.assert_ok(1).seen.len(), 1);
}

#[test]
fn every_turn_of_a_conversation_is_accounted_for_however_the_run_ends() {
    for incident in [Incident::Interrupt, Incident::Cut, Incident::PollFails] {
        // One conversation is between turns, one is streaming, and one has its end marker but not
        // the end of its body.
        let ran = Bench::new(3, |seen| match seen.index {
            0 => good(),
            3 => begun(&[]),
            _ => begun(&[Done]),
        })
        .at(100, incident)
        .run(conversations(9, 400));
        let turns =
            ran.each(|record| (record.index, record.outcome.is_success(), record.unsent_turns));
        assert_eq!(
            turns,
            [(0, true, 0), (1, false, 1), (3, false, 2), (6, true, 2)],
            "{incident:?}"
        );
        assert_eq!(ran.stats.is_none(), matches!(incident, Incident::PollFails));
    }
}

#[test]
fn a_run_whose_first_requests_all_fail_alike_cuts_the_rest() {
    let bench = Bench::new(2, |seen| {
        if seen.index == 20 {
            Vec::new()
        } else {
            [vec![Wait(1 + seen.index)], whole("500 No", "")].concat()
        }
    });
    let ran = bench.run(unpaced(99));
    assert_eq!(ran.outcomes(), [vec!["status 500"; 20], vec!["cut"]].concat());
    assert!(ran.control.gave_up_on().is_some());
}

#[test]
fn a_token_or_a_whole_reply_keeps_such_a_run_going() {
    for good_one in [lasting(1500), [vec![Wait(100)], whole("200 OK", &token("a"))].concat()] {
        let ran = Bench::new(21, move |seen| match seen.index {
            0..20 => [vec![Wait(1000)], whole("503 No", "")].concat(),
            _ => good_one.clone(),
        })
        .with(|bench| bench.world.timer_slack = ms(10))
        .run(unpaced(40));
        assert_eq!(ran.outcomes(), [vec!["status 503"; 20], vec!["ok"; 20]].concat());
    }
}
