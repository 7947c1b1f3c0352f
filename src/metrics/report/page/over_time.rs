//! The charts of a run that share its time axis.

use std::collections::{BTreeMap, BTreeSet};

use super::requests::{WorstWait, describe, shown_metrics};
use crate::metrics::facts::Facts;
use crate::metrics::highlights::RequestOutline;
use crate::metrics::latency::TimeSeriesPoint;
use crate::metrics::metric::Metric;
use crate::metrics::names::names;
use crate::metrics::result::RunResult;
use crate::metrics::server::Levels;
use crate::record::Nanos;
use crate::render::{Axis, Chart, Flag, Look, Paint, Point, Series, Size};

/// Requests are coloured by their class or server if there are at most this many.
const MAX_GROUPS: usize = 12;
/// The timeline has room for this many of the sampled requests, besides the slowest and some failures.
const TIMELINE_SAMPLE: usize = 120;
/// A shorter wait to be sent is not drawn.
const LEAST_DRAWN_WAIT: Nanos = Nanos::from_millis(1);

/// Makes charts over the time of one run, each with a band at its worst moment.
struct Charts<'a> {
    run: &'a RunResult,
    worst: Option<WorstWait>,
}

pub fn charts(run: &RunResult, worst: Option<WorstWait>) -> Vec<Chart> {
    let charts = Charts { run, worst };
    let latencies = shown_metrics(&run.summary).iter().map(|metric| match metric {
        Metric::Itl => charts.gaps(),
        _ => charts.latency(*metric),
    });
    let mut all = Vec::from_iter(charts.failures().into_iter().chain(latencies));
    all.extend([charts.throughput(), charts.load(), charts.cache(), charts.timeline()]);
    all
}

