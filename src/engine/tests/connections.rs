//! The pool: connecting, reuse, replays and uploads.

use super::bench::{Bench, address, millis, ms, paced, request, unpaced};
use super::script::Step::{self, Close, Done, Reset, Token, Wait};
use super::script::{Accept, END, Peer, begun, good, good_then, lasting, send, token, whole};
use crate::net::Tunnel;
use crate::record::{FailureKind, Nanos};

fn stale_endings() -> [Step; 3] {
    [Close, Reset, whole("408 Request Timeout", "").remove(0)]
}

#[test]
fn each_slot_keeps_one_connection() {
    let ran = Bench::new(8, |_| good()).run(unpaced(3000));
    assert_eq!((ran.assert_ok(3000).links.len(), ran.replays()), (8, 0));
    assert_eq!(ran.each(|record| record.sending.setup).iter().flatten().count(), 8);
}

#[test]
fn a_stale_connection_is_replayed_outside_the_plain_figures() {
    for ending in stale_endings() {
        let stale = vec![Wait(300), ending];
        let ran = Bench::new(1, move |seen| if seen.is_reuse { stale.clone() } else { good() })
            .run(unpaced(3));
        assert_eq!(ran.assert_ok(3).each(|record| record.sending.replays), [0, 1, 1]);
        assert_eq!(ran.times(|record| record.sending.due), [0, 10, 320]);
        assert_eq!((ran.starts(), ran.ends()), (vec![0, 310, 620], vec![10, 320, 630]));
        assert_eq!(ran.seen[1].bytes, ran.seen[2].bytes);
    }
}

#[test]
fn a_close_that_crosses_the_request_on_the_wire_is_replayed() {
    let far = |bench: &mut Bench| bench.world.latency = ms(20);
    let ran = Bench::new(1, |_| good_then(&[Wait(10), Close])).with(far).run(unpaced(2));
    assert_eq!((ran.assert_ok(2).replays(), ran.seen.len()), (1, 2));
}

#[test]
fn a_close_that_comes_while_idle_costs_no_replay() {
    for ending in stale_endings() {
        let ran = Bench::new(1, move |_| good_then(&[Wait(5), ending.clone()])).run(paced(4, 50));
        assert_eq!((ran.assert_ok(4).replays(), ran.links.len()), (0, 4));
    }
}

#[test]
fn a_connection_that_was_made_ahead_and_sat_idle_is_replayed_too() {
    let first_is_lost = || Bench::new(1, |seen| if seen.nth == 0 { vec![Close] } else { good() });
    assert_eq!(first_is_lost().run(paced(1, 200)).assert_ok(1).replays(), 1);
    let fresh = first_is_lost().with(|bench| bench.ahead = 0).run(unpaced(1));
    fresh.assert_failed(0, FailureKind::Truncated, "before the reply");
}

#[test]
fn a_server_that_always_hangs_up_is_not_replayed_for_ever() {
    let ran = Bench::new(1, |_| vec![Close]).run(unpaced(4));
    assert_eq!((ran.outcomes(), ran.seen.len()), (vec!["truncated".to_owned(); 4], 5));
}

#[test]
fn a_server_that_closes_after_every_reply_soon_costs_no_replays() {
    // The server closes only once the next request has arrived, so that every reuse is a replay.
    for ending in stale_endings() {
        let ran =
            Bench::new(1, move |seen| if seen.is_reuse { vec![ending.clone()] } else { good() })
                .run(unpaced(300));
        // Three replays reveal the server's habit. Reuse is then tried again after 64, 128 and 256
        // replies.
        assert_eq!((ran.assert_ok(300).replays(), ran.stats().gave_up_reuse), (6, true));
        assert_eq!(ran.links.iter().filter(|link| link.resets_on_close).count(), 294);
    }

    let prompt = Bench::new(4, |_| good_then(&[Close])).run(unpaced(100));
    assert_eq!((prompt.assert_ok(100).replays(), prompt.stats().gave_up_reuse), (0, false));
}

#[test]
fn a_connection_is_retired_when_asked_or_unclean() {
    let closing =
        format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 26\r\n\r\n{}", token("a"));
    for (most, reply, connections) in [
        (Some(2), good(), [0, 0, 1, 1]),
        (None, good_then(&[send("surplus")]), [0, 1, 2, 3]),
        (None, vec![send(&closing)], [0, 1, 2, 3]),
    ] {
        let bench = Bench::new(1, move |_| reply.clone());
        let ran = bench.policy(|policy| policy.requests_per_connection = most).run(unpaced(4));
        assert_eq!(
            Vec::from_iter(ran.assert_ok(4).seen.iter().map(|seen| seen.connection)),
            connections
        );
    }
}

#[test]
fn a_body_that_outlasts_its_end_marker_costs_only_the_connection() {
    for (ending, lingered, second_start) in [(Wait(60_000), true, 2000), (Reset, false, 20)] {
        let ran = Bench::new(1, move |_| begun(&[Done, Wait(20), ending.clone()])).run(unpaced(2));
        assert_eq!((ran.assert_ok(2).links.len(), ran.records[0].lingered), (2, lingered));
        assert_eq!((ran.ends()[0], ran.starts()[1]), (0, second_start));
    }
}

