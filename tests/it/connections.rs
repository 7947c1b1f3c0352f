//! The pool: reuse, replay, timeouts and limits.

use std::process::Command;

use crate::support::script::{END, HEAD, Server, Step, TOKEN, event, good, good_then, send, whole};
use crate::support::{BINARY, Client, Mock, run};

const IN_TURN: &str = "--num-prompts 4 --max-concurrency 1";

#[test]
fn a_long_run_opens_one_connection_for_each_slot() {
    let ran = run(&Mock::instant("").url, "--num-prompts 20000 --max-concurrency 64");
    ran.assert_counts(20_000, 0);
    assert_eq!(
        (ran.number("tokenwire/connections_opened"), ran.number("tokenwire/replays")),
        (64.0, 0.0)
    );
    assert_eq!(ran.number("max_concurrent_requests"), 64.0);
}

#[test]
fn no_request_is_lost_to_a_server_that_closes_idle_connections() {
    for closing in ["--idle-close-ms 3", "--close-after-reply"] {
        let ran = run(&Mock::instant(closing).url, "--num-prompts 3000 --max-concurrency 50");
        assert!(ran.assert_counts(3000, 0).number("tokenwire/connections_opened") > 50.0);
    }
}

#[test]
fn a_stale_connection_is_replayed_outside_the_plain_figures() {
    let timeout = send("HTTP/1.1 408 Request Timeout\r\ncontent-length: 0\r\n\r\n");
    for ending in [Step::Close, Step::Reset, timeout] {
        let stale = vec![Step::Wait(300), ending];
        let server = Server::start(
            move |seen| if seen.nth_on_connection > 0 { stale.clone() } else { good() },
        );
        let ran =
            run(&server.url, &format!("{IN_TURN} --percentile-metrics ttft,ttft_from_schedule"));
        assert_eq!(ran.assert_counts(4, 0).number("tokenwire/replays"), 3.0);
        assert!(
            ran.number("median_ttft_ms") < 200.0
                && ran.number("median_ttft_from_schedule_ms") > 300.0
        );
        let seen = server.seen();
        assert_eq!((&seen[1].body, &seen[1].headers), (&seen[2].body, &seen[2].headers));
    }
}

#[test]
fn a_connection_that_was_made_ahead_and_sat_idle_is_replayed_too() {
    let server = Server::start(|seen| if seen.nth == 0 { vec![Step::Close] } else { good() });
    let ran = run(&server.url, "--num-prompts 1 --request-rate 5");
    assert_eq!(ran.assert_counts(1, 0).number("tokenwire/replays"), 1.0);
}

#[test]
fn a_loss_after_the_server_may_have_worked_fails_unless_retries_are_asked_for() {
    for loss in [
        vec![send(HEAD), event(TOKEN), Step::Wait(20), Step::Reset],
        vec![Step::Wait(1300), Step::Close],
    ] {
        for (flags, completed, sent) in [("", 3, 4), ("--retries 1", 4, 5)] {
            let loss = loss.clone();
            let server =
                Server::start(move |seen| if seen.nth == 1 { loss.clone() } else { good() });
            let ran = run(&server.url, &format!("{IN_TURN} {flags}"));
            assert_eq!(
                ran.assert_counts(completed, 4 - completed).number("tokenwire/replays"),
                0.0
            );
            assert_eq!(server.seen().len(), sent);
        }
    }
}

#[test]
fn a_server_that_always_hangs_up_is_not_replayed_for_ever() {
    let server = Server::start(|_| vec![Step::Close]);
    run(&server.url, IN_TURN).assert_counts(0, 4).assert_status(1).assert_says("truncated");
    assert!(server.seen().len() <= 8);
}

