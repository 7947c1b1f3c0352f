//! `tokenwire ab`, and `compare` on several runs a side.

use std::collections::BTreeSet;
use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::script::{Server, good};
use crate::support::{Client, Mock, Ran, run};

fn ab([a, b]: [&str; 2], flags: &str) -> Client {
    Client::new(&format!(
        "ab {a} {b} --model mock --input-len 8 --output-len 3 --max-concurrency 2 --records r --json result.json {flags}"
    ))
}

fn row<'a>(findings: &'a Value, figure: &str) -> &'a Value {
    findings["changes"].as_array().unwrap().iter().find(|row| row["figure"] == figure).unwrap()
}

/// Asserts that `compare` finds in the saved records just what `ab` found.
fn assert_compare_agrees(ran: &Ran, flags: &str) {
    ran.then(&format!("compare r/a r/b --json again.json {flags}"));
    assert_eq!(ran.json("again.json")["changes"], ran.result["changes"]);
}

#[test]
fn a_slower_side_fails_the_gate_and_its_records_say_the_same() {
    let [a, b] = ["--ttft-ms 40 --itl-ms 1", "--ttft-ms 240 --itl-ms 1"].map(Mock::start);
    let gate = "--max-regression ttft.median:20%";
    let ran = ab([&a.url, &b.url], &format!("--num-prompts 120 {gate} --html p.html")).finish();
    ran.assert_status(4).assert_says("12 pairs in");
    assert_eq!(row(&ran.result, "median_ttft_ms")["verdict"], "worse");
    assert_eq!(
        (&ran.result["gate"], &ran.result["records"]),
        (&json!("failed"), &json!(["r/a", "r/b"]))
    );
    assert!(ran.text("p.html").contains("B is worse"));
    assert_compare_agrees(&ran, gate);
}

#[test]
fn each_side_gets_its_own_model_header_and_fields_with_like_lengths_but_other_text() {
    let server = Server::start(|_| good());
    let own = r#"--model-b other --header-a X-Key=sesame-123456 --extra-body {"top_k":1} --extra-body-b {"token":"hush-hush-123456"}"#;
    let flags = format!("--num-prompts 1 --seed 5 --output-len 50 --random-range-ratio 0.9 {own}");
    let ran = ab([&server.url; 2], &flags).finish();
    ran.assert_status(0);
    let seen = server.seen();
    let lengths = ["mock", "other"].map(|model| {
        let own = Vec::from_iter(seen.iter().filter(|it| it.body["model"] == model));
        assert!(own.iter().all(|it| it.headers.contains_key("x-key") == (model == "mock")));
        assert!(own.iter().all(|it| it.body["token"].is_string() == (model == "other")));
        assert!(own.iter().all(|it| it.body["top_k"] == 1));
        let mut lengths = Vec::from_iter(own.iter().map(|it| it.body["max_tokens"].as_u64()));
        lengths.sort_unstable();
        lengths
    });
    assert!(lengths[0] == lengths[1] && lengths[0].first() != lengths[0].last(), "{lengths:?}");
    let prompts = BTreeSet::from_iter(seen.iter().map(|it| it.body["prompt"].to_string()));
    assert_eq!(prompts.len(), seen.len());
    let files = ["result.json", "r/a/records.pair-1.jsonl", "r/b/records.pair-1.jsonl"];
    for text in files.map(|name| ran.text(name)).into_iter().chain([ran.stdout, ran.stderr]) {
        assert!(!text.contains("sesame") && !text.contains("hush"), "{text}");
    }
}

#[test]
fn a_side_s_prefixes_recur_across_its_blocks_but_no_prompt_does() {
    let server = Server::start(|_| good());
    let row = |nth: u32| format!("{}\n", json!({ "prompt": format!("topic {}|{nth}", nth % 20) }));
    let flags = "--dataset-name custom --dataset-path rows.jsonl --skip-chat-template";
    let ran = Client::new(&format!(
        "ab {0} {0} --model a --model-b b --max-concurrency 2 --num-prompts 84 --records r {flags}",
        server.url
    ))
    .with_file("rows.jsonl", &String::from_iter((0..60).map(row)))
    .finish();
    ran.assert_status(0);
    let seen = server.seen();
    let prompts = |model: &str| {
        let own = seen.iter().filter(|it| it.body["model"] == model);
        Vec::from_iter(own.map(|it| it.body["prompt"].as_str().unwrap()))
    };
    let distinct = |prompts: &[&str], part: fn(&str) -> &str| {
        BTreeSet::from_iter(prompts.iter().map(|it| part(it).to_owned()))
    };
    let prefix: fn(&str) -> &str = |it| it.split('|').next().unwrap();
    let row_number: fn(&str) -> &str = |it| it.rsplit('|').next().unwrap();
    let (a, b) = (prompts("a"), prompts("b"));
    let both = [&a[..], &b[..]].concat();
    assert_eq!(distinct(&both, |it| it).len(), both.len());
    assert!(distinct(&a, prefix).is_disjoint(&distinct(&b, prefix)));
    // A block has six requests, and the first pass through the rows ends within one.
    assert!(a.len() > 60 && distinct(&a[..58], prefix).len() == 20, "{a:?}");
    assert_eq!(distinct(&a[..58], row_number), distinct(&b[..58], row_number));
}

