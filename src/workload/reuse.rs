//! Finds how much of each prompt its server has had before.
//!
//! Each server has a cache of its own, and keeps each adapter's entries apart. A dataset does not
//! know where its samples go, so it only says how their prompts are to be compared.

use std::collections::{HashMap, HashSet};

use super::Sample;
use super::datasets::{self, SentBlocks};
use super::sessions::IdealCache;
use super::synthetic::HashList;
use crate::record::{PrefixUse, Tokens};

/// How a sample's prompt may repeat an earlier one.
#[derive(Clone, Debug)]
pub enum Reuse {
    /// It shares nothing, or the dataset has already counted what it repeats.
    Settled,
    /// It opens with this one of the dataset's fixed prefixes.
    Prefix(u64),
    /// It opens with `length` tokens in blocks of `block`, which the hashes name.
    Blocks { hashes: HashList, length: Tokens, block: Tokens },
    /// Its messages are compared with those of all earlier samples.
    Messages,
    /// Its messages begin a new comparison. Earlier samples are forgotten, so memory stays bounded.
    MessagesAfresh,
}

/// Whose cache a request meets.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Destination {
    pub class: u8,
    pub target: u8,
    /// The digest of the model's or the adapter's name.
    pub model: u64,
}

/// What caches without bounds would hold. They must see a run's samples in order.
#[derive(Default)]
pub struct Caches(HashMap<Destination, Cache>);

#[derive(Default)]
struct Cache {
    prefixes: HashSet<u64>,
    blocks: SentBlocks,
    messages: IdealCache,
}

impl Caches {
    /// Sets what a sample repeats at its destination, and remembers its prompts.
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
