//! The public Rust items, and the commands about the program itself.

use std::time::Duration;

use tokenwire::{Benchmark, MockServer};

use crate::support::{Client, unused_port};

#[test]
fn a_benchmark_runs_from_rust() {
    let mock = MockServer::start(Duration::from_millis(20), Duration::ZERO).unwrap();
    let benchmark = Benchmark::new(&mock.url())
        .flag("num_prompts", 3)
        .flag("output-len", 5)
        .switch("non-streaming");
    let results = benchmark.run().unwrap();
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
