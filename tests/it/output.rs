//! The console table, the result JSON and the record file.

use serde_json::Value;

use crate::support::{Client, Mock, run};

/// The clock that `--clock auto` should choose, given this system and this process's capabilities.
pub fn usual_clock() -> &'static str {
    #[cfg(all(target_os = "linux", not(feature = "portable")))]
    return if crate::network::has_packet_capability() { "packet" } else { "kernel" };
    #[cfg(not(all(target_os = "linux", not(feature = "portable"))))]
    return "user";
}

#[test]
fn the_demo_measures_its_mock() {
    let ran = Client::new("demo").finish();
    let row = |label| {
        ran.stdout
            .lines()
            .find_map(|line| line.strip_prefix(label))
            .unwrap()
            .trim()
            .parse::<f64>()
            .unwrap()
    };
    ran.assert_status(0);
    assert_eq!((row("Successful requests:"), row("Total generated tokens:")), (500.0, 10_000.0));
    assert!(row("Median TTFT (ms):") >= 50.0 && row("Median E2EL (ms):") >= 240.0);
}

#[test]
fn the_table_and_the_keys_are_vllms() {
    let flags = "--num-prompts 3 --request-rate 50 --max-concurrency 2 --goodput ttft:900 --metric-percentiles 99,99.9 --metadata gpu=none";
    let ran = run(&Mock::start("").url, flags);
    let table = ran.stdout.lines().take_while(|line| *line != "=".repeat(50));
    let labels = table.map(|line| if line.contains(':') { line[..40].trim_end() } else { line });
    insta::assert_snapshot!("table", labels.collect::<Vec<_>>().join("\n"));
    assert!(ran.stdout.contains("\nSuccessful requests:                     3         \n"));
    let keys =
        |object: &Value| object.as_object().unwrap().keys().cloned().collect::<Vec<_>>().join("\n");
    insta::assert_snapshot!("result_keys", keys(&ran.result));
    insta::assert_snapshot!("run_keys", keys(&ran.result["tokenwire"]));
    insta::assert_snapshot!("record_keys", keys(&ran.records()[0]));
    ran.assert_says("P99 TTFT (3 samples)");
}

#[test]
fn records_and_the_detailed_result_agree() {
    let mock = Mock::start("--ttft-ms 30 --itl-ms 20 --tokens-per-event 2");
    for (flags, gaps, clock) in [
        ("", 2, usual_clock()),
        ("--backend openai-chat --clock user", 2, "user"),
        ("--non-streaming", 0, usual_clock()),
    ] {
        let ran =
            run(&mock.url, &format!("--num-prompts 5 --max-concurrency 2 --output-len 6 {flags}"));
        assert_eq!(
            (ran.number("total_output_tokens"), &ran.result["tokenwire"]["clock"]),
            (30.0, &clock.into())
        );
        assert!(gaps > 0 || ran.result["mean_tpot_ms"].is_null());
        for record in ran.records() {
            let index = record["index"].as_u64().unwrap() as usize;
            let seconds = |nanos: &Value| Value::from(nanos.as_u64().unwrap() as f64 / 1e9);
            let itl = record["itl_ns"].as_array().unwrap();
            assert_eq!((&record["schema"], itl.len()), (&1.into(), gaps));
            assert_eq!(ran.list("ttfts")[index], seconds(&record["ttft_ns"]));
            assert_eq!(ran.list("latencies")[index], seconds(&record["e2el_ns"]));
            assert_eq!(ran.list("itls")[index], itl.iter().map(seconds).collect::<Value>());
            assert_eq!(ran.list("generated_texts")[index], " the river runs past a quiet");
            assert!(
                record["ttft_ns"].as_u64() >= Some(50_000_000)
                    && record["e2el_ns"].as_u64() >= Some(130_000_000)
            );
        }
    }
}

#[test]
fn results_are_named_and_appended_as_vllm_does() {
    let (mock, folder) = (Mock::instant(""), tempfile::tempdir().unwrap());
    let run = |flags| {
        let usual = format!(
            "run --base-url {} --num-prompts 1 --result-dir {}/new",
            mock.url,
            folder.path().display()
        );
        Client::new(&format!("{usual} {flags}")).finish().assert_status(0);
    };
    run("--save-result --model /a/b --request-rate 100 --max-concurrency 2");
    let name =
        std::fs::read_dir(folder.path().join("new")).unwrap().next().unwrap().unwrap().file_name();
    let date = name.to_str().unwrap().strip_prefix("openai-100.0qps-concurrency2-b-").unwrap();
    assert_eq!(date.replace(char::is_numeric, "0"), "00000000-000000.json");

    run("--append-result --result-filename all.json --label one");
    run("--append-result --result-filename all.json --label two");
    let all = std::fs::read_to_string(folder.path().join("new/all.json")).unwrap();
    let results: Vec<Value> =
        all.split('\n').map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        results[0]["label"] == "one"
            && results[1]["label"] == "two"
            && results[1].get("itls").is_none()
    );
}
