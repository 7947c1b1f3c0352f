//! The connection pool on real sockets. `src/engine/tests` checks its timing on virtual time.

use std::process::Command;

use crate::support::script::{END, HEAD, Server, Step, TOKEN, event, good, good_then, send};
use crate::support::{BINARY, Client, Mock, run};

const ONE_AT_A_TIME: &str = "--num-prompts 4 --max-concurrency 1";

#[test]
fn a_long_run_opens_one_connection_for_each_slot() {
    let ran = run(&Mock::instant("").url, "--num-prompts 3000 --max-concurrency 64");
    ran.assert_counts(3000, 0);
    assert_eq!(
        (ran.number("tokenwire/connections_opened"), ran.number("tokenwire/replays")),
        (64.0, 0.0)
    );
    // Instant replies may end before the other slots have been filled.
    assert!(ran.number("max_concurrent_requests") <= 64.0);
}

#[test]
fn no_request_is_lost_to_a_server_that_closes_idle_connections() {
    for closing in ["--idle-close-ms 3", "--close-after-reply"] {
        let ran = run(&Mock::instant(closing).url, "--num-prompts 3000 --max-concurrency 50");
        assert!(ran.assert_counts(3000, 0).number("tokenwire/connections_opened") > 50.0);
    }
}

#[test]
fn requests_on_stale_connections_are_replayed_until_reuse_is_turned_off() {
    let timeout = send("HTTP/1.1 408 Request Timeout\r\ncontent-length: 0\r\n\r\n");
    for ending in [Step::Close, Step::Reset, timeout] {
        let server = Server::start(move |seen| match seen.nth_on_connection {
            0 => good(),
            _ => vec![ending.clone()],
        });
        let ran = run(&server.url, "--num-prompts 9 --max-concurrency 1");
        assert_eq!(
            ran.assert_counts(9, 0).assert_says("not reused").number("tokenwire/replays"),
            3.0
        );
    }
}

#[test]
fn a_connection_is_retired_at_its_request_limit_or_after_surplus_bytes() {
    for (flags, surplus, places) in
        [("--requests-per-connection 2", "", [0, 1, 0, 1]), ("", "surplus", [0; 4])]
    {
        let reply =
            vec![send(HEAD), event(TOKEN), event("[DONE]"), send(&format!("{END}{surplus}"))];
        let server = Server::start(move |_| reply.clone());
        run(&server.url, &format!("{ONE_AT_A_TIME} {flags}")).assert_counts(4, 0);
        assert_eq!(
            server.seen().iter().map(|seen| seen.nth_on_connection).collect::<Vec<_>>(),
            places
        );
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
    let ran = run(&server.url, ONE_AT_A_TIME);
    assert!(ran.assert_counts(4, 0).list("generated_texts").iter().all(|read| *read == *text));
}

#[test]
fn localhost_is_reached_on_whichever_address_listens() {
    let server = Server::start(|_| good_then(&[Step::Close]));
    run(&format!("http://localhost:{}", server.port), ONE_AT_A_TIME).assert_counts(4, 0);
}

#[test]
fn the_file_limit_is_raised_or_the_run_is_refused() {
    let mock = Mock::instant("");
    for (limit, status, words) in
        [("-Sn", 0, "Connections opened:                      100"), ("-n", 1, "ulimit -n")]
    {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &format!("ulimit {limit} 64 && exec \"$0\" \"$@\""), BINARY]);
        let flags = format!(
            "run --base-url {} --num-prompts 200 --max-concurrency 100 --verbose",
            mock.url
        );
        Client::of(shell, &flags).finish().assert_status(status).assert_says(words);
    }
}
