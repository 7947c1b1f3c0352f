//! The packet clock, lost segments, stalled uploads, and how often the loop polls.

use super::bench::{Bench, Ran, millis, ms, request, unpaced};
use super::script::Step::{Done, Lose, Repeat, Token, Wait};
use super::script::{END, HEAD, Peer, chunk, good, send, token};
use super::stamps::{bursts, streaming};
use super::world::Incident::{Stall, StallAfterReadings};
use crate::record::Nanos;
use crate::workload::Request;

fn each_at(times: &[u64]) -> Vec<(u64, u32, u64)> {
    times.iter().map(|at| (*at, 1, 0)).collect()
}

#[test]
fn packets_keep_the_time_of_each_token_through_a_stall() {
    let ran = streaming(5, 100).with_ring(100).at(150, Stall(900)).run(unpaced(1));
    assert_eq!(bursts(ran.assert_ok(1)), each_at(&[100, 200, 300, 400, 500]));
    assert_eq!((ran.ends(), ran.records[0].network.missed_reads), (vec![600], 0));
}

#[test]
fn a_stall_may_fall_between_any_two_readings_of_the_clocks() {
    for readings in 0..40 {
        let bench = streaming(5, 100).with_ring(100).at(199, StallAfterReadings(readings, 250));
        let ran = bench.run(unpaced(1));
        assert_eq!(bursts(ran.assert_ok(1)), each_at(&[100, 200, 300, 400, 500]), "{readings}");
    }
}

#[test]
fn tokens_that_a_full_ring_missed_have_the_sockets_stamp_and_later_ones_their_own_again() {
    let ran = streaming(7, 100).with_ring(2).at(150, Stall(470)).run(unpaced(1));
    let got = bursts(ran.assert_ok(1));
    assert_eq!(got[..3], each_at(&[100, 200, 300]));
    assert!(matches!(got[3..], [(600, 3, 300..), (700, 1, 0)]), "{got:?}");
    assert_eq!(ran.records[0].network.missed_reads, 1);
}

/// Tokens at 100, 200, 300 and 1,000 ms, of which the second is lost until 890.
fn lossy() -> Bench {
    let early = [Wait(100), Token, Wait(100), Lose(690), Token, Wait(100), Token];
    Bench::new(1, move |_| {
        [&[send(HEAD)], &early[..], &[Wait(700), Token, Wait(1), Done, send(END)]].concat()
    })
}

#[test]
fn tokens_behind_a_lost_segment_come_with_its_second_copy() {
    for bench in [lossy(), lossy().with_ring(100), lossy().with_ring(100).at(50, Stall(2000))] {
        let ran = bench.run(unpaced(1));
        let got = bursts(ran.assert_ok(1));
        assert!(matches!(got[..], [(100, 1, 0), (890, 2, 0..=1), (1000, 1, 0)]), "{got:?}");
        assert_eq!(ran.records[0].network.out_of_order, 1);
    }
}

#[test]
fn a_copy_that_comes_during_a_stall_is_in_doubt_only_if_tcp_lacks_a_segment() {
    let needless = [Token, Wait(10), Repeat, Wait(90)];
    let needed = [Lose(10), Token, Wait(50), Wait(50)];
    for (middle, expected) in [(needless, (100, 1, 0)), (needed, (110, 1, 10))] {
        let end = [Token, Wait(1), Done, send(END)];
        let steps = [&[send(HEAD), Wait(100)], &middle[..], &end[..]].concat();
        let bench = Bench::new(1, move |_| steps.clone())
            .peers(|_| Peer { is_lost_here: true, ..Peer::default() });
        let ran = bench.with_ring(100).at(50, Stall(900)).run(unpaced(1));
        assert_eq!(bursts(ran.assert_ok(1)), [expected, (200, 1, 0)]);
    }
}

#[test]
fn a_loss_during_a_stall_leaves_socket_stamps_uncertain() {
    let ran = lossy().at(150, Stall(800)).run(unpaced(1));
    assert!(matches!(bursts(&ran)[1], (950, 2, 800..=801)), "{:?}", bursts(&ran));
    assert_eq!(ran.records[0].reply.bursts[1].uncertain_events(), 2);
}

/// An upload in ten windows, each of which the server takes `pause` milliseconds to read.
fn uploading(pause: u64, stall: u64) -> Ran {
    let peer = move |_| Peer { window: 10_000, read_pause: ms(pause), ..Peer::default() };
    let bench = Bench::new(1, |_| good()).peers(peer).at(15, Stall(stall));
    bench.run([request(0, &[b'x'; 95_000])].into_iter())
}

#[test]
fn a_stall_in_an_upload_counts_for_as_long_as_the_connection_had_nothing_to_send() {
    for (pause, stall, lag) in [(10, 0, 0), (10, 300, 295), (400, 300, 0)] {
        let (sending, unstalled) =
            (uploading(pause, stall).records[0].sending, uploading(pause, 0));
        let added = sending.upload.unwrap() - unstalled.records[0].sending.upload.unwrap();
        assert_eq!((millis(sending.upload_lag), millis(added)), (lag, lag), "{pause} {stall}");
    }
}

#[test]
fn each_request_has_its_connections_round_trip() {
    let ran = Bench::new(1, |_| good()).with(|bench| bench.world.latency = ms(4)).run(unpaced(2));
    assert_eq!(ran.each(|record| record.network.round_trip), [Some(ms(8)); 2]);
}

