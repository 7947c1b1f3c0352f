// Benchmarks the server whose URL is given, or else the built-in mock.

use std::time::Duration;

use tokenwire::{Benchmark, MockServer};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mock = MockServer::start(Duration::from_millis(50), Duration::from_millis(10))?;
    let results = Benchmark::new(&std::env::args().nth(1).unwrap_or_else(|| mock.url()))
        .flag("num-prompts", 20)
        .flag("max-concurrency", 4)
        .flag("input-len", 32)
        .flag("output-len", 16)
        .run()?;

    println!("{} succeeded, {} failed", results.completed(), results.failed());
    println!("median TTFT: {:.3} ms", results.figure("ttft.median").ok_or("no token came")?);
    println!("client-limited: {}", results.is_client_limited());
    Ok(())
}
