//! The output of `tokenwire calibrate`.

use crate::formats::console::MISSING;
use crate::formats::html::{Chart, Page, Series};
use crate::model::Distribution;
use crate::study::calibration::{Calibration, Ceiling, Ladder, Step};

const TITLES: [&str; 7] =
    ["Streams", "Tokens/s", "TTFT error, µs", "Gap error, µs", "Loop load", "Clock", "Faithful"];
const INTRO: &str = "Errors against the mock's true send times, as median / P99.";

pub fn heading() -> String {
    format!("{INTRO}\n{}", line(TITLES.map(str::to_owned)))
}

pub fn step(step: &Step) -> String {
    line(cells(step))
}

pub fn page(calibration: &Calibration, ladder: Ladder) -> Page {
    let series = |name, error: fn(&Step) -> &Distribution| {
        Series::line(
            name,
            calibration
                .steps
                .iter()
                .filter_map(|step| Some((step.rate, error(step).p99?.as_micros_f64()))),
        )
    };
    let errors =
        vec![series("TTFT", |step| &step.ttft_error), series("gaps", |step| &step.gap_error)];
    Page {
        title: "tokenwire calibrate".to_owned(),
        verdict: conclusion(calibration, ladder),
        is_vouched_for: calibration.faithful_rate.is_some(),
        notes: vec![INTRO.to_owned()],
        table: [TITLES.map(str::to_owned)]
            .into_iter()
            .chain(calibration.steps.iter().map(cells))
            .map(Vec::from)
            .collect(),
        sections: vec![("Charts", vec![Chart::new("P99 error (µs)", "tokens per second", errors)])],
        ..Page::default()
    }
}

fn cells(step: &Step) -> [String; 7] {
    let error = |error: &Distribution| match error.median.zip(error.p99) {
        Some((median, p99)) => {
            format!("{:.1} / {:.1}", median.as_micros_f64(), p99.as_micros_f64())
        }
        None => MISSING.to_owned(),
    };
    [
        step.streams.to_string(),
        format!("{:.0}", step.rate),
        error(&step.ttft_error),
        error(&step.gap_error),
        format!("{:.0}%", step.loop_load * 100.0),
        step.clock.to_string(),
        if step.is_faithful { "yes" } else { "no" }.to_owned(),
    ]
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
