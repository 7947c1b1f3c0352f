//! The `--html` page of an explanation. The charts are thinned, so its size does not grow with the run.

use std::cmp::Reverse;
use std::ops::Range;

use super::{Explained, MIN_SHOWN_SHARE, details};
use crate::analysis::explain::steps::{Step, Steps};
use crate::analysis::explain::{Breakdown, Interval, Phase, ServerExplanation, Stream};
use crate::record::Nanos;
use crate::render::{Bar, Card, Chart, Document, Look, Series, percent};

/// The most servers that get charts, the most slots in a timeline, and the most marks in a series.
const MAX_SERVERS: usize = 8;
const MAX_SLOTS: u32 = 64;
const MAX_MARKS: usize = 1500;
/// A close-up shows about this many steps or gaps around its moment, or as much time again as the moment
/// lasts if that is longer.
const CLOSE_UP_GAPS: f64 = 40.0;

pub fn build(explained: &Explained<'_>) -> Document {
    let breakdown = explained.explanation.breakdown();
    let (findings, facts) = (&explained.explanation.findings, &explained.run.facts);
    let drawn = || explained.servers().iter().take(MAX_SERVERS);
    let card = |(finding, rank)| Card {
        title: format!("{rank}. {}", explained.headline(finding)),
        rows: details(finding),
    };
    let batches = drawn()
        .filter_map(|it| Some(by_batch(it.steps.as_ref().ok()?, &explained.of_server(it.target))));
    let steps = explained.servers().iter().map(|it| explained.steps_summary(it));
    let verdict = explained.first_finding().map(|headline| headline + ".");
    let timelines = drawn().flat_map(|server| timelines(explained, server));
    Document {
        title: format!("tokenwire explain: {}", facts.label.as_ref().unwrap_or(&facts.model_id)),
        verdict: verdict.unwrap_or_else(|| explained.without_findings().to_owned()),
        is_vouched_for: findings.is_empty() && explained.run.verdict().is_good(),
        notes: steps.chain(explained.notes()).collect(),
        cards: findings.iter().zip(1..).map(card).collect(),
        bars: [("Time to the first token", Phase::Ttft), ("Time between tokens", Phase::Gaps)]
            .map(|(title, phase)| bar(title, &breakdown, phase))
            .into(),
        table: explained.breakdown_table(),
        sections: vec![
            ("Streams against time", timelines.collect()),
            ("Step time against batch size", batches.collect()),
        ],
        command: facts.command.clone(),
        ..Document::default()
    }
}

/// Makes a bar that shows each category's share of the time in `phase`.
fn bar(title: &'static str, breakdown: &Breakdown, phase: Phase) -> Bar {
    let parts = breakdown.0.keys().map(|it| (<&str>::from(it), breakdown.share(*it, phase)));
    let parts = parts.filter(|(_, share)| *share >= MIN_SHOWN_SHARE);
    Bar { title, parts: parts.map(|(name, share)| (name, share, percent(share))).collect() }
}

/// Charts the whole run, and a close-up of the server's first finding or else of the middle of the run.
fn timelines(explained: &Explained<'_>, server: &ServerExplanation) -> [Chart; 2] {
    let end = server.streams.iter().map(Stream::last).max().unwrap_or_default();
    let middle = server.streams.get(server.streams.len() / 2);
    let gap = middle.map_or(end, |it| (it.last() - it.first()) / it.events());
    let around = server.steps.as_ref().map_or(gap, |it| it.median).times(CLOSE_UP_GAPS / 2.0);
    let finding = explained.explanation.findings.iter().find(|it| it.target == server.target);
    let (at, span) = match finding.and_then(|it| it.diagnosis.moments.first()) {
        Some(moment) => (moment.start, moment.duration),
        None => (middle.map_or(end, Stream::first), Nanos::ZERO),
    };
    let around = around.max(span / 2).max(Nanos::from_millis(1));
    let (of_server, shown) = (explained.of_server(server.target), server.slots().min(MAX_SLOTS));
    let slots = format!("{shown} of {} slots{of_server}", server.slots());
    [
        timeline(format!("The whole run, {slots}"), server, &(Nanos::ZERO..end)),
        timeline(
            format!("Around {:.3} s", at.as_secs_f64()),
            server,
            &(at - around..end.min(at + span + around)),
        ),
    ]
}

