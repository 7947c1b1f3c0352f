//! The page of one run, for `--html` and `--markdown`. Its size does not grow with the number of requests.

use super::breakdowns::{group_table, rank_table};
use super::console;
use crate::metrics::latency::{TimeSeriesPoint, percent_of_nines};
use crate::metrics::metric::Metric;
use crate::metrics::names::{costs, label_ending, names};
use crate::metrics::result::RunResult;
use crate::metrics::rows::Row;
use crate::metrics::summary::Summary;
use crate::record::Instant;
use crate::render::{Chart, Document, Look, Series, number, two_decimals};

/// The request timeline shows at most this many requests.
const DRAWN_REQUESTS: usize = 200;
const SECONDS: &str = "seconds";

pub fn page(result: &RunResult, date: &str) -> Document {
    let (facts, summary) = (&result.facts, &result.summary);
    let failures = summary.counts.failures.iter().map(|(class, group)| {
        format!("Failed, {class}: {} requests. {}", group.count, group.messages.join(" | "))
    });
    let label = facts.label.as_ref().unwrap_or(&facts.backend);
    let verdict = result.verdict();
    Document {
        title: format!("{label}: {}, {date}", facts.model_id),
        verdict: verdict.to_string(),
        is_vouched_for: verdict.is_good(),
        headlines: headlines(result),
        table: metric_table(summary, &facts.selection.percentiles),
        parts: group_table(result).into_iter().chain(rank_table(result)).collect(),
        sections: vec![
            ("Latency by percentile", percentile_charts(summary)),
            ("Over time", time_series_charts(summary)),
            ("Request timeline", vec![request_timeline(summary)]),
        ],
        notes: failures.chain(result.all_notes().iter().map(ToString::to_string)).collect(),
        command: facts.command.clone(),
        console: console::text(result, true),
        ..Document::default()
    }
}

/// The few figures at the top of the page, each with its name.
fn headlines(result: &RunResult) -> Vec<(String, String)> {
    let summary = &result.summary;
    let ended = format!("{} / {}", summary.counts.completed, summary.counts.failed);
    let mut headlines = vec![
        ("Succeeded / failed".to_owned(), ended),
        ("Requests/s".to_owned(), two_decimals(summary.request_throughput())),
        ("Output tokens/s".to_owned(), two_decimals(summary.output_throughput())),
    ];
    if let Some(goodput) = summary.request_goodput() {
        headlines.push(("Good requests/s".to_owned(), two_decimals(Some(goodput))));
    }
    for metric in [Metric::Ttft, Metric::Tpot, Metric::E2el] {
        let latency = summary.samples(metric).distribution(&[]).in_millis();
        let both =
            latency.median.zip(latency.p99).map(|(median, p99)| format!("{median:.1} / {p99:.1}"));
        headlines.extend(both.map(|both| (format!("{} P50 / P99 (ms)", names(metric).1), both)));
    }
    headlines.extend(costs(result).map(|(name, value)| (name.to_owned(), value)));
    headlines
}

/// A row of titles, and then a row of statistics for each reported metric.
fn metric_table(summary: &Summary, percents: &[f64]) -> Vec<Vec<String>> {
    let titles = ["", "Samples", "Mean", "Median"].map(str::to_owned).into_iter();
    let titles = titles.chain(percents.iter().map(|percent| format!("P{percent}"))).collect();
    let rows = summary.distributions().map(|(metric, distribution)| {
        let name = format!("{}{}", names(metric).1, label_ending(metric.unit()));
        let mut row = vec![name, distribution.samples.to_string()];
        row.extend([distribution.mean, distribution.median].map(two_decimals));
        row.extend(distribution.percentiles.iter().map(|(_, value)| two_decimals(*value)));
        row
    });
    [titles].into_iter().chain(rows).collect()
}

/// A chart of each main latency against its percentile.
///
/// The x axis counts nines, so that the tail gets room: P90 is at 1, P99 at 2 and P99.9 at 3.
fn percentile_charts(summary: &Summary) -> Vec<Chart> {
    let line = |name, metric| {
        let curve = summary.samples(metric).by_nines();
        Series::line(name, curve.into_iter().map(|(nines, span)| (nines, span.as_millis_f64())))
    };
    let chart = |(metric, scheduled): (Metric, Option<Metric>)| {
        let scheduled = scheduled
            .filter(|metric| summary.reports(*metric))
            .map(|metric| line("from schedule", metric));
        let series: Vec<_> = [line("", metric)].into_iter().chain(scheduled).collect();
        let nines = series[0].paths[0].last().map_or(0.0, |(nines, _)| *nines);
        Chart {
            x_label: |nines| number((percent_of_nines(nines) * 1e5).round() / 1e5),
            // More ticks than this would fall between whole numbers of nines.
            x_ticks: (nines * 1.04) as usize + 1,
            size: (320, 250),
            ..Chart::new(format!("{} (ms)", names(metric).1), "percentile", series)
        }
    };
    let (ttft, e2el) = (Some(Metric::TtftFromSchedule), Some(Metric::E2elFromSchedule));
    [(Metric::Ttft, ttft), (Metric::Tpot, None), (Metric::Itl, None), (Metric::E2el, e2el)]
        .map(chart)
        .into()
}

fn time_series_charts(summary: &Summary) -> Vec<Chart> {
    let chart = |title, value: fn(&TimeSeriesPoint) -> f64| {
        let points = summary.time_series.iter().map(|point| (point.at.as_secs_f64(), value(point)));
        Chart::new(title, SECONDS, vec![Series::line("", points)])
    };
    vec![
        chart("Output tokens per second", |point| point.output_throughput),
        chart("Requests in flight", |point| point.in_flight),
        chart("Failures per second", |point| point.failures_per_second),
    ]
}

/// A bar for each drawn request, coloured by the phase that the request was in. The drawn requests
/// are evenly spaced in the schedule.
fn request_timeline(summary: &Summary) -> Chart {
    let stride = summary.rows.iter().count().div_ceil(DRAWN_REQUESTS).max(1);
    let drawn = Vec::from_iter(summary.rows.iter().zip(1_u32..).step_by(stride));
    let series = |name: &str, ends: &dyn Fn(&Row) -> Option<[Instant; 2]>| {
        let bar = |&(row, number): &(&Row, u32)| {
            Some(ends(row)?.map(|at| ((at - summary.origin).as_secs_f64(), f64::from(number))))
        };
        Series::of(name, Look::Line, drawn.iter().filter_map(bar))
    };
    let start = |row: &Row| row.start().unwrap_or(row.end);
    let first_token = |row: &Row| Some(start(row) + row.sample(Metric::Ttft)?);
    let series = vec![
        series("generating", &|row| Some([first_token(row)?, row.end])),
        series("failed", &|row| row.failed().then_some([start(row), row.end])),
        series("awaiting the first token", &|row| {
            (!row.failed()).then_some([start(row), first_token(row).unwrap_or(row.end)])
        }),
        series("due, not yet sent", &|row| Some([row.due, start(row)])),
    ];
    let title = format!("{} of {} requests", drawn.len(), summary.counts.requests());
    Chart {
        size: (1200, 480),
        x_ticks: 14,
        marks_points: false,
        ..Chart::new(title, SECONDS, series)
    }
}
