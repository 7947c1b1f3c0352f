//! Tells the engines behind one address apart, and compares replicas with each other.
//!
//! Streams of one engine get their tokens in the same steps, so they share a `clock`. `chains` links the
//! streams that do, for as long as their engine stays busy. `engines` joins the chains across idle times,
//! and `independence` checks, with `drift` and `grid`, that they are not groups of one engine's streams.
//! `overlap` checks that noise has not made more engines than there are.
//!
//! `imbalance` names the replicas that hold their requests up, and `speed` compares them under like work.

mod chains;
mod clock;
mod drift;
mod engines;
mod grid;
mod imbalance;
mod independence;
mod overlap;
mod speed;
#[cfg(test)]
mod tests;

use self::chains::Scale;
pub use self::imbalance::{Imbalance, ImbalanceKind, imbalances};
pub use self::overlap::{Arrivals, Closeness};
use super::Stream;
use super::steps::{Candidates, common_clock};
use crate::analysis::stats::median;

/// Noise may add this many engines to the first count, so that many lower counts are tried too.
const MAX_FALSE_ENGINES: usize = 3;
/// Replies with fewer events than this overlap so briefly that noise often adds an engine. They are split
/// only in two, and only if the streams of each half then keep in step.
const SHORT_REPLY: usize = 20;

/// Returns the indexes of each engine's streams in ascending order, or `None` if there is one engine or
/// the engines cannot be told apart. `streams` must be in the order of their starts.
pub fn split(streams: &[Stream]) -> Option<Vec<Vec<usize>>> {
    let scale = Scale::of(streams)?;
    let chains = chains::link(streams, scale)?;
    let are_short = median(streams.iter().map(|stream| stream.bursts.len()))? < SHORT_REPLY;
    let most = engines::count(&chains, scale)?.min(if are_short { 2 } else { usize::MAX });
    let is_mixed = |engine: &Vec<usize>| {
        let own = Vec::from_iter(engine.iter().map(|nth| streams[*nth].clone()));
        common_clock::has_streams_out_of_step(&Candidates::of(&own, scale.step, |_| false))
    };
    (2..=most).rev().take(1 + MAX_FALSE_ENGINES).find_map(|count| {
        let owners = engines::assign(&chains, count, scale)?;
        let mut engines = vec![Vec::new(); owners.iter().max()? + 1];
        for (chain, owner) in chains.iter().zip(&owners) {
            engines[*owner].extend(&chain.streams);
        }
        engines.iter_mut().for_each(|streams| streams.sort_unstable());
        engines.sort_unstable();
        let is_sound = overlap::are_distinct(streams, &engines)
            && !(are_short && engines.iter().any(is_mixed))
            && independence::holds(streams, &chains, &owners, scale);
        is_sound.then_some(engines)
    })
}

/// Returns at most `most` of the items, spread evenly over all of them.
fn thinned<T>(items: &[T], most: usize) -> impl Iterator<Item = &T> {
    items.iter().step_by(items.len().div_ceil(most).max(1))
}
