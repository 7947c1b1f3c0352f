//! `tokenwire report`, the HTML page, the histogram log and the recorded command.

use std::time::Instant;

use base64::Engine as _;
use hdrhistogram::serialization::Deserializer;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use nix::sys::signal::Signal;

use crate::support::script::{Server, good, whole};
use crate::support::{Client, Mock, Ran, run, unused_port};

/// Runs `report` on the run's records, and checks that it gives the run's own result. Only the
/// generated texts may differ, since records do not hold them.
#[track_caller]
pub fn assert_rebuilt_whole(ran: &Ran) -> Ran {
    let again =
        ran.then("report records.jsonl --save-result --save-detailed --result-filename again.json");
    let [mut own, mut rebuilt] = [ran.result.clone(), ran.json("again.json")];
    for result in [&mut own, &mut rebuilt] {
        result["generated_texts"].take();
    }
    for (key, value) in own.as_object().unwrap() {
        assert_eq!(&rebuilt[key], value, "{key}");
    }
    assert_eq!(rebuilt, own);
    again
}

/// A GPU metrics exporter that reports one GPU drawing 300 W.
pub fn exporter() -> Server {
    let began = Instant::now();
    Server::with_metrics(move |_| {
        let joules = 1e6 + 300.0 * began.elapsed().as_secs_f64();
        whole(200, &format!("DCGM_FI_DEV_GPU_ENERGY_JOULES_TOTAL{{UUID=\"a\"}} {joules}\n"))
    })
}

#[test]
fn records_rebuild_the_same_result() {
    let mock =
        Mock::start("--ttft-ms 5 --itl-ms 2 --events-per-write 2 --fault reset:0.1 --prefix-cache");
    for flags in [
        "--request-rate 200 --goodput ttft:9 --random-prefix-len 32",
        "--max-concurrency 4 --backend openai-chat --multi-turn --num-warmups 4",
        "--ramp-up-strategy linear --ramp-up-start-rps 100 --ramp-up-end-rps 110 --profile",
    ] {
        let ran = run(&mock.url, &format!("--num-prompts 40 --output-len 7 {flags}"));
        assert_rebuilt_whole(&ran).assert_status(0);
        ran.then("report records.jsonl --metric-percentiles 75").assert_says("P75 TTFT (ms):");
    }
}

#[test]
fn records_hold_the_servers_metrics_and_the_energy_in_any_order_of_lines() {
    let (mock, exporter) = (Mock::start(""), exporter());
    let flags = "--duration 3 --max-concurrency 2 --server-metrics --gpus 2 --gpu-metrics";
    let ran = run(&mock.url, &format!("{flags} {}", exporter.url));
    assert_eq!(ran.number("server_metrics/output_tokens"), ran.number("total_output_tokens"));
    assert!(ran.number("server_metrics/samples") > 0.0 && ran.number("gpu_watts") > 0.0);
    assert_eq!(ran.records().len() as f64, ran.number("completed"));
    assert_rebuilt_whole(&ran).assert_says("but --gpus is 2");

    let text = ran.text("records.jsonl");
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    let report = |lines: Vec<&str>| {
        std::fs::write(ran.path("other"), lines.concat()).unwrap();
        ran.then("report other --save-result --result-filename other.json").assert_status(0);
        ran.json("other.json")
    };
    let reversed = report(lines.iter().rev().copied().collect());
    for key in ["server_metrics", "gpu_watts"] {
        assert_eq!(reversed[key], ran.result[key]);
    }
    // A run that is killed leaves its file without the line that has `run_end`.
    let killed = report(lines[..lines.len() - 1].to_vec());
    let metrics = &killed["server_metrics"];
    assert!(metrics["max_running"].is_number() && metrics["output_tokens"].is_null(), "{metrics}");
    assert!(killed["gpu_watts"].is_number() && killed["tokenwire"]["partial"] == true);
}

#[test]
fn records_say_why_the_run_stopped() {
    let stopped = |ran: &Ran| ran.result["tokenwire"]["stopped"].clone();
    let failing = Mock::instant("--fault status-500");
    let hopeless = run(&failing.url, "--num-prompts 1000 --max-concurrency 1");
    assert_rebuilt_whole(&hopeless).assert_status(1);
    assert_eq!(stopped(&hopeless), "all_failed");

    let unreached = run(&format!("http://127.0.0.1:{}", unused_port()), "--server-metrics");
    assert_rebuilt_whole(&unreached).assert_status(1).assert_says("127.0.0.1");
    assert_eq!(stopped(&unreached), "unreachable");

    // No request is in flight at this interrupt, so `run_end` is added to a line already written.
    let mock = Mock::instant("");
    let flags = "--num-prompts 1 --backend openai-chat --multi-turn --multi-turn-delay-ms 60000";
    let running = Client::against(&mock.url, flags).start();
    running.await_records(1);
    running.signal(Signal::SIGINT);
    let interrupted = running.finish();
    assert_rebuilt_whole(&interrupted);
    assert_eq!(stopped(&interrupted), "interrupted");
}

#[test]
fn a_pipe_gets_the_ending_too() {
    let mock = Mock::instant("");
    let client = Client::against(&mock.url, "--num-prompts 3 --server-metrics --records pipe");
    let ran = client.in_shell(r#"mkfifo pipe; cat pipe > records.jsonl & "$@"; wait"#).finish();
    assert_eq!(ran.number("server_metrics/output_tokens"), 12.0);
    assert_rebuilt_whole(&ran);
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
    assert!(page.contains("&lt;script&gt;alert(1)") && page.matches("<figure").count() >= 6);
    for markup in ["<script>alert", "<img", "</title><b>", " src=", "href=\"http", "url("] {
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
            Server::with_metrics(move |_| vec![crate::support::script::Step::Send(page.clone())]);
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
    // The replies are slow, so that a busy machine's noise is not mistaken for a drift in latency.
    let ran = run(
        &Mock::start("--ttft-ms 400 --itl-ms 100").url,
        "--num-prompts 40 --max-concurrency 10 --output-len 5",
    );
    assert!(ran.number("steady_state/request_throughput") <= 10.0 / 0.8);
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
