//! The results of GuideLLM and AIPerf, and files with the results of several deployments.

use serde_json::{Value, json};

use crate::support::{Client, Ran};

fn chart_of(name: &str, text: &str, flags: &str) -> Ran {
    Client::new(&format!("chart {name} --json result.json {flags}")).with_file(name, text).finish()
}

fn chart(file: &Value) -> Ran {
    chart_of("f.json", &file.to_string(), "")
}

/// Checks the first point's figures.
#[track_caller]
fn assert_figures(ran: &Ran, expected: &[(&str, f64)]) {
    for (key, value) in expected {
        let found = ran.number(&format!("points/0/{key}"));
        assert!((found - value).abs() < 1e-3, "{key} is {found}, and not {value}");
    }
}

fn lacks(ran: &Ran, key: &str) -> bool {
    ran.list("points")[0][key].is_null()
}

fn line_names(ran: &Ran) -> Vec<&str> {
    let mut names = Vec::from_iter(ran.list("points").iter().filter_map(|it| it["label"].as_str()));
    names.dedup();
    names
}

/// A benchmark that measured from second 100 to 102, after one request of warm-up. Its two replies
/// have TTFTs of 40 and 60 ms, and TPOTs of 10 and 20 ms.
fn benchmark(strategy: &Value) -> Value {
    let request = |start: f64, ttft: f64, seconds: f64, tokens: u32| {
        json!({
            "request_start_time": start, "time_to_first_token_ms": ttft, "request_latency": seconds,
            "output_tokens": tokens, "output": "text", "info": { "status": "completed" },
        })
    };
    let stated = |min: f64, mean: f64, max: f64| {
        let percentiles = json!({ "p50": min, "p99": max });
        json!({ "successful": {
            "min": min, "mean": mean, "max": max, "total_sum": 2.0 * mean, "percentiles": percentiles,
        }})
    };
    json!({
        "config": {
            "strategy": strategy,
            "backend": { "model": "m", "target": "http://h:1", "request_format": "/v1/completions" },
        },
        "start_time": 100, "end_time": 102,
        "metrics": {
            "request_totals": { "successful": 2, "errored": 0, "incomplete": 1 },
            "requests_per_second": stated(0.0, 0.5, 1.0),
            "prompt_token_count": stated(8.0, 8.0, 8.0),
            "output_token_count": stated(11.0, 21.0, 31.0),
            "request_latency": stated(0.14, 0.4, 0.66),
            "time_to_first_token_ms": stated(40.0, 50.0, 60.0),
            "inter_token_latency_ms": stated(10.0, 17.5, 20.0),
            "time_per_output_token_ms": stated(12.7, 19.0, 21.3),
        },
        "requests": { "successful": [
            request(99.0, 500.0, 0.6, 11), request(100.1, 40.0, 0.14, 11), request(101.0, 60.0, 0.66, 31),
        ]},
    })
}

fn guidellm(adjust: impl FnOnce(&mut Value)) -> Ran {
    let mut benchmark = benchmark(&json!({ "type_": "concurrent", "streams": 2 }));
    adjust(&mut benchmark);
    chart(&json!({ "benchmarks": [benchmark] }))
}

#[test]
fn guidellms_latencies_come_from_its_measured_requests() {
    let ran = guidellm(|_| ());
    let latencies = [("mean_ttft_ms", 50.0), ("mean_tpot_ms", 15.0), ("p99_tpot_ms", 19.9)];
    assert_figures(&ran, &latencies);
    let totals = [("output_throughput", 21.0), ("total_token_throughput", 29.0), ("failed", 0.0)];
    assert_figures(&ran, &totals);
    assert_figures(&ran, &[("mean_e2el_ms", 400.0), ("max_concurrency", 2.0)]);
    assert!(lacks(&ran, "mean_itl_ms") && lacks(&ran, "client_limited"));

    let with_cool_down = guidellm(|it| it["cooldown_duration"] = json!(1));
    assert_figures(&with_cool_down, &[("request_throughput", 0.5), ("output_throughput", 10.5)]);
}

#[test]
fn guidellms_own_statistics_are_used_only_where_they_mean_what_ours_do() {
    let sampled = |adjust: fn(&mut Value)| {
        guidellm(|it| {
            it["requests"]["successful"].as_array_mut().unwrap().pop();
            adjust(&mut it["metrics"]);
        })
    };
    let ran = sampled(|_| ());
    assert_figures(&ran, &[("mean_ttft_ms", 50.0), ("p99_e2el_ms", 660.0)]);
    assert!(lacks(&ran, "mean_tpot_ms"));

    let one_length = sampled(|it| it["output_token_count"]["successful"]["min"] = json!(31));
    assert_figures(&one_length, &[("mean_tpot_ms", 17.5)]);
    let with_zeros = sampled(|it| it["time_to_first_token_ms"]["successful"]["min"] = json!(0));
    assert!(lacks(&with_zeros, "mean_ttft_ms"));
}

