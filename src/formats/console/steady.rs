//! What says how repeatable the figures are: the steady state, and the percentiles' intervals.

use super::Table;
use crate::formats::Report;
use crate::formats::names::names;
use crate::model::Nanos;

impl Report<'_> {
    pub(super) fn write_steady_state(&self, table: &mut Table) {
        table.title("Steady State", '-');
        let Some(steady) = &self.outcome.summary.steady else {
            return table.row("Window (s):", "none; the run is too short");
        };
        let [opens, closes] = [steady.window.start, steady.window.end].map(Nanos::as_secs_f64);
        table.row(
            "Window (s):",
            format_args!("{opens:.2} to {closes:.2}, {} requests", steady.requests),
        );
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

    pub(super) fn write_intervals(&self, table: &mut Table) {
        if self.outcome.summary.intervals().next().is_some() {
            table.title("95% Intervals (ms)", '-');
        }
        for (metric, samples, tail) in self.outcome.summary.intervals() {
            let high = tail
                .high
                .map_or("or more".to_owned(), |high| format!("to {:.2}", high.as_millis_f64()));
            let label = format!("{} at P{}:", names(metric).1, tail.percent);
            table.row(
                &label,
                format_args!("{:.2} {high}, {samples} samples", tail.low.as_millis_f64()),
            );
        }
    }
}
