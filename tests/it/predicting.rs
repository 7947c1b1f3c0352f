//! `tokenwire predict` against the batching mock, and on the records of a real server.

use serde_json::{Value, json};

use crate::support::{Client, Mock, Ran, run};

const STEPS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/steps");

/// Predicts from the records of vLLM on a CPU, in a closed loop.
fn from_records(flags: &str) -> Ran {
    let records = std::fs::read_to_string(format!("{STEPS}/closed-loop.jsonl")).unwrap();
    let client = Client::new(&format!("predict real.jsonl --json result.json {flags}"));
    client.with_file("real.jsonl", &records).finish()
}

fn column(ran: &Ran, key: &str) -> Value {
    ran.list("points").iter().map(|point| point[key].clone()).collect()
}

#[test]
fn a_probe_finds_the_costs_and_the_slots_and_serves_again_without_the_server() {
    let mock = Mock::start("--step-ms 30 --stream-ms 2 --prefill-ms-per-token 0.1 --slots 6");
    let load = "--input-len 200 --output-len 12 --max-concurrency 3,12 --num-prompts 24";
    let words =
        format!("predict --base-url {} --probe-time 40 --records probe.jsonl {load}", mock.url);
    let probed = Client::new(&format!("{words} --json result.json --verify")).finish();
    probed.assert_status(0).assert_says("Measured at --max-concurrency");
    assert_eq!(probed.result["model"]["slots"], 6, "{}", probed.stdout);
    for (key, truth) in [("constant_ms", 30.0), ("ms_per_stream", 2.0)] {
        assert!(
            (0.5..2.0).contains(&(probed.number(&format!("model/{key}")) / truth)),
            "{}",
            probed.stdout
        );
    }
    let error = probed.number("verification/figures/0/predicted")
        / probed.number("verification/figures/0/measured");
    assert!((0.5..2.0).contains(&error), "{}", probed.stdout);
    drop(mock);

    probed.then(&format!("predict probe.jsonl {load} --json again.json")).assert_status(0);
    assert_eq!(probed.json("again.json")["points"], probed.result["points"]);
    let report = probed.then("report probe.jsonl");
    assert!(!report.assert_status(0).stdout.contains("missing"), "{}", report.stdout);
}

#[test]
fn loads_beyond_the_data_or_the_server_are_marked_and_each_figure_has_an_interval() {
    let lengths = "--input-len 100 --output-len 30 --num-prompts 400";
    let closed = from_records(&format!("{lengths} --max-concurrency 4,200"));
    assert_eq!(column(closed.assert_status(0), "extrapolated"), json!([false, true]));
    let [low, value, high] =
        ["_low", "", "_high"].map(|end| closed.number(&format!("points/0/p99_ttft_ms{end}")));
    assert!(low < value && value < high);
    let open = from_records(&format!("{lengths} --request-rate 0.1,50"));
    assert_eq!(column(&open, "falls_behind"), json!([false, true]));
    assert!((open.number("points/0/request_throughput") / 0.1 - 1.0).abs() < 0.02);
}

#[test]
fn the_capacity_keeps_the_limits_and_sizes_a_fleet() {
    let flags = "--input-len 100 --output-len 30 --goodput ttft:2000 tpot:300";
    let sized = from_records(&format!("{flags} --target-rate 10 --gpus 2 --gpu-hour-price 3"));
    let [capacity, replicas, cost] = ["capacity", "replicas", "cost_per_hour"]
        .map(|key| sized.assert_status(0).number(&format!("capacities/0/{key}")));
    assert_eq!((replicas, cost), ((10.0 / capacity).ceil(), replicas * 6.0));
    let around = from_records(&format!(
        "{flags} --num-prompts 3000 --request-rate {},{}",
        capacity * 0.8,
        capacity * 1.25
    ));
    assert!(
        around.number("points/0/good_share") >= 0.99 && around.number("points/1/good_share") < 0.99
    );
}

#[test]
fn sessions_take_their_turns_and_their_pauses() {
    let flags = "--multi-turn --multi-turn-num-turns 3 --multi-turn-delay-ms 60000 --input-len 50 --output-len 10";
    let ran =
        from_records(&format!("{flags} --backend openai-chat --num-prompts 4 --max-concurrency 2"));
    assert_eq!(ran.assert_status(0).number("points/0/completed"), 12.0);
    assert!((240.0..280.0).contains(&ran.number("points/0/duration")), "{}", ran.result);
}