#[test]
fn guidellms_sweep_is_a_line_of_closed_loops_and_a_line_of_rates() {
    let strategies = [
        json!({ "type_": "synchronous" }),
        json!({ "type_": "throughput", "max_concurrency": 3 }),
        json!({ "type_": "constant", "rate": 1.5, "max_concurrency": 10240 }),
        json!({ "type_": "constant", "rate": 1, "max_concurrency": 10240 }),
    ];
    let ran = chart(&json!({ "benchmarks": strategies.each_ref().map(benchmark) }));
    assert_eq!(line_names(&ran), ["f", "f (--request-rate 1.00 to 1.50)"]);
    let loads = ran.list("points").iter().map(|it| [&it["max_concurrency"], &it["request_rate"]]);
    assert_eq!(
        json!(Vec::from_iter(loads)),
        json!([[1, null], [3, null], [null, 1.0], [null, 1.5]])
    );
}

#[test]
fn guidellms_older_layout_is_read() {
    let ran = guidellm(|it| {
        it["args"] = it["config"].take();
        it["request_totals"] =
            it["metrics"].as_object_mut().unwrap().remove("request_totals").unwrap();
        for request in it["requests"]["successful"].as_array_mut().unwrap() {
            request["start_time"] =
                request.as_object_mut().unwrap().remove("request_start_time").unwrap();
        }
    });
    assert_figures(&ran, &[("mean_tpot_ms", 15.0), ("max_concurrency", 2.0)]);
}

fn aiperf(adjust: impl FnOnce(&mut Value)) -> Value {
    let latency = |unit: &str, mean: f64| json!({ "unit": unit, "avg": mean, "p50": mean, "p99": 2.0 * mean });
    let mut file = json!({
        "request_count": { "avg": 10.0 },
        "request_throughput": { "unit": "requests/sec", "avg": 5.0 },
        "total_isl": { "avg": 80.0 },
        "total_osl": { "avg": 200.0 },
        "time_to_first_token": latency("ms", 50.0),
        "inter_token_latency": latency("ms", 10.0),
        "inter_chunk_latency": latency("ms", 20.0),
        "request_latency": latency("sec", 0.24),
        "input_config": {
            "models": { "items": [{ "name": "m" }] },
            "endpoint": { "type": "chat", "urls": ["http://h:1"] },
            "phases": [
                { "name": "w", "kind": "warmup", "type": "concurrency", "concurrency": 1 },
                { "name": "p", "kind": "profiling", "type": "poisson", "rate": 6, "concurrency": 4 },
            ],
        },
    });
    adjust(&mut file);
    file
}

#[test]
fn aiperfs_figures_get_our_names_and_units() {
    let ran = chart(&aiperf(|_| ()));
    let latencies = [("median_tpot_ms", 10.0), ("p99_itl_ms", 40.0), ("mean_e2el_ms", 240.0)];
    assert_figures(&ran, &latencies);
    assert_figures(&ran, &[("duration", 2.0), ("output_throughput", 100.0)]);
    assert_figures(&ran, &[("request_rate", 6.0), ("max_concurrency", 4.0)]);

    let other_divisor = aiperf(|it| {
        it["input_config"]["endpoint"]["per_chunk_usage"] = json!(true);
        it["inter_chunk_latency"]["count"] = json!(90);
    });
    assert!(lacks(&chart(&other_divisor), "median_tpot_ms"));
}

#[test]
fn aiperfs_cancelled_requests_are_no_failures_and_a_stopped_run_is_partial() {
    let ran = chart(&aiperf(|it| {
        it["error_request_count"] = json!({ "avg": 5.0 });
        let cancelled = json!({ "type": "RequestCancellationError" });
        it["error_summary"] = json!([{ "error_details": cancelled, "count": 2 }]);
        it["was_cancelled"] = json!(true);
    }));
    assert_figures(&ran, &[("completed", 10.0), ("failed", 3.0)]);
    assert_eq!(ran.list("points")[0]["partial"], true);
}

#[test]
fn genai_perfs_result_is_read_like_aiperfs() {
    let ran = chart(&aiperf(|it| {
        it["input_config"] = json!({ "perf_analyzer": { "stimulus": { "concurrency": 2 } } });
        it["total_osl"] = Value::Null;
        it["output_sequence_length"] = json!({ "avg": 30.0 });
    }));
    assert_figures(&ran, &[("max_concurrency", 2.0), ("output_throughput", 150.0)]);
}

