//! Ways in which a server can fail a request, on real sockets. `src/engine/tests` has many more.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use crate::support::script::{HEAD, Server, Step, TOKEN, event, good, send, whole};
use crate::support::{Client, run, serve};

#[test]
fn a_reply_that_is_cut_or_stalls_fails_unless_it_is_retried() {
    for (ending, flags, outcome) in [
        (Step::Reset, "", "truncated"),
        (Step::Close, "", "truncated"),
        (Step::Reset, "--retries 1", "ok"),
        (Step::Wait(60_000), "--timeout 0.2", "timeout"),
    ] {
        let cut = vec![send(HEAD), event(TOKEN), ending];
        let server = Server::start(move |seen| if seen.nth == 0 { cut.clone() } else { good() });
        assert_eq!(run(&server.url, &format!("--num-prompts 1 {flags}")).outcomes(), [outcome]);
    }
}

/// Starts a server that passes each socket to `handle` and then keeps it open. Returns its URL.
fn raw_server(handle: fn(&mut TcpStream)) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    serve(listener, move |_, mut socket| {
        handle(&mut socket);
        std::thread::sleep(Duration::from_secs(60));
        Ok(())
    });
    url
}

const LONG_PROMPTS: &str = "--num-prompts 3 --random-input-len 3000000";

#[test]
fn a_response_during_the_upload_is_read_whether_or_not_the_server_closes() {
    fn refuse(socket: &mut TcpStream) {
        if socket.read_exact(&mut [0; 100]).is_ok() {
            socket.write_all(b"HTTP/1.1 413 No\r\ncontent-length: 7\r\n\r\ntoo big").unwrap();
        }
    }
    fn refuse_and_close(socket: &mut TcpStream) {
        refuse(socket);
        let _ = socket.shutdown(std::net::Shutdown::Both);
    }
    for handle in [refuse, refuse_and_close] {
        let ran = run(&raw_server(handle), &format!("{LONG_PROMPTS} --max-concurrency 1"));
        assert_eq!(ran.assert_says("status 413").assert_says("too big").outcomes(), ["status"; 3]);
    }
}

#[test]
fn throttled_requests_are_counted_separately_and_sent_again_only_with_retries() {
    let busy = || {
        Server::start(|seen| match seen.nth {
            0 => vec![send("HTTP/1.1 429 No\r\nretry-after-ms: 30\r\ncontent-length: 0\r\n\r\n")],
            1 => vec![send("HTTP/1.1 503 No\r\nretry-after-ms: 20\r\ncontent-length: 0\r\n\r\n")],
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
    assert!(retried.number("mean_ttft_from_schedule_ms") - retried.number("mean_ttft_ms") >= 50.0);
}

#[test]
fn a_key_that_comes_back_as_a_finish_reason_reaches_no_file() {
    let reply = r#"{"choices":[{"text":"a","finish_reason":"sk-very-secret"}]}"#;
    let server = Server::start(|_| whole(200, reply));
    let ran = run(&server.url, "--num-prompts 1 --api-key sk-very-secret");
    assert_eq!(ran.assert_counts(1, 0).records()[0]["finish_reason"], "[redacted]");
}

#[test]
fn a_redirect_is_not_followed_so_the_key_reaches_no_other_server() {
    let elsewhere = Server::with_metrics(|_| good());
    let location = format!(
        "HTTP/1.1 307 Go\r\nlocation: {}/v1/completions\r\ncontent-length: 0\r\n\r\n",
        elsewhere.url
    );
    let server = Server::with_metrics(move |_| vec![send(&location)]);
    let ran = run(&server.url, "--num-prompts 2 --api-key sk-very-secret --server-metrics");
    assert_eq!(ran.assert_says("Redirects are not followed").outcomes(), ["status"; 2]);
    Client::new(&format!("run --base-url {} --api-key sk-very-secret", server.url))
        .finish()
        .assert_status(1);
    assert!(elsewhere.seen().is_empty());
}