#[test]
fn the_loop_polls_slowly_once_tokens_have_long_come_alone_and_calls_that_no_stall() {
    let [short, long] = [300, 1300].map(|tokens| streaming(tokens, 5).run(unpaced(1)));
    assert!(long.polls - short.polls <= 1100, "{} {}", long.polls, short.polls);
    assert!(long.stats().longest_stall < Nanos::from_micros(1100));
    assert!(long.records[0].reply.bursts.iter().all(|burst| burst.uncertain_events() == 0));
}

#[test]
fn a_stall_during_slow_polling_is_still_seen_and_bounded() {
    let ran = streaming(400, 5).at(1502, Stall(100)).run(unpaced(1));
    assert!((90..=103).contains(&millis(ran.stats().longest_stall)));
    assert!(matches!(bursts(&ran)[300], (1600, 20, 98..=106)), "{:?}", bursts(&ran)[300]);
}

#[test]
fn a_server_that_sends_tokens_in_pairs_is_watched_closely() {
    let pairs = std::iter::repeat_n([Wait(7), Token, Token], 400).flatten();
    let steps = Vec::from_iter([send(HEAD)].into_iter().chain(pairs).chain([Done, send(END)]));
    let ran = Bench::new(1, move |_| steps.clone()).run(unpaced(1));
    assert!(bursts(&ran).iter().all(|(_, events, slack)| *events == 2 && *slack <= 1));
}

#[test]
fn tokens_that_a_full_window_kept_at_the_server_are_uncertain_on_either_clock() {
    for (ring, latency) in [(0, 0), (1000, 0), (1000, 2)] {
        let mut bench = streaming(60, 10)
            .peers(|_| Peer { receive_window: 800, ..Peer::default() })
            .with(|bench| bench.world.latency += ms(latency))
            .at(55, Stall(450));
        if ring > 0 {
            bench = bench.with_ring(ring);
        }
        let ran = bench.run(unpaced(1));
        let all = &ran.assert_ok(1).records[0].reply.bursts;
        let events = all.iter().flat_map(|it| std::iter::repeat_n(it, it.events as usize));
        for (burst, sent) in events.zip((1..).map(|nth| 10 * nth + 2 * latency)) {
            let at = millis(burst.stamp.at - ran.origin);
            let earliest = at - millis(burst.first_slack());
            assert!((earliest..=at).contains(&sent), "{sent}: {:?}", bursts(&ran));
            assert!(sent < 520 || earliest == at, "{sent}: {:?}", bursts(&ran));
        }
    }
}

#[test]
fn a_blocked_upload_keeps_the_loop_from_polling_slowly() {
    let peer = |_| Peer { window: 10_000, read_pause: ms(9), ..Peer::default() };
    let bench = Bench::new(1, |_| good()).peers(peer).with_ring(100);
    let ran = bench.run([request(0, &[b'x'; 95_000])].into_iter());
    assert!(ran.assert_ok(1).polls > 150, "{}", ran.polls);
}

#[test]
fn a_connect_that_was_sent_again_is_no_retransmission_of_a_request() {
    let bench = Bench::new(1, |_| good()).peers(|_| Peer { lost_openings: 2, ..Peer::default() });
    assert_eq!(bench.run(unpaced(1)).records[0].network.resent, 0);
}

#[test]
fn with_a_ring_many_streams_are_read_in_few_turns_and_lose_no_time() {
    let run = |ring| {
        let stream = std::iter::repeat_n([Wait(20), Token], 20).flatten();
        let steps = Vec::from_iter([send(HEAD)].into_iter().chain(stream).chain([Done, send(END)]));
        let due = |index| Some(Nanos::from_micros(50 * index));
        let requests = unpaced(400).map(move |it| Request { due_after: due(it.index), ..it });
        Bench::new(400, move |_| steps.clone()).with_ring(ring).run(requests)
    };
    let (sockets, packets) = (run(0), run(10_000));
    assert!(packets.polls < sockets.polls / 2, "{} of {}", packets.polls, sockets.polls);
    for (record, seen) in packets.assert_ok(400).records.iter().zip(&packets.seen) {
        assert_eq!(Vec::from_iter(record.reply.bursts.iter().map(|it| it.stamp.at)), seen.tokens);
        assert!(record.sending.start.unwrap() - record.sending.due < Nanos::from_micros(100));
    }
}

#[test]
fn tokens_that_piled_up_behind_an_unread_segment_get_a_bound_that_reaches_back_to_it() {
    // Under Nagle's algorithm, the tokens due at 120 and 140 ms wait for the acknowledgement of the fifth.
    let steps = |_: &_| {
        let tokens = std::iter::repeat_n([Wait(20), Token], 5).flatten();
        let pile = send(&chunk(&token("0 ")).repeat(2));
        let rest = [Wait(45), pile, Wait(20), Token, Done, send(END)];
        [send(HEAD)].into_iter().chain(tokens).chain(rest).collect()
    };
    for (stall, bound) in [(0, 0), (70, 45)] {
        let bench = Bench::new(1, steps).with_ring(100).at(90, Stall(stall));
        let ran = bench.run(unpaced(1));
        let bursts = &ran.assert_ok(1).records[0].reply.bursts;
        let bounds = Vec::from_iter(bursts.iter().map(|burst| burst.stamp.slack));
        assert_eq!(bounds, [0, 0, 0, 0, 0, bound, 0].map(ms));
    }
}
