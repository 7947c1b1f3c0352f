//! Runs that mix several classes of request, and requests that are cancelled on purpose.

use serde_json::{Value, json};

use crate::support::script::{Server, Step, good};
use crate::support::{Client, Mock, Ran, run};

const MIX: &str = r#"
model = "usual"
output-len = 2
header = { x-all = "yes" }
extra-body = { seed = 1 }

[[class]]
name = "chat"
weight = 3
input-len = 5
goodput = ["ttft:60000"]

[[class]]
name = "batch"
random-input-len = 9
random-output-len = 7
model = "other"
header = { x-priority = "sesame" }
extra-body = { priority = 9 }
goodput = ["ttft:20"]
"#;

/// Runs `command` with `config` as its config file.
fn run_mix(command: &str, url: &str, config: &str, flags: &str) -> Ran {
    let saving = "--save-result --result-filename result.json";
    let words = format!("{command} --config mix.toml --base-url {url} {saving} {flags}");
    Client::new(&words).with_file("mix.toml", config).finish()
}

/// A server that delays by 40 ms the model "other", which the batch class of [`MIX`] asks for.
fn server_with_a_slow_model() -> Server {
    Server::start(|seen| {
        [vec![Step::Wait(if seen.body["model"] == "other" { 40 } else { 0 })], good()].concat()
    })
}

#[test]
fn each_class_has_its_share_its_own_requests_and_its_own_limits() {
    let server = server_with_a_slow_model();
    let ran = run_mix(
        "run",
        &server.url,
        MIX,
        "--num-prompts 40 --max-concurrency 4 --records records.jsonl",
    );
    let rows = ran.assert_counts(40, 0).list("per_class");
    let row = |row: &Value| {
        json!([row["class"], row["completed"], row["request_goodput"] == row["request_throughput"]])
    };
    assert_eq!(
        Value::from_iter(rows.iter().map(row)),
        json!([["chat", 30, true], ["batch", 10, false]])
    );
    assert!(rows[1]["request_goodput"] == 0.0 && rows[1]["median_ttft_ms"].as_f64() >= Some(40.0));
    assert_eq!(ran.result["request_goodput"], rows[0]["request_goodput"]);
    for seen in server.seen() {
        let (body, is_batch) = (&seen.body, seen.headers.contains_key("x-priority"));
        let words = body["prompt"].as_str().unwrap().split(' ').count();
        let expected =
            if is_batch { json!(["other", 9, 7, 9, 1]) } else { json!(["usual", 5, 2, null, 1]) };
        assert_eq!(
            json!([body["model"], words, body["max_tokens"], body["priority"], body["seed"]]),
            expected
        );
        assert_eq!(seen.headers["x-all"], "yes");
    }
    assert!(
        !(ran.text("result.json") + &ran.text("records.jsonl") + &ran.stdout).contains("sesame")
    );
    ran.then("report records.jsonl --save-result --result-filename again.json").assert_status(0);
    assert_eq!(ran.json("again.json")["per_class"], ran.result["per_class"]);
}