#[test]
fn rows_that_repeat_hit_the_cache_and_what_the_model_leaves_out_is_refused() {
    let records = std::fs::read_to_string(format!("{STEPS}/closed-loop.jsonl")).unwrap();
    let row = json!({ "prompt": "word ".repeat(200) }).to_string();
    let flags = "--dataset-name custom --dataset-path row.jsonl --skip-chat-template --output-len 2 --max-concurrency 1";
    let [once, often] = [1, 9].map(|count| {
        let client = Client::new(&format!(
            "predict real.jsonl --json result.json {flags} --num-prompts {count}"
        ));
        client.with_file("real.jsonl", &records).with_file("row.jsonl", &row).finish()
    });
    assert!(often.number("points/0/median_ttft_ms") < once.number("points/0/median_ttft_ms") / 2.0);
    assert_eq!(column(&often, "extrapolated_to"), json!(["repeated prefixes"]));
    for flags in
        ["--non-streaming", "--backend openai-embeddings", "--connections 1", "--records r.jsonl"]
    {
        from_records(flags).assert_status(2);
    }
    from_records("--max-concurrency 4000000000")
        .assert_status(1)
        .assert_says("too long to simulate");
}

#[test]
fn a_chart_draws_predictions_but_never_chooses_one_and_no_gate_takes_them() {
    let ran = from_records("--max-concurrency 1,2,4 --html p.html");
    assert!(ran.assert_status(0).text("p.html").contains("Predicted, not measured"));
    for files in ["result.json", "result.json real.jsonl"] {
        let words =
            format!("chart {files} --goodput ttft:900000 --json c.json --svg c.svg --html c.html");
        ran.then(&words).assert_status(0).assert_says("never judged or chosen");
        assert!(ran.text("c.svg").contains("result, predicted"));
        assert!(!ran.json("c.json").to_string().contains("result, predicted"));
    }
    ran.then("compare real.jsonl result.json").assert_status(1).assert_says("pass no gate");
    from_records("--assert failed=0").assert_status(2).assert_says("passes no gate");
}

#[test]
fn a_server_that_the_model_does_not_fit_gets_a_reason_and_no_figures() {
    let load = "--num-prompts 36 --max-concurrency 12 --output-len 16 --random-range-ratio 0.4";
    for (server, flags, words) in [
        // Streams that began together would keep in step, so these arrive at random.
        ("--ttft-ms 20 --itl-ms 10", "--request-rate 50", "steps cannot be read"),
        ("--step-ms 15,45", "--group-by-header x-upstream", "engines, and the model is of one"),
    ] {
        let ran = run(&Mock::start(server).url, &format!("{load} {flags}"));
        let refused = ran.then("predict records.jsonl --json p.json");
        assert!(
            refused.assert_status(1).assert_says(words).stdout.is_empty()
                && !ran.path("p.json").exists()
        );
    }
    Client::new("predict").finish().assert_status(2).assert_says("needs record files");
}

#[test]
fn prompts_that_seem_to_have_been_cached_say_nothing_of_new_ones() {
    // Only the load is recorded here, so the lengths of its prompts can be made to look longer.
    let with_prompts_of = |tokens: u64, flags: &str| {
        let mock = Mock::start("--step-ms 20 --stream-ms 1 --prefill-ms-per-token 0.1");
        let load = "--num-prompts 40 --max-concurrency 6 --input-len 100 --output-len 16";
        let mut result = run(&mock.url, &format!("{load} --random-range-ratio 0.5")).result;
        let lengths = result["input_lens"].as_array_mut().unwrap();
        lengths.iter_mut().for_each(|it| *it = (it.as_u64().unwrap() * tokens / 100).into());
        let client = Client::new(&format!("predict detailed.json --max-concurrency 4 {flags}"));
        client.with_file("detailed.json", &result.to_string()).finish()
    };
    with_prompts_of(100, "--input-len 100").assert_status(0);
    with_prompts_of(5000, "--input-len 5000").assert_status(1).assert_says("another --seed");
    with_prompts_of(5000, "").assert_status(0).assert_says("only for prompts that are cached");
}

#[test]
fn a_run_that_repeats_the_prompts_of_an_earlier_one_says_nothing_of_new_ones() {
    for reporting in ["", "--no-usage"] {
        let mock = Mock::start(&format!(
            "--step-ms 20 --stream-ms 1 --prefill-ms-per-token 0.02 --prefix-cache {reporting}"
        ));
        let load = "--num-prompts 40 --max-concurrency 6 --input-len 3000 --output-len 16 \
                    --random-range-ratio 0.5 --seed 1";
        run(&mock.url, load);
        let refused =
            run(&mock.url, load).then("predict records.jsonl --max-concurrency 4 --input-len 3000");
        assert!(refused.assert_status(1).stdout.is_empty(), "{reporting}");
    }
}
