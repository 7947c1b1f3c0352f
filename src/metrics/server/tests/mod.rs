//! Tests of the server's figures, from pages of metrics.

use super::coverage::OwnTraffic;
use super::figures::{Gauge, ServerFigures};
use super::history::Traffic;
use super::page::read_server_page;
use super::samples::{Monitored, Offset, PageAddress, SamplePhase, ServerSample};
use super::server_figures;
use crate::metrics::figure::Total;
use crate::record::Nanos;

/// The client received 80 tokens in 20 requests.
const TRAFFIC: Traffic = Traffic { requests: 20.0, input_tokens: 160.0, output_tokens: 80.0 };

/// One process's addresses and samples. Each round has a page for each address; they come half a
/// second apart, the first before the run and the last after it.
fn process<const N: usize>(
    ids: [&str; N],
    rounds: &[[String; N]],
) -> (Monitored, Vec<ServerSample>) {
    let address = |id: &str| PageAddress { origin: id.to_owned(), id: id.to_owned() };
    let sample = |(nth, pages): (usize, &[String; N])| ServerSample {
        at: Offset(nth as i64 * 500_000_000),
        phase: match nth {
            0 => SamplePhase::Before,
            _ if nth + 1 == rounds.len() => SamplePhase::After,
            _ => SamplePhase::During,
        },
        pages: pages.iter().map(|page| read_server_page(page)).collect(),
        error: None,
    };
    let monitored = Monitored { servers: ids.map(address).into(), ..Monitored::default() };
    (monitored, rounds.iter().enumerate().map(sample).collect())
}

fn judged(processes: &[(Monitored, Vec<ServerSample>)]) -> (Option<ServerFigures>, Vec<String>) {
    let processes = Vec::from_iter(processes.iter().map(|(it, samples)| (it, &samples[..])));
    let mut notes = Vec::new();
    let own = OwnTraffic { completed: TRAFFIC, sent: TRAFFIC, exact_output: Some(80) };
    let figures = server_figures(&processes, own, &mut notes);
    (figures, notes.iter().map(|note| note.as_ref().to_owned()).collect())
}

fn of_pages(pages: &[&str]) -> ServerFigures {
    let rounds = Vec::from_iter(pages.iter().map(|page| [(*page).to_owned()]));
    judged(&[process(["a"], &rounds)]).0.unwrap()
}

fn tokens(count: u64) -> String {
    format!("vllm:generation_tokens_total {count}\n")
}

fn output_of(pages: impl IntoIterator<Item = String>) -> (Option<u64>, Vec<String>) {
    let (figures, notes) =
        judged(&[process(["a"], &Vec::from_iter(pages.into_iter().map(|it| [it])))]);
    (figures.and_then(|it| it.output_tokens), notes)
}

#[test]
fn counters_count_from_before_the_run_and_survive_a_restart() {
    let page = |waiting: u32, count: u64| {
        let name = "vllm:num_requests_waiting";
        format!("{name}{{engine=\"0\"}} {waiting}\n{name}{{engine=\"1\"}} 1\n{}", tokens(count))
    };
    let rounds = [page(99, 1000), page(1, 1200), page(7, 30), page(99, 50)].map(|it| [it]);
    let (monitored, mut samples) = process(["a"], &rounds);
    let (figures, notes) = judged(&[(monitored.clone(), samples.clone())]);
    let figures = figures.unwrap();
    assert_eq!(
        (figures.output_tokens, figures.waiting, notes),
        (Some(250), Some(Gauge { mean: 5.0, max: 8.0 }), vec!["server_restarted".to_owned()])
    );
    assert_eq!((figures.mean_ttft, figures.running), (None, None));

    samples.pop();
    let (killed, notes) = judged(&[(monitored, samples)]);
    assert_eq!(killed.map(|it| (it.output_tokens, it.waiting)), Some((None, figures.waiting)));
    assert_eq!(notes[0], "server_metrics_incomplete");
}

