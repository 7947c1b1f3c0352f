//! From runs to a decision: cost, energy, charts and Markdown.

use std::time::Instant;

use serde_json::json;

use crate::support::script::{END, HEAD, Server, Step, TOKEN, event, send, whole};
use crate::support::{Client, Mock, run, unused_port};

/// Two GPUs of 300 W, whose readings are fresh or never change.
fn exporter(is_fresh: bool) -> Server {
    let began = Instant::now();
    Server::with_metrics(move |_| {
        let millijoules = 1e9 + if is_fresh { 3e5 * began.elapsed().as_secs_f64() } else { 0.0 };
        let line =
            |gpu| format!("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{{gpu=\"{gpu}\"}} {millijoules}\n");
        whole(200, &(line(0) + &line(1)))
    })
}

#[test]
fn a_run_has_its_cost_and_energy_and_its_records_keep_the_cost() {
    let (mock, exporter) = (Mock::start(""), exporter(true));
    let flags = format!(
        "--duration 4 --max-concurrency 4 --api-key hush --gpus 2 --gpu-hour-price 3.6 --gpu-metrics {0} {0}/metrics",
        exporter.url
    );
    let ran = run(&mock.url, &format!("{flags} --markdown r.md"));
    let rate = ran.number("output_throughput");
    assert_eq!(ran.number("output_throughput_per_gpu"), rate / 2.0);
    assert!((ran.number("cost_per_million_output_tokens") * rate / 2000.0 - 1.0).abs() < 1e-9);
    assert!(
        (ran.number("joules_per_output_token") * rate / 600.0 - 1.0).abs() < 0.2,
        "{}",
        ran.stdout
    );
    assert_eq!(ran.number("output_throughput_per_user"), 1e3 / ran.number("median_tpot_ms"));
    assert!(ran.text("r.md").contains("- **Joules per output token:** "));
    assert!(
        exporter
            .seen()
            .iter()
            .all(|seen| seen.line == "GET /metrics" && !seen.headers.contains_key("authorization"))
    );
    ran.then(
        "report records.jsonl --save-result --result-filename again.json --gpu-hour-price 7.2",
    );
    let again = ran.json("again.json")["cost_per_million_output_tokens"].as_f64().unwrap();
    assert!((again / ran.number("cost_per_million_output_tokens") - 2.0).abs() < 1e-6);
}

#[test]
fn a_stale_or_absent_exporter_costs_only_the_energy() {
    let (mock, stale) = (Mock::start(""), exporter(false));
    let absent = format!("http://127.0.0.1:{}", unused_port());
    for (url, words) in
        [(&stale.url, "too short for the exporter's refresh"), (&absent, "Check --gpu-metrics")]
    {
        let ran = run(
            &mock.url,
            &format!("--num-prompts 2 --output-len 100 --gpu-metrics {url} --gpu-hour-price 1"),
        );
        ran.assert_status(0).assert_counts(2, 0).assert_says(words).assert_says("needs --gpus");
        assert_eq!(ran.result.get("joules_per_output_token"), Some(&json!(null)));
    }
}

