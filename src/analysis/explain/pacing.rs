//! Says whether rounds are an engine's steps.
//!
//! Steps are bunches with a silence between them. But streams that keep their own time are bunched too
//! if they started together, so the streams must also show that one clock drives them all.

use std::f64::consts::TAU;

use super::explanation::NoSteps;
use super::quantile::{median, quantile, scatter};
use super::rounds::{Event, Rounds};
use super::stream::Stream;
use crate::record::Nanos;

const LEAST_SHARED_ROUNDS: usize = 8;
/// The share of rounds that must be bunches. A busy machine tears some apart.
const BUNCHED_SHARE: f64 = 0.7;
const LEAST_JOINERS: usize = 5;
/// Of the starts' phases around the step, from 0 for all alike to 1.
const LEAST_DISPERSION: f64 = 0.35;
const MOST_SAMPLES: usize = 50_000;
/// Windows have up to so many gaps.
const WINDOWS: (usize, usize) = (3, 32);
/// With fewer, a common clock may well not show.
const FEW_ROUNDS: usize = 64;
/// With fewer, chance moves a scatter more.
const MANY_ROUNDS: usize = 200;
/// A timer's own scatter is no drift.
const LEAST_DRIFT: Nanos = Nanos::from_micros(30);
/// A writer's pace is measured over so many events, which evens out its sleeps and wakes.
const RUN: usize = 8;

/// A writer that never catches up.
#[derive(Clone, Copy, Debug)]
pub struct Writer {
    pub per_event: Nanos,
}

pub fn check(rounds: &Rounds, streams: &[Stream]) -> Result<(), (NoSteps, Option<Writer>)> {
    let shared =
        Vec::from_iter((1..rounds.steps.len()).filter(|nth| rounds.steps[*nth].streams > 1));
    if shared.len() < LEAST_SHARED_ROUNDS {
        return Err((NoSteps::TooFewTogether, None));
    }
    let weight = |nth: &usize| f64::from(rounds.steps[*nth].streams - 1);
    let bunched: f64 = shared.iter().filter(|nth| is_bunch(rounds, **nth)).map(weight).sum();
    let is_bunched = bunched >= BUNCHED_SHARE * shared.iter().map(weight).sum::<f64>()
        && !is_split(rounds, &shared);
    let drifts = drift_together(rounds, streams);
    if is_bunched && (drifts || draws_joiners_in(rounds, streams) || stalls_for_joiners(rounds)) {
        return Ok(());
    }
    let writer = busy_writer(rounds)
        .filter(|it| !is_bunched && (drifts || spreads_a_burst(rounds, streams, *it)));
    Err(match (writer, engines(rounds, &shared)) {
        (Some(_), _) => (NoSteps::WriterBehind, writer),
        (None, count @ 2..) if drifts && !is_bunched => (NoSteps::SeveralEngines(count), None),
        _ if is_bunched && (shared.len() < FEW_ROUNDS || window(streams) < WINDOWS.0) => {
            (NoSteps::TooFewTogether, None)
        }
        _ => (NoSteps::OwnTime, None),
    })
}

fn gaps(events: &[Event]) -> impl Iterator<Item = Nanos> + Clone {
    events.windows(2).map(|pair| pair[1].at - pair[0].at)
}

fn is_bunch(rounds: &Rounds, nth: usize) -> bool {
    let silence = rounds.steps[nth].ended - rounds.steps[nth - 1].written;
    gaps(rounds.events_of(nth)).all(|gap| gap < silence / 2)
}

/// Whether rounds break before the same stream time after time, as those of two engines do even while
/// their steps end near each other. A busy machine breaks them anywhere.
fn is_split(rounds: &Rounds, shared: &[usize]) -> bool {
    let within = median(gaps(&rounds.events)).unwrap_or_default();
    let after_break = |nth: &usize| {
        let pairs = rounds.events_of(*nth).array_windows().map(|[a, b]| (b.at - a.at, b.stream));
        let least = within.times(8.0).max(rounds.steps[*nth].duration() / 10);
        pairs.max().filter(|(gap, _)| *gap > least).map(|(_, stream)| stream)
    };
    let breaks = Vec::from_iter(shared.iter().map(after_break));
    breaks.array_windows().filter(|[a, b]| a.is_some() && a == b).count() * 3 >= breaks.len()
}

/// Whether requests that start at any phase of a step get their first token with the others' next.
fn draws_joiners_in(rounds: &Rounds, streams: &[Stream]) -> bool {
    let steps = &rounds.steps;
    let joiner = |(stream, first): (&Stream, &usize)| {
        let joined = steps.get(*first).filter(|step| step.waiting > 0 && step.count == 1)?;
        let during = steps.get(steps.partition_point(|step| step.ended <= stream.start))?;
        // A few streams of their own time often pass for a loose bunch.
        let is_drawn_in = joined.streams > joined.firsts
            && gaps(rounds.events_of(*first)).all(|gap| gap < joined.duration() / 10);
        let phase = TAU * (during.ended - stream.start).share_of(during.duration());
        (during.waiting > 0).then_some((phase, stream.ttft(), during.duration(), is_drawn_in))
    };
    let joiners = Vec::from_iter(streams.iter().zip(&rounds.first_steps).filter_map(joiner));
    let drawn_in = joiners.iter().filter(|it| it.3).count();
    let [x, y] = [f64::cos, f64::sin].map(|of| joiners.iter().map(|it| of(it.0)).sum::<f64>());
    // Waiting for a step's end makes the waits differ. Equal ones only happened to end together.
    let [short, long] =
        [0.1, 0.9].map(|share| quantile(joiners.iter().map(|it| it.1), share).unwrap_or_default());
    drawn_in >= LEAST_JOINERS.max((BUNCHED_SHARE * joiners.len() as f64) as usize)
        && 1.0 - x.hypot(y) / joiners.len() as f64 >= LEAST_DISPERSION
        && median(joiners.iter().map(|it| it.2)).is_some_and(|step| long - short > step / 3)
}