#[test]
fn replicas_behind_one_address_give_no_figures() {
    let (old, young) = (5_000_000, 3_000_000);
    for counts in [
        vec![old, young + 10, old + 20, young + 30, old + 40],
        vec![young, young + 10, old + 20, old + 30, young + 40],
        vec![old, old + 10, young + 20, young + 30, young + 40],
        vec![young, young + 10, old + 20, old + 30, old + 40],
        vec![young, old + 40],
        vec![5000, 3040],
        vec![5000, 5010, 1020, 1030],
        vec![0, 1010, 20, 1030, 40],
        vec![0, 20, 18, 40],
        vec![young, old + 10, 2 * old + 20, 2 * old + 30],
        vec![5000, 5010, 4, 5030, 5040],
    ] {
        let found = output_of(counts.iter().map(|count| tokens(*count)));
        assert_eq!(found, (None, vec!["metrics_of_replicas".to_owned()]), "{counts:?}");
    }
    let idle_then_busy = [String::new(), tokens(5020), String::new(), tokens(5040)];
    assert_eq!(output_of(idle_then_busy), (None, vec!["metrics_of_replicas".to_owned()]));
    let latencies =
        |count: u32| format!("tgi_request_duration_sum 9\ntgi_request_duration_count {count}");
    assert_eq!(output_of([100, 110, 90_000].map(latencies)).1, ["metrics_of_replicas"]);
}

#[test]
fn start_times_tell_replicas_from_a_restart_and_from_other_clients() {
    for name in ["process_start_time_seconds", "vllm:generation_tokens_created"] {
        let found = |pages: [(u32, u64); 4]| {
            output_of(pages.map(|(start, count)| format!("{name} {start}\n{}", tokens(count))))
        };
        let replicas = (None, vec!["metrics_of_replicas".to_owned()]);
        assert_eq!(found([(1, 0), (2, 10), (1, 20), (2, 40)]), replicas);
        assert_eq!(found([(1, 900), (1, 910), (2, 920), (2, 940)]), replicas);
        assert_eq!(
            found([(1, 0), (1, 20), (2, 30), (2, 60)]),
            (Some(80), vec!["server_restarted".to_owned()])
        );
        assert_eq!(
            found([(1, 0), (1, 20), (1, 900_000), (1, 900_020)]),
            (Some(900_020), vec!["metrics_of_others".to_owned()])
        );
    }
}

#[test]
fn one_server_keeps_its_figures_beside_other_clients_and_a_count_unlike_the_runs_is_named() {
    assert_eq!(output_of([9000, 9020, 9080].map(tokens)), (Some(80), vec![]));
    assert_eq!(
        output_of([0, 50_000, 90_000, 200_000].map(tokens)),
        (Some(200_000), vec!["metrics_of_others".to_owned()])
    );
    assert_eq!(
        output_of([9000, 9020, 9040].map(tokens)),
        (Some(40), vec!["metrics_of_a_part".to_owned()])
    );
}

#[test]
fn a_server_counts_once_whatever_its_names_and_ranks() {
    let page = |count| tokens(count) + "vllm:num_requests_running 3";
    let found = |processes: &[_]| {
        let figures = judged(processes).0.unwrap();
        (figures.output_tokens.unwrap(), figures.running.unwrap().max)
    };
    let pair = |counts: [u64; 3]| process(["a", "b"], &counts.map(|it| [page(it), page(it)]));
    assert_eq!(found(&[pair([0, 30, 80])]), (80, 3.0), "one server under two names");
    assert_eq!(found(&[pair([0, 20, 40])]), (80, 6.0), "two servers that are alike");

    let rank =
        |id, counts: &[u64]| process([id], &Vec::from_iter(counts.iter().map(|it| [page(*it)])));
    assert_eq!(found(&[rank("a", &[0, 30, 60]), rank("a", &[0, 30, 60, 80])]), (80, 3.0));
    assert_eq!(found(&[rank("a", &[0, 30, 60]), rank("b", &[0, 30, 60, 80])]), (80, 3.0));
    assert_eq!(found(&[rank("a", &[0, 20, 30]), rank("b", &[0, 20, 40, 50])]), (80, 6.0));
}

