//! `--server-metrics`, which reads the server's Prometheus page during a run.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use crate::support::script::{Server, good, whole};
use crate::support::{Ran, run};

/// Runs one request against a server whose metrics page is `before` on the first read and `after`
/// from then on. The server holds the request until the second read, for at most five seconds.
fn run_with_pages(before: &'static str, after: &'static str) -> Ran {
    let pages = Arc::new(AtomicUsize::new(0));
    let server = Server::start(move |seen| {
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
        let server = Server::start(move |seen| match &*seen.line {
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
