//! `tokenwire compare` and `--assert`.

use serde_json::json;

use crate::support::{Client, Mock, run};

#[test]
fn a_slower_server_is_a_regression_in_results_and_in_records() {
    let [a, b] = [10, 200].map(|ttft| {
        run(
            &Mock::instant(&format!("--ttft-ms {ttft}")).url,
            "--num-prompts 100 --max-concurrency 10",
        )
    });
    for (from_a, from_b) in [
        ("result.json", "result.json"),
        ("records.jsonl", "result.json"),
        ("records.jsonl", "records.jsonl"),
    ] {
        let [fast, slow] = [a.path(from_a), b.path(from_b)].map(|path| path.display().to_string());
        let compare = |files: String| {
            Client::new(&format!(
                "compare {files} --max-regression ttft.median:5% --json result.json"
            ))
            .finish()
        };
        let worse = compare(format!("{fast} {slow}"));
        worse.assert_status(4).assert_says("ttft.median changed by +");
        let row =
            worse.list("changes").iter().find(|row| row["figure"] == "median_ttft_ms").unwrap();
        assert_eq!((&row["verdict"], &row["b"]), (&json!("worse"), &b.result["median_ttft_ms"]));
        assert_eq!(worse.result["warnings"], json!([]));
        compare(format!("{slow} {fast}")).assert_status(0).assert_says("better");
        assert!(!compare(format!("{fast} {fast}")).assert_status(0).stdout.contains("  worse"));
    }
}

#[test]
fn a_result_without_samples_gets_a_change_and_warnings_but_no_interval() {
    let ours = run(&Mock::instant("").url, "--num-prompts 5");
    let theirs = r#"{"backend": "openai", "model_id": "mock", "num_prompts": 7, "request_rate": Infinity, "completed": 7, "p99_ttft_ms": 1e-4}"#;
    std::fs::write(ours.path("vllm.json"), theirs).unwrap();
    let compared =
        ours.then("compare vllm.json result.json --json out.json --max-regression ttft.p99:5%");
    compared
        .assert_status(4)
        .assert_says("differ in num_prompts")
        .assert_says("measuring tools differ");
    let row = &ours.json("out.json")["changes"][0];
    assert!(
        row["change_share"].as_f64() > Some(0.0)
            && row["interval"].is_null()
            && row["verdict"] == "unknown"
    );
    ours.then("compare vllm.json result.json --max-regression itl.p99:5%")
        .assert_status(1)
        .assert_says("not in both");
}

#[test]
fn assertions_set_the_exit_status_after_the_result_is_saved() {
    let mock = Mock::start("");
    run(&mock.url, "--num-prompts 2 --assert e2el.p90<1000s ttft.mean>=50000us failed=0")
        .assert_status(0);
    let broken = run(&mock.url, "--num-prompts 2 --assert ttft.p99<20ms");
    broken.assert_status(4).assert_counts(2, 0).assert_says("ttft.p99<20ms does not hold");
    run(&mock.url, "--num-prompts 2 --non-streaming --assert tpot.mean<1s")
        .assert_status(4)
        .assert_says("missing");
    run(&mock.url, "--assert failed<2ms").assert_status(2);
}