#[test]
fn a_gauge_was_zero_until_it_appeared() {
    let figures = of_pages(&["", "", "tgi_queue_size 6", ""]);
    assert_eq!(figures.waiting, Some(Gauge { mean: 3.0, max: 6.0 }));
}

#[test]
fn hits_of_every_tier_count() {
    let share = |page| of_pages(&["", page]).prefix_hit_share;
    let external =
        "vllm:external_prefix_cache_queries_total 900\nvllm:external_prefix_cache_hits_total 450";
    let local = "vllm:prefix_cache_queries_total 1000\nvllm:prefix_cache_hits_total 100";
    let both = format!("{local}\n{external}");
    assert_eq!([local, &both, external].map(share), [0.1, 0.55, 0.5].map(Some));
}

#[test]
fn sglangs_router_counts_a_disaggregated_request_once() {
    let figures = of_pages(&[
        "",
        r#"sglang_prompt_tokens_total{engine_type="prefill",worker_addr="p"} 100
        sglang_prompt_tokens_total{engine_type="decode",worker_addr="d"} 100
        sglang_cached_tokens_total{engine_type="decode",cache_source="device"} 20
        sglang_cached_tokens_total{engine_type="decode",cache_source="host"} 5
        sglang_num_retracted_requests_total{engine_type="decode",tp_rank="0"} 2
        sglang_num_retracted_requests_total{engine_type="decode",tp_rank="1"} 2"#,
    ]);
    let found = (figures.input_tokens, figures.prefix_hit_share, figures.preemptions);
    assert_eq!(found, (Some(100), Some(0.25), Some(2)));
}

#[test]
fn tensorrt_llm_and_dynamo_are_read() {
    let tensorrt = "trtllm_num_requests_waiting 2\ntrtllm_num_requests_running 5\n\
        trtllm_generation_tokens_total 80\ntrtllm_kv_cache_reused_blocks_total 1\n\
        trtllm_kv_cache_missed_blocks_total 3\ntrtllm_e2e_request_latency_seconds_sum 6\n\
        trtllm_e2e_request_latency_seconds_count 3\ntrtllm_spec_decode_acceptance_length 2.5\n\
        trtllm_spec_decode_num_draft_tokens_total 10\ntrtllm_spec_decode_num_accepted_tokens_total 5";
    let dynamo = "queued_requests 2\ninflight_requests 7\nactive_requests 7\noutput_tokens_total 80\n\
        input_sequence_tokens_sum 40\ncached_tokens_sum 10\nrequest_duration_seconds_sum 6\n\
        request_duration_seconds_count 3";
    let dynamo: String = dynamo.lines().map(|line| format!("dynamo_frontend_{line}\n")).collect();
    for page in [tensorrt, &dynamo, &format!("{dynamo}{tensorrt}")] {
        let it = of_pages(&["", page, page]);
        assert_eq!([it.waiting, it.running].map(|gauge| gauge.unwrap().max), [2.0, 5.0]);
        assert_eq!(
            (it.output_tokens, it.prefix_hit_share, it.mean_e2el),
            (Some(80), Some(0.25), Some(Nanos::from_secs(2)))
        );
    }
    let found = of_pages(&["", tensorrt]).speculation.unwrap();
    assert_eq!(
        (found.acceptance_percent, found.acceptance_length, found.approximate),
        (Some(50.0), Some(2.5), vec![Total::SpecDecodeAcceptanceLength])
    );
}

