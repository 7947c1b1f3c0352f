// Benchmarks the server whose URL is given, or else the built-in mock.

use std::time::Duration;

use tokenwire::{Latency, MockServer, RunSpec, Statistic};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mock = MockServer::start(Duration::from_millis(50), Duration::from_millis(10))?;
    let result = RunSpec::new(&std::env::args().nth(1).unwrap_or_else(|| mock.url()))
        .num_prompts(20)
        .max_concurrency(4)
        .input_len(32)
        .output_len(16)
        .run()?;

    let ttft = result.latency(Latency::Ttft, Statistic::Median).ok_or("no token came")?;
    println!("{} succeeded, {} failed", result.completed(), result.failed());
    println!("median TTFT: {ttft:?}; client-limited: {}", result.is_client_limited());
    Ok(())
}
