//! The mock's model of a busy server: slots taken first come first served, a cost for each input
//! token, and a prefix cache. A request books its slot on arrival and keeps it even if its client
//! leaves, so every time follows from the arrivals alone.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};

use super::Options;
use super::request::Generation;
use crate::record::{Instant, Nanos, Tokens, digest};

const BLOCK_TOKENS: usize = 16;
/// A fuller cache is emptied.
const MAX_BLOCKS: usize = 1 << 22;

/// Ordered by its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Booking {
    pub end: Instant,
    pub arrived: Instant,
    start: Instant,
    pub first_token: Instant,
    /// Absent without a cache.
    pub cached: Option<Tokens>,
    input: Tokens,
    output: Tokens,
}

#[derive(Default)]
pub struct Batcher {
    slots_free_at: BinaryHeap<Reverse<Instant>>,
    blocks: HashSet<u64>,
    unfinished: BinaryHeap<Reverse<Booking>>,
    finished: Totals,
}

#[derive(Default)]
struct Totals {
    requests: u64,
    input: Tokens,
    cached: Tokens,
    output: Tokens,
    queue: Nanos,
    ttft: Nanos,
    e2el: Nanos,
}

impl Batcher {
    pub fn book(&mut self, asked: &Generation, arrived: Instant, options: &Options) -> Booking {
        self.retire(arrived);
        let is_full = options.slots.is_some_and(|slots| self.slots_free_at.len() >= slots);
        let freed = is_full.then(|| self.slots_free_at.pop()).flatten();
        let start = freed.map_or(arrived, |Reverse(at)| at.max(arrived));
        let cached = options.prefix_cache.then(|| self.cache(&asked.text).min(asked.input));
        let prefill = options
            .prefill_per_token
            .0
            .saturating_mul((asked.input - cached.unwrap_or_default()).0);
        let first_token = start + options.ttft + Nanos(prefill);
        let end = first_token + Nanos(options.itl.0.saturating_mul(asked.output.0 - 1));
        self.slots_free_at.extend(options.slots.map(|_| Reverse(end)));
        let booking = Booking {
            end,
            arrived,
            start,
            first_token,
            cached,
            input: asked.input,
            output: asked.output,
        };
        self.unfinished.push(Reverse(booking));
        booking
    }

    /// A page of Prometheus metrics, under vLLM's names.
    pub fn metrics(&mut self, now: Instant) -> String {
        self.retire(now);
        let waiting = self.unfinished.iter().filter(|booking| booking.0.start > now).count();
        let Totals { requests, input, cached, output, queue, ttft, e2el } = self.finished;
        let counts = [
            ("num_requests_waiting", waiting as u64),
            ("num_requests_running", (self.unfinished.len() - waiting) as u64),
            ("prompt_tokens_total", input.0),
            ("generation_tokens_total", output.0),
            ("prefix_cache_queries_total", input.0),
            ("prefix_cache_hits_total", cached.0),
        ];
        let spans = [
            ("request_queue_time", queue),
            ("time_to_first_token", ttft),
            ("e2e_request_latency", e2el),
        ];
        let spans = spans.map(|(name, sum)| {
            format!(
                "vllm:{name}_seconds_sum {}\nvllm:{name}_seconds_count {requests}\n",
                sum.as_secs_f64()
            )
        });
        counts.map(|(name, count)| format!("vllm:{name} {count}\n")).concat() + &spans.concat()
    }

    fn retire(&mut self, now: Instant) {
        while let Some(&Reverse(booking)) =
            self.unfinished.peek().filter(|first| first.0.end <= now)
        {
            self.unfinished.pop();
            let totals = &mut self.finished;
            totals.requests += 1;
            totals.input += booking.input;
            totals.cached += booking.cached.unwrap_or_default();
            totals.output += booking.output;
            totals.queue += booking.start - booking.arrived;
            totals.ttft += booking.first_token - booking.arrived;
            totals.e2el += booking.end - booking.arrived;
        }
    }

    /// Stores the text's whole blocks, and says how many of its tokens were there already.
    fn cache(&mut self, text: &str) -> Tokens {
        if self.blocks.len() > MAX_BLOCKS {
            self.blocks.clear();
        }
        let (mut so_far, mut hits) = (0_u64, 0);
        for (word, count) in text.split_inclusive(' ').zip(1..) {
            so_far = digest((so_far, word));
            if count % BLOCK_TOKENS == 0 && !self.blocks.insert(so_far) {
                hits = count;
            }
        }
        Tokens::of(hits)
    }
}
