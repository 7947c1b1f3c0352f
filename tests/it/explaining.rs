//! Tests `tokenwire explain` on the records of real servers, and on runs against the mock.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{Client, Mock, Ran, run};

const TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests");

fn explain(sample: &str, flags: &str) -> Ran {
    let records = std::fs::read_to_string(format!("{TESTS}/{sample}.jsonl")).unwrap();
    let client = Client::new(&format!("explain records.jsonl --json result.json {flags}"));
    client.with_file("records.jsonl", &records).finish()
}

/// Parses a CSV of numbers, without its header.
fn rows(csv: &str) -> Vec<Vec<f64>> {
    let cells = |line: &str| line.split(',').map(|cell| cell.parse().unwrap()).collect();
    csv.lines().skip(1).map(cells).collect()
}

#[test]
fn the_steps_of_real_vllm_and_its_loss_to_prefill_agree_with_its_log() {
    for name in ["closed-loop", "chunked-prefill"] {
        let log = rows(&std::fs::read_to_string(format!("{TESTS}/steps/{name}.csv")).unwrap());
        let mut plain = Vec::from_iter(log.iter().filter(|row| row[1] == 0.0).map(|row| row[3]));
        plain.sort_by(f64::total_cmp);
        let usual = plain[plain.len() / 2];
        let lost: f64 = log
            .iter()
            .filter(|row| row[1] > 0.0)
            .map(|row| (row[3] - usual).max(0.0) * row[2])
            .sum();
        let logged = lost / log.iter().map(|row| row[3] * row[2]).sum::<f64>();

        let ran = explain(&format!("steps/{name}"), "");
        ran.assert_status(0)
            .assert_says("1. prefill (likely)")
            .assert_says("--max-num-batched-tokens");
        assert_eq!((ran.number("steps/count"), ran.list("findings").len()), (log.len() as f64, 1));
        assert!(
            (ran.number("findings/0/share") / logged - 1.0).abs() < 0.05,
            "{logged} {}",
            ran.stdout
        );
    }
}

#[test]
fn the_preemptions_of_real_vllm_agree_with_its_log() {
    let log = rows(&std::fs::read_to_string(format!("{TESTS}/steps/preemption.csv")).unwrap());
    let ran = explain("steps/preemption", "");
    ran.assert_status(0).assert_says("1. preemption").assert_says("More slots make it worse");
    assert_eq!(ran.number("findings/0/evidence/preemptions"), log.len() as f64);
    assert!((900.0..=1056.0).contains(&ran.number("findings/0/evidence/cache_tokens")));
    let worst = &ran.result["tail"]["longest_gap"]["worst"][0];
    assert_eq!((&worst["request"], &worst["cause"]), (&json!(19), &json!("preemption")));
    assert_eq!(ran.list("findings").len(), 1);
}

#[test]
fn replicas_are_grouped_by_their_header_and_the_slow_one_is_named() {
    let mock = Mock::start("--step-ms 15,45");
    let load = "--num-prompts 48 --max-concurrency 12 --output-len 16 --random-range-ratio 0.4";
    let ran = run(&mock.url, &format!("{load} --group-by-header x-upstream"));
    ran.then("explain records.jsonl --json e.json").assert_says("imbalance of replica-1");
    let json = ran.json("e.json");
    assert!(json["steps"].is_null() && json["per_server"][0]["no_steps"]["engines"] == 2);
    assert_eq!(json["per_engine"][1]["header"], "replica-1");
}

#[test]
fn a_detailed_result_is_explained_and_a_plain_one_says_what_it_lacks() {
    let mock = Mock::start("--step-ms 20 --slots 3");
    let load = "--num-prompts 18 --max-concurrency 9 --output-len 16 --random-range-ratio 0.5";
    let ran = run(&mock.url, &format!("{load} --save-detailed"));
    ran.then("explain result.json --html e.html")
        .assert_status(0)
        .assert_says("full at a batch of 3,");
    let plain = r#"{"completed": 1, "duration": 2.0, "mean_ttft_ms": 5.0}"#;
    let client = Client::new("explain plain.json").with_file("plain.json", plain);
    client.finish().assert_status(1).assert_says("--save-detailed");
}

