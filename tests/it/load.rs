//! Schedules, durations, warm-ups and interrupts.

use std::collections::HashSet;

use nix::sys::signal::Signal;

use crate::support::script::{Server, good, whole};
use crate::support::{Client, Mock, run};

#[test]
fn queueing_behind_the_concurrency_limit_shows_only_from_the_schedule() {
    let mock = Mock::start("--ttft-ms 50 --itl-ms 0");
    let ran =
        run(&mock.url, "--num-prompts 4 --request-rate 100 --burstiness inf --max-concurrency 1");
    assert!(ran.number("mean_e2el_from_schedule_ms") - ran.number("mean_e2el_ms") >= 60.0);
    let due: Vec<_> =
        ran.records().iter().map(|record| record["due_ns"].as_u64().unwrap()).collect();
    assert_eq!(due, (1..=4).map(|n| n * 10_000_000).collect::<Vec<_>>());
}

#[test]
fn a_duration_lets_requests_in_flight_finish_and_reports_those_never_sent() {
    let mock = Mock::start("--ttft-ms 200 --itl-ms 0");
    run(&mock.url, "--duration 0.1 --request-rate 200 --max-concurrency 2")
        .assert_counts(2, 0)
        .assert_says("18 scheduled");
}

#[test]
fn only_what_was_asked_for_is_sent_and_no_measured_prompt_is_sent_early() {
    for (flags, unmeasured) in [("", 0), ("--num-warmups 5 --ready-check-timeout-sec 30", 6)] {
        let server = Server::start(|_| good());
        let ran =
            run(&server.url, &format!("--num-prompts 4 --max-concurrency 2 --seed 1 {flags}"));
        assert_eq!(ran.assert_counts(4, 0).number("tokenwire/connections_opened"), 2.0);
        let prompts = server.prompts();
        assert_eq!(
            (prompts.len(), prompts.iter().collect::<HashSet<_>>().len()),
            (4 + unmeasured, 4 + unmeasured)
        );
    }
}

#[test]
fn the_ready_check_waits_for_the_server_or_gives_up() {
    let server = Server::start(|seen| if seen.nth < 2 { whole(503, "loading") } else { good() });
    run(&server.url, "--num-prompts 1 --ready-check-timeout-sec 30").assert_counts(1, 0);
    let never = Server::start(|_| whole(503, "loading"));
    run(&never.url, "--ready-check-timeout-sec 1")
        .assert_status(1)
        .assert_says("not ready")
        .assert_says("loading");
}

#[test]
fn the_profiler_is_switched_on_after_the_warm_up() {
    let server =
        Server::start(|seen| if seen.line.contains("profile") { whole(200, "") } else { good() });
    run(&format!("{}/v1", server.url), "--num-prompts 1 --num-warmups 1 --profile")
        .assert_counts(1, 0);
    let lines: Vec<_> = server.seen().into_iter().map(|seen| seen.line).collect();
    assert_eq!(
        lines,
        [
            "POST /v1/completions",
            "POST /start_profile",
            "POST /v1/completions",
            "POST /stop_profile"
        ]
    );
}

#[test]
fn an_interrupt_writes_what_was_measured() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let server = Server::start(|seen| if seen.nth == 0 { Vec::new() } else { good() });
        let running =
            Client::against(&server.url, "--num-prompts 99999 --max-concurrency 3").start();
        running.await_records(3);
        running.signal(signal);
        let ran = running.finish();
        ran.assert_status(130).assert_says("partial");
        let (completed, interrupted) =
            (ran.number("completed"), ran.number("tokenwire/interrupted"));
        assert!(
            completed >= 3.0 && (1.0..=3.0).contains(&interrupted) && ran.number("failed") == 0.0
        );
        assert_eq!(ran.records().len() as f64, completed + interrupted);
        assert_eq!(ran.result["tokenwire"]["stopped"], "interrupted");
        assert_eq!(ran.result["tokenwire"]["partial"], true);
    }
}
