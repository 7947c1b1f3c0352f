//! Single requests on a run's page: the worst wait, the table of the slowest, and their tooltips.

use std::fmt;
use std::ops::Range;

use crate::metrics::facts::Facts;
use crate::metrics::highlights::RequestOutline;
use crate::metrics::metric::Metric;
use crate::metrics::names::names;
use crate::metrics::result::RunResult;
use crate::metrics::summary::Summary;
use crate::record::{Nanos, WallTime};
use crate::render::{Grid, GridRow, Point, amount, utc_time};

const LISTED_OF_EACH_METRIC: usize = 3;
/// A wait is a stall if it is this many times the median, and at least this much longer.
const STALL: (f64, Nanos) = (10.0, Nanos::from_millis(250));

/// The wait for a token that was furthest above its median. A stall comes before any other wait.
#[derive(Clone, Copy)]
pub struct WorstWait {
    pub request: RequestOutline,
    /// TTFT, or ITL for a gap.
    pub metric: Metric,
    length: Nanos,
    median: Nanos,
}

impl WorstWait {
    pub fn of(summary: &Summary) -> Option<Self> {
        let wait = |metric| {
            let request = *summary.highlights.slowest(metric).next()?;
            let median = summary.samples(metric).percentile(50.0)?;
            Some(Self { request, metric, length: request.latency(metric)?, median })
        };
        [Metric::Ttft, Metric::Itl]
            .into_iter()
            .filter_map(wait)
            .max_by_key(|it| (it.is_stall(), it.length - it.median))
    }

    pub fn is_stall(&self) -> bool {
        self.length > self.median.times(STALL.0).max(self.median + STALL.1)
    }

    pub fn seconds(&self) -> Range<f64> {
        seconds_of(&self.request, self.metric)
    }
}

impl fmt::Display for WorstWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let token = if self.metric == Metric::Ttft { "first" } else { "later" };
        let (length, at) = (self.length, self.seconds().start);
        write!(f, "the longest wait for a {token} token was {length}, {at:.1} s into the run")
    }
}

/// The seconds of the run over which the request's `metric` was measured.
fn seconds_of(request: &RequestOutline, metric: Metric) -> Range<f64> {
    let first_token = request.start + request.ttft.unwrap_or_default();
    let (from, until) = match (metric, request.longest_gap) {
        (Metric::Ttft, _) => (request.start, first_token),
        (Metric::Tpot, _) => (first_token, request.end),
        (Metric::Itl, Some(gap)) => (gap.start, gap.start + gap.length),
        _ => (request.start, request.end),
    };
    from.as_secs_f64()..until.as_secs_f64()
}

/// The latencies by which requests are shown. A run without first tokens has only E2EL.
pub fn shown_metrics(summary: &Summary) -> &'static [Metric] {
    match summary.highlights.slowest(Metric::Ttft).next() {
        Some(_) => &[Metric::Ttft, Metric::Tpot, Metric::Itl],
        None => &[Metric::E2el],
    }
}

pub fn slowest_table(RunResult { facts, summary, started, .. }: &RunResult) -> Option<Grid> {
    let row = |metric: Metric, request: &RequestOutline| {
        let name = if metric == Metric::Itl { "Longest gap" } else { names(metric).1 };
        let cells = vec![
            name.to_owned(),
            amount(request.latency(metric).unwrap_or_default().as_millis_f64()),
            facts.request_id(request.index),
            utc_time(WallTime(started.0 + request.start)),
            request.input.to_string(),
            request.output.to_string(),
        ];
        GridRow { moment: Some(seconds_of(request, metric)), ..cells.into() }
    };
    let rows = shown_metrics(summary).iter().flat_map(|&metric| {
        summary
            .highlights
            .slowest(metric)
            .take(LISTED_OF_EACH_METRIC)
            .map(move |it| row(metric, it))
    });
    let id = facts.request_id_title();
    let titles = ["Slowest by", "Time (ms)", id, "Sent (UTC)", "Input tokens", "Output tokens"];
    let table =
        Grid::new(titles, rows).titled("The slowest requests", "Only successes are listed.");
    (!table.rows.is_empty()).then_some(table)
}

/// Adds what identifies a request to a point's tooltip.
pub fn describe(point: Point, request: &RequestOutline, facts: &Facts) -> Point {
    let server = facts.targets.get(usize::from(request.target)).filter(|_| facts.targets.len() > 1);
    let class = facts.classes.get(usize::from(request.class)).map(|class| &class.name);
    let lines = [
        (facts.request_id_title(), Some(facts.request_id(request.index))),
        ("Tokens in / out", Some(format!("{} / {}", request.input, request.output))),
        ("Server", server.cloned()),
        ("Class", class.cloned()),
        ("Failure", request.failure.map(|class| class.to_string())),
        ("Ended by", request.was_given_up().then(|| "the client".to_owned())),
    ];
    let lines = lines.into_iter().filter_map(|(name, value)| Some((name, value?)));
    lines.fold(point, |point, (name, value)| point.with(name, value))
}
