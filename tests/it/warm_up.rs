//! What happens between the warm-up and the measured requests: cache flushes and overlap.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::sys::signal::Signal;

use crate::support::script::{Seen, Server, Step, good, whole};
use crate::support::{Client, run, wait_for};

const COMPLETION: &str = "POST /v1/completions";

/// A server with `routes`, each the start of a request line, a status and a body. The first match
/// wins. Completions succeed, and any other request gets a 404.
fn server_with_routes(routes: &'static [(&str, u16, &str)]) -> Server {
    Server::start(move |seen: &Seen| -> Vec<Step> {
        match routes.iter().find(|(line, ..)| seen.line.starts_with(line)) {
            Some((_, status, body)) => whole(*status, body),
            None if seen.line == COMPLETION => good(),
            None => whole(404, "{}"),
        }
    })
}

fn request_lines(server: &Server) -> Vec<String> {
    server.seen().into_iter().map(|seen| seen.line).collect()
}

#[test]
fn each_kind_of_server_is_flushed_in_its_own_way_after_the_warm_up() {
    let (sglang, vllm) = ("POST /flush_cache", "POST /reset_prefix_cache?reset_external=true");
    let storage = ["POST /hicache/storage-backend/clear", "POST /clear_hicache_storage_backend"];
    let erase = ["POST /slots/0?action=erase", "POST /slots/1?action=erase"];
    for (server, calls) in [
        (
            server_with_routes(&[("POST /flush_cache", 200, "Cache flushed.")]),
            vec![sglang, storage[0], storage[1]],
        ),
        (
            server_with_routes(&[
                ("POST /flush_cache", 200, ""),
                ("POST /hicache", 200, "Storage cleared."),
            ]),
            vec![sglang, storage[0]],
        ),
        (
            server_with_routes(&[
                ("POST /flush_cache?", 200, ""),
                ("POST /flush_cache", 400, "busy"),
                ("POST /hicache", 400, ""),
            ]),
            vec![sglang, "POST /flush_cache?timeout=60", storage[0]],
        ),
        (server_with_routes(&[("POST /reset", 200, r#"{"success":true}"#)]), vec![sglang, vllm]),
        (
            server_with_routes(&[
                ("GET /slots", 200, r#"[{"id":0},{"id":1}]"#),
                ("POST /slots/", 200, "{}"),
            ]),
            vec![sglang, vllm, "GET /slots", erase[0], erase[1]],
        ),
        (
            server_with_routes(&[
                ("GET /props", 200, r#"{"total_slots":1}"#),
                ("POST /slots/", 200, "{}"),
            ]),
            vec![sglang, vllm, "GET /slots", "GET /props", erase[0]],
        ),
    ] {
        let ran =
            run(&format!("{}/v1", server.url), "--num-prompts 1 --num-warmups 1 --flush-cache");
        assert!(!ran.assert_counts(1, 0).stdout.contains("not flushed"), "{}", ran.stdout);
        assert_eq!(request_lines(&server), [&[COMPLETION], &calls[..], &[COMPLETION]].concat());
    }
}

#[test]
fn a_flush_that_is_refused_is_in_the_result() {
    for (server, said) in [
        (server_with_routes(&[]), "VLLM_SERVER_DEV_MODE"),
        (
            server_with_routes(&[("POST /flush_cache", 400, "busy")]),
            "/flush_cache?timeout=0.1 gave status 400: busy",
        ),
        (
            server_with_routes(&[("POST /flush_cache", 401, "bad key SECRET-123")]),
            "bad key [redacted]",
        ),
        (
            server_with_routes(&[("POST /flush_cache", 200, ""), ("POST /hicache", 500, "down")]),
            "/clear gave status 500",
        ),
        (
            server_with_routes(&[("POST /reset", 200, r#"{"success":false}"#)]),
            "requests still hold it",
        ),
        (
            server_with_routes(&[
                ("GET /slots", 200, "[{}]"),
                ("POST /slots/", 501, "needs --slot-save-path"),
            ]),
            "needs --slot-save-path",
        ),
    ] {
        let flags = "--num-prompts 1 --flush-cache --flush-cache-timeout 0.1 --api-key SECRET-123";
        let ran = run(&server.url, flags);
        ran.assert_status(0).assert_says("was not flushed").assert_says(said);
        assert!(ran.result["tokenwire"]["notes"].to_string().contains(said));
    }
}

#[test]
fn vllm_is_asked_again_while_it_holds_blocks() {
    let server = Server::start(|seen| match seen.nth {
        0 => whole(404, ""),
        1..4 => whole(200, &format!(r#"{{"success":{}}}"#, seen.nth == 3)),
        _ => good(),
    });
    let ran = run(&server.url, "--num-prompts 1 --flush-cache --flush-cache-timeout 60");
    assert!(!ran.assert_counts(1, 0).stdout.contains("not flushed"));
}

#[test]
fn a_study_flushes_each_server_once_for_each_run_and_reports_a_refusal() {
    let (willing, unable) =
        (server_with_routes(&[("POST /flush_cache", 200, "")]), server_with_routes(&[]));
    let urls = format!("{0} {1} {0}/v1", willing.url, unable.url);
    Client::study("sweep", &urls, "--num-prompts 3,6 --flush-cache")
        .finish()
        .assert_status(0)
        .assert_says(&format!("The cache of {} was not flushed", unable.url));
    let flushes = willing.seen().into_iter().filter(|seen| seen.line == "POST /flush_cache");
    // The sweep asks for the list of models first.
    assert_eq!(flushes.map(|seen| seen.nth).collect::<Vec<_>>(), [1, 6]);
}

/// The request's number in the warm-up, or `None` for a measured request.
fn warm_up_number(seen: &Seen) -> Option<u64> {
    seen.headers["x-request-id"].split_once("warmup-")?.1.parse().ok()
}

#[test]
fn an_overlapped_warm_up_hands_over_its_slots_one_by_one_and_enters_no_figure() {
    let [in_flight, peak] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
    let highest = Arc::clone(&peak);
    // The four warm-up requests free their slots after 0.4, 0.8, 1.2 and 1.6 s.
    let server = Server::start(move |seen| {
        highest.fetch_max(in_flight.fetch_add(1, SeqCst) + 1, SeqCst);
        let millis = warm_up_number(seen).map_or(700, |nth| 400 + 400 * nth);
        std::thread::sleep(Duration::from_millis(millis));
        in_flight.fetch_sub(1, SeqCst);
        good()
    });
    let usual = "--num-prompts 8 --max-concurrency 4 --num-warmups 4 --warmup-overlap";
    let ran = run(&server.url, &format!("{usual} --threads 2"));
    ran.assert_counts(8, 0);
    let measured = 8;
    assert_eq!((ran.outcomes().len(), server.seen().len()), (measured, measured + 4));
    assert_eq!((peak.load(SeqCst), ran.number("total_output_tokens") as usize), (4, 2 * measured));

    let seconds = |key: &str| {
        let mut all: Vec<_> =
            ran.records().iter().map(|record| record[key].as_f64().unwrap() / 1e9).collect();
        all.sort_by(f64::total_cmp);
        all
    };
    let (due, duration) = (seconds("due_ns"), ran.number("duration"));
    assert!(due[0] == 0.0 && due[1] > 0.2 && seconds("start_ns")[0] < 1.0, "{due:?}");
    assert!((duration - seconds("end_ns")[measured - 1]).abs() < 1e-6);
    assert!((ran.number("request_throughput") * duration - measured as f64).abs() < 1e-6);
}

#[test]
fn only_measured_failures_stop_a_run_with_an_overlapped_warm_up() {
    let flags = "--num-prompts 40 --max-concurrency 2 --num-warmups 30 --warmup-overlap";
    let failing = |fails_warm_ups| {
        Server::start(move |seen| match warm_up_number(seen) {
            nth if nth.is_some() == fails_warm_ups => whole(500, "no"),
            // The last warm-up request's tokens arrive after the measured run has begun.
            Some(29) => [vec![Step::Wait(100)], good()].concat(),
            _ => good(),
        })
    };
    run(&failing(true).url, flags).assert_counts(40, 0).assert_says("30 warm-up requests failed");
    run(&failing(false).url, flags).assert_status(1).assert_says("first 20 requests all failed");
}

#[test]
fn an_interrupt_in_an_overlapped_warm_up_leaves_no_record() {
    let server = Server::start(|_| vec![Step::Wait(60_000)]);
    let flags = "--max-concurrency 2 --num-warmups 2 --warmup-overlap";
    let running = Client::against(&server.url, flags).start();
    wait_for("both warm-up requests", || server.seen().len() == 2);
    running.signal(Signal::SIGINT);
    assert!(running.finish().assert_status(130).assert_counts(0, 0).records().is_empty());
}

#[test]
fn an_overlap_is_refused_with_settings_that_conflict_with_it() {
    let server = Server::start(|_| good());
    let usual = "--max-concurrency 2 --num-warmups 2 --warmup-overlap";
    for (command, flags, said) in [
        ("run", "--request-rate 5", "a rate"),
        ("run", "--flush-cache", "--flush-cache"),
        ("run", "--profile", "--profile"),
        ("run", "--server-metrics", "--server-metrics"),
        ("run", "--shard 0/2", "set time"),
        ("run", "--num-warmups 0", "--num-warmups"),
        ("capacity", "--goodput ttft:100", "--warmup-overlap"),
        ("capacity", "--goodput ttft:100 --search concurrency", "--warmup-overlap"),
    ] {
        let ran = Client::study(command, &server.url, &format!("{usual} {flags}")).finish();
        ran.assert_status(2).assert_says(said);
    }
    Client::study("rounds", &server.url, "--num-warmups 2 --warmup-overlap")
        .finish()
        .assert_status(2);
    assert!(server.seen().is_empty());

    let flags = "--max-concurrency 2,3 --num-prompts 4 --num-warmups 2 --warmup-overlap";
    Client::study("sweep", &server.url, flags)
        .finish()
        .assert_status(0)
        .assert_says("2 of 3 slots");
    assert_eq!(server.seen().iter().filter(|seen| seen.line == COMPLETION).count(), 12);
}

#[test]
fn a_late_rank_does_not_flush_the_cache_once_the_others_have_started() {
    let server = server_with_routes(&[("POST /flush_cache", 200, "")]);
    let past = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() - 1;
    run(&server.url, &format!("--num-prompts 2 --flush-cache --shard 1/2 --start-at {past}"))
        .assert_says("the other ranks had already started");
    assert_eq!(request_lines(&server), [COMPLETION]);
}
