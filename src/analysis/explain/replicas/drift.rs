//! Measures how fast one clock gets ahead of another. All distances are in steps.

use super::clock::{Clock, HOLE, usual_gap};
use crate::analysis::stats::median;
use crate::record::Nanos;

/// The fewest and the most steps over which drift is measured.
const MIN_WINDOW: usize = 8;
const MAX_WINDOW: usize = 64;
/// A gap within this factor of the usual one is steady, and so cannot hide a missed step.
const STEADY: f64 = 1.5;
/// The least drift in a window, beyond what writers can cause.
const MIN_DRIFT: f64 = 0.04;
/// The drift in a window must be this many times that in one step. Jitter does not add up, but drift does.
const MIN_GROWTH: f64 = 2.5;
/// Less growth than this, over this many windows, shows that there is no drift.
const NO_GROWTH: f64 = 1.4;
const WINDOWS_FOR_ABSENCE: usize = 96;
/// The least median distance between the ticks of two engines. Unrelated ticks give 0.25.
const MIN_DISTANCE: f64 = 0.06;

/// Ticks this close, that do not drift, are one engine's whose writer served them at different times.
const WRITER_DISTANCE: f64 = 0.1;
/// A busy machine can scatter one engine's ticks this far. They then show no drift beyond their jitter.
const SCATTER_DISTANCE: f64 = 0.2;

/// Where one clock stood against another at one of its ticks.
#[derive(Clone, Copy)]
struct Lead {
    /// Where in a gap of the other clock the tick fell, from 0 to 1.
    phase: f64,
    /// How many steps the other clock has gained so far.
    gained: f64,
    follows_hole: bool,
}

/// What two clocks did from one tick on.
struct Window {
    /// How far the tick is from the nearest one of the other clock.
    distance: f64,
    /// How much one clock gained on the other in one step, and in the whole window.
    in_step: f64,
    in_all: f64,
}

#[derive(Default)]
pub struct Drift(Vec<Window>);

impl Drift {
    pub fn pooled(parts: impl Iterator<Item = Self>) -> Self {
        Self(parts.flat_map(|part| part.0).collect())
    }

    /// Adds one in `stride` of the windows in which both clocks ran.
    pub fn add_all(&mut self, own: &Clock, other: &Clock, stride: usize) {
        self.add(&leads(own, other, f64::INFINITY), stride);
    }

    /// Does the same, but counts nothing that a clock gains in a hole of the other.
    pub fn add_without_holes(&mut self, own: &Clock, other: &Clock, stride: usize) {
        self.add(&leads(own, other, HOLE), stride);
    }

    /// Adds one in `stride` of the windows in which both clocks had only steady gaps.
    pub fn add_steady(&mut self, own: &Clock, other: &Clock, stride: usize) {
        for stretch in leads(own, other, STEADY).chunk_by(|_, next| !next.follows_hole) {
            self.add(stretch, stride);
        }
    }

    fn add(&mut self, leads: &[Lead], stride: usize) {
        let steps = (leads.len() / 2).min(MAX_WINDOW);
        if steps >= MIN_WINDOW {
            self.0.extend(leads.windows(steps + 1).step_by(stride).map(|it| Window {
                distance: it[0].phase.min(1.0 - it[0].phase),
                in_step: (it[1].gained - it[0].gained).abs(),
                in_all: (it[steps].gained - it[0].gained).abs(),
            }));
        }
    }

    /// Whether at least this many windows show more drift than writers that take `spread` steps can cause.
    pub fn is_shown(&self, windows: usize, spread: f64) -> bool {
        self.0.len() >= windows
            && self.typical(|it| it.distance) > MIN_DISTANCE.max(spread / 2.0)
            && self.typical(|it| it.in_all) > MIN_DRIFT + spread
            && self.grows_by(MIN_GROWTH)
    }

    /// Whether the clocks clearly keep their distance.
    pub fn is_absent(&self) -> bool {
        self.0.len() >= WINDOWS_FOR_ABSENCE && !self.grows_by(NO_GROWTH)
    }

    /// Whether the clocks stay close together throughout.
    pub fn is_in_step(&self) -> bool {
        self.0.len() >= WINDOWS_FOR_ABSENCE / 4
            && self.typical(|it| it.distance) < WRITER_DISTANCE
            && self.typical(|it| it.in_all) < MIN_DRIFT
    }

    /// Whether nothing but noise may lie between the clocks.
    pub fn may_be_in_step(&self) -> bool {
        !self.0.is_empty()
            && self.typical(|it| it.distance) < SCATTER_DISTANCE
            && (self.typical(|it| it.in_all) < MIN_DRIFT || !self.grows_by(MIN_GROWTH))
    }

    fn grows_by(&self, factor: f64) -> bool {
        self.typical(|it| it.in_all) > factor * self.typical(|it| it.in_step)
    }

    fn typical(&self, part: fn(&Window) -> f64) -> f64 {
        median(self.0.iter().map(part)).unwrap_or(0.0)
    }
}

/// Returns the lead at each own tick. Nothing is gained across a gap of over `hole` usual gaps, since that
/// may be one preempted stream's.
fn leads(own: &Clock, other: &Clock, hole: f64) -> Vec<Lead> {
    let (own, others) = (own.during(other, Nanos::ZERO), other.during(own, Nanos::ZERO));
    let [own_hole, other_hole] =
        [own, others].map(|it| usual_gap(it).unwrap_or_default().times(hole));
    let (mut leads, mut gained, mut step) = (Vec::new(), 0.0, 0);
    // The previous tick and its position on the other clock, unless a hole has come since.
    let mut previous = None::<(Nanos, f64)>;
    for &at in own {
        while let Some(&[from, to]) = others[step..].first_chunk() {
            if to - from > other_hole {
                previous = None;
            }
            if to <= at {
                step += 1;
                continue;
            }
            if from <= at && to - from <= other_hole {
                let phase = (at - from).share_of(to - from);
                let position = step as f64 + phase;
                let before = previous.replace((at, position)).filter(|it| at - it.0 <= own_hole);
                gained += before.map_or(0.0, |(_, before)| position - before - 1.0);
                leads.push(Lead { phase, gained, follows_hole: before.is_none() });
            }
            break;
        }
    }
    leads
}