impl Charts<'_> {
    fn chart(&self, title: &str, y: Axis, mut series: Vec<Series>) -> Chart {
        let band = self.worst.map(|worst| {
            let (facts, seconds) = (&self.run.facts, worst.seconds());
            describe(Point::span(seconds.start, seconds.end, 0.0), &worst.request, facts)
        });
        let paint =
            if self.worst.is_some_and(|it| it.is_stall()) { Paint::Red } else { Paint::Grey };
        series.push(Series::new("the run's worst moment", Look::Bands, band).painted(paint));
        Chart::new(title, Axis::run_time(self.run.started), y, series).sized(Size::Wide)
    }

    /// A dot for each sampled request, and for the slowest of the others, at the time when it was sent.
    fn latency(&self, metric: Metric) -> Chart {
        let (facts, highlights) = (&self.run.facts, &self.run.summary.highlights);
        let slowest = highlights.slowest(metric).next().map(|request| request.index);
        let dot = |request: &RequestOutline| {
            let latency = request.latency(metric)?;
            let dot = Point::new(request.start.as_secs_f64(), latency.as_millis_f64());
            let dot = describe(dot, request, facts);
            Some(if slowest == Some(request.index) { marked_worst(dot, latency) } else { dot })
        };
        let dots = |name: &str, requests: Vec<&RequestOutline>| {
            let by_start =
                BTreeMap::from_iter(requests.iter().map(|it| ((it.start, it.index), it)));
            Series::new(name, Look::Dots, by_start.values().filter_map(|it| dot(it)))
        };
        let sampled = BTreeSet::from_iter(highlights.sample().map(|request| request.index));
        let others = highlights.slowest(metric).chain(highlights.slowest_by_stretch(metric));
        let others = Vec::from_iter(others.filter(|it| !sampled.contains(&it.index)));
        let caption = match self.run.counts().requests() {
            all if all == sampled.len() as u64 => String::new(),
            all => format!(
                "This shows a random sample of {} of the {all} requests, and the slowest of each \
                 stretch of time. The rest are left out.",
                sampled.len()
            ),
        };
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        highlights.sample().for_each(|it| groups.entry(group_of(it, facts)).or_default().push(it));
        let mut series = Vec::from_iter(groups.into_iter().map(|(name, own)| dots(name, own)));
        series.push(dots("the slowest of the rest", others));
        let (title, name) = names(metric);
        self.chart(title, Axis::new(format!("{name} (ms)")), series).captioned(caption)
    }

    fn gaps(&self) -> Chart {
        let (facts, stretches) = (&self.run.facts, &self.run.summary.highlights.gaps);
        let gaps = || stretches.iter().filter_map(|(_, stretch)| stretch.longest);
        let worst = gaps().max();
        let longest = gaps().map(|gap| {
            let [from, until] = [gap.start, gap.start + gap.length].map(Nanos::as_secs_f64);
            let dot = Point::span(from, until, gap.length.as_millis_f64())
                .with(facts.request_id_title(), facts.request_id(gap.request));
            if worst == Some(gap) { marked_worst(dot, gap.length) } else { dot }
        });
        let means = stretches.iter().filter_map(|(middle, stretch)| {
            Some((middle.as_secs_f64(), stretch.mean()?.as_millis_f64()))
        });
        let series = vec![
            Series::new("mean", Look::Dots, means),
            Series::new("longest", Look::Spans, longest),
        ];
        let caption =
            format!("Each point stands for the gaps that began within {}.", stretches.length());
        self.chart("Gaps between tokens", Axis::new("Gap (ms)"), series).captioned(caption)
    }

    /// Draws the very seconds of which the summary's peak is the highest.
    fn throughput(&self) -> Chart {
        let (summary, first_due) = (&self.run.summary, self.run.facts.first_due.as_secs_f64());
        let starts = (0_u32..).map(|second| first_due + f64::from(second));
        let mut steps =
            Vec::from_iter(starts.zip(summary.output_by_second.iter().map(|it| it.as_f64())));
        let end = |(start, tokens): &(f64, f64)| {
            (summary.duration.as_secs_f64().clamp(*start, start + 1.0), *tokens)
        };
        steps.extend(steps.last().map(end));
        let mut series = Series::of_many("", Look::Steps, &steps);
        let peak = summary.peak_output.map(|tokens| tokens.as_f64());
        if let Some(point) = series.points.iter_mut().find(|point| Some(point.y) == peak) {
            *point =
                point.clone().labelled(format!("{}", point.y)).flagged(Flag::Chosen("the peak"));
        }
        self.chart("Throughput", Axis::count("Output tokens in each second"), vec![series]).captioned(
            "Only the tokens of successful requests count. The run ends within the last second, \
             which therefore has fewer.",
        )
    }

    fn failures(&self) -> Option<Chart> {
        let sum = self.line("", |point| point.failures_so_far as f64).painted(Paint::Red);
        let chart = self.chart("Failures", Axis::count("Failed requests so far"), vec![sum]);
        (self.run.counts().failed > 0).then_some(chart)
    }

    /// The requests in flight, beside those that the server says it runs and queues.
    fn load(&self) -> Chart {
        let series = vec![
            self.line("in flight", |point| point.in_flight),
            self.gauge("running, by the server's metrics", |levels| levels.running),
            self.gauge("queued, by the server's metrics", |levels| levels.waiting),
        ];
        let peak = self.run.summary.peak_concurrency;
        self.chart("Load", Axis::new("Requests"), series).captioned(format!(
            "The requests in flight are means over short stretches. The most at one instant were {peak}."
        ))
    }

    fn cache(&self) -> Chart {
        let usage = self.gauge("", |levels| Some(levels.cache_usage? * 100.0));
        self.chart("The server's KV cache", Axis::new("In use (%)"), vec![usage])
    }

    fn line(&self, name: &str, value: fn(&TimeSeriesPoint) -> f64) -> Series {
        let points = self.run.summary.time_series.iter();
        Series::line(name, points.map(|point| (point.at.as_secs_f64(), value(point))))
    }

    fn gauge(&self, name: &str, value: fn(&Levels) -> Option<f64>) -> Series {
        let levels = self.run.server.iter().flat_map(|server| &server.over_time);
        let points = levels.filter_map(|levels| Some((levels.at.as_secs_f64(), value(levels)?)));
        Series::of_many(name, Look::Line, &Vec::from_iter(points))
    }

    /// A bar for each drawn request, coloured by the phase that the request was in.
    fn timeline(&self) -> Chart {
        let (facts, summary) = (&self.run.facts, &self.run.summary);
        let (highlights, all) = (&summary.highlights, summary.counts.requests());
        let slowest = shown_metrics(summary).iter().flat_map(|it| highlights.slowest(*it).take(10));
        let drawn = highlights.sample().take(TIMELINE_SAMPLE).chain(highlights.failures());
        let drawn = BTreeMap::from_iter(drawn.chain(slowest).map(|it| (it.index, it)));
        let bars = |name, flag: Option<Flag>, ends: fn(&RequestOutline) -> Option<[Nanos; 2]>| {
            let bar = |request: &&RequestOutline| {
                let [from, until] = ends(request)?.map(Nanos::as_secs_f64);
                let bar = Point::span(from, until, request.index as f64).flagged(flag);
                Some(describe(bar, request, facts))
            };
            Series::new(name, Look::Spans, drawn.values().filter_map(bar))
        };
        let failed = Some(Flag::Cross("failed here"));
        let series = vec![
            bars("failed", failed, |it| it.failure.map(|_| [it.start, it.end])).painted(Paint::Red),
            bars("generating", None, |it| {
                Some([it.start + it.ttft?, it.end]).filter(|_| it.is_success)
            }),
            bars("awaiting the first token", None, |it| {
                let first_token = it.ttft.map_or(it.end, |ttft| it.start + ttft);
                it.is_success.then_some([it.start, first_token])
            }),
            bars("due, not yet sent", None, |it| {
                (it.start - it.due >= LEAST_DRAWN_WAIT).then_some([it.due, it.start])
            })
            .painted(Paint::Grey),
            bars("cancelled or interrupted", Some(Flag::Hollow("given up here")), |it| {
                it.was_given_up().then_some([it.start, it.end])
            }),
        ];
        let caption = match drawn.len() as u64 {
            shown if shown == all => String::new(),
            shown => format!(
                "This shows {shown} of the {all} requests: a random sample, the slowest, and some \
                 for each way of failing."
            ),
        };
        let chart = self.chart("Each request", Axis::count("Request number"), series);
        chart.sized(Size::Large).captioned(caption)
    }
}

fn marked_worst(dot: Point, latency: Nanos) -> Point {
    dot.labelled(latency.to_string()).flagged(Flag::Chosen("the highest"))
}

/// The name under which a request is drawn: its class, or else its server.
fn group_of<'a>(request: &RequestOutline, facts: &'a Facts) -> &'a str {
    let class = facts.classes.get(usize::from(request.class)).map(|class| &class.name);
    let server = facts.targets.get(usize::from(request.target));
    let can_be_told_apart = |count: usize| (2..=MAX_GROUPS).contains(&count);
    let class = class.filter(|_| can_be_told_apart(facts.classes.len()));
    let server = server.filter(|_| can_be_told_apart(facts.targets.len()));
    class.or(server).map_or("requests", String::as_str)
}
