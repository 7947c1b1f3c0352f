//! `tokenwire compare` and `--assert`.

use serde_json::{Value, json};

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
        .assert_says("differ in the number of prompts")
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
    run(&mock.url, "--assert mean_ttft_s<20").assert_status(2);
}

#[test]
fn a_run_that_fails_its_requests_does_not_pass_the_gate() {
    let ran = run(&Mock::instant("").url, "--num-prompts 1");
    for (name, completed, ttft) in [("a.json", 200, 400), ("b.json", 150, 20)] {
        let result = json!({ "num_prompts": 200, "completed": completed, "p99_ttft_ms": ttft });
        std::fs::write(ran.path(name), result.to_string()).unwrap();
    }
    let said = "50 of B's 200 requests failed, against 0 of A's 200";
    ran.then("compare a.json b.json").assert_status(0).assert_says(said);
    ran.then("compare a.json b.json --max-regression ttft.p99:5%").assert_status(4);
}

#[test]
fn rebuilt_runs_are_client_limited_just_if_the_run_was() {
    let ran = run(&Mock::instant("--ttft-ms 50").url, "--num-prompts 1 --output-len 1");
    let verdicts = |edit: &dyn Fn(&mut Value)| {
        let mut record = ran.records()[0].clone();
        (record["uncertain"], record["send_lag_ns"]) = (json!([]), json!(0));
        edit(&mut record);
        std::fs::write(ran.path("edited.jsonl"), format!("{record}\n")).unwrap();
        ran.then("report edited.jsonl --save-result --result-filename r.json").assert_status(0);
        ran.then("compare edited.jsonl edited.jsonl --json c.json").assert_status(0);
        let [report, compared] =
            ["r.json", "c.json"].map(|name| ran.json(name)["tokenwire"].clone());
        assert_eq!(report["client_limited"], compared["client_limited"]);
        (compared["client_limited"] == true, compared["note_kinds"][0] == "added_figure_in_doubt")
    };
    // The run does not report E2EL, which the comparison adds.
    let late_end = |record: &mut Value| record["e2el_uncertainty_ns"] = json!(40_000_000);
    assert_eq!(verdicts(&late_end), (false, true));
    assert_eq!(
        verdicts(&|record| record["run_end"]["audit"]["held_for_slow_server"] = json!(true)),
        (true, false)
    );
}

#[test]
fn a_limit_on_the_first_answer_that_omits_the_queue_gets_a_note() {
    let flags =
        "--num-prompts 40 --request-rate 1000 --max-concurrency 1 --assert first_answer.median<1s";
    let ran = run(&Mock::instant("--ttft-ms 80").url, flags);
    let own = &ran.assert_status(0).result["tokenwire"];
    let [notes, kinds] = ["notes", "note_kinds"].map(|key| own[key].as_array().unwrap());
    assert_eq!((notes.len(), kinds.last()), (kinds.len(), Some(&json!("assert_omits_queue"))));
}
