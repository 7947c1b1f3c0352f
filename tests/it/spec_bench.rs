//! The datasets for speculative decoding, and the acceptance figures that the server reports.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::support::script::{Server, good, whole};
use crate::support::{Client, Ran};

const SPEC_BENCH: &str = "--dataset-name spec_bench --dataset-path questions.jsonl";

/// Runs the questions, and returns each request's prompt and `max_tokens`, and the run.
///
/// The server's metrics page is empty on the first read and `page` from then on. If `page` is
/// `None`, `/metrics` answers 404.
fn run_questions(flags: &str, page: Option<&'static str>) -> (Vec<(String, u64)>, Ran) {
    let has_begun = AtomicBool::new(false);
    let server = Server::with_metrics(move |seen| match (seen.line.as_str(), page) {
        ("GET /metrics", None) => whole(404, ""),
        ("GET /metrics", Some(page)) => {
            whole(200, if has_begun.swap(true, Ordering::SeqCst) { page } else { "" })
        }
        _ => good(),
    });
    let client = Client::new(&format!(
        "run --base-url {} --model m --num-prompts 0 --disable-shuffle --max-concurrency 1 \
         --save-result --result-filename result.json {flags}",
        server.url
    ));
    let questions = r#"{"question_id": 1, "category": "math", "turns": ["one", "later"]}
        {"question_id": 2, "category": "code", "turns": ["two"]}"#;
    let long = r#"{"category": "code", "messages": [{"role": "user", "content": "long"}]}"#;
    for (name, rows) in [("questions.jsonl", questions), ("throughput_1k.jsonl", long)] {
        std::fs::write(client.folder.path().join(name), rows).unwrap();
    }
    let ran = client.finish();
    let sent = server.seen().into_iter().filter_map(|seen| {
        assert!(seen.body["ignore_eos"].is_null());
        Some((seen.body["prompt"].as_str()?.to_owned(), seen.body["max_tokens"].as_u64()?))
    });
    (sent.collect(), ran)
}

#[test]
fn the_first_turns_of_a_category_or_a_subset_are_sent() {
    assert_eq!(run_questions(SPEC_BENCH, None).0, [("one".into(), 256), ("two".into(), 256)]);
    let one = format!("{SPEC_BENCH} --spec-bench-category code --spec-bench-output-len 5");
    assert_eq!(run_questions(&one, None).0, [("two".into(), 5)]);
    let subset = "--dataset-name speed_bench --dataset-path . --speed-bench-dataset-subset";
    assert_eq!(run_questions(&format!("{subset} throughput_1k"), None).0, [("long".into(), 4096)]);
    run_questions(&format!("{subset} other"), None).1.assert_status(1).assert_says("other.jsonl");
}

#[test]
fn vllms_counters_are_read_without_a_flag() {
    let page = "vllm:spec_decode_num_drafts_total 10\nvllm:spec_decode_num_draft_tokens_total 40\n\
        vllm:spec_decode_num_accepted_tokens_total 10\nvllm:generation_tokens_total 4";
    let (_, ran) = run_questions(SPEC_BENCH, Some(page));
    let figures = ["rate", "length"].map(|it| ran.number(&format!("spec_decode_acceptance_{it}")));
    assert_eq!(figures, [25.0, 2.0]);
    assert!(ran.result["spec_decode_approximate"].is_null());
    assert!(!ran.result["tokenwire"]["notes"].to_string().contains("random text"));
}

#[test]
fn a_figure_from_sglangs_gauges_is_called_approximate() {
    let page = "sglang:spec_accept_rate 0.5\nsglang:spec_accept_length 9\n\
        sglang:spec_verify_calls_total 10\nsglang:generation_tokens_total 30";
    let (_, ran) = run_questions(&format!("{SPEC_BENCH} --server-metrics"), Some(page));
    let figures = ["rate", "length"].map(|it| ran.number(&format!("spec_decode_acceptance_{it}")));
    assert_eq!(figures, [50.0, 3.0]);
    assert_eq!(ran.result["spec_decode_approximate"], json!(["spec_decode_acceptance_rate"]));
    ran.assert_says("Acceptance rate (%), approximate:").assert_says("Acceptance length:");
}

#[test]
fn one_reading_of_a_gauge_gives_no_figure() {
    let page = "sglang:spec_accept_rate 0.5\nsglang:spec_accept_length 9\n\
        sglang:spec_verify_calls_total 2\nsglang:generation_tokens_total 4";
    let (_, ran) = run_questions(SPEC_BENCH, Some(page));
    assert_eq!(ran.number("spec_decode_acceptance_length"), 2.0);
    assert!(ran.result["spec_decode_acceptance_rate"].is_null());
}