#[test]
fn an_unknown_layout_is_refused_with_its_cause() {
    let second_phase = json!({ "type": "concurrency", "concurrency": 8 });
    for (ran, words) in [
        (chart(&json!({ "benchmarks": [] })), "`benchmarks` is empty"),
        (guidellm(|it| it["metrics"] = json!(1)), "benchmark 1 has no counts"),
        (guidellm(|it| it["end_time"] = json!(1)), "a later `end_time`"),
        (guidellm(|it| it["config"]["strategy"]["type_"] = json!("new")), "`strategy`"),
        (chart(&aiperf(|it| it["request_latency"]["unit"] = json!("min"))), "unit of time"),
        (chart(&aiperf(|it| it["request_count"] = json!("x"))), "`request_count`"),
        (chart(&aiperf(|it| it["input_config"]["phases"][0] = second_phase)), "different loads"),
    ] {
        assert!(ran.result.is_null());
        ran.assert_says(words);
    }
}

#[test]
fn the_error_for_a_file_beside_the_result_names_the_result() {
    for (name, text, result) in [
        ("benchmarks.csv", "a,b\n1,2\n", "benchmarks.json"),
        ("mine.csv", "Metric,avg,min\n", "profile_export_aiperf.json"),
        (
            "mine.jsonl",
            r#"{"metadata":{"session_num":0},"metrics":{}}"#,
            "profile_export_aiperf.json",
        ),
        ("profile_export.json", r#"{"experiments":[]}"#, "profile_export_genai_perf.json"),
    ] {
        chart_of(name, text, "").assert_says(result);
    }
}

/// Charts one file that has a result for each of `deployments`, at two loads and twice at each.
fn appended(deployments: &[Value], flags: &str) -> Ran {
    let mut lines = Vec::new();
    for (slots, run) in [(1, 1), (1, 2), (4, 1), (4, 2)] {
        for deployment in deployments {
            let mut result = json!({
                "model_id": "m", "backend": "openai", "max_concurrency": slots, "completed": 50,
                "output_throughput": 100 * slots, "median_tpot_ms": 10 + slots,
                "date": lines.len().to_string(), "job": format!("j{}", lines.len()),
                "run_no": run.to_string(), "users": slots.to_string(), "tag": format!("c{slots}"),
            });
            result.as_object_mut().unwrap().extend(deployment.as_object().unwrap().clone());
            lines.push(result.to_string());
        }
    }
    chart_of("f.json", &lines.join("\n"), flags)
}

#[test]
fn each_deployment_in_a_file_is_a_line() {
    let spec = |spec: Value| json!({ "tokenwire": { "spec": spec } });
    let cases = [
        ([json!({ "label": "a", "tp": "1" }), json!({ "label": "b", "tp": "2" })], ["a", "b"]),
        (
            [json!({ "tp": "1" }), json!({ "tp": "2" })],
            ["f (--metadata tp=1)", "f (--metadata tp=2)"],
        ),
        ([json!({}), json!({ "kv": "fp8" })], ["f", "f (--metadata kv=fp8)"]),
        ([json!({}), json!({ "model_id": "n", "tp": "2" })], ["f (--model m)", "f (--model n)"]),
        ([json!({}), json!({ "backend": "tgi" })], ["f (--backend openai)", "f (--backend tgi)"]),
        ([json!({ "gpus": 1 }), json!({ "gpus": 2 })], ["f (--gpus 1)", "f (--gpus 2)"]),
        (
            [spec(json!({ "port": 9 })), spec(json!({ "base-url": ["https://me:hush@h/v1"] }))],
            ["f (--base-url http://127.0.0.1:9)", "f (--base-url https://h)"],
        ),
    ];
    for (deployments, names) in cases {
        assert_eq!(line_names(&appended(&deployments, "")), names);
    }
    let relabelled = appended(&[json!({ "label": "a" }), json!({ "label": "b" })], "--label x");
    assert_eq!(line_names(&relabelled), ["x (--label a)", "x (--label b)"]);
}

#[test]
fn the_repeats_and_loads_of_one_deployment_stay_on_one_line() {
    let spec = |spec: Value| json!({ "tokenwire": { "spec": spec } });
    let ran =
        appended(&[spec(json!({})), spec(json!({ "base-url": "http://127.0.0.1:8000/v1" }))], "");
    assert_eq!(line_names(&ran), ["f"]);
    let notes = ran.result["tokenwire"]["notes"].to_string();
    assert_eq!(
        ["`job`", "`tag`", "`users`", "`run_no`"].map(|it| notes.contains(it)),
        [true, true, false, false]
    );
}
