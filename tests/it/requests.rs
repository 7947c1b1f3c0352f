//! The requests that given flags produce.

use serde_json::{Value, json};

use crate::support::script::{Seen, Server, good, whole};
use crate::support::{Client, run};

/// The first request of a run whose base URL ends in `path`.
fn first_request(path: &str, flags: &str) -> Seen {
    let server = Server::start(|_| good());
    let client =
        Client::against(&format!("{}{path}", server.url), &format!("--num-prompts 1 {flags}"));
    client.with(|command| command.env("OPENAI_API_KEY", "from-env")).finish().assert_counts(1, 0);
    server.seen().remove(0)
}

#[test]
fn the_endpoint_follows_the_backend_and_the_body_the_endpoint() {
    for (path, flags, line, key) in [
        ("", "--backend vllm", "POST /v1/completions", "prompt"),
        ("/v1", "--backend openai-chat", "POST /v1/chat/completions", "messages"),
        ("/v1/", "--endpoint /v1/chat/completions", "POST /v1/chat/completions", "messages"),
        ("", "--backend sglang-oai", "POST /v1/completions", "prompt"),
        ("", "--endpoint-type openai-comp", "POST /v1/completions", "prompt"),
        ("", "--backend sglang-oai-chat", "POST /v1/chat/completions", "messages"),
        ("", "--endpoint_type vllm-chat", "POST /v1/chat/completions", "messages"),
        ("/v1/chat/completions", "", "POST /v1/chat/completions", "messages"),
    ] {
        let seen = first_request(path, flags);
        assert!(seen.line == line && seen.body.get(key).is_some(), "{seen:?}");
    }
}

#[test]
fn the_default_chat_body_has_max_tokens_and_openai_gets_only_its_own_fields() {
    let keys = |flags| {
        let body = first_request("", &format!("--backend openai-chat {flags}")).body;
        body.as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ")
    };
    assert_eq!(keys(""), "model messages max_tokens stream stream_options ignore_eos");
    assert_eq!(
        keys("--header Host=api.openai.com"),
        "model messages max_completion_tokens stream stream_options"
    );
    assert_eq!(
        keys("--no-ignore-eos --max-tokens-field max_completion_tokens --non-streaming"),
        "model messages max_completion_tokens stream"
    );
}

#[test]
fn flags_are_read_as_vllm_reads_them() {
    let seen = first_request(
        "",
        r#"--served_model_name sent --temp=0.5 --top-k -1 --output-len 3 --output-len 7 --trust-remote-code
           --extra_body {"top_k":9} --extra-body.a.b 1 --header X-A=b=c x-d=e --request-id-prefix id-"#,
    );
    let fields =
        ["model", "temperature", "top_k", "max_tokens", "a"].map(|key| seen.body[key].clone());
    assert_eq!(json!(fields), json!(["sent", 0.5, 9, 7, {"b": 1}]));
    let headers =
        ["x-a", "x-d", "x-request-id", "authorization"].map(|name| seen.headers[name].as_str());
    assert_eq!(headers, ["b=c", "e", "id-0", "Bearer from-env"]);
    assert_eq!(first_request("", "--api-key given").headers["authorization"], "Bearer given");
}

#[test]
fn sglangs_names_for_flags_are_accepted() {
    assert_eq!(first_request("", "--disable-ignore-eos").body.get("ignore_eos"), None);
    assert!(first_request("", "--warmup-requests 1").headers["x-request-id"].contains("warmup"));
}

#[test]
fn an_output_file_gains_one_whole_line_for_each_run() {
    let server = Server::start(|_| good());
    let first = run(&server.url, "--num-prompts 1 --output-file all.jsonl");
    first.assert_counts(1, 0);
    let again = |words: &str| {
        first.then(&format!("{words} --base-url {} --model m --input-len 8", server.url))
    };
    again("run --num-prompts 2 --append-result --result-filename all.jsonl").assert_status(0);
    again("sweep --num-prompts 3,4 --output-file all.jsonl").assert_status(0);
    again("run --output-file all.jsonl --records all.jsonl").assert_status(2);
    let text = first.text("all.jsonl");
    let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines.iter().map(|line| &line["completed"]).collect::<Vec<_>>(), [1, 2, 3, 4]);
    assert!(text.ends_with("}\n") && lines[0] == first.result);
}

#[test]
fn a_word_after_the_url_is_a_server_only_if_it_looks_like_one() {
    for (words, status) in [
        ("--base-url first http://second", 0),
        ("--base-url first:1 second:2/v1 127.0.0.2 [::1]", 0),
        ("--base-url http://first results.json", 2),
        ("--base-url http://first out/results.json", 2),
        ("--base-url http://first http://second llama3:8b", 2),
        ("--base-url http://first 100", 2),
        ("--base-url http://first ttft:200", 2),
        ("--ip-list first:1,second:2 results.json", 2),
    ] {
        let ran = Client::new(&format!("run --dry-run --num-prompts 4 {words}")).finish();
        assert_eq!(ran.assert_status(status).stderr.contains("no other flag"), status == 2);
    }
}

#[test]
fn a_url_alone_is_enough() {
    let models = r#"{"data":[{"id":"alias","root":"/models/real"}]}"#;
    let server =
        Server::start(
            |seen| if seen.line == "GET /v1/models" { whole(200, models) } else { good() },
        );
    let flags = "--num-prompts 1 --save-result --result-filename result.json";
    let ran = Client::new(&format!("bench serve --base-url {}/v1 {flags}", server.url)).finish();
    ran.assert_counts(1, 0).assert_says("approximate").assert_says("token events were counted");
    assert_eq!(
        (&server.seen()[1].body["model"], &ran.result["model_id"]),
        (&json!("alias"), &json!("/models/real"))
    );
}

#[test]
fn a_model_is_chosen_by_its_task_and_never_guessed_at_a_vendor() {
    let server = Server::start(|seen| match seen.line.as_str() {
        "GET /v1/models" => whole(200, r#"{"data":[{"id":"text-embedding-3"},{"id":"llama"}]}"#),
        _ => good(),
    });
    let run = |flags: &str| {
        let words =
            format!("run --base-url {} --num-prompts 1 --skip-tokenizer-init {flags}", server.url);
        Client::new(&words).with(|command| command.env("OPENAI_API_KEY", "sk-proj-1")).finish()
    };
    run("").assert_status(0).assert_says("this run measures llama");
    assert_eq!(server.seen()[1].body["model"], "llama");
    run("--header Host=api.anthropic.com").assert_status(1).assert_says("with --model");
    let seen = server.seen();
    assert_eq!((seen.len(), seen[2].headers.get("authorization")), (3, None));
}
