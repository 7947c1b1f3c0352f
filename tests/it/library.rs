//! The public Rust items, and the commands about the program itself.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::{Duration, Instant};

use tokenwire::{
    ErrorKind, FailureKind, Latency, MockServer, Outcome, RunControl, RunSpec, Statistic,
};

use crate::support::{Client, unused_port, within_deadline};

/// A run that is not cancelled ends by itself after this long, so that no test hangs.
const DEADLINE: Duration = Duration::from_secs(60);

fn small_requests(url: &str) -> RunSpec {
    RunSpec::new(url).input_len(8).output_len(5).set("skip-tokenizer-init", [true])
}

#[test]
fn a_result_gives_its_figures_by_name_and_as_text() {
    within_deadline("the test's runs", || {
        let mock = MockServer::start(Duration::from_millis(20), Duration::ZERO).unwrap();
        let spec = small_requests(&mock.url()).num_prompts(3).set("non-streaming", [true]);
        let result = spec.run().unwrap();
        assert_eq!(
            (result.completed(), result.failed(), result.figure("total_output_tokens")),
            (3, 0, Some(15.0))
        );
        assert!(result.figure("ttft.median") >= Some(20.0) && result.figure("tpot.mean").is_none());
        assert!(
            result.to_string().contains("Verdict") && result.to_json().contains(r#""completed":3"#)
        );
        assert!(!result.is_partial());
    });
}

#[test]
fn each_record_is_passed_on_as_it_ends_and_counted_in_the_progress() {
    within_deadline("the test's runs", || {
        let ttft = Duration::from_millis(20);
        let mock = MockServer::start(ttft, Duration::from_millis(2)).unwrap();
        let (control, mut seen) = (RunControl::new(), Vec::new());
        let spec = small_requests(&mock.url()).num_prompts(4).max_concurrency(1);
        spec.run_with(&control, |record| {
            assert_eq!((record.outcome(), record.output_tokens()), (Outcome::Success, 5));
            assert!(record.ttft() >= Some(ttft) && record.e2el() >= record.ttft());
            seen.push((record.index(), control.progress().ended, record.token_gaps().count()));
        })
        .unwrap();
        assert_eq!(seen, [(0, 1, 4), (1, 2, 4), (2, 3, 4), (3, 4, 4)]);
        let progress = control.progress();
        assert_eq!((progress.expected, progress.failed, progress.output_tokens), (Some(4), 0, 20));
    });
}

#[test]
fn a_failed_record_has_the_kind_of_its_failure() {
    within_deadline("the test's runs", || {
        let mock = MockServer::start(DEADLINE, Duration::ZERO).unwrap();
        let (control, mut kinds) = (RunControl::new(), Vec::new());
        let spec = small_requests(&mock.url()).num_prompts(2).set("timeout", [0.05]);
        let result = spec.run_with(&control, |record| match record.outcome() {
            Outcome::Failure { kind, .. } => kinds.push(kind),
            other => panic!("{other:?}"),
        });
        assert_eq!(kinds, [FailureKind::Timeout; 2]);
        assert_eq!((result.unwrap().failed(), control.progress().failed), (2, 2));
    });
}

#[test]
fn another_thread_cancels_a_run_and_keeps_what_was_measured() {
    within_deadline("the test's runs", || {
        let mock = MockServer::start(Duration::from_millis(5), Duration::ZERO).unwrap();
        let spec = small_requests(&mock.url()).max_concurrency(2).duration(DEADLINE);
        let (control, began) = (RunControl::new(), Instant::now());
        let result = thread::scope(|scope| {
            scope.spawn(|| {
                while control.progress().ended < 3 && began.elapsed() < DEADLINE {
                    thread::sleep(Duration::from_millis(5));
                }
                control.cancel();
            });
            spec.run_with(&control, |_| ()).unwrap()
        });
        assert!(result.is_partial() && result.completed() >= 3 && result.duration() < DEADLINE);
        // The handle stays cancelled, so a further run ends before it measures.
        assert_eq!(spec.run_with(&control, |_| ()).unwrap_err().kind(), ErrorKind::Cancelled);
    });
}

#[test]
fn a_run_that_is_cancelled_in_its_warm_up_has_no_result() {
    let mock = MockServer::start(DEADLINE, Duration::ZERO).unwrap();
    let spec = small_requests(&mock.url()).num_prompts(1).set("num-warmups", [1]);
    let control = RunControl::new();
    let error = thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(Duration::from_millis(500));
            control.cancel();
        });
        spec.run_with(&control, |_| ()).unwrap_err()
    });
    assert_eq!(error.kind(), ErrorKind::Cancelled);
}

