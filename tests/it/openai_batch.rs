//! The `openai_batch` dataset, which replays a user's own requests from a file in the format of
//! OpenAI's Batch API.

use serde_json::{Value, json};

use crate::support::script::{Seen, Server, good};
use crate::support::{Client, Mock, Ran};

const CHAT: &str = "/v1/chat/completions";

/// Runs a batch file whose `rows` are each an endpoint and a body.
fn run_batch(url: &str, rows: &[(&str, Value)], flags: &str) -> Ran {
    let client = Client::new(&format!(
        "run --base-url {url} --dataset-name openai_batch --dataset-path log.jsonl \
         --max-concurrency 1 --save-result --result-filename result.json --records records.jsonl {flags}"
    ));
    let line = |(url, body): &(&str, Value)| {
        json!({"custom_id": "x", "method": "POST", "url": url, "body": body}).to_string() + "\n"
    };
    let log: String = rows.iter().map(line).collect();
    std::fs::write(client.folder.path().join("log.jsonl"), log).unwrap();
    client.finish()
}

/// Runs `rows` against a new server. Returns the requests that it received, and the run.
fn sent(rows: &[(&str, Value)], flags: &str) -> (Vec<Seen>, Ran) {
    let server = Server::start(|_| good());
    let ran = run_batch(&server.url, rows, flags);
    (server.seen(), ran)
}

/// Adds the fields of `more` to `body`, and replaces those that it already has.
fn merge(mut body: Value, more: Value) -> Value {
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    body
}

fn chat(more: Value) -> Value {
    merge(json!({"model": "theirs", "messages": [{"role": "user", "content": "a"}]}), more)
}

#[test]
fn each_row_is_sent_once_in_order_and_unchanged_apart_from_streaming() {
    let bodies = [
        chat(json!({"max_completion_tokens": 2, "temperature": 0.3, "stop": "x", "stream": false})),
        chat(json!({"model": "other", "tools": [], "stream_options": {"include_usage": false}})),
    ];
    let (seen, ran) = sent(&bodies.clone().map(|body| (CHAT, body)), "");
    let streamed = json!({"stream": true, "stream_options": {"include_usage": true}});
    let got: Vec<_> = seen.iter().map(|seen| (seen.line.as_str(), seen.body.clone())).collect();
    assert_eq!(
        got,
        bodies.map(|body| ("POST /v1/chat/completions", merge(body, streamed.clone())))
    );
    assert_eq!(ran.assert_counts(2, 0).number("num_prompts"), 2.0);
    assert_eq!([&ran.result["backend"], &ran.result["model_id"]], ["openai-chat", "theirs"]);
    ran.assert_says("up to 2 of output or no limit");
    assert!(!ran.stdout.contains("past their limit") && !ran.stdout.contains("stopped early"));
}

#[test]
fn flags_replace_the_model_the_limit_and_streaming() {
    let own = json!({"max_completion_tokens": 2, "stream": true, "stream_options": {}});
    let rows = [(CHAT, chat(own)), (CHAT, chat(json!({})))];
    let (seen, _) = sent(&rows, "--model mine --output-len 7 --non-streaming");
    let expected = |limit: &str| chat(json!({"model": "mine", limit: 7, "stream": false}));
    assert_eq!(seen[0].body, expected("max_completion_tokens"));
    assert_eq!(seen[1].body, expected("max_tokens"));
}

#[test]
fn no_default_field_is_added_to_a_row() {
    for (url, body, added) in [
        ("/v1/completions", json!({"model": "m", "prompt": [5, 6]}), 2),
        ("/v1/responses", json!({"model": "m", "input": "a"}), 1),
        ("/v1/embeddings", json!({"model": "m", "input": ["a", "b"]}), 0),
    ] {
        let (seen, _) = sent(&[(url, body.clone())], "");
        assert_eq!(seen[0].line, format!("POST {url}"));
        assert_eq!(merge(seen[0].body.clone(), body), seen[0].body);
        assert_eq!(seen[0].body.as_object().unwrap().len(), 2 + added, "{}", seen[0].body);
    }
}

#[test]
fn every_endpoint_is_measured_after_a_warm_up() {
    let mock = Mock::instant("");
    let said = json!([{"role": "user", "content": [{"type": "input_text", "text": "a b c"}]}]);
    for (url, body) in [
        ("/v1/completions", json!({"prompt": [5, 6, 7], "max_tokens": 2})),
        ("/v1/responses", json!({"input": said})),
        ("/v1/embeddings", json!({"input": [[1], [2, 3]]})),
    ] {
        let ran =
            run_batch(&mock.url, &[(url, body)], "--num-warmups 1 --ready-check-timeout-sec 30");
        assert_eq!(ran.assert_counts(1, 0).number("total_input_tokens"), 3.0, "{url}");
        assert_eq!(ran.records()[0]["sequences"], 1 + u8::from(url.ends_with("embeddings")));
    }
}

#[test]
fn fresh_text_puts_a_prefix_before_text_and_before_token_ids() {
    let rows =
        [json!("a"), json!([9])].map(|it| ("/v1/completions", json!({"model": "m", "prompt": it})));
    let (seen, _) = sent(&rows, "--fresh-text --text-seed 17");
    assert_eq!(seen[0].body["prompt"], "11\na");
    assert_eq!(seen[1].body["prompt"], json!([17, 0, 0, 0, 0, 0, 0, 0, 9]));
}

#[test]
fn a_row_that_cannot_be_sent_is_named_before_any_request() {
    let good = (CHAT, chat(json!({})));
    for (second, flags, words) in [
        (("/v1/embeddings", json!({"input": "a"})), "", "line 2: the row is for /v1/embeddings"),
        (("/v1/moderations", json!({})), "", "line 2: \"url\" is \"/v1/moderations\". Give one of"),
        ((CHAT, json!({"messages": []})), "", "line 2: the body has no usable \"messages\""),
        ((CHAT, chat(json!({"max_tokens": "9"}))), "", "line 2: the body's \"max_tokens\""),
        ((CHAT, json!([])), "", "line 2: \"body\" is []"),
        (good.clone(), "--backend openai-responses", "line 1: the row is for /v1/chat/completions"),
        (good.clone(), "--endpoint /v1/embeddings", "line 1: the row is for /v1/chat/completions"),
    ] {
        let (seen, ran) = sent(&[good.clone(), second], flags);
        ran.assert_status(1).assert_says(&format!("log.jsonl, {words}"));
        assert!(seen.is_empty());
    }
    sent(&[("/v1/images", json!({}))], "").1.assert_status(1).assert_says("log.jsonl, line 1");
    sent(&[good], "--backend vllm --endpoint /x/chat/completions").1.assert_counts(1, 0);
}
