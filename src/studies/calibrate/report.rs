//! The output of `tokenwire calibrate`.

use super::{Calibration, Ceiling, Climb, Step};
use crate::metrics::{Clock, Distribution};
use crate::record::Nanos;
use crate::render::{
    Axis, Chart, Document, Flag, Grid, GridRow, MISSING, Point, Series, Statement, Tone,
};

const TITLES: [&str; 8] = [
    "Streams",
    "Per write",
    "Tokens/s",
    "TTFT error, µs",
    "Gap error, µs",
    "Loop load",
    "Clock",
    "Faithful",
];
const INTRO: &str = "Errors against the mock's true send times, as median / P99.";

pub fn heading() -> String {
    format!("{INTRO}\n{}", line(TITLES.map(str::to_owned)))
}

pub fn step(step: &Step) -> String {
    line(cells(step))
}

pub fn page(calibration: &Calibration, tolerance: Nanos) -> Document {
    let steps = || calibration.single.steps.iter().chain(&calibration.packed.steps);
    let chart = |title, climb: &Climb| {
        let series = |name, error: fn(&Step) -> &Distribution| {
            let point = |step: &Step| {
                let flag = match &climb.best {
                    Some(best) if best.rate == step.rate => {
                        Some(Flag::Chosen("the highest faithful rate"))
                    }
                    _ => (!step.is_faithful).then_some(Flag::Hollow("not faithful")),
                };
                let point = Point::new(step.rate, error(step).p99?.as_micros_f64());
                Some(point.with("Streams", step.load.streams).flagged(flag))
            };
            Series::line(name, climb.steps.iter().filter_map(point))
        };
        let highest = climb.steps.iter().map(|step| step.rate).fold(0.0, f64::max);
        let series = vec![
            series("TTFT", |step| &step.ttft_error),
            series("gaps", |step| &step.gap_error),
            Series::level("tolerance", tolerance.as_micros_f64(), highest),
        ];
        Chart::new(title, Axis::new("Tokens/s"), Axis::new("P99 error (µs)"), series)
    };
    let row = |step: &Step| GridRow {
        tone: if step.is_faithful { Tone::Plain } else { Tone::Bad },
        ..Vec::from(cells(step)).into()
    };
    let (tone, answer) = match &calibration.single.best {
        Some(best) => {
            (Tone::Good, format!("This machine times at least {:.0} tokens/s", best.rate))
        }
        None => (Tone::Bad, "This machine timed no load".to_owned()),
    };
    Document {
        title: "tokenwire calibrate".to_owned(),
        answer: Statement::new(tone, format!("{answer} with a P99 error within {tolerance}.")),
        verdict: Statement::new(tone, conclusion(calibration, tolerance)),
        lead_charts: vec![
            chart("One token in each write", &calibration.single),
            chart("Several tokens in each write", &calibration.packed),
        ],
        tables: vec![Grid::new(TITLES, steps().map(row)).titled("", INTRO)],
        ..Document::default()
    }
}

fn cells(step: &Step) -> [String; 8] {
    let error = |error: &Distribution| match error.median.zip(error.p99) {
        Some((median, p99)) => {
            format!("{:.1} / {:.1}", median.as_micros_f64(), p99.as_micros_f64())
        }
        None => MISSING.to_owned(),
    };
    [
        step.load.streams.to_string(),
        step.load.per_write.to_string(),
        format!("{:.0}", step.rate),
        error(&step.ttft_error),
        error(&step.gap_error),
        format!("{:.0}%", step.loop_load * 100.0),
        step.clock.to_string(),
        if step.is_faithful { "yes" } else { "no" }.to_owned(),
    ]
}

pub fn conclusion(calibration: &Calibration, tolerance: Nanos) -> String {
    let within = format!("P99 error within {tolerance}");
    let Some(best) = &calibration.single.best else {
        return format!(
            "No load was measured with {within}. Stop other work on this machine, try --pin-cpus \
             with --busy-poll, or raise --tolerance-us.\n"
        );
    };
    let single = format!(
        "Highest token rate measured faithfully ({within}): {:.0} tokens/s.\n{}.\n",
        best.rate,
        beyond(&calibration.single)
    );
    let packed = calibration.packed.best.as_ref().map(|Step { load, rate, .. }| {
        let beyond = beyond(&calibration.packed);
        format!("With {} tokens in each write: {rate:.0} tokens/s.\n{beyond}.\n", load.per_write)
    });
    single + &packed.unwrap_or_default()
}

fn beyond(climb: &Climb) -> &'static str {
    match climb.ceiling {
        Ceiling::Error if climb.steps.iter().all(|step| step.clock == Clock::Packet) => {
            "Beyond it the error grows; --threads may raise it"
        }
        Ceiling::Error => {
            "Beyond it the error grows; the packet clock, which needs CAP_NET_RAW, or --threads may raise it"
        }
        Ceiling::Client => "The loop reads no more; --threads may raise it",
        Ceiling::Throughput => {
            "The mock delivers no more here, so the client's own limit may be higher"
        }
        Ceiling::LastLoad if climb.steps.iter().any(|step| step.load.per_write > 1) => {
            "That was the highest load, so the limit may be higher"
        }
        Ceiling::LastLoad => "--max-streams ended the climb, so the limit may be higher",
    }
}

fn line([streams, per_write, rate, ttft, gap, load, clock, faithful]: [String; 8]) -> String {
    format!(
        "{streams:>7} {per_write:>9} {rate:>9} {ttft:>17} {gap:>17} {load:>9} {clock:>7} {faithful:>9}\n"
    )
}