#[test]
fn a_reply_that_fills_the_read_buffer_is_read_whole_and_leaves_its_connection_working() {
    let around = "HTTP/1.1 200 OK\r\ncontent-length: 131000\r\n\r\n".len() + token("").len();
    for len in [(128 << 10) - around, (256 << 10) - around, 500_000] {
        let ran = Bench::new(1, move |_| whole("200 OK", &token(&"x".repeat(len)))).run(unpaced(3));
        assert_eq!(ran.assert_ok(3).each(|record| record.reply.answer.as_bytes().len()), [len; 3]);
        assert_eq!(ran.links.len(), 1);
    }
}

#[test]
fn a_slow_connect_is_socket_wait_and_in_no_latency() {
    let bench = Bench::new(1, |_| good()).peers(|_| Accept::After(300).into());
    let ran = bench.with(|bench| bench.ahead = 0).run(unpaced(2));
    let waits = ran.assert_ok(2).each(|r| [r.sending.socket_wait, r.sending.send_lag].map(millis));
    assert_eq!((waits, ran.starts()), (vec![[300, 0], [0, 0]], vec![300, 310]));
    assert_eq!(ran.records[0].sending.setup.map(|setup| millis(setup.connect)), Some(300));
}

#[test]
fn spares_keep_slow_connects_out_of_a_schedule() {
    for (spares, wait) in [(0, 30), (2, 0)] {
        let bench = Bench::new(20, |_| lasting(1000)).peers(|_| Accept::After(30).into());
        let ran =
            bench.with(|bench| (bench.ahead, bench.spares) = (spares, spares)).run(paced(8, 50));
        assert_eq!(ran.assert_ok(8).each(|record| millis(record.sending.socket_wait)), [wait; 8]);
        assert_eq!(ran.links.len(), 8);
    }
}

#[test]
fn the_first_address_that_answers_is_settled_on() {
    let settle = |ports: &[u16]| {
        let (mut engine, control) = Bench::new(1, |_| good())
            .with(|bench| {
                bench.config.route.addresses = ports.iter().copied().map(address).collect();
                let accepts = [Accept::Refuse, Accept::Never, Accept::After(5)];
                bench.world.peers = Box::new(move |_, to| accepts[usize::from(to.port())].into());
            })
            .into_engine();
        engine.settle_address(&control).unwrap().map_err(|failure| failure.message)
    };
    assert_eq!(settle(&[0, 1, 2, 0]), Ok(Some(address(2))));
    assert!(settle(&[0, 1]).is_err_and(|message| message.contains("--connect-timeout")));
}

#[test]
fn a_tunnel_is_part_of_connecting_and_may_be_refused_or_late() {
    let through = |answer: Vec<_>| {
        let server = Bench::new(1, move |seen| if seen.is_reuse { good() } else { answer.clone() });
        let tunnel = Some(Tunnel::new("far:443", None));
        server.with(|bench| (bench.ahead, bench.config.route.tunnel) = (0, tunnel)).run(unpaced(1))
    };
    let opened = through(vec![send("HTTP/1.1 200"), Wait(40), send(" OK\r\n\r\n")]);
    assert_eq!(opened.assert_ok(1).starts(), [40]);
    through(whole("407 No", "")).assert_failed(0, FailureKind::Connect, "status 407");
    through(vec![Close]).assert_failed(0, FailureKind::Connect, "closed the connection");
    through(Vec::new()).assert_failed(0, FailureKind::Connect, "no answer from the proxy");
}

#[test]
fn a_request_is_written_whole_however_little_the_socket_takes() {
    for (window, len) in [(1, 100), (1000, 50_000), (1 << 20, 700_000)] {
        let text: Vec<u8> = (0..len).map(|nth| (nth % 251) as u8).collect();
        let requests = [0, 1, 2].map(|index| request(index, &text));
        let bench = Bench::new(2, |_| good()).peers(move |_| Peer { window, ..Peer::default() });
        let ran = bench.run(requests.into_iter());
        assert!(
            ran.assert_ok(3)
                .seen
                .iter()
                .all(|seen| seen.bytes == request(seen.index, &text).payload.to_vec())
        );
    }
}

#[test]
fn a_slow_reader_holds_up_no_other_request_and_progress_is_not_idleness() {
    let slow = Peer { window: 1000, read_pause: ms(50), ..Peer::default() };
    let ran = Bench::new(2, |_| begun(&[Token, Done, send(END)]))
        .peers(move |nth| if nth == 0 { slow.clone() } else { Peer::default() })
        .policy(|policy| policy.timeouts.idle = Some(ms(80)))
        .run((0..2).map(|index| request(index, &[b'x'; 9500])));
    assert_eq!((ran.assert_ok(2).starts(), ran.ends()), (vec![0, 0], vec![500, 0]));
    assert_eq!(ran.each(|record| record.sending.upload.map(millis)), [Some(450), Some(0)]);
}

#[test]
fn an_answer_before_the_request_is_written_is_heard_whether_or_not_the_server_closes() {
    for ending in [Wait(0), Close, Reset] {
        let opening = [vec![Wait(10)], whole("413 No", "too big"), vec![ending]].concat();
        let peer = Peer { window: 100, read_pause: Nanos::MAX, opening, ..Peer::default() };
        let bench = Bench::new(1, |_| good()).peers(move |_| peer.clone());
        let ran = bench.run((0..2).map(|index| request(index, &[b'x'; 1000])));
        assert_eq!(
            ran.assert_failed(0, FailureKind::Status, "too big").outcomes(),
            ["status 413"; 2]
        );
        assert_eq!(ran.links.len(), 2);
    }
}