#[test]
fn a_panic_in_the_callers_function_ends_the_load() {
    within_deadline("the test's runs", || {
        let mock = MockServer::start(Duration::from_millis(5), Duration::ZERO).unwrap();
        let spec = small_requests(&mock.url()).max_concurrency(2).duration(DEADLINE);
        let began = Instant::now();
        let run = || spec.run_with(&RunControl::new(), |_| panic!("on purpose"));
        assert!(catch_unwind(AssertUnwindSafe(run)).is_err() && began.elapsed() < DEADLINE);
    });
}

#[test]
fn an_error_has_a_kind_and_no_secret() {
    within_deadline("the test's runs", || {
        let mock = MockServer::start(Duration::ZERO, Duration::ZERO).unwrap();
        let spec = || small_requests(&mock.url()).num_prompts(1);
        let custom = |path| spec().set("dataset-name", ["custom"]).set("dataset-path", [path]);
        for (spec, kind, words) in [
            (spec().set("num-prompts", ["many"]), ErrorKind::Settings, "--num-prompts"),
            (spec().set("dry-run", [true]), ErrorKind::Settings, "--dry-run"),
            (custom("/no/such/file"), ErrorKind::Input, "/no/such/file"),
            (custom("/no/http://bob:hunter22@host/file"), ErrorKind::Input, "host/file"),
            (spec().set("records", ["/dev/null/records"]), ErrorKind::Output, "--records"),
            (
                RunSpec::new(&format!("127.0.0.1:{}", unused_port())),
                ErrorKind::Unreachable,
                "cannot reach",
            ),
        ] {
            let error = spec.run().unwrap_err();
            assert_eq!(error.kind(), kind, "{error}");
            assert!(error.to_string().contains(words), "{error}");
            assert!(!format!("{error} {error:?}").contains("hunter22"));
        }
    });
}

#[test]
fn a_typed_spec_gives_a_typed_result_and_a_file_that_repeats_it() {
    within_deadline("the test's runs", || {
        let (ttft, itl) = (Duration::from_millis(20), Duration::from_millis(5));
        let mock = MockServer::start(ttft, itl).unwrap();
        let spec = RunSpec::new(&mock.url()).num_prompts(3).output_len(3).percentiles(&[75.0]);
        let spec = spec.set("metadata", ["a=1", "b=2"]).set("skip_tokenizer_init", [true]);
        let result = RunSpec::from_toml(&spec.to_toml().unwrap()).unwrap().run().unwrap();
        let e2el = result.latency(Latency::E2el, Statistic::Percentile(75.0)).unwrap();
        assert!(ttft + 2 * itl <= e2el && e2el <= result.duration());
        assert!(
            (result.output_throughput().unwrap() * result.duration().as_secs_f64() - 9.0).abs()
                < 1e-6
        );
        assert!(
            result.notes().iter().any(|note| note.kind == "no_tokenizer"),
            "{:?}",
            result.notes()
        );
        assert!(result.to_json().contains(r#""b":"2""#));
        for (bad, words) in [
            (spec.clone().max_concurrency(0), "--max-concurrency"),
            (spec.clone().set("num-promts", [1]).seed(1), "`num-prompts`"),
            (spec.duration(Duration::from_millis(1)).request_rate(1.0), "falls due"),
        ] {
            assert!(bad.run().unwrap_err().to_string().contains(words), "{words}");
        }
    });
}

#[test]
fn the_program_knows_its_version_its_commands_and_their_completions() {
    Client::new("--version").finish().assert_status(0).assert_says(env!("CARGO_PKG_VERSION"));
    Client::new("--help").finish().assert_says("find the knee").assert_says("Rebuild a run");
    for shell in ["bash", "zsh", "fish"] {
        Client::new(&format!("completions {shell}"))
            .finish()
            .assert_status(0)
            .assert_says("max-concurrency")
            .assert_says("paired");
    }
}