/// Charts the streams within `window`, one row for each slot, over bands for prefill and pauses.
fn timeline(title: String, server: &ServerExplanation, window: &Range<Nanos>) -> Chart {
    let x = |at: Nanos| at.min(window.end).max(window.start).as_secs_f64();
    let is_within = |from: Nanos, to: Nanos| from <= window.end && to >= window.start;
    let top = f64::from(server.slots().min(MAX_SLOTS)) + 0.7;
    let streams =
        server.streams.iter().filter(|it| it.slot < MAX_SLOTS && is_within(it.start, it.last()));
    let streams = thinned(streams.collect(), MAX_MARKS);
    let y = |stream: &Stream| f64::from(stream.slot + 1);
    let bars = |name, ends: fn(&Stream) -> [Nanos; 2]| {
        let all = streams
            .iter()
            .map(|it| (ends(it), y(it)))
            .filter(|([from, to], _)| is_within(*from, *to));
        Series::of(name, Look::Line, all.map(|(ends, y)| ends.map(|at| (x(at), y))))
    };
    let bands = |name, all: &mut dyn Iterator<Item = Interval>| {
        let shown = all.filter(|it| it.duration > Nanos::ZERO && is_within(it.start, it.end()));
        let mut shown = Vec::from_iter(shown);
        shown.sort_by_key(|it| Reverse(it.duration));
        let corners = |it: &Interval| [(x(it.start), 0.0), (x(it.end()), top)];
        Series::of(name, Look::Bands, shown.iter().take(MAX_MARKS).map(corners))
    };
    let steps = || server.steps.iter().flat_map(|steps| &steps.all);
    let ends = steps()
        .filter(|it| window.contains(&it.ended))
        .map(|it| [0.0, top].map(|y| (x(it.ended), y)));
    let tokens = streams.iter().flat_map(|stream| {
        stream.bursts.iter().filter(|it| window.contains(&it.at)).map(|it| (x(it.at), y(stream)))
    });
    let tokens = all_or_none(tokens, 4 * MAX_MARKS);
    let series = vec![
        match tokens.is_empty() {
            true => bars("decoding", |it| [it.first(), it.last()]),
            false => Series::of("token", Look::Dots, [tokens]),
        },
        bands("prefill", &mut steps().map(Step::prefill_interval)),
        bands("pause", &mut server.pauses.iter().copied()),
        bars("awaiting the first token", |it| [it.start, it.first()]),
        Series::of("end of a step", Look::Hairlines, all_or_none(ends, MAX_MARKS / 6)),
    ];
    Chart {
        size: (1200, 130 + 5 * server.slots().clamp(16, MAX_SLOTS)),
        x_from: window.start.as_secs_f64(),
        x_ticks: 12,
        marks_points: false,
        ..Chart::new(title, "seconds", series)
    }
}

/// Charts each step's duration against its batch size.
fn by_batch(steps: &Steps, of_server: &str) -> Chart {
    let dots = |name, is_among: fn(&Step) -> bool| {
        let own = steps.all.iter().filter(|it| it.count == 1 && is_among(it)).collect();
        let point = |it: &Step| (f64::from(it.streams), it.duration().as_millis_f64());
        Series::of(name, Look::Dots, [thinned(own, MAX_MARKS).into_iter().map(point)])
    };
    let usual = steps.by_batch.iter().map(|it| (f64::from(it.streams), it.median.as_millis_f64()));
    let series = vec![
        dots("decoding only", |it| it.prefill + it.pause == Nanos::ZERO),
        dots("with prefill", |it| it.prefill > Nanos::ZERO && it.pause == Nanos::ZERO),
        dots("with a pause", |it| it.pause > Nanos::ZERO),
        Series::of("usual", Look::Dashes, [thinned(usual.collect(), MAX_MARKS)]),
    ];
    Chart {
        size: (1200, 360),
        ..Chart::new(format!("Step time (ms){of_server}"), "streams in the step", series)
    }
}

/// Keeps every nth item, so that at most `most` remain.
fn thinned<T>(all: Vec<T>, most: usize) -> Vec<T> {
    let stride = all.len().div_ceil(most).max(1);
    all.into_iter().step_by(stride).collect()
}

/// Keeps all marks, or none if there are over `most`. Thinned marks would show a rhythm that is not there.
fn all_or_none<T>(all: impl Iterator<Item = T>, most: usize) -> Vec<T> {
    Some(Vec::from_iter(all.take(most + 1))).filter(|all| all.len() <= most).unwrap_or_default()
}
