//! `tokenwire report`, the HTML page, the histogram log and the recorded command.

use base64::Engine as _;
use hdrhistogram::serialization::Deserializer;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use serde_json::Value;

use crate::support::script::{Server, good, whole};
use crate::support::{Client, Mock, run};

/// Records hold neither the loop's own statistics nor the sockets that carried no request.
fn without_loop_statistics(mut result: Value) -> Value {
    let of_loop = ["connect", "audit", "generated_texts"];
    for pointer in ["", "/tokenwire"] {
        let object = result.pointer_mut(pointer).unwrap().as_object_mut().unwrap();
        object.retain(|key, _| {
            !of_loop.iter().any(|part| key.contains(part)) && key != "start_times" && key != "notes"
        });
    }
    result
}

#[test]
fn records_rebuild_the_same_figures() {
    let mock =
        Mock::start("--ttft-ms 5 --itl-ms 2 --events-per-write 2 --fault reset:0.1 --prefix-cache");
    for flags in [
        "--request-rate 200 --goodput ttft:9 --random-prefix-len 32",
        "--max-concurrency 4 --backend openai-chat --multi-turn",
    ] {
        let ran = run(&mock.url, &format!("--num-prompts 40 --output-len 7 {flags}"));
        ran.then("report records.jsonl --save-result --save-detailed --result-filename again.json")
            .assert_status(0);
        assert_eq!(
            without_loop_statistics(ran.json("again.json")),
            without_loop_statistics(ran.result.clone())
        );
        ran.then("report records.jsonl --metric-percentiles 75").assert_says("P75 TTFT (ms):");
    }
}

#[test]
fn a_cut_record_file_is_read_to_its_last_whole_line_and_a_damaged_one_is_named() {
    let ran = run(&Mock::instant("").url, "--num-prompts 5 --max-concurrency 1");
    let text = ran.text("records.jsonl");
    std::fs::write(ran.path("cut"), &text[..text.len() - 40]).unwrap();
    ran.then("report cut --save-result --result-filename cut.json")
        .assert_status(0)
        .assert_says("partial");
    assert_eq!(
        (&ran.json("cut.json")["completed"], &ran.json("cut.json")["tokenwire"]["partial"]),
        (&4.into(), &true.into())
    );
    std::fs::write(ran.path("bad"), text.replacen("\n{", "\n?{", 1)).unwrap();
    ran.then("report bad").assert_status(1).assert_says("line 2");
    ran.then("report records.jsonl --html records.jsonl").assert_status(2);
}

#[test]
fn the_page_stands_alone_and_text_stays_text() {
    let server = Server::start(|seen| {
        if seen.nth == 0 { whole(500, "</pre><script>alert(1)</script>") } else { good() }
    });
    let page =
        run(&server.url, "--num-prompts 9 --html page.html --label <img> --model </title><b>")
            .text("page.html");
    assert!(page.contains("&lt;script&gt;alert(1)") && page.matches("<svg").count() >= 6);
    for markup in ["<script", "<img", "</title><b>", "src=", "href=", "url("] {
        assert!(!page.contains(markup), "{markup}");
    }
}

#[test]
fn the_histogram_log_holds_every_sample() {
    let ran = run(&Mock::start("").url, "--num-prompts 30 --request-rate 20 --hdr-log log");
    let (log, mut samples) = (ran.text("log"), [0, 0]);
    for entry in IntervalLogIterator::new(log.as_bytes()) {
        let LogEntry::Interval(interval) = entry.unwrap() else { continue };
        let bytes =
            base64::engine::general_purpose::STANDARD.decode(interval.encoded_histogram()).unwrap();
        let histogram = Deserializer::new().deserialize::<u64, _>(&mut &bytes[..]).unwrap();
        match interval.tag().unwrap().as_str() {
            "ttft" => samples[0] += histogram.count_between(49_900_000, u64::MAX),
            "itl" => samples[1] += histogram.len(),
            _ => {}
        }
    }
    assert_eq!(samples, [30, 90]);
    assert!(
        ran.number("steady_state/completed") < 30.0
            && ran.number("tokenwire/intervals/p99_ttft_ms/0") >= 50.0
    );
}

#[test]
fn the_recorded_command_sends_the_same_requests() {
    let server = Server::start(|_| good());
    let first = run(&server.url, "--num_prompts 3 --max-concurrency 1 --api-key sk-very-secret");
    let command = first.result["tokenwire"]["command"].as_str().unwrap();
    assert!(!first.text("records.jsonl").contains("very-secret"));
    Client::new(command.strip_prefix("tokenwire").unwrap()).finish().assert_counts(3, 0);
    assert_eq!(server.prompts()[..3], server.prompts()[3..]);
}

#[test]
fn real_metrics_pages_are_understood_and_an_unknown_one_costs_only_a_note() {
    for (source, is_known) in [("vllm", true), ("llama.cpp", true), ("ollama", false)] {
        let page = std::fs::read(format!("tests/fixtures/metrics/{source}.http")).unwrap();
        let metrics =
            Server::start(move |_| vec![crate::support::script::Step::Send(page.clone())]);
        let ran = run(
            &Mock::instant("").url,
            &format!("--num-prompts 1 --api-key sk-very-secret --server-metrics {}", metrics.url),
        );
        assert_eq!(
            ran.assert_status(0).result["server_metrics"]["output_tokens"] == 0,
            is_known,
            "{ran:?}"
        );
        assert!(
            metrics
                .seen()
                .iter()
                .all(|seen| seen.line == "GET /metrics"
                    && !seen.headers.contains_key("authorization"))
        );
    }
}

#[test]
fn steady_throughput_is_not_raised_by_waves_of_requests_at_its_edges() {
    let ran = run(
        &Mock::start("--ttft-ms 200").url,
        "--num-prompts 40 --max-concurrency 10 --output-len 5",
    );
    assert!(ran.number("steady_state/request_throughput") <= 10.0 / 0.24);
}

#[test]
fn a_run_that_its_duration_ended_is_whole_and_keeps_its_unsent_requests() {
    let mock = Mock::start("--ttft-ms 300");
    for flags in [
        "--backend openai-chat --multi-turn --max-concurrency 2 --multi-turn-delay-ms 5000",
        "--ramp-up-strategy linear --ramp-up-start-rps 2 --ramp-up-end-rps 20 --num-prompts 100",
        "--request-rate 20 --max-concurrency 1",
    ] {
        let ran = run(&mock.url, &format!("--duration 1 {flags}"));
        ran.then("report records.jsonl --save-result --result-filename again.json");
        let again = &ran.json("again.json")["tokenwire"];
        assert_eq!(
            (&again["partial"], &again["unsent"]),
            (&false.into(), &ran.result["tokenwire"]["unsent"])
        );
        assert_eq!(again["unsent"] != 0, flags.contains("--request-rate"));
    }
}
