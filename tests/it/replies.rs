//! What a run reports about its replies, and the limits that `--assert` and `--goodput` set.

use serde_json::json;

use crate::support::script::{END, HEAD, Server, TOKEN, event, good, send, whole};
use crate::support::{Client, Mock, replay, run};

#[test]
fn tool_calls_reasons_and_a_usage_that_cannot_be_right_are_reported_and_rebuilt() {
    let call = json!({"choices": [{"delta": {"tool_calls": [{"function": {"name": "f"}}]}}]});
    let last = json!({"choices": [{"finish_reason": "novel"}], "usage": {"completion_tokens": 1}});
    let server = Server::start(move |_| {
        let closing = [event(&call.to_string()), event(&last.to_string()), send(END)];
        [vec![send(HEAD)], vec![event(TOKEN); 9], closing.into()].concat()
    });
    let ran = run(&server.url, "--num-prompts 3");
    let rebuilt = ran.then("report records.jsonl");
    for said in [&ran, &rebuilt] {
        said.assert_says("novel 3").assert_says("Median Last Tool Argument");
        said.assert_says("3 replies had 30 token events, but their usage counts only 3");
    }
    assert_eq!(ran.number("tokenwire/finish_reasons/novel"), 3.0);
    assert_eq!(ran.number("tokenwire/cross_check/more_events_than_tokens/requests"), 3.0);
    assert_eq!(ran.number("median_first_tool_call_ms"), ran.number("median_last_tool_argument_ms"));
}

#[test]
fn a_server_that_ignores_n_fails_with_the_remedy() {
    let last = json!({"choices": [{"finish_reason": "stop"}]}).to_string();
    let server = Server::start(move |_| vec![send(HEAD), event(TOKEN), event(&last), send(END)]);
    let ran = run(&server.url, "--num-prompts 2 --extra-body.n 2");
    ran.assert_counts(0, 2).assert_says("only 1 of the 2 choices");
}

#[test]
fn a_run_or_a_study_without_a_success_fails_and_does_not_blame_the_client() {
    let server = Server::start(|_| whole(500, "died"));
    let study = Client::study("sweep", &server.url, "--num-prompts 2 --max-concurrency 1,2");
    for ran in [run(&server.url, "--num-prompts 2"), study.finish()] {
        ran.assert_status(1).assert_says("Verdict: no request succeeded");
        assert_eq!(ran.result["tokenwire"]["client_limited"], false);
    }
}

#[test]
fn every_figure_at_the_top_of_a_result_can_be_asserted() {
    let mock = Mock::instant("");
    let settings = ["num_prompts", "request_rate", "burstiness", "max_concurrency"];
    for flags in [
        "--request-rate 500 --goodput ttft:9000 --random-prefix-len 4",
        "--backend openai-chat-omni --extra-body {\"modalities\":[\"text\",\"audio\"]}",
        "--backend openai-embeddings",
    ] {
        let ran = run(&mock.url, &format!("--num-prompts 3 {flags}"));
        let figures = ran.assert_counts(3, 0).result.as_object().unwrap().iter();
        let limits: Vec<_> = figures
            .filter(|(key, value)| value.is_number() && !settings.contains(&key.as_str()))
            .map(|(key, _)| format!("{key}<0"))
            .collect();
        let broken =
            run(&mock.url, &format!("--num-prompts 3 {flags} --assert {}", limits.join(" ")));
        broken.assert_status(4);
        assert_eq!(
            broken.stderr.matches("does not hold").count(),
            limits.len(),
            "{}",
            broken.stderr
        );
    }
    run(&mock.url, "--num-prompts 3 --assert total_output_tokens=12").assert_status(0);
}

#[test]
fn a_limit_that_holds_only_without_the_client_side_queueing_gets_a_note() {
    let mock = Mock::start("--ttft-ms 100 --itl-ms 0");
    let flags = "--num-prompts 30 --request-rate 1000 --goodput ttft:2000 --assert ttft.p99<2s";
    let queued = run(&mock.url, &format!("{flags} --max-concurrency 1"));
    queued.assert_status(0).assert_says("ttft.p99<2s holds only because the wait");
    assert!(
        queued.number("request_goodput_from_schedule") < 0.8 * queued.number("request_goodput")
    );
    assert!(!run(&mock.url, flags).assert_status(0).stdout.contains("holds only"));
}

#[test]
fn a_reply_that_its_dataset_lets_end_early_is_not_called_short() {
    let server = Server::start(|_| good());
    for (ignore_eos, is_short) in [(false, false), (true, true)] {
        let row = json!({"text": "Hi", "output_length": 9, "extra": {"ignore_eos": ignore_eos}});
        let ran = replay(&server.url, "single_turn", &[row], "--ignore-eos");
        for said in [&ran.assert_counts(1, 0).stdout, &ran.then("report records.jsonl").stdout] {
            assert_eq!(said.contains("stopped early"), is_short, "{said}");
        }
    }
}
