//! Checks that groups of streams have engines of their own.
//!
//! One engine's streams form groups too, if it has several writers or if each stream sends only every
//! few steps. Such groups keep their distance, whereas one engine gets ever further ahead of another.

use std::collections::BTreeMap;

use super::chains::{Chain, Scale};
use super::clock::{Clock, short_gap, usual_gap};
use super::drift::Drift;
use super::grid::Phases;
use super::thinned;
use crate::analysis::explain::Stream;
use crate::analysis::stats::quantile;
use crate::record::Nanos;

/// A long run is thinned to about this many ticks.
const MAX_TICKS: usize = 50_000;
const SAMPLED_STREAMS: usize = 256;
/// A writer that takes more than this share of a step may set the pace itself.
const MAX_SPREAD: f64 = 0.35;
/// The fewest windows that show drift, and the fewest that prove it without further checks.
const MIN_WINDOWS: usize = 12;
const MANY_WINDOWS: usize = 48;
/// A gap is hurried if it is under `HURRIED` times the short gaps of its block, and follows one that is
/// over `DELAYED` times the usual gap. At most `MAX_HURRIED_SHARE` of the gaps may be.
const HURRIED: f64 = 0.6;
const DELAYED: f64 = 1.25;
const BLOCK_TICKS: usize = 16;
const MAX_HURRIED_SHARE: f64 = 0.02;

/// Whether the engines drift apart. `owners` holds the engine of each chain.
pub fn holds(streams: &[Stream], chains: &[Chain], owners: &[usize], scale: Scale) -> bool {
    let stride = chains.iter().map(|it| it.clock.ticks.len()).sum::<usize>() / MAX_TICKS + 1;
    let (mut all, mut steady, mut phases) = (Drift::default(), Drift::default(), Phases::default());
    let mut by_pair = BTreeMap::<(usize, usize), Drift>::new();
    let mut running = Vec::<(&Clock, usize)>::new();
    let owned = chains.iter().map(|chain| &chain.clock).zip(owners.iter().copied());
    for (clock, owner) in owned.filter(|(clock, _)| clock.ticks.len() > BLOCK_TICKS) {
        running.retain(|(other, _)| other.last() > clock.first());
        for (other, rival) in running.iter().filter(|(_, rival)| *rival != owner) {
            let pair = (owner.min(*rival), owner.max(*rival));
            by_pair.entry(pair).or_default().add_without_holes(clock, other, stride);
            all.add_all(clock, other, stride);
            steady.add_steady(clock, other, stride);
            phases.add(clock, other, stride);
        }
        running.push((clock, owner));
    }
    let spread = writing_spread(streams, chains, scale);
    let groups = owners.iter().max().map_or(1, |last| last + 1);
    if spread > MAX_SPREAD || by_pair.values().any(Drift::is_absent) {
        return false;
    }
    // Groups of one engine get ahead of each other only by missing a step, so drift between steady gaps
    // is proof. Engines that often stall have too few such gaps, and their drift may have other causes.
    if steady.is_shown(MANY_WINDOWS, spread) {
        return !phases.clearly_lie_on_grid(groups, scale);
    }
    // A hole may be a preempted stream's or a stall of all groups, so the drift must show either way.
    all.is_shown(MIN_WINDOWS, spread)
        && Drift::pooled(by_pair.into_values()).is_shown(MIN_WINDOWS, spread)
        && !phases.lie_on_grid(groups, scale)
        && !often_catch_up(chains)
}

/// Whether the clocks often make up for a late tick. An engine cannot hurry, but a writer that was held up
/// can, and one that is held up so often says little about its engine.
fn often_catch_up(chains: &[Chain]) -> bool {
    let (mut all, mut hurried) = (0, 0);
    for ticks in chains.iter().flat_map(|chain| chain.clock.ticks.chunks_exact(BLOCK_TICKS)) {
        let short = short_gap(ticks).times(HURRIED);
        let long = usual_gap(ticks).unwrap_or_default().times(DELAYED);
        let is_hurried = |[a, b, c]: &&[Nanos; 3]| *b - *a > long && *c - *b < short;
        all += ticks.len();
        hurried += ticks.array_windows().filter(is_hurried).count();
    }
    hurried as f64 > MAX_HURRIED_SHARE * all as f64
}

/// Returns the share of a step over which a writer spreads the events of one chain.
fn writing_spread(streams: &[Stream], chains: &[Chain], scale: Scale) -> f64 {
    let shared = chains.iter().filter(|chain| chain.streams.len() > 1);
    let members = shared.flat_map(|chain| chain.streams.iter().map(move |nth| (chain, *nth)));
    let members = Vec::from_iter(members);
    let spreads = thinned(&members, SAMPLED_STREAMS).filter_map(|(chain, nth)| {
        let fit = chain.clock.fit(&Clock::of(&streams[*nth]), scale.step)?;
        Some(fit.offset + fit.wobble + fit.wobble)
    });
    quantile(spreads, 0.9).unwrap_or_default().share_of(scale.step)
}
