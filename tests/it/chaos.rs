//! The chaos mock logs what it really sent. The client's results must match that log, and the log
//! must match what the HTTP and SSE standards say of the mock's bytes.

use std::io::{Read, Write};

use serde_json::{Value, json};

use crate::properties::models;
use crate::support::{Mock, run};

const FAULTS: &str =
    "--fault status-429:0.03 error-event:0.03 malformed:0.03 truncate:0.03 reset:0.03";

#[test]
fn every_reply_reads_as_the_log_says() {
    for (backend, count) in [
        ("openai", 500),
        ("openai-chat", 500),
        ("anthropic", 100),
        ("openai-responses", 100),
        ("ollama", 100),
        ("tgi", 100),
        ("sglang", 100),
        ("tensorrt-llm", 100),
    ] {
        let mock = Mock::instant(&format!("--chaos 11 --log log {FAULTS}"));
        let ran = run(
            &mock.url,
            &format!(
                "--backend {backend} --num-prompts {count} --max-concurrency 8 --output-len 6 --request-id-prefix="
            ),
        );
        let (log, outcomes) = (mock.log(count), ran.outcomes());
        assert_eq!(log.len(), count);
        for truth in log {
            let index: usize = truth["request_id"].as_str().unwrap().parse().unwrap();
            assert_eq!(
                outcomes[index],
                truth["failure"]["kind"].as_str().unwrap_or("ok"),
                "{backend} {truth}"
            );
            if truth["failure"].is_null() {
                let events = ran.list("itls")[index].as_array().unwrap().len() + 1;
                let read = json!([
                    ran.list("generated_texts")[index],
                    ran.list("output_lens")[index],
                    events
                ]);
                assert_eq!(
                    read,
                    json!([truth["text"], truth["output_tokens"], truth["token_events"]]),
                    "{backend}"
                );
            }
        }
    }
}

#[test]
fn the_chaos_mocks_streams_are_unusual_but_valid() {
    let mock = Mock::instant("--chaos 3 --log log --log-events");
    let body = r#"{"prompt":"a","max_tokens":40,"stream":true}"#;
    let fetch = |_| {
        let mut socket = mock.connect();
        write!(socket, "POST /v1/completions HTTP/1.1\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
        let mut bytes = Vec::new();
        socket.read_to_end(&mut bytes).unwrap();
        let find = |from: usize, text: &str| {
            from + memchr::memmem::find(&bytes[from..], text.as_bytes()).unwrap()
        };
        let (head, rest) = bytes.split_at(find(find(0, "HTTP/1.1 200"), "\r\n\r\n") + 4);
        let mut stream = Vec::new();
        if head.ends_with(b"close\r\n\r\n") {
            return rest.to_vec();
        }
        assert_eq!(models::chunked(rest, &mut stream), models::Chunked::Ended(0));
        stream
    };
    let streams: Vec<_> = (0..100).map(fetch).collect();
    for (stream, truth) in streams.iter().zip(mock.log(100)) {
        let event = |(kind, data): (String, String)| json!({ "event": if kind.is_empty() { "message" } else { &kind }, "data": data });
        assert_eq!(
            models::event_stream(stream).into_iter().map(event).collect::<Value>(),
            truth["events"]
        );
    }
    let all = String::from_utf8(streams.concat()).unwrap();
    for form in ["\r\r", "\r\n\r\n", "\n\n", ": ping", ",\ndata", "obfuscation", "\u{feff}data"] {
        assert!(all.contains(form), "{form:?}");
    }
}

/// Sends one request on a connection of its own, and returns all that came.
fn raw_reply(mock: &Mock, path: &str, version: &str) -> String {
    let body = r#"{"prompt":"a","messages":["a"],"input":"a","max_tokens":4,"stream":true}"#;
    let (mut socket, mut reply) = (mock.connect(), String::new());
    write!(
        socket,
        "POST {path} HTTP/{version}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    socket.read_to_string(&mut reply).unwrap();
    reply
}

#[test]
fn chosen_features_are_the_only_ones_and_stand_in_the_log() {
    let mock = Mock::instant("--chaos-features cr,no-space early-hints --log log");
    let reply = raw_reply(&mock, "/v1/completions", "1.1");
    assert!(reply.starts_with("HTTP/1.1 103") && reply.contains("data:[DONE]\r\r"), "{reply}");
    assert_eq!(mock.log(1)[0]["features"], json!(["early-hints", "cr", "no-space"]));
}

#[test]
fn http_10_gets_neither_chunks_nor_an_interim_response() {
    let reply = raw_reply(&Mock::instant("--chaos-features continue"), "/v1/completions", "1.0");
    assert!(reply.starts_with("HTTP/1.1 200") && !reply.contains("chunked"), "{reply}");
    assert!(reply.contains("\r\n\r\ndata: {") && reply.ends_with("data: [DONE]\n\n"), "{reply}");
}

#[test]
fn faults_keep_the_form_of_their_api() {
    for (fault, path, words) in [
        ("error-event", "/v1/messages", "event: error\ndata: {"),
        ("malformed", "/v1/messages", "event: content_block_delta\ndata: {\"choices"),
        ("error-event", "/v1/responses", "event: error\ndata: {"),
        ("early-end", "/v1/completions", "null}]}\n\n\r\n0\r\n\r\n"),
    ] {
        let reply = raw_reply(&Mock::instant(&format!("--fault {fault}")), path, "1.1");
        assert!(reply.contains(words), "{fault} {path}: {reply}");
    }
    let ran = run(&Mock::instant("--fault early-end").url, "--num-prompts 1");
    assert_eq!(ran.outcomes(), ["truncated"]);
}

#[test]
fn a_hang_up_is_logged() {
    let mock = Mock::start("--ttft-ms 0 --itl-ms 600000 --log log");
    run(&mock.url, "--num-prompts 1 --idle-timeout 0.5");
    let truth = &mock.log(1)[0];
    assert_eq!((&truth["hung_up"], &truth["token_events"]), (&json!(true), &json!(1)));
}
