//! A chart of one server's streams over time, with the moments of its findings.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::analysis::explain::detectors::client;
use crate::analysis::explain::interval::merged;
use crate::analysis::explain::report::Explained;
use crate::analysis::explain::steps::{NoSteps, Step};
use crate::analysis::explain::{Category, Interval, Stream};
use crate::record::Nanos;
use crate::render::{Axis, Chart, Flag, Look, Paint, Point, Series, Size};

/// The marks that all timelines of a page share.
const MAX_STREAMS: usize = 1500;
const MAX_TOKENS: usize = 12_000;
const MAX_BANDS: usize = 1200;
/// A page that zooms to a moment shows at least this much on each side of it.
const LEAST_CONTEXT: Nanos = Nanos::from_millis(100);

/// `charts` is the number of timelines on the page.
pub fn chart(explained: &Explained<'_>, nth: usize, charts: usize) -> Chart {
    let engine = &explained.engines()[nth];
    if matches!(engine.steps, Err(NoSteps::NoStartTimes)) {
        return Chart::default();
    }
    let (facts, findings) = (&explained.run.facts, &explained.explanation.findings);
    let own = findings.iter().zip(1..).filter(|(finding, _)| finding.engine == nth);
    let moments = own.flat_map(|(finding, rank)| {
        let name = format!("{rank}. {}", Category::Lost(finding.cause).in_words());
        finding.diagnosis.moments.iter().map(move |moment| (*moment, name.clone()))
    });
    let (moments, names): (Vec<_>, Vec<_>) = moments.unzip();
    let streams = drawn_streams(&engine.streams, &moments, MAX_STREAMS / charts);
    let mut left_out = Vec::from_iter((streams.len() < engine.streams.len()).then(|| {
        format!(
            "This shows {} of the {} streams: those in the findings' moments, the slowest, and an \
             even sample of the others.",
            streams.len(),
            engine.streams.len()
        )
    }));

    let bars = |name, flag: fn(&Stream) -> Option<Flag>, ends: fn(&Stream) -> [Nanos; 2]| {
        let bar = |stream: &&Stream| {
            let [from, until] = ends(stream).map(Nanos::as_secs_f64);
            Point::span(from, until, row_of(stream))
                .with(facts.request_id_title(), facts.request_id(stream.index))
                .with("Input tokens", stream.input)
                .flagged(flag(stream))
        };
        Series::new(name, Look::Spans, streams.iter().map(bar))
    };
    let mut bands = |name: &str, mut all: Vec<Interval>| {
        all.retain(|interval| interval.duration > Nanos::ZERO);
        all.sort_by_key(|interval| Reverse(interval.duration));
        let (count, most) = (all.len(), MAX_BANDS / charts);
        left_out.extend(
            (count > most)
                .then(|| format!("Of {count} stripes for {name}, it shows the longest {most}.")),
        );
        Series::new(name, Look::Bands, all.iter().take(most).map(band))
    };
    let steps = engine.steps.iter().flat_map(|steps| &steps.all);
    let marked = moments.iter().zip(names).map(|(moment, name)| band(moment).labelled(name));
    let unfinished = |it: &Stream| (!it.is_success).then_some(Flag::Cross("did not succeed"));
    let mut series = vec![
        bars("generating", unfinished, |it| [it.first(), it.last()]),
        bars("awaiting the first token", |_| None, |it| [it.start, it.first()]),
        bands("prefill", steps.map(Step::prefill_interval).collect()).painted(Paint::Grey),
        bands("pauses", engine.pauses.clone()),
        bands(
            "the client's late reads",
            merged(engine.streams.iter().flat_map(client::late_reads)),
        ),
        Series::new("moments of the findings", Look::Bands, marked).painted(Paint::Red),
    ];
    let rows = BTreeMap::from_iter(streams.iter().map(|stream| (stream.index, row_of(stream))));
    let set_aside = engine.preemptions.iter().filter_map(|it| {
        let (seconds, index) = (it.seconds(), it.request?);
        let bar = Point::span(seconds.start, seconds.end, *rows.get(&index)?);
        Some(bar.with(facts.request_id_title(), facts.request_id(index)))
    });
    // The first series is drawn on top.
    series.insert(0, Series::new("preempted", Look::Spans, set_aside).painted(Paint::Red));
    let (tokens, extent) = token_ticks(&streams, &moments, MAX_TOKENS / charts);
    series.push(Series::new("tokens", Look::Ticks, tokens).painted(Paint::Grey));
    let title = format!("Streams over time{}", explained.of_engine(nth));
    let (x, y) = (Axis::run_time(explained.explanation.started), Axis::count("Row"));
    let caption =
        format!("A stream takes the lowest row that is free. {extent} {}", left_out.join(" "));
    Chart::new(title, x, y, series).sized(Size::Large).captioned(caption.trim_end())
}

fn row_of(stream: &Stream) -> f64 {
    f64::from(stream.slot) + 1.0
}

fn band(interval: &Interval) -> Point {
    Point::span(interval.start.as_secs_f64(), interval.end().as_secs_f64(), 0.0)
}

/// Picks at most `most` streams. Half may be those of the moments, and a fifth the slowest.
fn drawn_streams<'a>(all: &'a [Stream], moments: &[Interval], most: usize) -> Vec<&'a Stream> {
    let mut picked = BTreeSet::new();
    for moment in moments {
        let own = (0..all.len()).filter(|nth| all[*nth].takes_part_in(moment));
        picked.extend(own.take(most / 2 / moments.len()));
    }
    for latency in [Stream::ttft, Stream::longest_gap] {
        let mut order = Vec::from_iter(0..all.len());
        order.sort_by_cached_key(|nth| Reverse(latency(&all[*nth])));
        picked.extend(order.into_iter().take(most / 10));
    }
    let stride =
        if all.len() <= most { 1 } else { all.len().div_ceil((most - picked.len()).max(1)) };
    picked.extend((0..all.len()).step_by(stride));
    picked.into_iter().map(|nth| &all[nth]).collect()
}

/// Returns a tick for each token event, and a sentence on where there are any. Thinned ticks would show a
/// rhythm that is not there, so each stretch of time has all of its ticks or none.
fn token_ticks(
    streams: &[&Stream],
    moments: &[Interval],
    most: usize,
) -> (Vec<Point>, &'static str) {
    let within = |windows: &[Interval]| {
        let ticks = streams.iter().flat_map(|stream| {
            let times = stream.bursts.iter().map(|burst| burst.at);
            let shown =
                times.filter(|at| windows.iter().any(|it| (it.start..=it.end()).contains(at)));
            shown.map(|at| Point::new(at.as_secs_f64(), row_of(stream)))
        });
        Some(Vec::from_iter(ticks.take(most + 1))).filter(|ticks| ticks.len() <= most)
    };
    if let Some(all) = within(&[Interval::new(Nanos::ZERO, Nanos::MAX)]) {
        return (all, "Zoom in to see each token.");
    }
    let around = |moment: &Interval| {
        let context = moment.duration.max(LEAST_CONTEXT);
        Interval::new(moment.start - context, moment.duration + context + context)
    };
    let windows = Vec::from_iter(moments.iter().map(around));
    match (1..=windows.len()).rev().find_map(|count| within(&windows[..count])) {
        Some(ticks) => (ticks, "Single tokens show only when you zoom in on the main moments."),
        None => (Vec::new(), "Single tokens are left out; --trace and --tokens have them."),
    }
}