#[test]
fn a_connection_is_retired_when_asked_or_unclean() {
    for (flags, surplus, connections) in
        [("--requests-per-connection 2", "", [0, 0, 1, 1]), ("", "surplus", [0, 1, 2, 3])]
    {
        let reply =
            vec![send(HEAD), event(TOKEN), event("[DONE]"), send(&format!("{END}{surplus}"))];
        let server = Server::start(move |_| reply.clone());
        run(&server.url, &format!("{IN_TURN} {flags}")).assert_counts(4, 0);
        assert_eq!(
            server.seen().iter().map(|seen| seen.connection).collect::<Vec<_>>(),
            connections
        );
    }
}

#[test]
fn a_body_that_outlasts_its_end_marker_costs_only_the_connection() {
    for ending in [Step::Wait(60_000), Step::Reset] {
        let server = Server::start(move |_| {
            vec![send(HEAD), event(TOKEN), event("[DONE]"), Step::Wait(20), ending.clone()]
        });
        let ran = run(&server.url, "--num-prompts 2 --max-concurrency 1 --percentile-metrics e2el");
        assert!(ran.assert_counts(2, 0).number("p99_e2el_ms") < 1000.0);
        assert_eq!(ran.number("tokenwire/connections_opened"), 2.0);
    }
}

#[test]
fn one_stalled_stream_times_out_and_the_others_succeed() {
    let pings = (0..600).flat_map(|_| [send("3\r\n:\n\n\r\n"), Step::Wait(50)]);
    for (stall, flag) in
        [(vec![Step::Wait(60_000)], "--idle-timeout"), (pings.collect(), "--timeout")]
    {
        let stalled = [vec![send(HEAD), event(TOKEN)], stall].concat();
        let server =
            Server::start(move |seen| if seen.nth == 1 { stalled.clone() } else { good() });
        let ran = run(&server.url, "--num-prompts 3 --idle-timeout 1 --timeout 2");
        ran.assert_counts(2, 1).assert_status(0).assert_says(&format!("; {flag} allows more"));
    }
}

#[test]
fn a_long_prompt_is_uploaded_whole() {
    let server = Server::start(|_| good());
    run(&server.url, "--num-prompts 3 --input-len 1500000 --random-prefix-len 9000")
        .assert_counts(3, 0);
    assert!(server.prompts().iter().all(|prompt| prompt.split(' ').count() == 1_509_000));
}

#[test]
fn a_reply_longer_than_the_read_buffer_is_read_whole_with_its_close() {
    let text = "x".repeat(3 << 20);
    let reply =
        format!("HTTP/1.0 200 OK\r\n\r\ndata: {}\n\ndata: [DONE]\n\n", TOKEN.replace(" a", &text));
    let server = Server::start(move |_| vec![send(&reply), Step::Close]);
    let ran = run(&server.url, IN_TURN);
    assert!(ran.assert_counts(4, 0).list("generated_texts").iter().all(|read| *read == *text));
}

#[test]
fn a_reply_that_exactly_fills_the_read_buffer_leaves_its_connection_working() {
    let padding =
        (128 << 10) - "HTTP/1.1 200 X\r\ncontent-length: 131000\r\n\r\n".len() - TOKEN.len();
    let server = Server::start(move |_| whole(200, &format!("{TOKEN}{}", " ".repeat(padding))));
    run(&server.url, "--num-prompts 200 --max-concurrency 1 --timeout 5").assert_counts(200, 0);
}

#[test]
fn localhost_is_reached_on_whichever_address_listens() {
    let server = Server::start(|_| good_then(&[Step::Close]));
    run(&format!("http://localhost:{}", server.port), IN_TURN).assert_counts(4, 0);
}

#[test]
fn the_file_limit_is_raised_or_the_run_is_refused() {
    let mock = Mock::instant("");
    for (limit, status, words) in
        [("-Sn", 0, "Connections opened:                      100"), ("-n", 1, "ulimit -n")]
    {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &format!("ulimit {limit} 64 && exec \"$0\" \"$@\""), BINARY]);
        let flags = format!("run --base-url {} --num-prompts 200 --max-concurrency 100", mock.url);
        Client::of(shell, &flags).finish().assert_status(status).assert_says(words);
    }
}
