//! Tests that the flags of the batching mock reach its replies and its metrics page.

use std::io::{Read, Write};

use serde_json::json;

use crate::support::{Mock, run};

/// Sends one request on a connection of its own, and returns the whole response.
fn ask(mock: &Mock, line: &str, body: &str) -> String {
    let (mut socket, mut response) = (mock.connect(), String::new());
    let head = format!("{line} HTTP/1.1\r\nconnection: close\r\ncontent-length: {}", body.len());
    socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
    socket.read_to_string(&mut response).unwrap();
    response
}

/// Adds up a metric over all replicas.
fn total(page: &str, name: &str) -> f64 {
    let lines = page.lines().filter(|line| line.starts_with(&format!("vllm:{name}{{")));
    lines.map(|line| line.split_once(' ').unwrap().1.parse::<f64>().unwrap()).sum()
}

#[test]
fn replicas_take_requests_by_their_weights_and_name_themselves() {
    let mock = Mock::start("--step-ms 1:3,2");
    for (streams, replica) in [(true, 0), (false, 0), (true, 1), (false, 0)] {
        let body = json!({"model": "mock", "prompt": "a b", "max_tokens": 2, "stream": streams});
        let response = ask(&mock, "POST /v1/completions", &body.to_string());
        assert!(response.contains(&format!("\r\nx-upstream: replica-{replica}\r\n")), "{response}");
    }
    assert!(ask(&mock, "GET /metrics", "").starts_with("HTTP/1.1 404"));
}

#[test]
fn a_stream_interval_sends_the_first_and_the_last_token_at_once() {
    let mock = Mock::start("--step-ms 1 --stream-interval 4 --separate-prefill --log log");
    run(&mock.url, "--num-prompts 1 --input-len 4 --output-len 10").assert_counts(1, 0);
    let reply = mock.log(1).pop().unwrap();
    assert_eq!((&reply["token_events"], &reply["output_tokens"]), (&json!(4), &json!(10)));
}

#[test]
fn no_token_is_lost_to_preemption_or_merging_and_the_metrics_count_them() {
    let flags = "--step-ms 10,10 --kv-tokens 70 --write-ms 15 --merge-tokens --metrics";
    let mock = Mock::start(flags);
    let ran = run(&mock.url, "--num-prompts 8 --input-len 4 --output-len 60");
    assert_eq!(ran.assert_counts(8, 0).number("total_output_tokens"), 480.0);
    let page = ask(&mock, "GET /metrics", "");
    assert_eq!(total(&page, "generation_tokens_total"), 480.0, "{page}");
    assert_eq!(total(&page, "request_success_total"), 8.0, "{page}");
    assert!(total(&page, "num_preemptions_total") > 0.0, "{page}");
}
