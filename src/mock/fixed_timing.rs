//! The mock's timing model without steps: slots that are taken in order of arrival, a cost for each input
//! token, and a prefix cache. A request reserves its slot on arrival and keeps it even if its client
//! leaves, so all times follow from the arrivals alone.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};

use super::Options;
use super::metrics_page::{Metrics, Totals};
use super::request::Generation;
use crate::record::{Instant, Nanos, Tokens, digest};

/// The prefix cache stores prompts in blocks of this many tokens.
const BLOCK_TOKENS: usize = 16;
/// The cache is emptied when it holds more blocks than this.
const MAX_BLOCKS: usize = 1 << 22;

/// When one request arrives, gets its slot and is served. Timings sort by their ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timing {
    pub end: Instant,
    pub arrived: Instant,
    start: Instant,
    pub first_token: Instant,
    /// The input tokens that were found in the prefix cache, or `None` if there is no cache.
    pub cached: Option<Tokens>,
    input: Tokens,
    output: Tokens,
}

#[derive(Default)]
pub struct Scheduler {
    slots_free_at: BinaryHeap<Reverse<Instant>>,
    /// The prefix cache: for each stored block, the hash of its prompt up to the end of the block.
    blocks: HashSet<u64>,
    unfinished: BinaryHeap<Reverse<Timing>>,
    finished: Totals,
}

impl Scheduler {
    /// Reserves a slot for a request, and works out when its tokens are due.
    pub fn schedule(&mut self, asked: &Generation, arrived: Instant, options: &Options) -> Timing {
        self.retire(arrived);
        let is_full = options.slots.is_some_and(|slots| self.slots_free_at.len() >= slots);
        let freed = is_full.then(|| self.slots_free_at.pop()).flatten();
        let start = freed.map_or(arrived, |Reverse(at)| at.max(arrived));
        let cached = options.prefix_cache.then(|| self.cache(&asked.text).min(asked.input));
        let computed = asked.input - cached.unwrap_or_default();
        let prefill = options.prefill_per_token.0.saturating_mul(computed.0);
        let first_token = start + options.ttft + Nanos(prefill);
        let end = first_token + Nanos(options.itl.0.saturating_mul(asked.output.0 - 1));
        self.slots_free_at.extend(options.slots.map(|_| Reverse(end)));
        let Generation { input, output, .. } = *asked;
        let timing = Timing { end, arrived, start, first_token, cached, input, output };
        self.unfinished.push(Reverse(timing));
        timing
    }

    /// Returns a page of Prometheus metrics, under vLLM's names.
    pub fn metrics(&mut self, now: Instant) -> String {
        self.retire(now);
        let waiting = self.unfinished.iter().filter(|timing| timing.0.start > now).count();
        let running = self.unfinished.len() - waiting;
        Metrics { waiting, running, kv_usage: None, totals: self.finished }.lines("")
    }

    /// Moves the requests that have ended by `now` into the totals.
    fn retire(&mut self, now: Instant) {
        while let Some(&Reverse(timing)) = self.unfinished.peek().filter(|first| first.0.end <= now)
        {
            self.unfinished.pop();
            let totals = &mut self.finished;
            totals.requests += 1;
            totals.first_tokens += 1;
            totals.input += timing.input;
            totals.cached += timing.cached.unwrap_or_default();
            totals.output += timing.output;
            totals.queue += timing.start - timing.arrived;
            totals.ttft += timing.first_token - timing.arrived;
            totals.e2el += timing.end - timing.arrived;
        }
    }

    /// Stores the text's whole blocks, and returns how many of its tokens were cached already.
    fn cache(&mut self, text: &str) -> Tokens {
        if self.blocks.len() > MAX_BLOCKS {
            self.blocks.clear();
        }
        let (mut prefix_hash, mut hits) = (0_u64, 0);
        for (word, count) in text.split_inclusive(' ').zip(1..) {
            prefix_hash = digest((prefix_hash, word));
            if count % BLOCK_TOKENS == 0 && !self.blocks.insert(prefix_hash) {
                hits = count;
            }
        }
        Tokens::of(hits)
    }
}