#[test]
fn a_printed_config_gives_the_same_mix_from_any_folder() {
    let config = "[[class]]\nname = \"a\"\n[[class]]\nname = \"b\"\ndataset-name = \"multi_turn\"\ndataset-path = \"rows.jsonl\"\nheader = [\"k=sesame\"]";
    let client = Client::new("run --config mix.toml --num-prompts 4 --print-config")
        .with_file("mix.toml", config);
    let printed =
        client.with_file("rows.jsonl", r#"{"turns": [{"text": "a"}, {"text": "b"}]}"#).finish();
    assert!(
        printed.stdout.contains("[[class]]") && !printed.stdout.contains("sesame"),
        "{printed:?}"
    );
    let dry = Client::new("run --config mix.toml --dry-run")
        .with_file("mix.toml", &printed.stdout)
        .finish();
    dry.assert_status(0)
        .assert_says("/v1/chat/completions")
        .assert_says("Class b: 1 rows serve for 2 samples");
}

#[test]
fn an_error_in_a_class_names_the_class() {
    for (config, words) in [
        ("[[class]]\nweight = 1", "give each class a `name`"),
        ("[[class]]\nname = \"a\"\nweight = 0", "in the class \"a\", for `weight`"),
        ("[[class]]\nname = \"a\"\nnum-prompts = 5", "`num-prompts` holds for the whole run"),
        ("[[class]]\nname = \"a\"\ninput-lem = 5", "The nearest known one is `input-len`"),
        ("[[class]]\nname = \"a\"\n[[class]]\nname = \"a\"", "two classes are named \"a\""),
        (
            "[[class]]\nname = \"a\"\ndataset-name = \"custom\"",
            "in the class \"a\": --dataset-name custom needs",
        ),
        ("[class]\nname = \"a\"", "[[class]] table"),
    ] {
        run_mix("run", "http://127.0.0.1:1", config, "--dry-run")
            .assert_status(2)
            .assert_says(words);
    }
}

#[test]
fn capacity_fails_a_load_that_a_rare_class_misses() {
    let server = server_with_a_slow_model();
    let ran = run_mix(
        "capacity",
        &server.url,
        MIX,
        "--search concurrency --num-prompts 12 --attainment 60%",
    );
    assert_eq!(ran.assert_says("each class's own limits").number("capacity_low"), 0.0);
}

#[test]
fn cancelled_requests_are_neither_completed_nor_failed() {
    let mock = Mock::start("--ttft-ms 0 --itl-ms 300");
    let ran = run(&mock.url, "--num-prompts 20 --cancel-share 0.3 --cancel-after-ms 100");
    ran.assert_status(0).assert_counts(14, 0).assert_says("Cancelled requests:");
    assert_eq!([ran.number("tokenwire/cancelled"), ran.number("total_output_tokens")], [6.0, 56.0]);
    let cancelled =
        ran.records().into_iter().filter(|record| record["error"]["kind"] == "cancelled");
    let took = Vec::from_iter(
        cancelled.map(|it| it["end_ns"].as_u64().unwrap() - it["start_ns"].as_u64().unwrap()),
    );
    assert!(took.len() == 6 && took.iter().all(|nanos| *nanos >= 100_000_000), "{took:?}");
    ran.then("report records.jsonl --save-result --result-filename again.json").assert_status(0);
    let own = &ran.json("again.json")["tokenwire"];
    assert_eq!(json!([own["cancelled"], own["interrupted"], own["partial"]]), json!([6, 0, false]));
}

#[test]
fn two_classes_on_one_file_share_no_prompt_and_no_id_and_a_report_may_change_the_runs_limits() {
    let config = "model = \"m\"\ndataset-name = \"multi_turn\"\ndataset-path = \"rows.jsonl\"\n[[class]]\nname = \"a\"\n[[class]]\nname = \"b\"";
    let server = Server::numbering();
    let flags = "--num-prompts 2 --session-header x-s --goodput e2el:0 --records records.jsonl";
    let ran = Client::new(&format!("run --config mix.toml --base-url {} {flags}", server.url))
        .with_file("mix.toml", config)
        .with_file("rows.jsonl", r#"{"session_id": "s", "turns": [{"text": "Hi"}]}"#)
        .finish();
    let seen = server.seen();
    assert!(seen[0].headers["x-s"] != seen[1].headers["x-s"] && seen[0].body != seen[1].body);
    ran.then(
        "report records.jsonl --goodput e2el:60000 --save-result --result-filename again.json",
    );
    assert!(ran.json("again.json")["per_class"][1]["request_goodput"].as_f64() > Some(0.0));
}

#[test]
fn capacity_does_not_pass_a_class_whose_requests_were_all_cancelled() {
    let server = server_with_a_slow_model();
    for limit in ["ttft:5", "e2el:9000"] {
        let config = MIX.replace(
            "goodput = [\"ttft:20\"]",
            &format!("goodput = [\"{limit}\"]\ncancel-share = 1\ncancel-after-ms = 10"),
        );
        let ran = run_mix(
            "capacity",
            &server.url,
            &config,
            "--search concurrency --num-prompts 48 --attainment 60%",
        );
        assert_eq!(ran.number("capacity_low"), 0.0, "{limit}");
    }
}
