//! The page of an explanation. Its size does not grow with the run.

use std::cmp::Reverse;
use std::ops::Range;

use super::{Explained, LEAST_SHARE, words};
use crate::analysis::explain::explanation::{ServerWork, Step, Steps};
use crate::analysis::explain::finding::{Phase, Sign};
use crate::analysis::explain::stream::Stream;
use crate::record::Nanos;
use crate::render::html::{Bar, Card, Chart, Look, Page, Series};
use crate::render::percent;

const SLOTS: u32 = 64;
const MOST_MARKS: usize = 1500;
/// The close view has about so many steps or gaps, and as long again as its moment.
const CLOSE_GAPS: f64 = 40.0;
const SERVERS: usize = 8;

impl Explained<'_> {
    pub fn page(&self) -> Page {
        let (findings, facts) = (&self.explanation.findings, &self.run.facts);
        let drawn = || self.servers().iter().take(SERVERS);
        let card = |(finding, rank)| Card {
            title: format!("{rank}. {}", self.claim(finding)),
            rows: Self::details(finding),
        };
        let batches = drawn()
            .filter_map(|it| Some(by_batch(it.steps.as_ref().ok()?, &self.of_server(it.target))));
        Page {
            title: format!(
                "tokenwire explain: {}",
                facts.label.as_ref().unwrap_or(&facts.model_id)
            ),
            verdict: self.first_finding().map_or(self.without_findings().to_owned(), |it| it + "."),
            is_vouched_for: findings.is_empty() && self.run.verdict().is_good(),
            notes: self.servers().iter().map(|it| self.steps_of(it)).chain(self.notes()).collect(),
            cards: findings.iter().zip(1..).map(card).collect(),
            bars: [("Time to the first token", Phase::Ttft), ("Time between tokens", Phase::Gaps)]
                .map(|(title, phase)| self.bar(title, phase))
                .into(),
            table: self.account_table(),
            sections: vec![
                (
                    "Streams against time",
                    drawn().flat_map(|server| self.timelines(server)).collect(),
                ),
                ("Step time against batch size", batches.collect()),
            ],
            command: facts.command.clone(),
            ..Page::default()
        }
    }

    fn bar(&self, title: &'static str, phase: Phase) -> Bar {
        let account = self.explanation.account();
        let parts = account.0.keys().map(|on| (words::use_key(*on), account.share(*on, phase)));
        let parts = parts.filter(|(_, share)| *share >= LEAST_SHARE);
        Bar { title, parts: parts.map(|(name, share)| (name, share, percent(share))).collect() }
    }

    /// The whole run, and a close view of the first finding's moment, or else of the middle.
    fn timelines(&self, server: &ServerWork) -> [Chart; 2] {
        let end = server.streams.iter().map(Stream::last).max().unwrap_or_default();
        let middle = server.streams.get(server.streams.len() / 2);
        let gap = middle.map_or(end, |it| (it.last() - it.first()) / it.events());
        let around = server.steps.as_ref().map_or(gap, |it| it.median).times(CLOSE_GAPS / 2.0);
        let finding = self.explanation.findings.iter().find(|it| it.target == server.target);
        let (at, span) = match finding.and_then(|it| it.signs.first()) {
            Some(sign) => (sign.at, sign.span),
            None => (middle.map_or(end, Stream::first), Nanos::ZERO),
        };
        let around = around.max(span / 2).max(Nanos::from_millis(1));
        let (of_server, shown) = (self.of_server(server.target), server.slots().min(SLOTS));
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
}

