//! Endless and huge replies must hit the client's size limits. `ulimit` caps its memory and CPU
//! time, so that a missing limit fails the test.

use std::io::Write;

use crate::support::script::{Server, Step, TOKEN, good, send};
use crate::support::{Client, run};

/// A response head whose body lasts until the connection closes.
const UNFRAMED: &str = "HTTP/1.1 200 OK\r\n\r\n";

fn forever(text: &str) -> Step {
    Step::Forever(text.repeat((1 << 16) / text.len()).into())
}

/// Sends, again and again, a gzip member that holds `text` repeated `times` times.
fn gzip_forever(text: &str, times: usize) -> Step {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.repeat(times).as_bytes()).unwrap();
    Step::Forever(encoder.finish().unwrap())
}

#[test]
fn each_default_limit_fails_one_request_with_its_flag_and_the_run_goes_on() {
    let ping = format!(": {}\n\n", "p".repeat(4000));
    let gzipped = || send("HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\n\r\n");
    for (steps, flag) in [
        (vec![send("HTTP/1.1 200 OK\r\n"), forever("a: b\r\n")], "--max-head-bytes"),
        (vec![send(UNFRAMED), send("data: "), forever("x")], "--max-event-bytes"),
        (vec![send(UNFRAMED), send("{"), forever(" ")], "--max-event-bytes"),
        (vec![send(UNFRAMED), forever(&ping)], "--max-reply-bytes"),
        (vec![send(UNFRAMED), forever(&format!("data: {TOKEN}\n\n"))], "--max-token-events"),
        (vec![gzipped(), gzip_forever(&ping, 1000)], "--max-decompressed-bytes"),
        (vec![gzipped(), gzip_forever("\0", 4 << 20)], "--max-event-bytes"),
        (
            vec![
                send(UNFRAMED),
                send(&format!("data: {{\"a\":{}\n\n", "[".repeat(1 << 20))),
                Step::Wait(60_000),
            ],
            "--max-json-depth",
        ),
    ] {
        let server = Server::start(move |seen| if seen.nth == 0 { steps.clone() } else { good() });
        let client = Client::against(&server.url, "--num-prompts 2 --max-concurrency 1");
        let ran = client.in_shell(r#"ulimit -d 300000; ulimit -t 100; exec "$@""#).finish();
        assert_eq!(ran.assert_says(flag).outcomes(), ["too_large", "ok"]);
    }
}

#[test]
fn an_event_of_millions_of_items_takes_little_memory() {
    for (field, outcome) in [("choices", "malformed"), ("error", "server_error")] {
        let event = format!("data: {{\"{field}\":[{}{{}}]}}\n\n", r#"{"a":1},"#.repeat(2 << 20));
        let server = Server::start(move |_| vec![send(UNFRAMED), send(&event), Step::Close]);
        let ran = Client::against(&server.url, "--num-prompts 1")
            .in_shell(r#"ulimit -d 300000; exec "$@""#)
            .finish();
        assert_eq!(ran.outcomes(), [outcome]);
    }
}

#[test]
fn a_flag_moves_its_limit_and_a_huge_event_in_small_pieces_passes() {
    let deep = format!("{}{}", "[".repeat(200), "]".repeat(200));
    let event =
        format!(r#"data: {{"a":{deep},"choices":[{{"text":"{}"}}]}}"#, "x".repeat(16 << 20));
    let server = Server::start(move |_| {
        let pieces = event.as_bytes().chunks(1000).map(|piece| Step::Send(piece.to_vec()));
        [send(UNFRAMED)]
            .into_iter()
            .chain(pieces)
            .chain([send("\n\ndata: [DONE]\n\n"), Step::Close])
            .collect()
    });
    let passed = run(&server.url, "--num-prompts 1 --max-json-depth 201");
    assert_eq!(
        passed.assert_counts(1, 0).list("generated_texts")[0].as_str().map(str::len),
        Some(16 << 20)
    );
    run(&server.url, "--num-prompts 1 --max-event-bytes 1M")
        .assert_counts(0, 1)
        .assert_says("longer than 1 MiB");
}
