//! Bad input and failing servers: one clear message, a status, and no secret.

use crate::support::script::{Server, good, whole};
use crate::support::{Client, Mock, run, unused_port};

#[test]
fn bad_flags_are_refused_with_a_remedy_before_anything_is_sent() {
    let server = Server::start(|_| good());
    for (flags, status, words) in [
        ("--max-concurrency 0", 2, "from 1 to"),
        ("--request-rate nan", 2, "above zero"),
        ("--random-range-ratio 1", 2, "below 1"),
        ("--metric-percentiles 50,101", 2, "from 0 to 100"),
        ("--goodput tps:5", 2, "ttft:MS"),
        ("--extra-body [1]", 2, "JSON object"),
        ("--backend tcp", 2, "openai-chat"),
        ("--duration 5", 2, "--request-rate or --max-concurrency"),
        ("--dataset-name sharegpt", 2, "--dataset-path"),
        ("--backend openai-chat --endpoint /v1/completions", 2, "chat/completions"),
        ("--dataset-name sharegpt --dataset-path absent.json", 1, "absent.json"),
        ("--tokenizer ./absent", 1, "tokenizer.json"),
        ("--result-dir /dev/null/x", 1, "--result-dir"),
        ("--records /dev/null/x", 1, "--records"),
    ] {
        run(&server.url, flags).assert_status(status).assert_says(words);
    }
    assert!(server.seen().is_empty());
}

#[test]
fn an_unreachable_server_gets_one_message() {
    let url = format!("http://127.0.0.1:{}", unused_port());
    let with_model = run(&url, "");
    assert_eq!(with_model.result["tokenwire"]["stopped"], "unreachable");
    for ran in [with_model, Client::new(&format!("run --base-url {url}")).finish()] {
        ran.assert_status(1).assert_says(&format!("cannot reach {url}")).assert_says("--base-url");
        assert!(ran.stdout.is_empty() && ran.stderr.matches("error:").count() == 1);
    }
}

#[test]
fn twenty_like_failures_stop_the_run_but_mixed_ones_do_not() {
    let server = Server::start(|_| whole(404, r#"{"error":{"message":"no such model"}}"#));
    let ran = run(&server.url, "--max-concurrency 1");
    ran.assert_counts(0, 20)
        .assert_status(1)
        .assert_says("first 20 requests all failed with status 404: no such model");
    assert!(server.seen().len() == 20 && ran.result["mean_ttft_ms"].is_null());

    let mixed =
        Server::start(
            |seen| if seen.nth < 25 { whole(500 + seen.nth as u16 % 2, "") } else { good() },
        );
    run(&mixed.url, "--num-prompts 30 --max-concurrency 1").assert_counts(5, 25).assert_status(0);
}

#[test]
fn each_fault_of_the_mock_is_grouped_under_its_kind() {
    let faults = "status-503:0.1 error-event:0.1 malformed:0.1 truncate:0.1 reset:0.1 stall:0.1";
    let mock = Mock::instant(&format!("--fault {faults}"));
    let ran = run(&mock.url, "--num-prompts 200 --max-concurrency 40 --idle-timeout 1");
    let groups = ran.result["tokenwire"]["failures"].as_array().unwrap();
    let kinds: Vec<_> = groups.iter().map(|group| group["kind"].as_str().unwrap()).collect();
    assert_eq!(kinds, ["status", "server_error", "truncated", "malformed", "timeout"]);
    let failed: f64 = groups.iter().map(|group| group["count"].as_f64().unwrap()).sum();
    ran.assert_counts(200 - failed as u32, failed as u32)
        .assert_says("Failed, status 503")
        .assert_says("on purpose");
}

#[test]
fn secrets_and_control_characters_reach_no_output() {
    let server = Server::start(|seen| {
        let echo = format!(
            "\x1b[2J{} {} {}",
            seen.headers["authorization"], seen.headers["x-team"], seen.line
        );
        whole(401, &serde_json::json!({"error": echo}).to_string())
    });
    let url = format!("{}?key=SECRET-3", server.url);
    let flags = "--api-key SECRET-1-long --header x-team=SECRET2";
    for ran in [
        run(&url, &format!("{flags} --num-prompts 25 --num-warmups 1 --profile")),
        run(&url, &format!("{flags} --ready-check-timeout-sec 0.1")),
        run(&url, "--header Authorization=Bearer SECRET-4"),
        run(&url, "--api-key Bearer SECRET-5"),
        Client::new(&format!("run --base-url {url} {flags}")).finish(),
    ] {
        let files = ["result.json", "records.jsonl"]
            .map(|name| std::fs::read_to_string(ran.path(name)).unwrap_or_default());
        let everything = format!("{}{}{}", ran.stdout, ran.stderr, files.concat());
        assert!(
            ran.status != Some(0) && !everything.contains("SECRET") && !everything.contains('\x1b'),
            "{everything}"
        );
    }
}
