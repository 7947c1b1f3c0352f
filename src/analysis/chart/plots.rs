//! The drawings of `tokenwire chart`.

use super::choice::Choice;
use super::point::{Point, WithinLimits};
use super::{Line, Lines};
use crate::analysis::rows::{LIMITED, PREDICTED, UNSOUND, with_figures};
use crate::metrics::names::{self, label};
use crate::metrics::{Figure, Metric, Statistic, Total};
use crate::record::capitalised;
use crate::render::{self, Axis, Chart, Flag, Look, Paint, Series, Size};

struct Plots<'a> {
    lines: &'a Lines,
    choice: Option<&'a Choice<'a>>,
}

/// Throughput and cost against the speed per user, and then each P99 latency against the load.
pub fn plots(lines: &Lines, choice: Option<&Choice<'_>>) -> Vec<Chart> {
    let plots = Plots { lines, choice };
    let latencies = [Metric::Ttft, Metric::Tpot, Metric::E2el].map(|it| plots.against_load(it));
    [plots.against_speed(), plots.cost_against_speed()].into_iter().chain(latencies).collect()
}

impl Plots<'_> {
    /// A line for each configuration.
    fn series(&self, position: impl Fn(&Point) -> Option<(f64, f64)>) -> Vec<Series> {
        let line = |line: &Line| {
            let drawn = |point: &Point| Some(self.describe(position(point)?.into(), line, point));
            Series::line(line.name(), line.points.iter().filter_map(drawn))
        };
        let predicted = self.lines.predicted.iter().map(|it| {
            let mut series = line(it).painted(Paint::Grey);
            series.points.iter_mut().for_each(|point| point.flag = Some(PREDICTED));
            series
        });
        self.lines.all.iter().map(line).chain(predicted).collect()
    }

    /// Gives a point its flag, and a tooltip with its load and its figures.
    fn describe(&self, mut drawn: render::Point, line: &Line, point: &Point) -> render::Point {
        if let Some(concurrency) = point.concurrency() {
            drawn = drawn.with("Concurrency", concurrency);
        }
        if point.rate().is_some() || point.concurrency().is_none() {
            drawn = drawn.with("Rate (requests/s)", point.rate().unwrap_or(f64::INFINITY));
        }
        drawn = with_figures(drawn, |figure| point.result.figure(figure));
        if let Some(ruling) = point.ruling {
            drawn = drawn.with("Limits", <&str>::from(ruling));
        }
        let flag = match self.choice.filter(|choice| choice.is_led_by(point)) {
            Some(choice) => {
                let meaning =
                    if choice.doubt.is_none() { "the choice" } else { "the leader so far" };
                return drawn.labelled(line.name()).flagged(Flag::Chosen(meaning));
            }
            None if point.is_failing() => Some(UNSOUND),
            None if point.within_limits() == WithinLimits::Missed => {
                Some(Flag::Hollow("misses the limits"))
            }
            None if point.result.is_client_limited() => Some(LIMITED),
            None if point.ruling.is_some() && point.within_limits() == WithinLimits::Unknown => {
                Some(Flag::Asterisk("cannot be judged"))
            }
            None => None,
        };
        drawn.flagged(flag)
    }

    fn against_speed(&self) -> Chart {
        let (lines, divisor) = (self.lines, self.lines.divisor());
        let mut series = self.series(|point| point.position(divisor(point)));
        series.extend(
            (lines.all.len() > 1).then(|| Series::new("Pareto front", Look::Guide, lines.front())),
        );
        let y = Axis::new(capitalised(lines.throughput_unit()));
        Chart::new("Throughput against speed per user", speed_axis(), y, series)
            .sized(Size::Large)
            .captioned("Higher and further right is better.")
    }

    fn cost_against_speed(&self) -> Chart {
        let cost = Total::CostPerMillionOutputTokens;
        let position =
            |it: &Point| it.result.total(Total::OutputThroughputPerUser).zip(it.result.total(cost));
        let y = Axis::new(label(Figure::Total(cost)));
        Chart::new("Cost against speed per user", speed_axis(), y, self.series(position))
    }

    fn against_load(&self, metric: Metric) -> Chart {
        let lines = self.lines;
        let varies = |load: fn(&Point) -> Option<f64>| {
            lines.drawn_points().all(|it| load(it).is_some())
                && lines
                    .drawn_points()
                    .any(|it| load(it) != lines.drawn_points().next().and_then(load))
        };
        let (x, load): (_, fn(&Point) -> _) =
            match (varies(Point::concurrency), varies(Point::rate)) {
                (true, _) => (Axis::count("Concurrency"), Point::concurrency),
                (_, true) => (Axis::new("Rate (requests/s)"), Point::rate),
                _ => {
                    (Axis::new("Requests/s served"), |it| it.result.total(Total::RequestThroughput))
                }
            };
        let tail = Statistic::Percentile(99.0);
        let mut series = self.series(|point| load(point).zip(point.latency(metric, tail)));
        let limit = lines.limits.and_then(|limits| limits.all().find(|it| it.0 == metric)?.1);
        let ends = limit.zip(lines.drawn_points().filter_map(load).reduce(f64::max));
        series.extend(
            ends.map(|(limit, until)| Series::level("limit", limit.as_millis_f64(), until)),
        );
        let title = format!("{} against load", names::names(metric).1);
        let figure = Figure::Of(metric, tail);
        let has_rates = lines.drawn_points().any(|point| point.rate().is_some());
        let figure = figure.counted_from_schedule().filter(|_| has_rates).unwrap_or(figure);
        Chart::new(title, x, Axis::new(label(figure)), series)
    }
}

fn speed_axis() -> Axis {
    Axis::new(label(Figure::Total(Total::OutputThroughputPerUser)))
}
