//! Which configuration serves the most within the limits, if the runs can tell.
//!
//! A line's best point is only the least that it can serve. It may serve more at any load below the
//! next one that missed, so the leader must beat that too.

use super::point::{Fit, Point};
use super::{Line, Lines};
use crate::analysis::judge::Ruling;
use crate::analysis::real_load::RealLoad;

/// Without repeats, throughputs this near are taken for the same.
const NOISE: f64 = 0.03;

/// What the throughputs of a choice are set against.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Merit {
    /// The number of GPUs, if every point has one.
    Throughput,
    /// The price of all of a point's GPUs.
    Cost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Doubt {
    OtherWork,
    /// Only some of the lines have a number of GPUs.
    OtherUnits,
    /// The others have the place of the line that may be as good.
    WithinNoise(usize),
    LoadsTooFarApart(usize),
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

impl Lines {
    /// The point of a line that served the most within the limits, and its place there.
    pub fn best<'a>(&self, line: &'a Line) -> Option<(usize, &'a Point)> {
        let met = line.points.iter().enumerate().filter(|(_, it)| it.fit() == Fit::Met);
        met.max_by(|a, b| a.1.throughput().total_cmp(&b.1.throughput()))
    }

    /// Absent without limits. A choice by cost also needs prices that differ.
    pub fn choice(&self, merit: Merit) -> Option<Choice<'_>> {
        let price = |point: &Point| point.hardware.hour_price.filter(|price| *price > 0.0);
        let first_price = self.points().next().and_then(price);
        let has_prices = self.is_per_gpu()
            && self.points().all(|point| price(point).is_some())
            && self.points().any(|point| price(point) != first_price);
        if self.limits.is_none() || (merit == Merit::Cost && !has_prices) {
            return None;
        }
        let gpus = self.divisor();
        let divisor =
            |it: &Point| gpus(it) * price(it).filter(|_| merit == Merit::Cost).unwrap_or(1.0);
        let served = |point: &Point| point.throughput() / divisor(point);
        let bests =
            self.all.iter().enumerate().filter_map(|(nth, line)| Some((nth, self.best(line)?.1)));
        let leader = bests.max_by(|a, b| served(a.1).total_cmp(&served(b.1)));
        let doubt = match leader {
            None => self
                .all
                .iter()
                .enumerate()
                .find_map(|(nth, line)| Some(Doubt::about(nth, line.unjudged().next()?))),
            _ if self.mismatches().iter().any(|it| it.is_decisive) => Some(Doubt::OtherWork),
            _ if !self.is_per_gpu() && self.points().any(|it| it.hardware.gpus.is_some()) => {
                Some(Doubt::OtherUnits)
            }
            Some((first, point)) => {
                let mut rivals = (0..self.all.len()).filter(|nth| *nth != first);
                rivals.find_map(|rival| self.doubt_from(rival, point, divisor))
            }
        };
        Some(Choice { leader, doubt })
    }

    fn doubt_from(
        &self,
        rival: usize,
        leader: &Point,
        divisor: impl Fn(&Point) -> f64,
    ) -> Option<Doubt> {
        let bounds = |point: &Point| {
            let noise = [1.0 - NOISE / 2.0, 1.0 + NOISE / 2.0].map(|it| it * point.throughput());
            point.interval.unwrap_or(noise).map(|bound| bound / divisor(point))
        };
        let reaches = |point: &Point| bounds(point)[1] >= bounds(leader)[0];
        let (line, best) = (&self.all[rival], self.best(&self.all[rival]));
        if best.is_some_and(|(_, point)| reaches(point)) {
            return Some(Doubt::WithinNoise(rival));
        }
        if let Some(point) = line.unjudged().find(|it| reaches(it)) {
            return Some(Doubt::about(rival, point));
        }
        let above = &line.points[best.map_or(0, |(nth, _)| nth + 1)..];
        let Some(missed) = above.iter().find(|it| it.fit() == Fit::Missed) else {
            let doubt = line.unjudged().next().map(|point| Doubt::about(rival, point));
            return (!line.is_saturated()).then(|| doubt.unwrap_or(Doubt::NotPushed(rival)));
        };
        let may_reach = match best {
            // A collapse says nothing of the loads before it, but throughput grows no faster than load.
            Some((_, best))
                if missed.is_failing()
                    || missed.throughput() < best.throughput() * (1.0 - NOISE) =>
            {
                bounds(best)[1] * missed.load_over(best) >= bounds(leader)[0]
            }
            None if missed.concurrency() == Some(1.0) => false,
            _ => reaches(missed),
        };
        may_reach.then_some(Doubt::LoadsTooFarApart(rival))
    }
}

impl Doubt {
    fn about(line: usize, unjudged: &Point) -> Self {
        match unjudged.ruling {
            Some(Ruling::NotReached | Ruling::TooFewRows) => Self::LoadNotReached(line),
            Some(Ruling::ClientLate) => Self::ClientLimited(line),
            _ if unjudged.result.is_client_limited() => Self::ClientLimited(line),
            _ => Self::Unjudged(line),
        }
    }
}

impl Line {
    fn unjudged(&self) -> impl Iterator<Item = &Point> {
        self.points.iter().filter(|point| point.fit() == Fit::Unknown)
    }

    /// Whether the last marked rise in the load that really reached the server brought no more throughput.
    fn is_saturated(&self) -> bool {
        let Some(last) = self.points.last().filter(|it| !it.result.is_client_limited()) else {
            return false;
        };
        let load = RealLoad::of(&last.result);
        let before = self.points.iter().rfind(|it| load.is_well_above(RealLoad::of(&it.result)));
        before.is_some_and(|before| last.throughput() < before.throughput() * (1.0 + 2.0 * NOISE))
    }
}
