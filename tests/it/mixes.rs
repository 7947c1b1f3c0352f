//! Runs over several servers or LoRA adapters, rate ramps, timed traces, and the dry run.

use std::collections::HashSet;

use crate::support::script::{Server, good, whole};
use crate::support::{Client, Mock, Ran, run};

/// When each request was due, in whole milliseconds and sorted.
fn due_millis(ran: &Ran) -> Vec<u64> {
    let mut due: Vec<_> =
        ran.records().iter().map(|record| record["due_ns"].as_u64().unwrap() / 1_000_000).collect();
    due.sort_unstable();
    due
}

#[test]
fn servers_share_requests_and_concurrency_and_have_figures_of_their_own() {
    let (fast, slow) = (Mock::instant(""), Mock::start("--ttft-ms 300 --itl-ms 0"));
    let ran = run(&format!("{} {}", fast.url, slow.url), "--num-prompts 12 --max-concurrency 4");
    ran.assert_counts(12, 0).assert_says(&slow.url);
    assert_eq!(ran.list("per_target")[1]["target"], slow.url);
    assert_eq!([0, 1].map(|nth| ran.number(&format!("per_target/{nth}/completed"))), [6.0, 6.0]);
    assert!(
        ran.number("per_target/0/median_ttft_ms") < 250.0
            && ran.number("per_target/1/median_ttft_ms") >= 300.0
    );
    assert_eq!(ran.number("tokenwire/connections_opened"), 4.0);
}

#[test]
fn one_failing_server_does_not_stop_the_others() {
    let (good, bad) = (Server::start(|_| good()), Server::start(|_| whole(500, "no")));
    let ran = run(&format!("{} {}", good.url, bad.url), "--num-prompts 100 --max-concurrency 2");
    assert_eq!(ran.assert_counts(50, 50).number("per_target/1/failed"), 50.0);
}

#[test]
fn adapters_replace_the_model_in_turn_or_at_random() {
    let models = |flags: &str| {
        let server = Server::start(|_| good());
        run(
            &server.url,
            &format!("--num-prompts 30 --max-concurrency 1 --lora-modules a b c {flags}"),
        )
        .assert_counts(30, 0);
        server.seen().iter().map(|seen| seen.body["model"].as_str().unwrap()).collect::<String>()
    };
    assert_eq!(models("--lora-assignment round-robin"), "abc".repeat(10));
    let drawn = models("");
    assert_eq!(drawn.chars().collect::<HashSet<_>>(), ['a', 'b', 'c'].into());
    assert!(drawn != "abc".repeat(10) && drawn == models(""));
}

#[test]
fn a_ramp_sets_the_schedule_and_is_recorded() {
    let mock = Mock::instant("");
    let ramp =
        "--ramp-up-strategy linear --ramp-up-start-rps 10 --ramp-up-end-rps 40 --burstiness inf";
    let ran = run(&mock.url, &format!("--num-prompts 4 {ramp}"));
    assert_eq!(due_millis(ran.assert_counts(4, 0)), [100, 150, 183, 208]);
    let rates: Vec<_> =
        ran.list("rps_change_events").iter().map(|event| event["rps"].as_u64().unwrap()).collect();
    assert_eq!(rates, (10..=40).collect::<Vec<_>>());
    assert!(
        ran.number("ramp_up_end_rps") == 40.0 && ran.number("mean_ttft_from_schedule_ms") > 0.0
    );
    run(&mock.url, &format!("{ramp} --request-rate 5"))
        .assert_status(2)
        .assert_says("Remove --request-rate");
}

#[test]
fn a_trace_is_replayed_on_its_own_clock() {
    let mock = Mock::instant("");
    let flags =
        "--dataset-name azure_trace --dataset-path trace.csv --time-scale 10 --num-prompts 3";
    let client = Client::new(&format!(
        "run --base-url {} --save-result --result-filename result.json --records records.jsonl {flags}",
        mock.url
    ));
    let rows = ["00.0,30,3", "01.5,20,2", "04.0,10,1", "09.0,5,5"]
        .map(|row| format!("2023-11-16 18:17:{row}\n"));
    std::fs::write(
        client.folder.path().join("trace.csv"),
        format!("TIMESTAMP,ContextTokens,GeneratedTokens\n{}", rows.concat()),
    )
    .unwrap();
    let ran = client.finish();
    assert_eq!(due_millis(ran.assert_counts(3, 0)), [0, 150, 400]);
    assert_eq!([ran.number("total_input_tokens"), ran.number("total_output_tokens")], [60.0, 6.0]);
    assert!(ran.number("p99_e2el_from_schedule_ms") > 0.0);
}

#[test]
fn a_dry_run_shows_lengths_and_the_first_request_and_sends_nothing() {
    let server = Server::start(|_| good());
    let ran =
        run(&server.url, "--dry-run --num-prompts 50 --request-rate 10 --api-key sk-never-shown");
    ran.assert_status(0).assert_says("POST /v1/completions").assert_says(r#""max_tokens":4"#);
    ran.assert_says(&format!("{:<40} 8.00", "Max input length (tokens):"));
    ran.assert_says(&format!("{:<40} 5.00", "Last request due (s):"));
    assert!(server.seen().is_empty() && !ran.stdout.contains("sk-never"));
    assert_eq!(std::fs::read_dir(ran.folder.path()).unwrap().count(), 0);
}
