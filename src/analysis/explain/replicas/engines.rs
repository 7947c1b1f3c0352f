//! Joins chains into engines.
//!
//! Chains that run at once on different clocks belong to different engines, which gives the number of
//! engines. A chain that starts while several engines are idle goes to the one whose steps are like its own.

use super::chains::{Chain, Scale};
use super::clock::{Clock, Fit, MIN_PAIRS, usual_gap};
use super::drift::Drift;
use crate::analysis::stats::median;
use crate::record::Nanos;

/// Two chains are one engine's if their error is within this many tolerances. Noise starts such twins.
const TWIN_TOLERANCES: f64 = 2.0;
/// An overlap is brief if it is shorter than the chain divided by this, and it nearly fits if its error is
/// within this share of a step. Noise that breaks a chain leaves such an overlap.
const BRIEF_DIVISOR: usize = 4;
const NEAR: f64 = 0.06;
/// An engine counts only if at least this share of the streams, and two streams, fit no other.
const MIN_STREAM_SHARE: f64 = 0.003;
const MAX_ENGINES: usize = 64;
/// A chain's pace is taken from this many ticks at each end, where its batch is smallest.
const EDGE_TICKS: usize = 16;
/// An engine's pace is the median over this many ends of its latest chains.
const REMEMBERED_EDGES: usize = 9;
/// Paces within this share of each other count as equal. Choosing by smaller differences would sort the
/// chains of equal engines into fast and slow ones.
const PACE_MARGIN: f64 = 0.1;

#[derive(Default)]
struct Engine {
    clock: Clock,
    /// The usual gap at each end of each chain.
    edges: Vec<Nanos>,
    streams: usize,
    /// The index of the latest stream.
    latest: usize,
}

/// Returns which of `count` engines ran each chain, counted from 0, or `None` if one engine ran them all.
pub fn assign(chains: &[Chain], count: usize, scale: Scale) -> Option<Vec<usize>> {
    let mut engines = Vec::<Engine>::new();
    let mut owners = vec![None; chains.len()];
    for (chain, owner) in chains.iter().zip(&mut owners).filter(|(it, _)| has_clock(it)) {
        let free = free_engines(&engines, chain, scale);
        let best = free.into_iter().min_by_key(|nth| engines[*nth].rank(chain, count));
        let is_unlike = best.is_none_or(|nth| engines[nth].mismatch(chain) > 0);
        let is_linked = best.is_some_and(|nth| engines[nth].fit(chain, scale).is_some());
        *owner = best;
        if is_unlike && !is_linked && engines.len() < count {
            *owner = Some(engines.len());
            engines.push(Engine::default());
        }
        if let Some(nth) = *owner {
            engines[nth].add(chain);
        }
    }
    // What is left is too short or too noisy to have a say, and goes where it fits best.
    let nearest = |chain: &Chain| {
        let distance = |nth: &usize| match engines[*nth].fit(chain, scale) {
            Some(fit) => fit.error(),
            None => scale.tolerance,
        };
        (0..engines.len()).min_by_key(distance)
    };
    let owners = chains.iter().zip(owners).map(|(chain, owner)| owner.or_else(|| nearest(chain)));
    owners.collect::<Option<_>>().filter(|_| engines.len() > 1)
}

/// Returns how many engines the chains need, if each takes the first engine that is free.
pub fn count(chains: &[Chain], scale: Scale) -> Option<usize> {
    let mut engines = Vec::<Engine>::new();
    for chain in chains.iter().filter(|it| has_clock(it)) {
        let nth = free_engines(&engines, chain, scale).first().copied().unwrap_or(engines.len());
        if nth == engines.len() && nth < MAX_ENGINES {
            engines.push(Engine::default());
        }
        engines.get_mut(nth)?.add(chain);
    }
    let streams: usize = engines.iter().map(|engine| engine.streams).sum();
    let least = (MIN_STREAM_SHARE * streams as f64).max(2.0);
    Some(engines.iter().filter(|engine| engine.streams as f64 >= least).count())
}

fn has_clock(chain: &Chain) -> bool {
    chain.clock.ticks.len() >= MIN_PAIRS
}

/// Returns the engine whose clock the chain shares or, if there is none, all that are idle during it.
/// Failing that, it returns those that the chain nearly fits, so that noise alone adds no engine.
fn free_engines(engines: &[Engine], chain: &Chain, scale: Scale) -> Vec<usize> {
    let fits = Vec::from_iter(engines.iter().map(|engine| engine.fit(chain, scale)).enumerate());
    let errors = fits.iter().filter_map(|(nth, fit)| {
        // One tick agrees by chance so often that the pace must agree too.
        let fit = fit.filter(|fit| fit.pairs > 1 || engines[*nth].mismatch(chain) <= 1)?;
        Some((fit.error(), *nth))
    });
    let twin = errors.min().filter(|(error, _)| *error <= scale.tolerance.times(TWIN_TOLERANCES));
    if let Some((_, twin)) = twin {
        return vec![twin];
    }
    let drifts = Vec::from_iter(engines.iter().map(|engine| {
        let mut drift = Drift::default();
        drift.add_without_holes(&chain.clock, &engine.clock, 1);
        drift
    }));
    let brief = MIN_PAIRS.max(chain.clock.ticks.len() / BRIEF_DIVISOR);
    let near = usual_gap(&chain.clock.ticks).unwrap_or_default().times(NEAR);
    let is_near = |nth: usize| fits[nth].1.is_some_and(|it| it.pairs < brief && it.error() <= near);
    let choices: [&dyn Fn(usize) -> bool; 3] =
        [&|nth| drifts[nth].is_in_step(), &|nth| fits[nth].1.is_none(), &|nth| {
            is_near(nth) || drifts[nth].may_be_in_step()
        }];
    let engines_of = |is_free: &dyn Fn(usize) -> bool| {
        Vec::from_iter((0..engines.len()).filter(|nth| is_free(*nth)))
    };
    choices.into_iter().map(engines_of).find(|free| !free.is_empty()).unwrap_or_default()
}

/// Returns the usual gap at the start and at the end of a chain.
fn edges(chain: &Chain) -> impl Iterator<Item = Nanos> {
    let ticks = &chain.clock.ticks;
    let ends = [ticks.chunks(EDGE_TICKS).next(), ticks.rchunks(EDGE_TICKS).next()];
    ends.into_iter().flatten().filter_map(usual_gap)
}

impl Engine {
    fn add(&mut self, chain: &Chain) {
        self.clock.absorb(&chain.clock);
        self.edges.extend(edges(chain));
        self.streams += chain.streams.len();
        self.latest = chain.streams.last().copied().unwrap_or_default();
    }

    fn fit(&self, chain: &Chain, scale: Scale) -> Option<Fit> {
        self.clock.fit(&chain.clock, scale.step)
    }

    /// Returns by how many margins the chain's pace differs from the engine's.
    fn mismatch(&self, chain: &Chain) -> u32 {
        let own = median(self.edges.iter().rev().take(REMEMBERED_EDGES).copied());
        let ratios = edges(chain).map(|gap| gap.share_of(own.unwrap_or(gap)).ln().abs());
        (ratios.fold(f64::INFINITY, f64::min) / PACE_MARGIN) as u32
    }

    /// Orders the idle engines for a chain: by pace, then by whose turn it is in a round robin over `count`
    /// engines, and then by who has been idle longest.
    fn rank(&self, chain: &Chain, count: usize) -> (u32, bool, Nanos) {
        let is_its_turn = chain.streams.first().is_some_and(|it| it % count == self.latest % count);
        (self.mismatch(chain), !is_its_turn, self.clock.last())
    }
}
