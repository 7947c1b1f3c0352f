//! The console's rows on how repeatable the figures are: the steady state and the confidence intervals.

use crate::metrics::names::names;
use crate::metrics::summary::Summary;
use crate::record::Nanos;
use crate::render::{Table, counted};

/// Writes the figures of the steady state, or why the run has none.
pub fn write_steady_state(table: &mut Table, summary: &Summary) {
    table.title("Steady State", '-');
    let Some(steady) = &summary.steady else {
        let reason = summary.no_steady_state.map(|reason| format!("; {reason}"));
        return table.row("Window (s):", format_args!("none{}", reason.unwrap_or_default()));
    };
    let [start, end] = [steady.window.start, steady.window.end].map(Nanos::as_secs_f64);
    table.row("Window (s):", format_args!("{start:.2} to {end:.2}, {} requests", steady.requests));
    table.number("Steady request throughput (req/s):", Some(steady.request_throughput));
    if steady.output_throughput > 0.0 {
        table.number("Steady output throughput (tok/s):", Some(steady.output_throughput));
    }
    for (metric, latency) in &steady.latencies {
        let latency = latency.in_millis();
        if let Some((median, p99)) = latency.median.zip(latency.p99) {
            let label = format!("Steady {}, median / P99 (ms):", names(*metric).1);
            table.row(&label, format_args!("{median:.2} / {p99:.2}"));
        }
    }
}

/// Writes the 95% confidence interval of each reported percentile.
pub fn write_intervals(table: &mut Table, summary: &Summary) {
    if !summary.intervals.is_empty() {
        table.title("95% Intervals (ms)", '-');
    }
    for (metric, interval) in &summary.intervals {
        let (low, high) = (interval.low.as_millis_f64(), interval.high.map(Nanos::as_millis_f64));
        let high = high.map_or("or more".to_owned(), |high| format!("to {high:.2}"));
        let label = format!("{} at P{}:", names(*metric).1, interval.percent);
        table.row(&label, format_args!("{low:.2} {high}, {}", counted(interval.samples, "sample")));
    }
}
