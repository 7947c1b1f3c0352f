//! What a server can do to a request: losses, refusals and silence, and the retries after them.

use super::bench::{Bench, millis, ms, paced, request, unpaced};
use super::script::Step::{Close, Reset, Send, Wait};
use super::script::{
    Accept, END, FINISH, HEAD, Peer, begun, chunk, good, lasting, send, token, whole,
};
use crate::record::{FailureKind, Nanos};

#[test]
fn a_reset_close_or_stall_at_any_byte_before_the_end_marker_fails() {
    let reply = [HEAD, &chunk(&token("a")), &chunk("[DONE]"), END].concat();
    let (count, finished) = (reply.len(), reply.find("[DONE]").unwrap() + "[DONE]".len());
    for (last, kind) in [(Reset, "truncated"), (Close, "truncated"), (Wait(0), "timeout")] {
        for pause in [0, 20] {
            let (reply, last) = (reply.clone(), last.clone());
            let ran = Bench::new(count, move |seen| {
                vec![Send(reply[..seen.index as usize].into()), Wait(pause), last.clone()]
            })
            .policy(|policy| policy.timeouts.total = ms(300))
            .run(unpaced(count as u64));
            assert_eq!(
                ran.outcomes(),
                [vec![kind; finished], vec!["ok"; count - finished]].concat()
            );
        }
    }
}

#[test]
fn a_loss_after_the_server_may_have_worked_fails_unless_retries_are_asked_for() {
    for loss in [begun(&[Wait(20), Reset]), vec![Wait(1300), Close]] {
        for (retries, second, sent) in [(0, "truncated", 3), (1, "ok", 4)] {
            let loss = loss.clone();
            let bench =
                Bench::new(1, move |seen| if seen.nth == 1 { loss.clone() } else { good() });
            let ran = bench.policy(|policy| policy.retries = retries).run(unpaced(3));
            assert_eq!(ran.outcomes(), ["ok", second, "ok"]);
            assert_eq!((ran.replays(), ran.seen.len()), (0, sent));
        }
    }
}

#[test]
fn a_busy_server_is_asked_again_when_it_says_and_the_slot_is_held_meanwhile() {
    let busy = || {
        Bench::new(1, |seen| match seen.nth {
            0 => whole("429 No\r\nretry-after: 1", ""),
            1 => whole("503 No\r\nretry-after-ms: 250", ""),
            _ => good(),
        })
    };
    assert_eq!(busy().run(unpaced(3)).outcomes(), ["status 429", "status 503", "ok"]);
    let ran = busy().policy(|policy| policy.retries = 2).run(unpaced(2));
    assert_eq!(
        ran.assert_ok(2).each(|r| (r.sending.retries, r.sending.throttled)),
        [(2, 2), (0, 0)]
    );
    assert_eq!((ran.starts(), ran.links.len()), (vec![1250, 1260], 1));
    assert_eq!(ran.each(|record| millis(record.sending.send_lag)), [0, 0]);
}

#[test]
fn retries_back_off_and_end_with_their_count_or_the_timeout() {
    for (total, retries, end) in [(60_000, 4, 1500), (1000, 3, 700)] {
        let bench = Bench::new(1, |_| good()).peers(|_| Accept::Refuse.into());
        let ran = bench
            .policy(|policy| (policy.retries, policy.timeouts.total) = (4, ms(total)))
            .run(unpaced(1));
        ran.assert_failed(0, FailureKind::Connect, "refused");
        assert_eq!((ran.records[0].sending.retries, ran.ends()), (retries, vec![end]));
    }
}

#[test]
fn a_dead_server_or_a_lack_of_files_does_not_make_the_loop_spin() {
    for (accept, kind) in [(Accept::Refuse, "connect"), (Accept::NoFile, "client")] {
        let bench = Bench::new(1, |_| good()).peers(move |_| accept.into());
        let ran = bench.with(|bench| bench.duration = Some(ms(95))).run(unpaced(1000));
        assert_eq!(ran.outcomes(), [kind; 10]);
    }
}

