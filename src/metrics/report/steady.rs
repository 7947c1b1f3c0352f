//! The console's rows on how repeatable the figures are: the steady state and the confidence intervals.

use std::fmt;

use crate::metrics::names::names;
use crate::metrics::summary::{NoSteadyState, Summary};
use crate::record::Nanos;
use crate::render::{Table, counted, percent};

impl fmt::Display for NoSteadyState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = |is_rise| if is_rise { "climbs" } else { "falls" };
        match *self {
            Self::TooShort => f.write_str("the run is too short"),
            Self::Ramp => f.write_str("the request rate is a ramp"),
            Self::Latency { metric, from, to } => {
                write!(f, "{} {} from about {from} to {to}", names(metric).1, verb(to > from))
            }
            Self::Rate { from, to } => write!(
                f,
                "the rate of successful requests {} from about {from:.2} to {to:.2} a second",
                verb(to > from)
            ),
            Self::Failures { from, to } => {
                let (verb, from, to) = (verb(to > from), percent(from), percent(to));
                write!(f, "the share of failed requests {verb} from {from} to {to}")
            }
        }
    }
}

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
    if summary.intervals().next().is_some() {
        table.title("95% Intervals (ms)", '-');
    }
    for (metric, samples, tail) in summary.intervals() {
        let high = tail
            .high
            .map_or("or more".to_owned(), |high| format!("to {:.2}", high.as_millis_f64()));
        let label = format!("{} at P{}:", names(metric).1, tail.percent);
        table.row(
            &label,
            format_args!("{:.2} {high}, {}", tail.low.as_millis_f64(), counted(samples, "sample")),
        );
    }
}
