//! Tells the engines behind one address apart, and compares replicas with each other.
//!
//! Streams of one engine get their tokens in the same steps, so they share a `clock`. `chains` links the
//! streams that do, for as long as their engine stays busy. `engines` joins the chains across idle times,
//! and `independence` checks, with `drift` and `grid`, that they are not groups of one engine's streams.
//!
//! `imbalance` names the replicas that hold their requests up, and `speed` compares them under like work.

mod chains;
mod clock;
mod drift;
mod engines;
mod grid;
mod imbalance;
mod independence;
mod speed;
#[cfg(test)]
mod tests;

use self::chains::Scale;
pub use self::imbalance::{Imbalance, ImbalanceKind, imbalances};
use super::Stream;

/// Returns the indexes of each engine's streams in ascending order, or `None` if there is one engine or
/// the engines cannot be told apart. `streams` must be in the order of their starts.
pub fn split(streams: &[Stream]) -> Option<Vec<Vec<usize>>> {
    let scale = Scale::of(streams)?;
    let chains = chains::link(streams, scale)?;
    let owners = engines::assign(&chains, scale)?;
    if !independence::holds(streams, &chains, &owners, scale) {
        return None;
    }
    let mut engines = vec![Vec::new(); owners.iter().max()? + 1];
    for (chain, owner) in chains.iter().zip(owners) {
        engines[owner].extend(&chain.streams);
    }
    engines.iter_mut().for_each(|streams| streams.sort_unstable());
    engines.sort_unstable();
    Some(engines)
}

/// Returns at most `most` of the items, spread evenly over all of them.
fn thinned<T>(items: &[T], most: usize) -> impl Iterator<Item = &T> {
    items.iter().step_by(items.len().div_ceil(most).max(1))
}