#[test]
fn a_slot_that_backs_off_after_a_failed_connect_holds_up_no_other() {
    let bench = Bench::new(2, |_| lasting(2));
    let ran = bench
        .peers(|nth| if nth == 0 { Accept::Refuse.into() } else { Peer::default() })
        .with(|bench| bench.ahead = 0)
        .run(unpaced(4));
    assert_eq!(ran.outcomes(), ["connect", "ok", "ok", "ok"]);
    assert_eq!(ran.ends(), [0, 2, 4, 6]);
}

#[test]
fn a_restart_costs_only_the_requests_that_met_it() {
    let ran = Bench::new(1, |seen| if seen.nth == 1 { begun(&[Wait(5), Reset]) } else { good() })
        .peers(|nth| if (1..3).contains(&nth) { Accept::Refuse.into() } else { Peer::default() })
        .run(paced(6, 50));
    assert_eq!(ran.outcomes(), ["ok", "truncated", "connect", "connect", "ok", "ok"]);
}

#[test]
fn a_full_accept_queue_fails_the_connections_that_do_not_fit() {
    let ran = Bench::new(4, |_| lasting(5000))
        .peers(|nth| if nth < 2 { Peer::default() } else { Accept::Never.into() })
        .with(|bench| bench.ahead = 0)
        .run(unpaced(4));
    assert_eq!(ran.outcomes(), ["ok", "ok", "connect", "connect"]);
    let unsent =
        &ran.assert_failed(2, FailureKind::Connect, "--connect-timeout").records[2].sending;
    assert!(unsent.start.is_none() && (1000..=1020).contains(&millis(unsent.socket_wait)));
}

#[test]
fn the_timeout_covers_a_connect_and_a_request_that_is_never_read() {
    let deaf = Peer { window: 10, read_pause: Nanos::MAX, ..Peer::default() };
    for peer in [deaf, Accept::Never.into()] {
        let ran = Bench::new(1, |_| good())
            .peers(move |_| peer.clone())
            .policy(|policy| policy.timeouts.total = ms(400))
            .with(|bench| bench.ahead = 0)
            .run([0, 1].map(|index| request(index, &[b'x'; 100])).into_iter());
        assert_eq!(ran.assert_failed(1, FailureKind::Timeout, "; --timeout").ends(), [400, 800]);
    }
}

#[test]
fn one_stalled_stream_times_out_and_the_others_succeed() {
    let pings: Vec<_> = (0..99).flat_map(|_| [send("3\r\n:\n\n\r\n"), Wait(50)]).collect();
    for (stall, flag, end) in [
        (Vec::new(), "; --idle-timeout", 1000),
        (begun(&[]), "; --idle-timeout", 1000),
        (begun(&pings), "; --timeout", 2000),
    ] {
        let ran =
            Bench::new(3, move |seen| if seen.index == 1 { stall.clone() } else { lasting(1900) })
                .policy(|policy| {
                    (policy.timeouts.idle, policy.timeouts.total) = (Some(ms(1000)), ms(2000))
                })
                .run(unpaced(3));
        assert_eq!(
            ran.assert_failed(1, FailureKind::Timeout, flag).outcomes(),
            ["ok", "timeout", "ok"]
        );
        assert!((end..=end + 20).contains(&ran.ends()[1]), "{:?}", ran.ends());
    }
}

#[test]
fn by_default_a_request_may_queue_in_silence_but_a_stream_may_not_fall_silent() {
    let hour = 3_600_000;
    let ran = Bench::new(3, move |seen| match seen.index {
        0 => [vec![Wait(hour)], good()].concat(),
        1 => begun(&[]),
        _ => begun(&[send(&chunk(FINISH))]),
    })
    .policy(|policy| policy.timeouts.total = ms(2 * hour))
    .with(|bench| bench.world.timer_slack = ms(1000))
    .run(unpaced(3));
    assert_eq!(
        ran.assert_failed(1, FailureKind::Timeout, "600 s").outcomes(),
        ["ok", "timeout", "ok"]
    );
    assert_eq!(Vec::from_iter(ran.ends().iter().map(|end| end / 10_000)), [360, 60, 0]);
    assert!(ran.records[2].lingered);
}
