//! Finds how much of each prompt its server has already received, and so could serve from its
//! prefix cache.
//!
//! Each server has a cache of its own, and keeps each LoRA adapter's entries apart. A dataset does
//! not know where its samples will go, so it only says how their prompts are to be compared.

use std::collections::{HashMap, HashSet};

use super::Sample;
use super::datasets::{self, SentBlocks};
use super::sessions::IdealCache;
use super::synthetic::HashList;
use crate::record::{PrefixUse, Tokens};

/// How a sample's prompt may repeat an earlier one.
#[derive(Clone, Debug)]
pub enum Reuse {
    /// The prompt shares nothing, or the dataset has already counted what it repeats.
    Settled,
    /// The prompt begins with the dataset's fixed prefix of this number.
    Prefix(u64),
    /// The prompt begins with `length` tokens, in blocks of `block` tokens that `hashes` identify.
    Blocks { hashes: HashList, length: Tokens, block: Tokens },
    /// The sample's messages are compared with those of all earlier samples.
    Messages,
    /// Like `Messages`, but all earlier samples are forgotten first, which keeps memory bounded.
    MessagesAfresh,
}

/// Identifies the prefix cache that a request will meet.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Destination {
    pub class: u8,
    /// The server's index.
    pub target: u8,
    /// The digest of the model's or the adapter's name.
    pub model: u64,
}

/// A model of each destination's prefix cache, with unlimited capacity. It must be given a run's
/// samples in order.
#[derive(Default)]
pub struct Caches(HashMap<Destination, Cache>);

#[derive(Default)]
struct Cache {
    prefixes: HashSet<u64>,
    blocks: SentBlocks,
    messages: IdealCache,
}

impl Caches {
    /// Records in `sample` how many of its tokens the destination has seen, and adds its prompts to
    /// that cache.
    pub fn mark(&mut self, sample: &mut Sample, destination: Destination) {
        match std::mem::replace(&mut sample.reuse, Reuse::Settled) {
            Reuse::Settled => {}
            Reuse::Prefix(id) => {
                if let Some(prefix) = &mut sample.prefix
                    && self.of(destination).prefixes.insert(id)
                {
                    prefix.repeated = Tokens::ZERO;
                }
            }
            Reuse::Blocks { hashes, length, block } => {
                let repeated = self.of(destination).blocks.add(hashes, length, block);
                let tokens = sample.prefix.map_or(repeated, |it| it.tokens.max(repeated));
                sample.prefix = (tokens > Tokens::ZERO).then_some(PrefixUse { tokens, repeated });
            }
            Reuse::Messages => self.mark_messages(sample, destination),
            Reuse::MessagesAfresh => {
                self.0.retain(|other, _| other.class != destination.class);
                self.mark_messages(sample, destination);
            }
        }
    }

    fn mark_messages(&mut self, sample: &mut Sample, destination: Destination) {
        let cache = &mut self.of(destination).messages;
        if let Some(script) = &mut sample.script {
            **script = cache.marked(std::mem::take(&mut **script));
        } else {
            let repeated = datasets::repeated(cache, sample);
            sample.prefix = repeated.map(|tokens| PrefixUse { tokens, repeated: tokens });
        }
    }

    fn of(&mut self, destination: Destination) -> &mut Cache {
        self.0.entry(destination).or_default()
    }
}
