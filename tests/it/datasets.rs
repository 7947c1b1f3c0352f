//! Prompts, tokenizers and dataset files.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use crate::support::script::{Server, good, send, whole};
use crate::support::{Client, Ran, run, tokenizer};

fn sent(flags: &str) -> (Vec<String>, Ran) {
    let server = Server::start(|_| good());
    let ran = run(&server.url, &format!("--max-concurrency 1 {flags}"));
    (server.prompts(), ran)
}

#[test]
fn random_prompts_have_exactly_the_length_asked_for() {
    let folder = tokenizer::folder();
    for (input, prefix) in [(2, 0), (4000, 0), (9000, 50)] {
        let flags = format!("--input-len {input} --random-prefix-len {prefix} --num-prompts 3");
        let (prompts, ran) = sent(&format!("--tokenizer {} {flags}", folder.path().display()));
        assert!(prompts.iter().all(|prompt| tokenizer::count(prompt) == input + prefix));
        assert_eq!(ran.number("total_input_tokens"), (3 * (input + prefix)) as f64);
    }
}

#[test]
fn text_is_fresh_unless_a_seed_repeats_it() {
    let (first, ran) = sent("--num-prompts 3 --random-range-ratio 0.5");
    let (second, again) = sent("--num-prompts 3 --random-range-ratio 0.5");
    assert!(first != second && ran.list("input_lens") == again.list("input_lens"));
    let seed = ran.number("tokenwire/text_seed");
    assert_eq!(
        sent(&format!("--num-prompts 3 --random-range-ratio 0.5 --text-seed {seed}")).0,
        first
    );
    assert_eq!(sent("--num-prompts 3 --seed 5").0, sent("--num-prompts 3 --seed 5").0);
}

#[test]
fn a_hub_tokenizer_is_fetched_once_and_its_token_stays_with_the_hub() {
    let store = Server::start(|_| whole(200, &tokenizer::json()));
    let moved = format!(
        "HTTP/1.1 302 X\r\nlocation: {}/blob\r\nx-repo-commit: abc\r\ncontent-length: 0\r\n\r\n",
        store.url
    );
    let hub = Server::start(move |_| vec![send(&moved)]);
    let (server, cache) = (Server::start(|_| good()), tempfile::tempdir().unwrap());
    for (offline, status) in [("1", 1), ("0", 0), ("1", 0)] {
        let variables =
            [("HF_ENDPOINT", &*hub.url), ("HF_TOKEN", "t"), ("HF_HUB_OFFLINE", offline)];
        let client = Client::against(&server.url, "--num-prompts 1 --tokenizer org/name");
        client
            .with(|command| command.envs(variables).env("HF_HOME", cache.path()))
            .finish()
            .assert_status(status);
    }
    let (asked, fetched) = (hub.seen(), store.seen());
    assert_eq!(
        (asked.len(), asked[0].line.as_str()),
        (1, "GET /org/name/resolve/main/tokenizer.json")
    );
    assert!(
        asked[0].headers["authorization"] == "Bearer t"
            && !fetched[0].headers.contains_key("authorization")
    );
    assert!(cache.path().join("hub/models--org--name/snapshots/abc/tokenizer.json").is_file());
}

fn row(prompt_words: usize, reply_words: usize) -> Value {
    let words = |count| vec!["ba"; count].join(" ");
    json!({"conversations": [{"from": "human", "value": words(prompt_words)}, {"from": "gpt", "value": words(reply_words)}]})
}

fn sharegpt(file: &[u8], flags: &str) -> (Vec<String>, Ran) {
    let folder = tokenizer::folder();
    std::fs::write(folder.path().join("rows"), file).unwrap();
    let folder = folder.path().display();
    sent(&format!(
        "--dataset-name sharegpt --dataset-path {folder}/rows --tokenizer {folder} {flags}"
    ))
}

#[test]
fn sharegpt_filters_rows_as_vllm_does_and_says_when_they_repeat() {
    let lone = json!({"conversations": [{"value": "ba ba ba ba"}]});
    let rows = json!([
        row(3, 3),
        row(2, 9),
        row(9, 2),
        lone,
        row(1024, 9),
        row(1023, 1023),
        row(1023, 1024),
        {}
    ])
    .to_string();
    let (_, ran) = sharegpt(rows.as_bytes(), "--num-prompts 5 --disable-shuffle --no-oversample");
    ran.assert_says("6 of the 8 rows").assert_says("only 2 requests");
    let asked =
        |record: &Value| json!([record["asked_input_tokens"], record["asked_output_tokens"]]);
    assert_eq!(ran.records().iter().map(asked).collect::<Value>(), json!([[4, 4], [1024, 1024]]));
    sharegpt(rows.as_bytes(), "--num-prompts 10 --sharegpt-output-len 1")
        .1
        .assert_counts(10, 0)
        .assert_says("4 rows were drawn");
}