#[test]
fn the_prompts_of_a_killed_runs_missing_requests_are_no_pause() {
    let records = std::fs::read_to_string(format!("{TESTS}/steps/closed-loop.jsonl")).unwrap();
    for kept in [9, 12, 17] {
        let lines: String = records.split_inclusive('\n').take(kept).collect();
        let client = Client::new("explain records.jsonl --json result.json");
        let ran = client.with_file("records.jsonl", &lines).finish();
        ran.assert_says("a part of the run");
        assert!(ran.list("findings").iter().all(|it| it["cause"] != "pause"), "{}", ran.stdout);
    }
}

#[test]
fn the_trace_and_the_rows_hold_every_token_at_its_wall_clock_time() {
    let ran = explain("steps/closed-loop", "--trace t.json --tokens t.csv --html t.html");
    let records = ran.records();
    let events: u64 = records.iter().map(|it| it["token_events"].as_u64().unwrap()).sum();
    let first = ["run_unix_ns", "start_ns", "ttft_ns"]
        .map(|key| records[0][key].as_u64().unwrap())
        .iter()
        .sum::<u64>();

    let csv = ran.text("t.csv");
    let row =
        csv.lines().find(|line| line.starts_with(&format!("{},0,", records[0]["index"]))).unwrap();
    assert!(row.contains(&format!(",0,{first},{},", records[0]["ttft_ns"])), "{row}");
    let steps = BTreeSet::from_iter(rows(&csv).iter().map(|row| row[8] as u64));
    assert_eq!((rows(&csv).len() as u64, steps.len()), (events, 232));

    let trace = ran.json("t.json");
    let named = |name: &str| {
        Vec::from_iter(
            trace["traceEvents"].as_array().unwrap().iter().filter(|it| it["name"] == name),
        )
    };
    assert_eq!(named("step").len() + named("prefill step").len(), 232);
    assert!(named("decoding").iter().any(|it| it["ts"] == first / 1000));
    assert_eq!(BTreeSet::from_iter(named("decoding").iter().map(|it| it["tid"].as_u64())).len(), 8);

    let page = ran.text("t.html");
    assert!(page.matches("<figure").count() == 2 && page.contains(r#""look":"ticks""#));
}

#[test]
fn a_run_ends_with_its_first_finding_and_its_records_give_the_same() {
    let mock = Mock::start("--step-ms 20 --slots 3");
    let ran = run(
        &mock.url,
        "--num-prompts 24 --max-concurrency 12 --output-len 12 --random-range-ratio 0.5",
    );
    let last = ran.stdout.lines().last().unwrap();
    assert!(last.starts_with("Finding: queue"), "{}", ran.stdout);
    let explained = ran.then("explain records.jsonl");
    explained
        .assert_says(last["Finding: ".len()..].split(". `").next().unwrap())
        .assert_says("full at a batch of 3,");
}

#[test]
fn the_mocks_log_has_each_step() {
    let mock = Mock::start("--step-ms 1 --batch-tokens 5 --step-log log");
    run(&mock.url, "--num-prompts 1 --ready-check-timeout-sec 0").assert_counts(1, 0);
    let steps = mock.log(5).into_iter().map(|it| json!([it["prefill_tokens"], it["tokens"]]));
    assert_eq!(Value::from_iter(steps), json!([[5, 0], [3, 1], [0, 1], [0, 1], [0, 1]]));
}

#[test]
fn released_records_are_explained_and_get_no_invented_steps() {
    let ran = explain("samples/schema-1/records", "--trace t.json --html t.html");
    assert!(
        ran.assert_status(0).result["steps"].is_null()
            && ran.result["no_steps"]["reason"].is_string()
    );
}

#[test]
fn the_records_are_never_overwritten_and_a_run_without_tokens_is_no_healthy_one() {
    explain("steps/closed-loop", "--tokens records.jsonl").assert_status(2);
    let mock = Mock::instant("--fault status-500");
    let ran = run(&mock.url, "--num-prompts 3 --ready-check-timeout-sec 0");
    ran.then("explain records.jsonl --html t.html")
        .assert_status(1)
        .assert_says("nothing to explain");
    ran.then("explain result.json").assert_status(1).assert_says("--records");
}
