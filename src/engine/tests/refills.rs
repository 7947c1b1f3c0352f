//! Many replies that reach their output limit together, whose slots are refilled before their endings
//! are parsed.

use super::bench::{Bench, Ran, limited, millis, ms, unpaced};
use super::script::Step::{self, Done, Ending, Token, Wait};
use super::script::{END, FINISH, HEAD, Peer, chunk, send, token};
use super::world::Incident::Stall;
use crate::record::{Nanos, Record};

const STREAMS: usize = 200;

/// Streams of two tokens, and 10 ms later `ending`.
fn crowded(ending: &[Step]) -> Bench {
    let steps = [&[send(HEAD), Wait(10), Token, Wait(10), Token, Wait(10)], ending].concat();
    Bench::new(STREAMS, move |_| steps.clone())
}

/// Sends two requests for each slot, with this output limit.
fn twice(bench: Bench, limit: usize) -> Ran {
    bench.run(limited(limit, unpaced(2 * STREAMS as u64)))
}

#[test]
fn every_slot_is_refilled_before_the_first_record_is_made() {
    for bench in [crowded(&[Ending]), crowded(&[Ending]).with_ring(10_000)] {
        let ran = twice(bench, 3);
        let last_start = ran.assert_ok(2 * STREAMS).each(|it| it.sending.start).into_iter().max();
        assert!(Some(ran.emitted[0]) >= last_start.flatten());
        assert!(ran.emitted[STREAMS - 1] - ran.records[0].end < ms(2));
    }
}

#[test]
fn an_ending_that_is_parsed_later_gives_the_same_record() {
    let (last, done) = (chunk(&token("z")), chunk("[DONE]"));
    for (ending, outcome) in [
        (format!("{last}{done}{END}"), "ok"),
        (format!("{last}{last}{}{END}", chunk(FINISH)), "ok"),
        (format!("{done}{END}"), "ok"),
        (format!("{}{END}", chunk(r#"{"error":{"message":"no"}}"#)), "server error"),
        (format!("{}{END}", chunk("{")), "malformed"),
        (format!("{last}{END}"), "truncated"),
    ] {
        let record = |limit| {
            let bench = crowded(&[send(&ending)]).policy(|policy| policy.retries = 1);
            let ran = bench.run(limited(limit, unpaced(1)));
            assert_eq!(ran.outcomes(), [outcome], "{ending}");
            let Record { reply, outcome, end, sending, .. } = &ran.records[0];
            format!("{reply:?} {outcome:?} {end:?} {sending:?}")
        };
        assert_eq!(record(3), record(99));
    }
}

#[test]
fn bytes_after_an_ending_lose_the_connection_but_not_the_reply() {
    let bench = crowded(&[Ending, send("x")]).with(|bench| (bench.slots, bench.ahead) = (1, 1));
    let ran = bench.with_ring(100).run(limited(3, unpaced(2)));
    assert_eq!(ran.assert_ok(2).each(|record| record.reply.token_events()), [3, 3]);
    assert_eq!((ran.links.len(), ran.replays()), (2, 0));
}

#[test]
fn a_late_loop_peeks_at_endings_and_keeps_every_stamp() {
    let ran = twice(crowded(&[Ending]), 3);
    assert!(ran.assert_ok(2 * STREAMS).peeks > STREAMS / 2 && ran.links.len() == STREAMS);
    for seen in &ran.seen {
        let bursts = &ran.records[seen.index as usize].reply.bursts;
        assert_eq!(Vec::from_iter(bursts.iter().map(|burst| burst.stamp.at)), seen.tokens);
    }
}

#[test]
fn a_socket_that_is_closed_after_a_peek_is_not_reset() {
    for most_requests in [Some(1), None] {
        let bench = crowded(&[Ending]).policy(|it| it.requests_per_connection = most_requests);
        let bench = bench.with(|bench| bench.world.call_time = Nanos::from_micros(5));
        let ran = twice(bench.at(60, Stall(4)), 3);
        assert!(ran.peeks > 0 && !ran.links.iter().any(|link| link.has_unread_bytes()));
    }
}

#[test]
fn a_peek_that_misses_the_end_does_not_hold_back_a_server_that_uses_nagles_algorithm() {
    let waits_for_the_end = |limit| {
        let bench = crowded(&[Token, Done, send(END)])
            .peers(|_| Peer { uses_nagle: true, ..Peer::default() })
            .at(29, Stall(2));
        let ran = bench.run(limited(limit, unpaced(STREAMS as u64)));
        (ran.assert_ok(STREAMS).each(|it| it.end - (ran.origin + ms(31))), ran.peeks)
    };
    let ((waits, peeks), (usual_waits, _)) = (waits_for_the_end(3), waits_for_the_end(99));
    // A peek and a read take twice as long as a read.
    let is_usual = |(wait, usual): (&Nanos, Nanos)| *wait <= usual + usual;
    assert!(peeks > 0 && waits.iter().zip(usual_waits).all(is_usual), "{waits:?}");
}

#[test]
fn a_loop_that_is_never_idle_still_makes_its_records_in_time() {
    // A turn takes longer than the gap between two tokens of the other streams.
    let long = std::iter::repeat_n([Wait(1), Token], 100).flatten();
    let long = Vec::from_iter([send(HEAD)].into_iter().chain(long).chain([Ending]));
    let bench = Bench::new(20, move |seen| match seen.index {
        0 => vec![send(HEAD), Token, Wait(20), Ending],
        _ => long.clone(),
    });
    let bench = bench.with(|bench| bench.world.call_time = Nanos::from_micros(100));
    let ran = bench.run(limited(2, unpaced(20)));
    let waited = millis(ran.emitted[0] - ran.assert_ok(20).records[0].end);
    assert!((10..20).contains(&waited), "{waited}");
}
