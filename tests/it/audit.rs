//! The client's audit of its own timing, runs with several event loops, and `calibrate`.

use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::support::{Client, Mock, run};

#[test]
fn a_client_that_was_stopped_reports_a_client_limited_run() {
    let mock = Mock::start("--ttft-ms 10 --itl-ms 10");
    let flags = "--num-prompts 32 --max-concurrency 8 --output-len 60 --fail-if-client-limited --clock kernel";
    let running = Client::against(&mock.url, flags).start();
    running.await_records(8);
    running.signal(Signal::SIGSTOP);
    sleep(Duration::from_millis(300));
    running.signal(Signal::SIGCONT);
    let ran = running.finish();
    ran.assert_counts(32, 0)
        .assert_status(3)
        .assert_says("Verdict: the run was client-limited")
        .assert_says("try ");
    assert_eq!(ran.result["tokenwire"]["client_limited"], true);
    assert!(
        ran.number("tokenwire/audit/longest_stall_ns") > 250e6
            && ran.number("tokenwire/audit/uncertainty_ns") > 200e6
    );
}

#[test]
fn a_server_that_bunches_events_gets_its_own_note() {
    // Whether the client is blamed too depends on the machine's load, so unit tests check that on a
    // virtual clock.
    let mock = Mock::start("--ttft-ms 0 --itl-ms 20 --events-per-write 4");
    run(&mock.url, "--num-prompts 4 --output-len 80")
        .assert_says("The server or a proxy bunches events");
}

#[test]
fn a_pool_that_throttles_the_schedule_is_reported() {
    let ran = run(&Mock::start("").url, "--num-prompts 10 --request-rate 500 --connections 2");
    ran.assert_counts(10, 0)
        .assert_says("waited for a full pool")
        .assert_says("Raise --connections");
    assert_eq!(ran.number("tokenwire/connections_opened"), 2.0);
}

#[test]
fn several_loops_share_one_schedule_and_one_limit() {
    let mock = Mock::start("--ttft-ms 50 --itl-ms 1");
    let schedule = |threads: u32| {
        let flags = "--num-prompts 100 --request-rate 2000 --max-concurrency 7";
        let ran = run(&mock.url, &format!("{flags} --threads {threads}"));
        assert_eq!(ran.assert_counts(100, 0).number("max_concurrent_requests"), 7.0);
        assert_eq!(ran.number("tokenwire/connections_opened"), 7.0);
        let mut due: Vec<_> =
            ran.records().iter().map(|r| (r["index"].as_u64(), r["due_ns"].as_u64())).collect();
        due.sort_unstable();
        due
    };
    let alone = schedule(1);
    assert!(schedule(3) == alone && schedule(9) == alone);
}

#[test]
#[cfg(all(target_os = "linux", not(feature = "portable")))]
fn a_loop_can_be_pinned_and_can_busy_poll() {
    let mock = Mock::instant("");
    run(&mock.url, "--num-prompts 10 --busy-poll --pin-cpus").assert_counts(10, 0);
    run(&mock.url, "--pin-cpus 4095").assert_status(2).assert_says("from among");
}

#[test]
fn calibration_checks_each_load_against_the_tolerance() {
    let calibrate =
        |flags| Client::new(&format!("calibrate --max-streams 20 --duration 0.3 {flags}")).finish();
    let lenient = calibrate("--tolerance-us 5000000");
    lenient.assert_status(0).assert_says("Highest token rate measured faithfully");
    lenient.assert_says("tokens in each write");
    assert!(
        lenient.stdout.lines().any(|line| line.trim().starts_with("16 ") && line.ends_with("yes"))
    );
    calibrate("--tolerance-us 1 --clock user").assert_says("No load was measured");
}