#[test]
fn sharegpt_reads_the_same_however_it_was_saved() {
    let rows: Vec<_> = (4..30).map(|words| row(words, 5)).collect();
    let array = serde_json::to_string_pretty(&rows).unwrap();
    let lines = rows.iter().map(Value::to_string).collect::<Vec<_>>().join("\r\n\r\n");
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(array.as_bytes()).unwrap();
    let expected = sharegpt(array.as_bytes(), "--num-prompts 5").0;
    assert_eq!(expected.len(), 5);
    for file in [
        format!("\u{feff}{lines}\r\n").into_bytes(),
        format!("\u{feff}{array}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        gzip.finish().unwrap(),
        array.replace("\"from\"", "\"role\"").replace("\"value\"", "\"content\"").into_bytes(),
    ] {
        assert_eq!(sharegpt(&file, "--num-prompts 5").0, expected);
    }
}

#[test]
fn a_lone_surrogate_passes_but_another_encoding_does_not() {
    let file = json!([row(9, 9)]).to_string();
    let (prompts, _) = sharegpt(file.replacen("ba", r"\ud83d", 1).as_bytes(), "--num-prompts 1");
    assert!(prompts[0].starts_with("\u{fffd} ba"));
    let latin1: Vec<_> = file.replacen("ba", "é", 1).chars().map(|c| c as u8).collect();
    sharegpt(&latin1, "").1.assert_status(1).assert_says("not UTF-8");
}

#[test]
fn a_broken_dataset_is_named_with_its_line() {
    for (file, words) in [
        ("[\n{\"conversations\": [}", "line 2"),
        ("[]", "none of the 0 rows"),
        ("a,b\n1,2", "names a column conversations"),
    ] {
        let (prompts, ran) = sharegpt(file.as_bytes(), "");
        ran.assert_status(1).assert_says("/rows").assert_says(words);
        assert!(prompts.is_empty());
    }
}

#[test]
fn the_old_dataset_flag_reads_sharegpt_and_says_what_replaces_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rows.json");
    std::fs::write(&path, json!([row(9, 9)]).to_string()).unwrap();
    let (prompts, ran) = sent(&format!("--num-prompts 1 --dataset {}", path.display()));
    ran.assert_says("deprecated; write --dataset-name sharegpt");
    assert_eq!(prompts, [["ba"; 9].join(" ")]);
}

/// Runs under `ulimit` with the options in `limit`, and returns how many requests were sent. `file` is
/// the dataset's content, or empty for a dataset that reads no file.
#[cfg(target_os = "linux")]
fn within(limit: &str, flags: &str, file: &str) -> (usize, Ran) {
    let (server, rows) = (Server::start(|_| good()), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&rows, file).unwrap();
    let path = if file.is_empty() {
        String::new()
    } else {
        format!("--dataset-path {}", rows.path().display())
    };
    let words = format!(
        "run --base-url {} --model m --num-prompts 2 --dataset-name {flags} {path}",
        server.url
    );
    let ran = Client::new(&words).in_shell(&format!("ulimit {limit}; exec \"$@\"")).finish();
    (server.seen().len(), ran)
}

#[test]
#[cfg(target_os = "linux")]
fn what_is_too_large_for_the_memory_is_refused_and_what_is_merely_long_is_sent() {
    const GIB: &str = "-v 1048576";
    let list = format!("{{\"prompt\": \"a\", \"b\": [{}0]}}", "0,".repeat(4_000_000));
    for (flags, file, remedy) in [
        ("random --input-len 100000000", "", "Lower --random-input-len"),
        ("random --random-prefix-len 100000000", "", "Lower --random-prefix-len"),
        ("random --backend openai-embeddings --random-batch-size 60000", "", "--random-batch-size"),
        ("random --backend openai-chat --multi-turn --multi-turn-num-turns 60000", "", "turns"),
        (
            "random-rerank --backend vllm-rerank --random-batch-size 60000",
            "",
            "--random-batch-size",
        ),
        (
            "random-mm --backend openai-chat --random-mm-bucket-config {(16000,16000,1):1}",
            "",
            "sizes",
        ),
        (
            "prefix_repetition --prefix-repetition-num-prefixes 1 --prefix-repetition-suffix-len 100000000",
            "",
            "-suffix-len",
        ),
        ("generated-shared-prefix --gsp-num-groups 1000000", "", "--gsp-num-groups"),
        ("sonnet --input-len 100000000", "Some words", "Lower --sonnet-input-len"),
        ("timed_trace", r#"{"timestamp": 0, "input_length": 1e8}"#, "longest rows"),
        ("azure_trace", "TIMESTAMP,ContextTokens,GeneratedTokens\n0,100000000,1", "longest rows"),
        ("custom", &list, "line 1: a row of"),
    ] {
        let (requests, ran) = within(GIB, flags, file);
        ran.assert_status(1).assert_says("ulimit -v").assert_says(remedy);
        assert_eq!(requests, 0);
    }
    let table = format!("prompt\n\"{}\"\n", "a\n".repeat(10_000_000));
    within("-d 100000", "custom", &table).1.assert_status(1).assert_says("line 2: a row of");
    within("-d 200000", "random --input-len 50000000", "").1.assert_says("ulimit -d");
    let (requests, ran) = within(GIB, "random --input-len 1000000", "");
    ran.assert_status(0);
    assert_eq!(requests, 2);
}

#[test]
#[cfg(target_os = "linux")]
fn rare_usable_rows_are_found_without_holding_the_others() {
    let row = |model| format!("0,{model},5,2\n");
    let rows = [row("ChatGPT").repeat(200_000), row("GPT-4")].concat();
    let file = format!("Timestamp,Model,Request tokens,Response tokens\n{rows}");
    let (requests, ran) = within("-d 70000", "burstgpt", &file);
    ran.assert_status(0).assert_says("200000 of the 200001 rows");
    assert_eq!(requests, 2);
}
