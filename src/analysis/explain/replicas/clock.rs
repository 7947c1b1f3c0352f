//! The times at which an engine's steps ended, and how well two such series agree.

use crate::analysis::explain::Stream;
use crate::analysis::stats::{median, quantile};
use crate::record::Nanos;

/// Fewer ticks than this may agree by chance.
pub const MIN_PAIRS: usize = 5;
/// A gap of this many usual gaps is a hole, in which the engine may have run steps for other streams.
pub const HOLE: f64 = 3.0;
/// A usual gap is the median of at most this many.
const MAX_GAPS: usize = 32;
/// The steps at one end of a clock are judged by this many ticks.
const END_TICKS: usize = 5;
/// A search looks first at this many ticks at the end of a clock.
const RECENT_TICKS: usize = 32;
/// One in this many offsets is ignored as an outlier, since a busy machine delays some events.
const OUTLIER_DIVISOR: usize = 6;
/// A steady offset counts this many times less than a changing one, since a writer causes steady offsets.
const OFFSET_DIVISOR: u64 = 4;
/// Clocks whose usual gaps differ by this factor do not agree, even if one's ticks are among the other's.
const MAX_PACE_RATIO: f64 = 1.5;

/// A series of ticks in order of time.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    pub ticks: Vec<Nanos>,
}

/// How well two clocks agree while both run.
#[derive(Clone, Copy, Debug)]
pub struct Fit {
    /// How many ticks were compared.
    pub pairs: usize,
    /// The typical distance between a tick and its partner.
    pub offset: Nanos,
    /// How much that distance varies.
    pub wobble: Nanos,
}

impl Fit {
    pub fn error(self) -> Nanos {
        self.wobble + self.offset / OFFSET_DIVISOR
    }
}

impl Clock {
    /// A stream's last burst is left out, because under a stream interval it comes out of turn.
    pub fn of(stream: &Stream) -> Self {
        let kept = stream.bursts.len().saturating_sub(1).max(1);
        Self { ticks: stream.bursts.iter().take(kept).map(|burst| burst.at).collect() }
    }

    pub fn first(&self) -> Nanos {
        self.ticks.first().copied().unwrap_or_default()
    }

    pub fn last(&self) -> Nanos {
        self.ticks.last().copied().unwrap_or_default()
    }

    /// Counts the ticks before `at`. Linking nearly always asks about the end of a long clock.
    fn ticks_before(&self, at: Nanos) -> usize {
        let recent = self.ticks.len().saturating_sub(RECENT_TICKS);
        let start = if self.ticks.get(recent).is_some_and(|tick| *tick < at) { recent } else { 0 };
        start + self.ticks[start..].partition_point(|tick| *tick < at)
    }

    /// Returns the ticks that come while `other` runs, or within `margin` of that.
    pub fn during(&self, other: &Self, margin: Nanos) -> &[Nanos] {
        let ticks = &self.ticks[self.ticks_before(other.first() - margin)..];
        &ticks[..ticks.partition_point(|at| *at <= other.last() + margin)]
    }

    /// Compares two clocks whose steps take about `step`. Returns `None` if they never run together.
    pub fn fit(&self, other: &Self, step: Nanos) -> Option<Fit> {
        let (own, others) = (self.during(other, step / 4), other.during(self, step / 4));
        let mut offsets = offsets(own, others);
        let (pairs, middle) = (offsets.len(), median(offsets.iter().copied())?);
        offsets.iter_mut().for_each(|offset| *offset = (*offset - middle).abs());
        let kept = pairs - pairs / OUTLIER_DIVISOR;
        offsets.select_nth_unstable_by(kept - 1, f64::total_cmp);
        let mut wobble = Nanos::from_secs_f64(offsets[..kept].iter().sum::<f64>() / kept as f64);
        if pairs >= MIN_PAIRS
            && let Some((a, b)) = usual_gap(own).zip(usual_gap(others))
            && a.max(b) > a.min(b).times(MAX_PACE_RATIO)
        {
            wobble = wobble.max(a.min(b) / 4);
        }
        Some(Fit { pairs, offset: Nanos::from_secs_f64(middle.abs()), wobble })
    }

    /// Takes over the ticks of a later clock of the same engine, and keeps its own in that clock's holes.
    /// The later ticks are preferred because a writer usually serves the next new stream right after them.
    pub fn absorb(&mut self, later: &Self) {
        let gap = usual_gap(&later.ticks).unwrap_or_default();
        let before = |at: Nanos| self.ticks_before(at);
        let mut ticks = Vec::with_capacity(later.ticks.len());
        ticks.extend(later.ticks.first());
        for &[from, to] in later.ticks.array_windows() {
            if to - from > gap.times(HOLE) {
                let within = before(from + gap / 2)..before(to - gap / 2);
                ticks.extend(self.ticks.get(within).unwrap_or_default());
            }
            ticks.push(to);
        }
        // A changing load can make the steps at either end far shorter than the usual ones.
        let margin = |end: Option<&[Nanos]>| end.map_or(gap, short_gap).min(gap) / 2;
        let start = before(later.first() - margin(later.ticks.chunks(END_TICKS).next()));
        let end = before(later.last() + margin(later.ticks.rchunks(END_TICKS).next())).max(start);
        self.ticks.splice(start..end, ticks);
    }
}

/// Returns the median time between consecutive ticks.
pub fn usual_gap(ticks: &[Nanos]) -> Option<Nanos> {
    let stride = (ticks.len() / MAX_GAPS) | 1;
    median(ticks.array_windows().step_by(stride).map(|[from, to]| *to - *from))
}

/// Returns the 25th percentile of the times between consecutive ticks.
pub fn short_gap(ticks: &[Nanos]) -> Nanos {
    quantile(ticks.array_windows().map(|[from, to]| *to - *from), 0.25).unwrap_or_default()
}

/// Returns the seconds between ticks that are each other's nearest. A tick in a hole of the other clock
/// has no partner, so a preempted stream still agrees with its engine.
fn offsets(own: &[Nanos], others: &[Nanos]) -> Vec<f64> {
    let (mut offsets, mut rest) = (Vec::with_capacity(own.len().min(others.len())), others);
    for (nth, at) in own.iter().enumerate() {
        while let [this, next, ..] = rest
            && (next <= at || next.distance_to(*at) < this.distance_to(*at))
        {
            rest = &rest[1..];
        }
        let Some(partner) = rest.first() else { break };
        let is_nearer = |rival: &Nanos| rival.distance_to(*partner) < at.distance_to(*partner);
        if !own[..nth].last().is_some_and(is_nearer) && !own.get(nth + 1).is_some_and(is_nearer) {
            offsets.push(at.as_secs_f64() - partner.as_secs_f64());
        }
    }
    offsets
}
