//! The public Rust items, and the commands about the program itself.

use std::time::Duration;

use tokenwire::{Benchmark, Latency, MockServer, Results, RunSpec, Statistic};

use crate::support::{Client, unused_port};

#[test]
fn a_benchmark_runs_from_rust() {
    let mock = MockServer::start(Duration::from_millis(20), Duration::ZERO).unwrap();
    let benchmark = Benchmark::new(&mock.url())
        .flag("num_prompts", 3)
        .flag("output-len", 5)
        .switch("non-streaming");
    let results: Results = benchmark.run().unwrap();
    assert_eq!(
        (results.completed(), results.failed(), results.figure("total_output_tokens")),
        (3, 0, Some(15.0))
    );
    assert!(results.figure("ttft.median") >= Some(20.0) && results.figure("tpot.mean").is_none());
    assert!(
        results.to_string().contains("Verdict") && results.to_json().contains(r#""completed":3"#)
    );
    assert!(
        benchmark
            .flag("num-prompts", "many")
            .run()
            .unwrap_err()
            .to_string()
            .contains("--num-prompts")
    );
    let unreachable = Benchmark::new(&format!("127.0.0.1:{}", unused_port())).run();
    assert!(unreachable.unwrap_err().to_string().contains("cannot reach"));
}

#[test]
fn a_typed_spec_gives_a_typed_result_and_a_file_that_repeats_it() {
    let (ttft, itl) = (Duration::from_millis(20), Duration::from_millis(5));
    let mock = MockServer::start(ttft, itl).unwrap();
    let spec = RunSpec::new(&mock.url()).num_prompts(3).output_len(3).percentiles(&[75.0]);
    let spec = spec.set("metadata", ["a=1", "b=2"]).set("skip_tokenizer_init", [true]);
    let result = RunSpec::from_toml(&spec.to_toml().unwrap()).unwrap().run().unwrap();
    let e2el = result.latency(Latency::E2el, Statistic::Percentile(75.0)).unwrap();
    assert!(ttft + 2 * itl <= e2el && e2el <= result.duration());
    assert!(
        (result.output_throughput().unwrap() * result.duration().as_secs_f64() - 9.0).abs() < 1e-6
    );
    assert!(result.notes().iter().any(|note| note.kind == "no_tokenizer"), "{:?}", result.notes());
    assert!(result.to_json().contains(r#""b":"2""#));
    for (bad, words) in [
        (spec.clone().max_concurrency(0), "--max-concurrency"),
        (spec.clone().set("num-promts", [1]).seed(1), "`num-prompts`"),
        (spec.duration(Duration::from_millis(1)).request_rate(1.0), "falls due"),
    ] {
        assert!(bad.run().unwrap_err().to_string().contains(words), "{words}");
    }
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
