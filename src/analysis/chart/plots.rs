//! The drawings of `tokenwire chart`.

use super::point::Point;
use super::{Line, Lines};
use crate::metrics::{Metric, Statistic, Total, names};
use crate::render::{Chart, Look, Series};

/// Throughput and cost against the speed per user, and then each P99 latency against the load.
pub fn plots(lines: &Lines) -> Vec<Chart> {
    let latencies = [Metric::Ttft, Metric::Tpot, Metric::E2el].map(|it| against_load(lines, it));
    [against_speed(lines), cost_against_speed(lines)].into_iter().chain(latencies).collect()
}

/// A line for each configuration, and marks on the points that are in doubt.
fn marked(lines: &Lines, position: impl Fn(&Point) -> Option<(f64, f64)>) -> Vec<Series> {
    let marks = |name, look, is_marked: fn(&Point) -> bool| {
        Series::of(name, look, [lines.points().filter(|it| is_marked(it)).filter_map(&position)])
    };
    let line = |line: &Line| Series::line(line.name(), line.points.iter().filter_map(&position));
    let limited = marks("client-limited", Look::Rings, |it| it.result.is_client_limited());
    let failing = marks("failed requests, or cut short", Look::Crosses, Point::is_failing);
    lines.all.iter().map(line).chain([limited, failing]).collect()
}

fn by_speed(title: &str, series: Vec<Series>) -> Chart {
    Chart { size: (520, 360), ..Chart::new(title, "output tokens per second per user", series) }
}

fn against_speed(lines: &Lines) -> Chart {
    let divisor = lines.divisor();
    let mut series = marked(lines, |point| point.position(divisor(point)));
    series.push(Series::of("Pareto front", Look::Dashes, [lines.front()]));
    let unit = if lines.is_per_gpu() { " per GPU" } else { "" };
    by_speed(&format!("Output tokens per second{unit}"), series)
}

fn cost_against_speed(lines: &Lines) -> Chart {
    let position = |it: &Point| {
        let speed = it.result.total(Total::OutputThroughputPerUser);
        speed.zip(it.result.total(Total::CostPerMillionOutputTokens))
    };
    by_speed("Cost per million output tokens", marked(lines, position))
}

fn against_load(lines: &Lines, metric: Metric) -> Chart {
    let varies = |load: fn(&Point) -> Option<f64>| {
        lines.points().all(|it| load(it).is_some())
            && lines.points().any(|it| load(it) != lines.points().next().and_then(load))
    };
    let (x_title, load): (_, fn(&Point) -> _) =
        match (varies(Point::concurrency), varies(Point::rate)) {
            (true, _) => ("concurrent requests", Point::concurrency),
            (_, true) => ("requests per second, as asked", Point::rate),
            _ => ("requests per second, as served", |it| it.result.total(Total::RequestThroughput)),
        };
    let mut series =
        marked(lines, |point| load(point).zip(point.latency(metric, Statistic::Percentile(99.0))));
    let limit = lines.limits.and_then(|limits| limits.all().find(|it| it.0 == metric)?.1);
    let ends = limit.zip(lines.points().filter_map(load).reduce(f64::max));
    let path = ends.map(|(y, x)| [0.0, x].map(|x| (x, y.as_millis_f64())));
    series.push(Series::of("limit", Look::Dashes, path));
    let title = format!("P99 {} (ms)", names::names(metric).1);
    Chart { size: (520, 280), ..Chart::new(title, x_title, series) }
}
