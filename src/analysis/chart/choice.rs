//! Which configuration serves the most within the limits, if the runs can tell.
//!
//! A configuration's best measured point is only a lower bound. It may serve more at an untested load
//! between that point and the next one that missed, so the leader must beat that possibility too.

use super::mismatch::mismatches;
use super::point::{Point, WithinLimits};
use super::{Line, Lines};
use crate::analysis::judge::Ruling;
use crate::analysis::real_load::RealLoad;

/// Without repeats, two throughputs that differ by less than this share count as equal.
pub const NOISE: f64 = 0.03;
/// If throughput fell by some factor between two loads, a peak between them is taken to exceed the higher
/// end by at most that factor to this power: by 23% after a dip of 5%, and 16 times after a fall by half.
const PEAK_POWER: i32 = 4;

/// What configurations are ranked by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RankBy {
    /// Throughput, which is per GPU if every point has a number of GPUs.
    Throughput,
    /// Throughput over the price of all of a point's GPUs.
    Cost,
}

/// Why the runs cannot tell which configuration is best. A number is the index of a line that may be
/// as good as the leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, strum::IntoStaticStr)]
#[serde(into = "&str")]
#[strum(serialize_all = "snake_case")]
pub enum Doubt {
    /// The points did not all do the same work.
    OtherWork,
    /// Only some of the lines have a number of GPUs.
    OtherUnits,
    WithinNoise(usize),
    LoadsTooFarApart(usize),
    /// The line neither missed the limits nor was saturated at its highest load.
    NotPushed(usize),
    LoadNotReached(usize),
    ClientLimited(usize),
    Unjudged(usize),
}

pub struct Choice<'a> {
    /// The line that served the most within the limits, and its point. Absent if none kept them.
    pub leader: Option<(usize, &'a Point)>,
    pub doubt: Option<Doubt>,
}

impl Choice<'_> {
    pub fn is_led_by(&self, point: &Point) -> bool {
        self.leader.is_some_and(|(_, leader)| std::ptr::eq(leader, point))
    }
}

/// What makes the lines' throughputs unfit to compare, if anything does.
pub fn obstacle(lines: &Lines) -> Option<Doubt> {
    if mismatches(lines).iter().any(|it| it.is_decisive) {
        return Some(Doubt::OtherWork);
    }
    let has_some_gpus = lines.points().any(|it| it.hardware.gpus.is_some());
    (has_some_gpus && !lines.is_per_gpu()).then_some(Doubt::OtherUnits)
}

/// The point of a line that served the most within the limits, and its index in the line.
fn best(line: &Line) -> Option<(usize, &Point)> {
    let met =
        line.points.iter().enumerate().filter(|(_, it)| it.within_limits() == WithinLimits::Met);
    met.max_by(|a, b| a.1.throughput().total_cmp(&b.1.throughput()))
}

/// Chooses among the lines. `None` if there are no limits, or if a choice by cost lacks prices that differ.
pub fn choose(lines: &Lines, rank_by: RankBy) -> Option<Choice<'_>> {
    let price = |point: &Point| point.hardware.hour_price.filter(|price| *price > 0.0);
    let first_price = lines.points().next().and_then(price);
    let has_prices = lines.is_per_gpu()
        && lines.points().all(|point| price(point).is_some())
        && lines.points().any(|point| price(point) != first_price);
    if lines.limits.is_none() || (rank_by == RankBy::Cost && !has_prices) {
        return None;
    }
    let gpus = lines.divisor();
    let divisor =
        |it: &Point| gpus(it) * price(it).filter(|_| rank_by == RankBy::Cost).unwrap_or(1.0);
    let served = |point: &Point| point.throughput() / divisor(point);
    let numbered = || lines.all.iter().enumerate();
    let bests = numbered().filter_map(|(nth, line)| Some((nth, best(line)?.1)));
    let leader = bests.max_by(|a, b| served(a.1).total_cmp(&served(b.1)));
    let doubt = match leader {
        None => numbered().find_map(|(nth, line)| Some(Doubt::about(nth, unjudged(line).next()?))),
        Some((first, point)) => obstacle(lines).or_else(|| {
            let mut rivals = (0..lines.all.len()).filter(|nth| *nth != first);
            rivals.find_map(|rival| doubt_from(lines, rival, point, divisor))
        }),
    };
    Some(Choice { leader, doubt })
}

/// Why the line `rival` may be as good as the `leader`, if it may.
fn doubt_from(
    lines: &Lines,
    rival: usize,
    leader: &Point,
    divisor: impl Fn(&Point) -> f64,
) -> Option<Doubt> {
    let bounds = |point: &Point| {
        let noise = [1.0 - NOISE / 2.0, 1.0 + NOISE / 2.0].map(|it| it * point.throughput());
        point.interval.unwrap_or(noise).map(|bound| bound / divisor(point))
    };
    let reaches = |point: &Point| bounds(point)[1] >= bounds(leader)[0];
    let (line, best) = (&lines.all[rival], best(&lines.all[rival]));
    if best.is_some_and(|(_, point)| reaches(point)) {
        return Some(Doubt::WithinNoise(rival));
    }
    if let Some(point) = unjudged(line).find(|it| reaches(it)) {
        return Some(Doubt::about(rival, point));
    }
    let above = &line.points[best.map_or(0, |(nth, _)| nth + 1)..];
    let Some(missed) = above.iter().find(|it| it.within_limits() == WithinLimits::Missed) else {
        let doubt = unjudged(line).next().map(|point| Doubt::about(rival, point));
        return (!is_saturated(line)).then(|| doubt.unwrap_or(Doubt::NotPushed(rival)));
    };
    let may_reach = match best {
        // The peak lies somewhere between the two loads. Throughput grows no faster than the load, and
        // the less it has fallen, the flatter its peak is. After failures, the fall says nothing.
        Some((_, best))
            if missed.is_failing() || missed.throughput() < best.throughput() * (1.0 - NOISE) =>
        {
            let fall = if missed.is_failing() {
                f64::INFINITY
            } else {
                best.throughput() / missed.throughput()
            };
            bounds(best)[1] * missed.load_over(best).min(fall.powi(PEAK_POWER)) >= bounds(leader)[0]
        }
        None if missed.concurrency() == Some(1.0) => false,
        _ => reaches(missed),
    };
    may_reach.then_some(Doubt::LoadsTooFarApart(rival))
}

fn unjudged(line: &Line) -> impl Iterator<Item = &Point> {
    line.points.iter().filter(|point| point.within_limits() == WithinLimits::Unknown)
}

/// Whether the last clear rise in the load at the server brought no more throughput.
pub fn is_saturated(line: &Line) -> bool {
    let Some(last) = line.points.last().filter(|it| !it.result.is_client_limited()) else {
        return false;
    };
    let load = RealLoad::of(&last.result);
    let before = line.points.iter().rfind(|it| load.is_well_above(RealLoad::of(&it.result)));
    before.is_some_and(|before| last.throughput() < before.throughput() * (1.0 + 2.0 * NOISE))
}

impl Doubt {
    fn about(line: usize, point: &Point) -> Self {
        match point.ruling {
            Some(Ruling::NotReached | Ruling::TooFewRows) => Self::LoadNotReached(line),
            Some(Ruling::ClientLate) => Self::ClientLimited(line),
            _ if point.result.is_client_limited() => Self::ClientLimited(line),
            _ => Self::Unjudged(line),
        }
    }
}
