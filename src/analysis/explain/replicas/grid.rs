//! Recognises a stream interval among groups of streams that seem to drift apart.
//!
//! If streams send every nth step, a group's ticks fall at multiples of 1/n of another group's gaps. Groups
//! that stall or miss a step now and then seem to drift, but they stay on that grid.

use std::f64::consts::TAU;

use super::chains::Scale;
use super::clock::{Clock, short_gap};
use super::thinned;
use crate::analysis::stats::is_similar;
use crate::record::Nanos;

/// The longest stream interval that is looked for, in steps.
const MAX_INTERVAL: u32 = 64;
const SAMPLED_PHASES: usize = 4096;
/// A gap holds no stall if it is within this factor of a short gap.
const CALM_FACTOR: f64 = 1.15;
/// Chance seldom gives an agreement above this number over the root of the number of independent phases.
const CHANCE: f64 = 2.5;
/// A phase that differs from the one before it by this much counts as independent of it.
const JUMP: f64 = 0.12;
/// The agreement that shows a grid if the phases are independent. Noisy steps blur the grid this much.
const BLURRED_AGREEMENT: f64 = 0.15;
/// Engines that often stall do not favour one phase this much, however few phases are independent.
const LOPSIDED_AGREEMENT: f64 = 0.6;
/// Engines that drift only slowly seldom reach this agreement by chance.
const CLEAR_AGREEMENT: f64 = 0.75;

/// Where the ticks of some clocks fall in the gaps of others, from 0 to 1.
#[derive(Default)]
pub struct Phases {
    /// A phase is `None` if the two clocks have different paces, which no stream interval explains.
    all: Vec<Option<f64>>,
    jumps: usize,
}

impl Phases {
    /// Adds one in `stride` of the own ticks that fall in a gap of `other` without a stall.
    pub fn add(&mut self, own: &Clock, other: &Clock, stride: usize) {
        let (own, others) = (own.during(other, Nanos::ZERO), other.during(own, Nanos::ZERO));
        let pace = short_gap(others);
        let is_alike = is_similar(short_gap(own), pace);
        let phase = |at: &Nanos| {
            let before = others.partition_point(|tick| tick <= at).checked_sub(1)?;
            let &[from, to] = others[before..].first_chunk()?;
            (to - from <= pace.times(CALM_FACTOR)).then(|| (*at - from).share_of(to - from))
        };
        let phases = Vec::from_iter(own.iter().step_by(stride).filter_map(phase));
        let is_jump = |[a, b]: &&[f64; 2]| is_alike && (JUMP..1.0 - JUMP).contains(&(a - b).abs());
        self.jumps += phases.array_windows().filter(is_jump).count();
        self.all.extend(phases.into_iter().map(|phase| is_alike.then_some(phase)));
    }

    /// Whether the phases between this many groups favour the multiples of some 1/n. Very noisy groups still
    /// favour one phase: 0 for two writers, or 1/2 for an interval of 2.
    pub fn lie_on_grid(&self, groups: usize, scale: Scale) -> bool {
        let blurred = BLURRED_AGREEMENT.max(CHANCE / (self.jumps as f64).sqrt());
        self.agreement(1).abs() > blurred.min(LOPSIDED_AGREEMENT)
            || self.agree_by(blurred.min(1.0 / groups as f64), scale)
    }

    /// Whether the groups share a grid beyond doubt. If there are several engines with a stream interval,
    /// there are at least four groups, and only some pairs of them share one.
    pub fn clearly_lie_on_grid(&self, groups: usize, scale: Scale) -> bool {
        self.agree_by(if groups < 4 { CLEAR_AGREEMENT } else { 1.0 / groups as f64 }, scale)
    }

    fn agree_by(&self, least: f64, scale: Scale) -> bool {
        let least = least.max(CHANCE / (self.all.len().min(SAMPLED_PHASES) as f64).sqrt());
        // Rounded stamps lie on a grid of their own.
        let is_visible = |n: &u32| scale.step / (*n).into() > scale.resolution.times(1.5);
        (2..=MAX_INTERVAL).filter(is_visible).any(|n| self.agreement(n) > least)
    }

    /// Returns 1 if all phases are multiples of 1/n, and 0 if they are spread evenly.
    fn agreement(&self, n: u32) -> f64 {
        let phases = || thinned(&self.all, SAMPLED_PHASES);
        let sum: f64 = phases().flatten().map(|phase| (TAU * f64::from(n) * phase).cos()).sum();
        sum / phases().count().max(1) as f64
    }
}