fn timeline(title: String, server: &ServerWork, window: &Range<Nanos>) -> Chart {
    let x = |at: Nanos| at.min(window.end).max(window.start).as_secs_f64();
    let is_within = |from: Nanos, to: Nanos| from <= window.end && to >= window.start;
    let top = f64::from(server.slots().min(SLOTS)) + 0.7;
    let streams =
        server.streams.iter().filter(|it| it.slot < SLOTS && is_within(it.start, it.last()));
    let streams = thinned(streams.collect(), MOST_MARKS);
    let y = |stream: &Stream| f64::from(stream.slot + 1);
    let bars = |name, ends: fn(&Stream) -> [Nanos; 2]| {
        let all = streams
            .iter()
            .map(|it| (ends(it), y(it)))
            .filter(|([from, to], _)| is_within(*from, *to));
        Series::of(name, Look::Line, all.map(|(ends, y)| ends.map(|at| (x(at), y))))
    };
    let bands = |name, signs: &mut dyn Iterator<Item = Sign>| {
        let mut signs = Vec::from_iter(
            signs.filter(|it| it.span > Nanos::ZERO && is_within(it.at, it.at + it.span)),
        );
        signs.sort_by_key(|sign| Reverse(sign.span));
        let corners = |it: &Sign| [(x(it.at), 0.0), (x(it.at + it.span), top)];
        Series::of(name, Look::Bands, signs.iter().take(MOST_MARKS).map(corners))
    };
    let steps = || server.steps.iter().flat_map(|steps| &steps.all);
    let prefill = |it: &Step| Sign { at: it.began + it.pause, span: it.prefill, request: None };
    let ends = steps()
        .filter(|it| window.contains(&it.ended))
        .map(|it| [0.0, top].map(|y| (x(it.ended), y)));
    let tokens = streams.iter().flat_map(|stream| {
        stream
            .deliveries
            .iter()
            .filter(|it| window.contains(&it.at))
            .map(|it| (x(it.at), y(stream)))
    });
    let tokens = all_or_none(tokens, 4 * MOST_MARKS);
    let series = vec![
        match tokens.is_empty() {
            true => bars("decoding", |it| [it.first(), it.last()]),
            false => Series::of("token", Look::Dots, [tokens]),
        },
        bands("prefill", &mut steps().map(prefill)),
        bands("pause", &mut server.pauses.iter().copied()),
        bars("awaiting the first token", |it| [it.start, it.first()]),
        Series::of("end of a step", Look::Hairlines, all_or_none(ends, MOST_MARKS / 6)),
    ];
    Chart {
        size: (1200, 130 + 5 * server.slots().clamp(16, SLOTS)),
        x_from: window.start.as_secs_f64(),
        x_ticks: 12,
        marks_points: false,
        ..Chart::new(title, "seconds", series)
    }
}

fn by_batch(steps: &Steps, of_server: &str) -> Chart {
    let dots = |name, is_among: fn(&Step) -> bool| {
        let own = steps.all.iter().filter(|it| it.count == 1 && is_among(it)).collect();
        let point = |it: &Step| (f64::from(it.streams), it.duration().as_millis_f64());
        Series::of(name, Look::Dots, [thinned(own, MOST_MARKS).into_iter().map(point)])
    };
    let usual = steps.by_batch.iter().map(|it| (f64::from(it.streams), it.median.as_millis_f64()));
    let series = vec![
        dots("decoding only", |it| it.prefill + it.pause == Nanos::ZERO),
        dots("with prefill", |it| it.prefill > Nanos::ZERO && it.pause == Nanos::ZERO),
        dots("with a pause", |it| it.pause > Nanos::ZERO),
        Series::of("usual", Look::Dashes, [thinned(usual.collect(), MOST_MARKS)]),
    ];
    Chart {
        size: (1200, 360),
        ..Chart::new(format!("Step time (ms){of_server}"), "streams in the step", series)
    }
}

fn thinned<T>(all: Vec<T>, most: usize) -> Vec<T> {
    let stride = all.len().div_ceil(most).max(1);
    all.into_iter().step_by(stride).collect()
}

/// A sample of marks would show a rhythm that is not there.
fn all_or_none<T>(all: impl Iterator<Item = T>, most: usize) -> Vec<T> {
    Some(Vec::from_iter(all.take(most + 1))).filter(|all| all.len() <= most).unwrap_or_default()
}
