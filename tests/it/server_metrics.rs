//! The server's Prometheus page, which every run reads twice and `--server-metrics` samples.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crate::reports::assert_rebuilt_whole;
use crate::support::script::{HEAD, Server, Step, event, good, send, whole};
use crate::support::{Ran, run};

/// Runs one request against a server whose metrics page is `before` on the first read and `after`
/// from then on. The server holds the request until the second read, for at most five seconds.
fn run_with_pages(before: &'static str, after: &'static str) -> Ran {
    let pages = Arc::new(AtomicUsize::new(0));
    let server = Server::with_metrics(move |seen| {
        if seen.line == "GET /metrics" {
            return whole(
                200,
                if pages.fetch_add(1, Ordering::SeqCst) == 0 { before } else { after },
            );
        }
        for _ in (0..500).take_while(|_| pages.load(Ordering::SeqCst) < 2) {
            thread::sleep(Duration::from_millis(10));
        }
        good()
    });
    run(&server.url, "--num-prompts 1 --server-metrics")
}

fn figures<const N: usize>(ran: &Ran, names: [&str; N]) -> [f64; N] {
    names.map(|name| ran.number(&format!("server_metrics/{name}")))
}

#[test]
fn sglangs_priorities_are_summed_for_counters_but_not_for_gauges() {
    let page = r#"
        sglang:num_running_reqs{priority="",tp_rank="0"} 5
        sglang:num_running_reqs{priority="1",tp_rank="0"} 2
        sglang:num_running_reqs{priority="None",tp_rank="0"} 3
        sglang:num_queue_reqs{priority="",tp_rank="0"} 4
        sglang:num_queue_reqs{priority="-1",tp_rank="0"} 4
        sglang:generation_tokens_total{priority=""} 10
        sglang:generation_tokens_total{priority="1"} 20"#;
    let ran = run_with_pages("sglang:token_usage 0", page);
    assert_eq!(figures(&ran, ["max_running", "max_waiting", "output_tokens"]), [5.0, 4.0, 30.0]);
}

#[test]
fn sglangs_ranks_count_once_for_each_copy_of_the_model() {
    let page = r#"
        sglang:num_running_reqs{dp_rank="0",moe_ep_rank="0",pp_rank="0",tp_rank="0"} 5
        sglang:num_running_reqs{dp_rank="0",moe_ep_rank="1",pp_rank="0",tp_rank="1"} 5
        sglang:num_running_reqs{dp_rank="0",moe_ep_rank="0",pp_rank="1",tp_rank="0"} 5
        sglang:num_running_reqs{dp_rank="1",moe_ep_rank="2",pp_rank="0",tp_rank="2"} 2
        sglang:num_running_reqs{dp_rank="1",moe_ep_rank="3",pp_rank="0",tp_rank="3"} 2
        sglang:num_queue_reqs{tp_rank="0"} 3
        sglang:num_queue_reqs{tp_rank="1"} 3"#;
    let ran = run_with_pages("sglang:token_usage 0", page);
    assert_eq!(figures(&ran, ["max_running", "max_waiting"]), [7.0, 3.0]);
}

