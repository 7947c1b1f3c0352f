//! What says how repeatable the figures are: the steady state, and the percentiles' intervals.

use serde_json::{Map, Value, json};

use super::Report;
use super::console::Table;
use super::statistics::{add_latencies, names};
use crate::metrics::Tail;
use crate::model::{Figure, Metric, Nanos, Statistic};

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

    pub(super) fn steady_state_json(&self) -> Value {
        let Some(steady) = &self.outcome.summary.steady else { return Value::Null };
        let mut object = json!({
            "start_s": steady.window.start.as_secs_f64(),
            "end_s": steady.window.end.as_secs_f64(),
            "completed": steady.requests,
            "request_throughput": steady.request_throughput,
            "output_throughput": steady.output_throughput,
        });
        add_latencies(&mut object, &steady.latencies);
        object
    }

    pub(super) fn write_intervals(&self, table: &mut Table) {
        if self.tails().next().is_some() {
            table.title("95% Intervals (ms)", '-');
        }
        for (metric, samples, tail) in self.tails() {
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

    pub(super) fn intervals_json(&self) -> Map<String, Value> {
        let interval = |(metric, _, tail): (Metric, u64, Tail)| {
            let key = Figure::Of(metric, Statistic::Percentile(tail.percent)).key();
            (key, json!([tail.low.as_millis_f64(), tail.high.map(Nanos::as_millis_f64)]))
        };
        self.tails().map(interval).collect()
    }

    /// Each with its metric and that metric's number of samples.
    fn tails(&self) -> impl Iterator<Item = (Metric, u64, Tail)> {
        let summary = &self.outcome.summary;
        summary.latencies.iter().flat_map(|(metric, latency)| {
            summary
                .tails
                .get(metric)
                .into_iter()
                .flatten()
                .map(|tail| (*metric, latency.samples, *tail))
        })
    }
}
