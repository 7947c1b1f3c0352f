//! Which configuration serves the most at each speed per user.
//!
//! A configuration's throughput at a speed is the most that it serves while users get at least that
//! speed. Between two measured loads it is read off the straight line that the chart draws.

use serde::Serialize;

use super::choice::{NOISE, is_saturated};
use super::{Lines, pareto_front};

/// The speeds are scanned in this many steps, and each change of the lead is then found by bisection.
const STEPS: u32 = 400;
const BISECTIONS: u32 = 24;

/// Who leads at one speed. The numbers are indexes of lines.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lead {
    pub leader: usize,
    /// The lines that may be as good as the leader, and why.
    pub rivals: Option<(Vec<usize>, Rivalry)>,
}

/// Why a rival may be as good as the leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Rivalry {
    WithinNoise,
    /// The rival never had enough load to slow its users to this speed, and had room for more.
    NotPushed,
}

/// A range of speeds per user, in output tokens per second, over which the lead stays the same.
#[derive(Clone, Debug, PartialEq)]
pub struct Range {
    pub from: f64,
    pub until: f64,
    pub lead: Lead,
}

/// One line's own Pareto front, fastest first.
struct Curve {
    front: Vec<(f64, f64)>,
    /// Below this speed, more load might have brought more throughput.
    unknown_below: f64,
}

impl Curve {
    fn throughput_at(&self, speed: f64) -> Option<f64> {
        let fast_enough = self.front.partition_point(|(own, _)| *own >= speed);
        let (fast, less) = *self.front[..fast_enough].last()?;
        let rise = self
            .front
            .get(fast_enough)
            .map_or(0.0, |(slow, more)| (more - less) * (fast - speed) / (fast - slow));
        Some(less + rise)
    }
}

/// The ranges from the slowest measured speed to the fastest.
pub fn ranges(lines: &Lines) -> Vec<Range> {
    let divisor = lines.divisor();
    let curves = Vec::from_iter(lines.all.iter().map(|line| {
        let front = pareto_front(line.points.iter(), &divisor);
        let has_room = !is_saturated(line) && !line.points.last().is_some_and(|it| it.is_failing());
        let slowest = front.last().filter(|_| has_room).map_or(0.0, |(speed, _)| *speed);
        Curve { front, unknown_below: slowest * (1.0 - NOISE) }
    }));
    let speeds = || curves.iter().flat_map(|curve| &curve.front).map(|(speed, _)| *speed);
    let (Some(slowest), Some(fastest)) = (speeds().reduce(f64::min), speeds().reduce(f64::max))
    else {
        return Vec::new();
    };
    let (mut ranges, mut before) = (Vec::<Range>::new(), slowest);
    for step in 0..=STEPS {
        let speed =
            (slowest * (fastest / slowest).powf(f64::from(step) / f64::from(STEPS))).min(fastest);
        let Some(lead) = lead_at(&curves, speed) else { continue };
        match ranges.last_mut() {
            Some(last) if last.lead == lead => last.until = speed,
            Some(last) => {
                let from = last_speed_with(&last.lead, &curves, before, speed);
                last.until = from;
                ranges.push(Range { from, until: speed, lead });
            }
            None => ranges.push(Range { from: speed, until: speed, lead }),
        }
        before = speed;
    }
    ranges
}

fn last_speed_with(lead: &Lead, curves: &[Curve], mut low: f64, mut high: f64) -> f64 {
    for _ in 0..BISECTIONS {
        let middle = low.midpoint(high);
        *if lead_at(curves, middle).as_ref() == Some(lead) { &mut low } else { &mut high } = middle;
    }
    low
}

fn lead_at(curves: &[Curve], speed: f64) -> Option<Lead> {
    let all =
        || curves.iter().enumerate().filter_map(|(nth, it)| Some((nth, it.throughput_at(speed)?)));
    let (leader, most) = all().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let level =
        Vec::from_iter(all().filter(|(_, own)| *own >= most * (1.0 - NOISE)).map(|it| it.0));
    // Of the lines that are level, the first is named first, so that their crossing splits no range.
    if let [first, others @ ..] = &level[..]
        && !others.is_empty()
    {
        return Some(Lead {
            leader: *first,
            rivals: Some((others.to_vec(), Rivalry::WithinNoise)),
        });
    }
    let others = all().map(|(nth, _)| nth).filter(|nth| *nth != leader);
    let unpushed = Vec::from_iter(others.filter(|nth| speed < curves[*nth].unknown_below));
    Some(Lead { leader, rivals: (!unpushed.is_empty()).then_some((unpushed, Rivalry::NotPushed)) })
}
