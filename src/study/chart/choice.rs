//! Which configuration serves the most within the limits, if the runs can tell.
//!
//! A line's best point is only the least that it can serve. It may serve more at any load below the
//! next one that missed, so the leader must beat that too.

use super::{Fit, Line, Lines, Point};
use crate::model::GoodputLimits;

/// Without repeats, throughputs this near are taken for the same.
const NOISE: f64 = 0.03;
/// So many times the load must bring more throughput, unless the server is full.
const TELLING_RISE: f64 = 1.3;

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
        let limits = self.limits?;
        let met = line.points.iter().enumerate().filter(|(_, it)| it.fit(limits) == Fit::Met);
        met.max_by(|a, b| a.1.throughput().total_cmp(&b.1.throughput()))
    }

    /// Absent without limits.
    pub fn choice(&self) -> Option<Choice<'_>> {
        let (limits, divisor) = (self.limits?, self.divisor());
        let served = |point: &Point| point.throughput() / divisor(point);
        let bests =
            self.all.iter().enumerate().filter_map(|(nth, line)| Some((nth, self.best(line)?.1)));
        let leader = bests.max_by(|a, b| served(a.1).total_cmp(&served(b.1)));
        let doubt = match leader {
            None => self
                .all
                .iter()
                .enumerate()
                .find_map(|(nth, line)| Some(Doubt::about(nth, line.unjudged(limits).next()?))),
            _ if self.mismatches().iter().any(|it| it.is_decisive) => Some(Doubt::OtherWork),
            _ if !self.is_per_gpu() && self.points().any(|it| it.hardware.gpus.is_some()) => {
                Some(Doubt::OtherUnits)
            }
            Some((first, point)) => {
                let mut rivals = (0..self.all.len()).filter(|nth| *nth != first);
                rivals.find_map(|rival| self.doubt_from(rival, point, limits, &divisor))
            }
        };
        Some(Choice { leader, doubt })
    }

    fn doubt_from(
        &self,
        rival: usize,
        leader: &Point,
        limits: GoodputLimits,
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
        if let Some(point) = line.unjudged(limits).find(|it| reaches(it)) {
            return Some(Doubt::about(rival, point));
        }
        let above = &line.points[best.map_or(0, |(nth, _)| nth + 1)..];
        let Some(missed) = above.iter().find(|it| it.fit(limits) == Fit::Missed) else {
            let doubt = line.unjudged(limits).next().map(|point| Doubt::about(rival, point));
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
        if unjudged.result.is_client_limited() {
            Self::ClientLimited(line)
        } else {
            Self::Unjudged(line)
        }
    }
}

impl Line {
    fn unjudged(&self, limits: GoodputLimits) -> impl Iterator<Item = &Point> {
        self.points.iter().filter(move |point| point.fit(limits) == Fit::Unknown)
    }

    /// Whether its last rise in load brought no more throughput.
    fn is_saturated(&self) -> bool {
        self.points.last_chunk().is_some_and(|[before, last]| {
            let is_sound =
                last.load_over(before) >= TELLING_RISE && !last.result.is_client_limited();
            is_sound && last.throughput() < before.throughput() * (1.0 + 2.0 * NOISE)
        })
    }
}
