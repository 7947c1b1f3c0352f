//! Commands and flags of the tools that people come from.

use serde_json::json;

use crate::support::script::{Server, good};
use crate::support::{Client, Mock, Ran, run};

/// Runs `words` in a folder that holds `data` as the file `data`.
fn run_with_file(words: &str, data: &str) -> Ran {
    let client = Client::new(&format!("{words} --save-result --result-filename result.json"));
    std::fs::write(client.folder.path().join("data"), data).unwrap();
    client.finish()
}

#[test]
fn the_old_dataset_flag_and_a_chat_endpoint_under_the_completions_backend() {
    let server = Server::start(|_| good());
    let turn = |from, words: usize| json!({ "from": from, "value": "word ".repeat(words) });
    let data = json!([{ "conversations": [turn("human", 9), turn("gpt", 6)] }]).to_string();
    let flags =
        "--endpoint /v1/chat/completions --num-prompts 1 --model gpt-3.5-turbo --dataset data";
    let ran =
        run_with_file(&format!("run --backend openai --base-url {} {flags}", server.url), &data);
    ran.assert_counts(1, 0).assert_says("deprecated");
    assert_eq!(server.seen()[0].body["messages"][0]["role"], "user");
}

#[test]
fn fastdeploys_chat_rows_go_whole_with_its_hyperparameters() {
    let server = Server::start(|_| good());
    let messages =
        json!([{ "role": "system", "content": "s" }, { "role": "user", "content": "u" }]);
    let flags = "--endpoint /v1/chat/completions --dataset-name EBChat --dataset-path data --num-prompts 3 --hyperparameter-path h.yaml";
    let client = Client::new(&format!(
        "run --backend openai-chat --model m --ip-list 127.0.0.1:{} {flags}",
        server.port
    ));
    std::fs::write(
        client.folder.path().join("data"),
        json!({ "messages": messages, "max_tokens": 7 }).to_string(),
    )
    .unwrap();
    std::fs::write(
        client.folder.path().join("h.yaml"),
        "\u{feff}top_p: 0.8\r\nmetadata:\r\n  min_tokens: 2\r\n",
    )
    .unwrap();
    client.finish().assert_status(0);
    let body = &server.seen()[2].body;
    let sent = json!([
        body["messages"],
        body["max_tokens"],
        body["top_p"],
        body["metadata"],
        body["stream_options"]["continuous_usage_stats"]
    ]);
    assert_eq!(sent, json!([messages, 7, 0.8, { "min_tokens": 2 }, true]));
}

#[test]
fn vllm_omnis_command() {
    let mock = Mock::instant("");
    let flags = r#"--dataset-name random --max-concurrency 5 --model m --endpoint /v1/chat/completions --backend openai-chat-omni
        --num-prompts 20 --random-input-len 10 --ignore-eos --percentile-metrics ttft,tpot,itl,e2el,audio_ttfp,audio_rtf
        --random-output-len 10 --extra_body {"modalities":["text","audio"]}"#;
    let ran = run_with_file(
        &format!("bench serve --omni --port {} {flags}", mock.url.rsplit(':').next().unwrap()),
        "",
    );
    assert_eq!(ran.assert_counts(20, 0).number("total_output_tokens"), 200.0);
    assert!(ran.number("p99_audio_ttfp_ms") > 0.0 && ran.number("median_audio_rtf") > 0.0);
}

#[test]
fn what_is_missing_is_refused_by_name_with_the_nearest_thing() {
    for (flags, instead) in [
        ("--use_beam_search", "--extra-body"),
        ("--best-of 2", "--extra-body"),
        ("--plot-dataset-stats", "--dry-run"),
        ("--probe-request-rate=0.5", "--request-rate"),
        ("--backend vllm-pooling", "openai-embeddings"),
    ] {
        let name = flags.split([' ', '=']).next().unwrap().replace('_', "-");
        run("http://127.0.0.1:1", &format!("--dry-run {flags}"))
            .assert_status(2)
            .assert_says(&name)
            .assert_says(instead);
    }
    run("http://127.0.0.1:1", "--dry-run --best-of 1 --drop-ratio=0 --version 0.3")
        .assert_status(0);
}

#[test]
fn a_flag_that_the_dialect_cannot_send_is_never_dropped_in_silence() {
    let dry = |flags| run("http://127.0.0.1:1", &format!("--dry-run {flags}"));
    dry("--backend ollama --ignore-eos").assert_status(0).assert_says("--ignore-eos has no effect");
    dry("--backend sglang --lora-modules a").assert_status(2).assert_says("--lora-modules");
    dry("--backend tgi --non-streaming").assert_status(2).assert_says("/generate");
    dry("--backend tgi --non-streaming --endpoint /generate").assert_status(0);
}