#[test]
fn the_blocks_of_a_pair_overlap_only_if_that_is_asked_for() {
    let mock = Mock::start("--ttft-ms 300 --itl-ms 1");
    ab([&mock.url; 2], "--simultaneous").finish().assert_status(2).assert_says("the same server");
    for (flag, overlap) in [("", false), ("--simultaneous --header-b x-side=b", true)] {
        let ran = ab([&mock.url; 2], &format!("--num-prompts 1 {flag}")).finish();
        ran.assert_status(0);
        let [a, b] = ["a", "b"].map(|side| {
            let text = ran.text(&format!("r/{side}/records.pair-1.jsonl"));
            let lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
            let start = |it: Value| Some(it["run_unix_ns"].as_u64()? + it["start_ns"].as_u64()?);
            let starts = BTreeSet::from_iter(lines.filter_map(start));
            *starts.first().unwrap()..*starts.last().unwrap()
        });
        assert_eq!(a.start < b.end && b.start < a.end, overlap, "{a:?} and {b:?}");
    }
}

#[test]
fn a_side_that_fails_is_not_called_faster() {
    let slow = Mock::start("--ttft-ms 40 --itl-ms 1");
    for (fault, status) in [("status-500:0.5", 0), ("status-500", 1)] {
        let failing = Mock::instant(&format!("--fault {fault}"));
        let ran = ab([&slow.url, &failing.url], "--num-prompts 48").finish();
        ran.assert_status(status).assert_says("requests failed, against 0 of A's");
        assert!(ran.list("changes").iter().all(|row| row["verdict"] != "better"), "{}", ran.stdout);
        let gated = ab([&slow.url, &failing.url], "--num-prompts 48 --max-regression ttft.mean:5%");
        gated.finish().assert_status(4);
    }
}

#[test]
fn an_interrupt_keeps_the_whole_pairs_and_a_second_study_keeps_the_first_ones_records() {
    let mock = Mock::start("--ttft-ms 20 --itl-ms 1");
    let running = ab([&mock.url; 2], "--num-prompts 200").start();
    running.await_lines("r/a/records.pair-4.jsonl", 1);
    running.signal(Signal::SIGINT);
    let ran = running.finish();
    ran.assert_status(130).assert_says("interrupted");
    assert!(row(&ran.result, "mean_ttft_ms")["runs"][0].as_u64() >= Some(3));
    assert_compare_agrees(&ran, "");

    let first = ran.text("r/a/records.pair-3.jsonl");
    ran.then(&format!(
        "ab {0} {0} --input-len 8 --output-len 2 --num-prompts 1 --records r",
        mock.url
    ))
    .assert_status(0);
    let mut entries = fs::read_dir(ran.path("r/a")).unwrap().map(|entry| entry.unwrap().path());
    let earlier = entries.find(|path| path.is_dir()).unwrap();
    assert_eq!(fs::read_to_string(earlier.join("records.pair-3.jsonl")).unwrap(), first);
    assert!(!ran.path("r/a/records.pair-3.jsonl").exists());
}

#[test]
fn settings_that_blocks_cannot_serve_are_refused_before_anything_is_sent() {
    let server = Server::start(|_| good());
    for flags in
        ["--assert failed=0", "--request-rate 5 --max-regression output_throughput:5%", "--profile"]
    {
        ab([&server.url; 2], flags).finish().assert_status(2).assert_says("does not work with ab");
    }
    ab([&server.url; 2], "--dry-run").finish().assert_status(0).assert_says("The warm-up of B");
    assert!(server.seen().is_empty());
}

#[test]
fn folders_appended_results_and_sweeps_are_compared_by_their_repeats() {
    let [fast, slow] = ["--ttft-ms 20 --itl-ms 0", "--ttft-ms 200 --itl-ms 0"].map(Mock::start);
    let ran = run(&fast.url, "--num-prompts 1");
    for (side, mock) in [("a", &fast), ("b", &slow)] {
        let load = format!("--base-url {} --input-len 8 --output-len 2 --num-prompts 4", mock.url);
        ran.then(&format!(
            "sweep {load} --max-concurrency 2,4 --repeat 3 --result-filename {side}.json"
        ));
        for nth in 0..3 {
            let files = format!(
                "--records {side}/{nth}.jsonl --append-result --result-filename {side}.jsonl"
            );
            ran.then(&format!("run {load} --max-concurrency 4 {files}")).assert_status(0);
        }
    }
    for (sides, points) in
        [("a b", 1), ("a.jsonl b.jsonl", 1), ("a.json b.json", 2), ("a.json b", 1)]
    {
        ran.then(&format!("compare {sides} --json c.json"))
            .assert_status(0)
            .assert_says("3 runs of A and 3 of B");
        let found = ran.json("c.json");
        let rows = found["changes"].as_array().unwrap().iter();
        let ttfts = Vec::from_iter(rows.filter(|row| row["figure"] == "median_ttft_ms"));
        assert_eq!(ttfts.len(), points, "{sides}");
        assert!(ttfts.iter().all(|row| row["change_share_high"].as_f64() > Some(1.0)), "{sides}");
    }
    ran.then("compare a.json result.json").assert_status(1).assert_says("no load in common");
}