#[test]
fn vllm_omni_counts_the_replicas_of_its_text_stage() {
    let page = r#"
        vllm:num_requests_running{replica="0",stage="1"} 9
        vllm:num_requests_running{replica="0",stage="0"} 2
        vllm:num_requests_running{replica="1",stage="0"} 3
        vllm:generation_tokens_total{replica="0",stage="0"} 30
        vllm:generation_tokens_total{replica="1",stage="0"} 40
        vllm:generation_tokens_total{replica="0",stage="1"} 900"#;
    let ran = run_with_pages(r#"vllm:generation_tokens_total{replica="0",stage="0"} 10"#, page);
    assert_eq!(figures(&ran, ["max_running", "output_tokens"]), [5.0, 60.0]);
}

#[test]
fn a_page_that_starts_empty_is_judged_after_the_run() {
    let page = "tgi_queue_size 2\ntgi_request_duration_sum 3\ntgi_request_duration_count 2";
    assert_eq!(figures(&run_with_pages("", page), ["max_waiting", "mean_e2el_ms"]), [2.0, 1500.0]);
    let unknown = run_with_pages("", "other 1");
    assert!(unknown.assert_says("no metric of vLLM").result["server_metrics"].is_null());
}

#[test]
fn no_figures_are_given_when_one_address_hides_several_replicas() {
    let ran =
        run_with_pages("vllm:generation_tokens_total 3e6", "vllm:generation_tokens_total 5e6");
    assert!(ran.assert_says("several replicas").result["server_metrics"].is_null());
}

#[test]
fn the_pages_of_tensorrt_llm_and_of_sglangs_router_are_found() {
    for (usual, path, name) in [
        ((200, "[]"), "GET /prometheus/metrics", "trtllm_generation_tokens_total"),
        ((404, ""), "GET /engine_metrics", "sglang_generation_tokens_total"),
    ] {
        let requests = AtomicUsize::new(0);
        let server = Server::with_metrics(move |seen| match &*seen.line {
            "GET /metrics" => whole(usual.0, usual.1),
            line if line == path => {
                whole(200, &format!("{name} {}", 4 * requests.load(Ordering::SeqCst)))
            }
            line if line.starts_with("GET") => whole(404, ""),
            _ => {
                requests.fetch_add(1, Ordering::SeqCst);
                good()
            }
        });
        let ran = run(&server.url, "--num-prompts 2 --server-metrics");
        assert_eq!(figures(&ran, ["output_tokens"]), [8.0]);
    }
}

/// A server whose replies have two tokens, and whose page is `page(replies so far)`.
fn counting(page: impl Fn(usize) -> String + Send + Sync + 'static) -> Server {
    let replies = AtomicUsize::new(0);
    Server::with_metrics(move |seen| match &*seen.line {
        "GET /metrics" => whole(200, &page(replies.load(Ordering::SeqCst))),
        _ => {
            replies.fetch_add(1, Ordering::SeqCst);
            [vec![Step::Wait(200)], good()].concat()
        }
    })
}

fn reads(server: &Server) -> usize {
    server.seen().iter().filter(|seen| seen.line.starts_with("GET")).count()
}

fn vllm_page(replies: usize) -> String {
    let each = [
        ("generation_tokens_total", 2),
        ("num_preemptions_total", 3),
        ("spec_decode_num_drafts_total", 1),
        ("spec_decode_num_draft_tokens_total", 4),
        ("spec_decode_num_accepted_tokens_total", 1),
    ];
    each.map(|(name, count)| format!("vllm:{name} {}\n", 100 + count * replies)).concat()
}

#[track_caller]
fn assert_silent(ran: &Ran) {
    assert!(ran.assert_status(0).result["server_metrics"].is_null());
    let notes = ran.result["tokenwire"]["notes"].to_string();
    assert!(!notes.contains("metrics") && !notes.contains("acceptance"), "{notes}");
}

#[test]
fn two_reads_give_preemptions_and_acceptance_without_a_flag() {
    let server = counting(vllm_page);
    let flags = "--num-prompts 4 --max-concurrency 1 --num-warmups 2 --markdown a.md";
    let ran = run(&server.url, flags);
    assert_eq!(figures(&ran, ["preemptions", "output_tokens", "samples"]), [12.0, 8.0, 0.0]);
    assert_eq!((ran.number("spec_decode_acceptance_rate"), reads(&server)), (25.0, 2));
    assert!(!ran.text("a.md").contains("server / client"));
    for ran in [&ran, &assert_rebuilt_whole(&ran)] {
        ran.assert_says("Preemptions:")
            .assert_says("Acceptance length:")
            .assert_says("random text");
    }
}

#[test]
fn pages_that_do_not_describe_the_run_are_dropped_in_silence() {
    let pages: [fn(usize) -> String; 3] =
        [|replies| vllm_page(replies / 2), |replies| vllm_page(replies * 9), |_| "<html>".into()];
    for page in pages {
        let ran = run(&counting(page).url, "--num-prompts 4");
        assert_silent(&ran);
        assert_rebuilt_whole(&ran);
    }
}

#[test]
fn a_page_that_is_missing_hangs_or_never_ends_is_asked_for_once_and_costs_little() {
    let Step::Send(comment) = event(&"#".repeat(60_000)) else { unreachable!() };
    let trickle = (0..600).flat_map(|_| [event("{}"), Step::Wait(100)]);
    for answer in [
        whole(404, ""),
        vec![Step::Wait(60_000)],
        vec![send(HEAD), Step::Forever(comment)],
        [send(HEAD)].into_iter().chain(trickle).collect(),
        vec![send("HTTP/1.1 200 OK\r\n\r\nvllm:generation_tokens_total 0\n"), Step::Wait(60_000)],
    ] {
        let server = Server::with_metrics(move |seen| match seen.line.starts_with("GET") {
            true => answer.clone(),
            false => good(),
        });
        let began = Instant::now();
        let ran = run(&server.url, "--num-prompts 2");
        assert!(began.elapsed() < Duration::from_secs(9));
        assert_silent(ran.assert_counts(2, 0));
        assert_eq!(reads(&server), 1);
    }
}

#[test]
fn no_page_is_read_from_a_hosted_api_or_beside_an_overlapping_warm_up() {
    for flags in ["--header Host=api.groq.com", "--warmup-overlap --num-warmups 1"] {
        let server = counting(vllm_page);
        let ran = run(&server.url, &format!("--num-prompts 1 --max-concurrency 1 {flags}"));
        assert_silent(ran.assert_counts(1, 0));
        assert_eq!(reads(&server), 0);
    }
}