#[test]
fn speculation_follows_vllms_formulas() {
    let names = [
        "drafts_total",
        "draft_tokens_total",
        "accepted_tokens_total",
        "accepted_tokens_per_pos_total{position=\"0\"}",
        "accepted_tokens_per_pos_total{position=\"1\"}",
    ];
    for server in ["vllm", "llamacpp"] {
        let page = |counts: [u32; 5]| -> String {
            let line = |(name, count)| format!("{server}:spec_decode_num_{name} {count}\n");
            names.iter().zip(counts).map(line).collect()
        };
        let conclude = |last| of_pages(&[&page([5; 5]), &page(last)]).speculation;
        let found = conclude([15, 25, 20, 14, 11]).unwrap();
        assert_eq!((found.acceptance_percent, found.acceptance_length), (Some(75.0), Some(2.5)));
        assert_eq!(found.drafts.unwrap().accepted_by_position, [0.9, 0.6]);
        assert_eq!(conclude([5; 5]), None);
    }
}

#[test]
fn sglangs_gauges_count_once_for_each_new_reading_of_the_workers_that_draft() {
    let page = |rate: f64, more: &str| {
        let gauges = |rank: u8, rate: f64| {
            format!(
                "sglang:spec_accept_rate{{dp_rank=\"{rank}\"}} {rate}\nsglang:spec_accept_length{{dp_rank=\"{rank}\"}} {}\n",
                4.0 * rate
            )
        };
        gauges(0, rate) + &gauges(1, rate) + &gauges(2, 0.0) + more
    };
    let conclude = |counters: &str| {
        let [high, low] = [1.0, 0.25].map(|rate| page(rate, ""));
        let pages = [&high, &high, &low, &low, &low, &page(0.75, counters)];
        let found = of_pages(&pages.map(String::as_str)).speculation.unwrap();
        (found.acceptance_percent, found.acceptance_length.unwrap(), found.approximate.len())
    };
    assert_eq!(conclude(""), (Some(50.0), 2.0, 2));
    let counters = "sglang:generation_tokens_total 90\nsglang:spec_verify_calls_total 40";
    assert_eq!(conclude(counters), (Some(50.0), 2.25, 1));
    let idle = page(0.5, counters);
    assert_eq!(of_pages(&[&idle, &idle]).speculation, None);
}

/// What a process has that read `pages` at `id` without being asked.
fn unasked(id: &str, pages: [String; 2]) -> (Monitored, Vec<ServerSample>) {
    let (monitored, samples) = process([id], &pages.map(|page| [page]));
    (Monitored { servers_are_implied: true, ..monitored }, samples)
}

#[test]
fn only_pages_that_count_about_the_runs_traffic_cover_it_or_show_by_default() {
    let started = |at: u32, count| format!("process_start_time_seconds {at}\n{}", tokens(count));
    let requests = |count: u32| format!("tgi_request_duration_count {count}");
    let preemptions = |count: u32| format!("vllm:num_preemptions_total {count}");
    for (pages, covers) in [
        ([500, 580].map(tokens), true),
        ([500, 600].map(tokens), true),
        ([7, 27].map(requests), true),
        ([500, 564].map(tokens), false),
        ([500, 700].map(tokens), false),
        ([500, 80].map(tokens), false),
        ([7, 17].map(requests), false),
        ([started(1, 0), started(2, 80)], false),
        ([started(2, 500), started(1, 580)], false),
        ([1, 5].map(preemptions), false),
        ([String::new(), String::new()], false),
    ] {
        let sampled = judged(&[process(["a"], &pages.clone().map(|page| [page]))]).0;
        assert_eq!(sampled.is_some_and(|it| it.covers_run), covers, "{pages:?}");
        let (figures, notes) = judged(&[unasked("a", pages.clone())]);
        let found = (figures.map(|it| it.covers_run), notes);
        assert_eq!(found, (covers.then_some(true), vec![]), "{pages:?}");
    }
}

#[test]
fn a_rank_that_read_by_default_adds_nothing_to_one_that_sampled() {
    let sampled = process(["a"], &[0, 30, 80].map(|count| [tokens(count)]));
    let (figures, notes) = judged(&[sampled, unasked("b", [500, 540].map(tokens))]);
    assert_eq!((figures.unwrap().output_tokens, notes), (Some(80), vec![]));
}