#[test]
fn a_stream_that_froze_misses_a_limit_on_gaps_that_its_mean_would_keep() {
    let server = Server::start(|_| {
        let tokens = || vec![event(TOKEN); 50];
        let end = [event(r#"{"choices":[{"finish_reason":"length"}]}"#), send(END)];
        [vec![send(HEAD)], tokens(), vec![Step::Wait(900)], tokens(), end.into()].concat()
    });
    let ran = run(&server.url, "--num-prompts 2 --output-len 100 --goodput tpot:200");
    assert_eq!(ran.number("request_goodput"), ran.number("request_throughput"));
    ran.then("report records.jsonl --goodput itl:500")
        .assert_says("Request goodput (req/s):                 0.00");
}

#[test]
fn sweeps_and_another_tools_results_share_a_chart() {
    let mock = Mock::start("--slots 2 --ttft-ms 100 --itl-ms 50");
    let flags = "--max-concurrency 1,2,8 --num-prompts 8 --label <ours> --gpus 1 --gpu-hour-price 2 --markdown s.md";
    let ran = Client::study("sweep", &mock.url, flags).finish();
    assert!(
        ran.assert_status(0)
            .text("s.md")
            .contains("| Output tokens/s per GPU | Cost per million output tokens |")
    );
    let theirs = [(2, 400.0, 90.0), (8, 800.0, 200.0), (32, 900.0, 5000.0)].map(
        |(load, throughput, ttft)| {
            json!({
            "label": "big|one", "completed": 100, "max_concurrency": load, "request_rate": "inf",
            "total_input_tokens": 800, "total_output_tokens": 400, "output_throughput": throughput,
            "median_tpot_ms": 10.0, "p99_ttft_ms": ttft,
        })
        .to_string()
        },
    );
    std::fs::write(ran.path("vllm.json"), theirs.join("\n")).unwrap();

    let files = "--html c.html --markdown c.md --svg c.svg --csv c.csv --json c.json";
    let charted = ran.then(&format!(
        "chart result.json vllm.json --gpus 1,4 --gpu-hour-price 7.2 --goodput ttft:600 {files}"
    ));
    charted.assert_status(0).assert_says("differ in measuring tool").assert_says(
        "big|one serves the most within the limits: 200.00 output tokens/s per GPU at concurrency 8, at a cost of 10.00 per million",
    );
    assert_eq!(
        (&ran.json("c.json")["best"], ran.text("c.csv").lines().count()),
        (&json!("big|one"), 7)
    );
    assert_eq!(ran.text("c.md").matches("\n| big\\|one | ").count(), 3);
    for picture in ["c.html", "c.svg"].map(|name| ran.text(name)) {
        assert!(
            picture.contains("&lt;ours&gt;")
                && picture.contains("Pareto front")
                && !picture.contains("<ours>")
        );
    }
    ran.then("chart result.json vllm.json --goodput ttft:600")
        .assert_says("cannot tell, since only some files");
    ran.then("chart result.json vllm.json --gpus 1,2,3")
        .assert_status(2)
        .assert_says("3 values for 2 files");
    ran.then("chart result.json vllm.json --csv vllm.json").assert_status(2);
    ran.then("compare vllm.json vllm.json --markdown d.md").assert_status(0);
    assert!(ran.text("d.md").contains("| Output tokens/s | 900.00 | 900.00 |"));
}

#[test]
fn a_sweeps_lengths_are_lines_of_their_own_and_are_not_ranked() {
    let flags = "--max-concurrency 1,2 --input-len 8,64 --num-prompts 2 --repeat 2";
    let ran = Client::study("sweep", &Mock::instant("").url, flags).finish();
    let charted = ran.then("chart result.json --goodput ttft:60000");
    charted.assert_says("8.0 for result (--input-len 8), against 64.0 for result (--input-len 64)");
    charted.assert_says("cannot tell, since the workloads differ");
}

#[test]
fn a_rate_that_the_server_cannot_keep_up_with_misses_in_every_kind_of_file() {
    let mock = Mock::start("--slots 1 --ttft-ms 200 --itl-ms 0");
    let flags = "--request-rate 20 --burstiness inf --num-prompts 16 --records r.jsonl";
    let ran = Client::study("sweep", &mock.url, flags).finish();
    let result = ran.result["points"][0]["result_files"][0].as_str().unwrap();
    ran.then(&format!(
        "chart result.json r.point-1.jsonl {result} --goodput ttft:60000 --json c.json"
    ));
    let points = ran.json("c.json")["points"].as_array().unwrap().clone();
    let is_unmet = |point: &serde_json::Value| {
        ["falls behind", "client late"].iter().any(|outcome| point["outcome"] == *outcome)
    };
    assert!(points.len() == 3 && points.iter().all(is_unmet), "{points:?}");
    assert!(!ran.text("result.csv").contains("evidence"));
}

#[test]
fn a_capacity_search_has_the_cost_at_its_capacity_and_can_be_charted() {
    let mock = Mock::start("--slots 2 --ttft-ms 150 --itl-ms 50");
    let flags = "--search concurrency --goodput ttft:400 itl:5000 --num-prompts 6 --gpus 2 --gpu-hour-price 1 --markdown c.md";
    let ran = Client::study("capacity", &mock.url, flags).finish();
    let is_best = |trial: &&serde_json::Value| {
        trial["stage"] == "full" && trial["load"] == ran.result["capacity_low"]
    };
    let best = ran.list("trials").iter().rfind(is_best).unwrap();
    assert_eq!(
        best["cost_per_million_output_tokens"],
        ran.number("cost_per_million_output_tokens")
    );
    assert!(
        ran.text("c.md").contains("longest gap 5 s") && ran.result["limits_ms"]["itl"] == 5000.0
    );
    ran.then("chart result.json").assert_status(0).assert_says("Cost/Mtok");
}