/// Whether first tokens often end a long wait of all the other streams, which these do not make up for.
fn stalls_for_joiners(Rounds { steps, .. }: &Rounds) -> bool {
    let witnessed =
        || steps.array_windows().filter(|[step, _]| step.waiting > 0 && step.count == 1);
    let usual = quantile(witnessed().map(|[step, _]| step.duration()), 0.25).unwrap_or_default();
    let stalls = witnessed().filter(|[step, next]| {
        let is_whole = step.streams - step.firsts == step.waiting;
        step.firsts > 0
            && is_whole
            && step.duration() > usual + usual
            && next.count == 1
            && next.duration() > usual.times(0.9)
    });
    let joins = witnessed().filter(|[step, _]| step.firsts > 0).count();
    stalls.count() >= LEAST_JOINERS.max(joins / 3)
}

fn window(streams: &[Stream]) -> usize {
    let length = median(streams.iter().map(|stream| stream.deliveries.len())).unwrap_or(0);
    (length.saturating_sub(1) / 2).min(WINDOWS.1)
}

/// Whether what one step gains or loses stays so for good, and for neighbouring streams alike. A stream
/// with deadlines of its own makes up for it, and one that sleeps by itself drifts by itself.
fn drift_together(Rounds { events, steps, .. }: &Rounds, streams: &[Stream]) -> bool {
    let window = window(streams);
    let span = |event: &Event, gaps: usize| {
        let own =
            streams[event.stream as usize].deliveries.get(event.nth as usize..)?.get(..=gaps)?;
        own.iter().all(|it| it.events == 1).then(|| own[gaps].at - own[0].at)
    };
    let sample = |pair: &[Event]| {
        let (long, other) = (span(&pair[1], window)?, span(&pair[0], window)?);
        (pair[0].stream != pair[1].stream).then_some((
            span(&pair[1], 1)?,
            long,
            long.distance_to(other),
        ))
    };
    let stride = (events.len() / MOST_SAMPLES) | 1;
    let samples = Vec::from_iter(events.windows(2).step_by(stride).filter_map(sample));
    let short = scatter(samples.iter().map(|it| it.0)).unwrap_or_default();
    let long = scatter(samples.iter().map(|it| it.1)).unwrap_or_default();
    let apart = quantile(samples.iter().map(|it| it.2), 0.4).unwrap_or_default();
    // A random walk grows with the root of its length, and scatter around deadlines not at all.
    let growth = (window as f64).powf(0.25).max(if steps.len() < MANY_ROUNDS { 1.7 } else { 1.4 });
    window >= WINDOWS.0 && long > short.times(growth).max(LEAST_DRIFT) && apart < long / 2
}

/// Present if events come at one even pace for most of the time.
fn busy_writer(rounds: &Rounds) -> Option<Writer> {
    let runs = rounds.events.chunks_exact(RUN).map(|run| run[0].at);
    let spans = Vec::from_iter(runs.clone().zip(runs.skip(1)).map(|(before, at)| at - before));
    let usual = median(spans.iter().copied())?;
    let even = spans.iter().filter(|span| span.distance_to(usual) < usual / 5).count();
    let (per_event, busy) = (usual / RUN as u64, rounds.steps.iter().filter(|it| it.streams > 1));
    // A bunch for each engine has an even pace too, if it is as long as the runs.
    let is_gapless = quantile(gaps(&rounds.events), 0.5)? > per_event / 2;
    (even * 3 >= spans.len() * 2 && is_gapless && busy.count() > 0).then_some(Writer { per_event })
}

/// Whether the first requests started at once, and yet each event has its own turn.
fn spreads_a_burst(rounds: &Rounds, streams: &[Stream], Writer { per_event }: Writer) -> bool {
    let Some(burst) = streams.first_chunk::<RUN>() else { return false };
    let in_turn = gaps(&rounds.events).filter(|gap| gap.distance_to(per_event) < per_event / 3);
    burst[RUN - 1].start - burst[0].start < per_event.times(RUN as f64 / 2.0)
        && in_turn.count() * 3 >= rounds.events.len() * 2
}

/// How many bunches a usual round has.
fn engines(rounds: &Rounds, shared: &[usize]) -> u32 {
    let within = median(gaps(&rounds.events)).unwrap_or_default();
    let bunches = |nth: &usize| {
        let (step, events) = (&rounds.steps[*nth], rounds.events_of(*nth));
        let apart = within.times(8.0).max(step.duration() / 32);
        1 + gaps(events).filter(|gap| *gap > apart).count() as u32
    };
    median(shared.iter().map(bunches)).unwrap_or(1)
}
