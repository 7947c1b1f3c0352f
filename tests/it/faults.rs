//! What a server can do to a request. Each request must be accounted for exactly once.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use crate::support::script::{Server, Step, bytes_of, good, send};
use crate::support::{Client, Mock, run, unused_port};

/// Request N gets the first N bytes of a good reply, and then `last`. The whole reply comes first.
fn cut_at_every_byte(last: Step, flags: &str, kind: &str) {
    let reply = bytes_of(&good());
    let (count, finished) =
        (reply.len(), memchr::memmem::find(&reply, b"[DONE]").unwrap() + "[DONE]".len());
    let server = Server::start(move |seen| {
        let index: usize = seen.headers["x-request-id"].parse().unwrap();
        vec![Step::Send(reply[..count - 1 - index].to_vec()), Step::Wait(20), last.clone()]
    });
    let flags = format!(
        "--num-prompts {count} --request-id-prefix= --max-concurrency 60 --requests-per-connection 1 {flags}"
    );
    let mut outcomes = run(&server.url, &flags).outcomes();
    outcomes.reverse();
    assert!(outcomes[..finished].iter().all(|outcome| outcome == kind), "{outcomes:?}");
    assert!(outcomes[finished..].iter().all(|outcome| outcome == "ok"), "{outcomes:?}");
}

#[test]
fn a_reset_at_any_byte_before_the_end_marker_fails() {
    cut_at_every_byte(Step::Reset, "", "truncated");
}

#[test]
fn a_close_at_any_byte_before_the_end_marker_fails() {
    cut_at_every_byte(Step::Close, "", "truncated");
}

#[test]
fn a_stall_at_any_byte_before_the_end_marker_times_out() {
    cut_at_every_byte(Step::Wait(60_000), "--timeout 3", "timeout");
}

/// Hands each connection to `serve`, and then keeps it open.
fn raw_server(serve: fn(&mut TcpStream)) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            std::thread::spawn(move || {
                serve(&mut socket);
                std::thread::sleep(Duration::from_secs(60));
            });
        }
    });
    url
}

const LONG_PROMPTS: &str = "--num-prompts 3 --random-input-len 3000000";

#[test]
fn a_server_that_never_reads_runs_into_the_timeout() {
    let ran = run(&raw_server(|_| ()), &format!("{LONG_PROMPTS} --timeout 1"));
    assert_eq!(ran.assert_says("--timeout").outcomes(), ["timeout"; 3]);
}

#[test]
fn an_answer_before_the_request_is_written_is_heard_whether_or_not_the_server_closes() {
    fn refuse(socket: &mut TcpStream) {
        if socket.read_exact(&mut [0; 100]).is_ok() {
            socket.write_all(b"HTTP/1.1 413 No\r\ncontent-length: 7\r\n\r\ntoo big").unwrap();
        }
    }
    fn refuse_and_close(socket: &mut TcpStream) {
        refuse(socket);
        let _ = socket.shutdown(std::net::Shutdown::Both);
    }
    for serve in [refuse, refuse_and_close] {
        let ran = run(&raw_server(serve), &format!("{LONG_PROMPTS} --max-concurrency 1"));
        assert_eq!(ran.assert_says("status 413").assert_says("too big").outcomes(), ["status"; 3]);
    }
}

#[test]
fn a_restart_costs_only_the_requests_that_met_it() {
    let flags = format!("--port {} --ttft-ms 100", unused_port());
    let first = Mock::start(&flags);
    let running =
        Client::against(&first.url, "--num-prompts 200 --request-rate 40 --burstiness inf").start();
    running.await_records(5);
    drop(first);
    running.await_records(30);
    let _second = Mock::start(&flags);
    let outcomes = running.finish().outcomes();
    assert_eq!((outcomes.len(), outcomes[0].as_str(), outcomes[199].as_str()), (200, "ok", "ok"));
    assert!(
        outcomes.contains(&"connect".to_owned())
            && outcomes.iter().all(|kind| ["ok", "connect", "truncated"].contains(&kind.as_str()))
    );
}

#[test]
fn a_full_accept_queue_fails_the_connections_that_do_not_fit() {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    socket.listen(1).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap().as_socket().unwrap());
    let ran = run(&url, "--num-prompts 12 --connect-timeout 0.5 --timeout 2");
    let outcomes = ran.assert_says("--connect-timeout").outcomes();
    assert!(
        outcomes.len() == 12 && outcomes.iter().all(|kind| kind == "connect" || kind == "timeout")
    );
}

#[test]
fn a_busy_server_is_counted_apart_and_asked_again_only_with_retries() {
    let busy = || {
        Server::start(|seen| match seen.nth {
            0 => vec![send("HTTP/1.1 429 No\r\nretry-after: 1\r\ncontent-length: 0\r\n\r\n")],
            1 => vec![send("HTTP/1.1 503 No\r\nretry-after-ms: 200\r\ncontent-length: 0\r\n\r\n")],
            _ => good(),
        })
    };
    let refused = run(&busy().url, "--num-prompts 3 --max-concurrency 1");
    assert_eq!(refused.assert_counts(1, 2).number("tokenwire/throttled"), 2.0);
    let retried = run(&busy().url, "--num-prompts 1 --retries 2");
    assert_eq!(
        ["throttled", "retries", "connections_opened"]
            .map(|key| retried.assert_counts(1, 0).number(&format!("tokenwire/{key}"))),
        [2.0, 2.0, 1.0]
    );
    assert!(
        retried.number("mean_ttft_from_schedule_ms") - retried.number("mean_ttft_ms") >= 1200.0
    );
}

#[test]
fn a_server_that_closes_after_every_reply_soon_costs_no_replays() {
    // It closes only once the next request has come, so that every reuse is a replay.
    let server =
        Server::start(|seen| if seen.nth_on_connection == 0 { good() } else { vec![Step::Close] });
    let ran = run(&server.url, "--num-prompts 300 --max-concurrency 2");
    assert!(ran.assert_counts(300, 0).assert_says("not reused").number("tokenwire/replays") < 15.0);
}

#[test]
fn a_key_that_comes_back_as_a_finish_reason_reaches_no_file() {
    let reply = r#"{"choices":[{"text":"a","finish_reason":"sk-very-secret"}]}"#;
    let server = Server::start(|_| crate::support::script::whole(200, reply));
    let ran = run(&server.url, "--num-prompts 1 --api-key sk-very-secret");
    assert_eq!(ran.assert_counts(1, 0).records()[0]["finish_reason"], "[redacted]");
}

#[test]
fn a_redirect_is_not_followed_so_the_key_stays() {
    let elsewhere = Server::start(|_| good());
    let location = format!(
        "HTTP/1.1 307 Go\r\nlocation: {}/v1/completions\r\ncontent-length: 0\r\n\r\n",
        elsewhere.url
    );
    let server = Server::start(move |_| vec![send(&location)]);
    let ran = run(&server.url, "--num-prompts 2 --api-key sk-very-secret --server-metrics");
    assert_eq!(ran.assert_says("Redirects are not followed").outcomes(), ["status"; 2]);
    Client::new(&format!("run --base-url {} --api-key sk-very-secret", server.url))
        .finish()
        .assert_status(1);
    assert!(elsewhere.seen().is_empty());
}
