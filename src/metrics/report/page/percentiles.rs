//! Charts of each main latency against its percentile.

use crate::metrics::metric::Metric;
use crate::metrics::names::names;
use crate::metrics::summary::Summary;
use crate::render::{Axis, Chart, Scale, Series};

pub fn charts(summary: &Summary) -> Vec<Chart> {
    let line = |name, metric| {
        let curve = summary.samples(metric).by_nines();
        Series::line(name, curve.into_iter().map(|(nines, span)| (nines, span.as_millis_f64())))
    };
    let chart = |(metric, scheduled): (Metric, Option<Metric>)| {
        let series = match scheduled.filter(|metric| summary.reports(*metric)) {
            Some(scheduled) => {
                vec![line("from sending", metric), line("from the schedule", scheduled)]
            }
            None => vec![line("", metric)],
        };
        let (title, name) = names(metric);
        let x = Axis { scale: Scale::Nines, ..Axis::new("Percentile") };
        Chart::new(title, x, Axis::new(format!("{name} (ms)")), series)
    };
    let (ttft, e2el) = (Some(Metric::TtftFromSchedule), Some(Metric::E2elFromSchedule));
    [(Metric::Ttft, ttft), (Metric::Tpot, None), (Metric::Itl, None), (Metric::E2el, e2el)]
        .map(chart)
        .into()
}
