//! The console output of `tokenwire calibrate`.

use super::console::MISSING;
use crate::metrics::Distribution;
use crate::study::calibration::{Calibration, Ceiling, Ladder, Step};

pub fn heading() -> String {
    let titles = [
        "Streams",
        "Tokens/s",
        "TTFT error, µs",
        "Gap error, µs",
        "Loop load",
        "Clock",
        "Faithful",
    ];
    let intro = "Errors against the mock's true send times, as median / P99.";
    format!("{intro}\n{}", line(titles.map(str::to_owned)))
}

pub fn step(step: &Step) -> String {
    let error = |error: &Distribution| match error.median.zip(error.p99) {
        Some((median, p99)) => {
            format!("{:.1} / {:.1}", median.as_micros_f64(), p99.as_micros_f64())
        }
        None => MISSING.to_owned(),
    };
    line([
        step.streams.to_string(),
        format!("{:.0}", step.rate),
        error(&step.ttft_error),
        error(&step.gap_error),
        format!("{:.0}%", step.loop_load * 100.0),
        step.clock.to_string(),
        if step.is_faithful { "yes" } else { "no" }.to_owned(),
    ])
}

pub fn conclusion(calibration: &Calibration, ladder: Ladder) -> String {
    let within = format!("P99 error within {}", ladder.tolerance);
    let Some(rate) = calibration.faithful_rate else {
        return format!(
            "No load was measured with {within}. Stop other work on this machine, try --pin-cpus \
             with --busy-poll, or raise --tolerance-us.\n"
        );
    };
    let beyond = match calibration.ceiling {
        Ceiling::Error => "Beyond it the error grows; --threads may raise it",
        Ceiling::Throughput => {
            "The mock delivers no more here, so the client's own limit may be higher"
        }
        Ceiling::Streams => "--max-streams ended the climb, so the limit may be higher",
    };
    format!("Highest token rate measured faithfully ({within}): {rate:.0} tokens/s.\n{beyond}.\n")
}

fn line([streams, rate, ttft, gap, load, clock, faithful]: [String; 7]) -> String {
    format!("{streams:>7} {rate:>10} {ttft:>18} {gap:>18} {load:>10} {clock:>7} {faithful:>9}\n")
}
