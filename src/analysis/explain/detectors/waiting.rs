//! Decides what requests waited for before their first token: a slot, room in the KV cache, or a prefill
//! worker. The advice for one of these does harm under another, so at most one gets each wait.

use super::admission::{self, Limit};
use super::preemption::Stalls;
use super::prefill_worker::PrefillWorker;
use super::queue::{self, Queue};
use super::server_view::{Check, ServerView};
use crate::analysis::explain::steps::{PrefillCost, Steps};
use crate::analysis::explain::{Cause, Stream};
use crate::record::Nanos;

#[derive(Default)]
pub struct Waits {
    pub queue: Option<Queue>,
    /// For each stream, its wait for room in the cache. It is empty if none waited.
    pub for_room: Vec<Nanos>,
    pub worker: Option<PrefillWorker>,
}

pub fn with_steps(
    streams: &[Stream],
    steps: &Steps,
    stalls: &Stalls,
    cost: &PrefillCost,
    worker: Option<PrefillWorker>,
) -> Waits {
    let own = |stream: &Stream| cost.of_prompt(stream);
    let by_ends = queue::detect(streams, own).filter(|it| !it.is_caused_by_prefill(streams, steps));
    let worker = worker.filter(|worker| worker.is_apart_from(streams, steps));
    if worker.as_ref().is_some_and(|worker| worker.sends_first_tokens) && !stalls.are_preemptions {
        return Waits { worker, ..Waits::default() };
    }
    match admission::detect(streams, steps, stalls, own) {
        Some(found) if found.limit == Limit::Cache => {
            // A server can be short of both, if slots explain much that the cache does not.
            let is_apart =
                |queue: &Queue| queue.is_sharp && total(&found.waits) < total(&queue.waits) / 2;
            Waits { queue: by_ends.filter(is_apart), for_room: found.waits, worker: None }
        }
        Some(found) => {
            let by_steps = Queue::sharp(steps.largest_batch as usize, found.waits);
            // The steps miss the slots of prompts that are being prefilled in chunks.
            let by_ends =
                by_ends.filter(|it| total(&it.waits) > total(&by_steps.waits).times(1.25));
            Waits { queue: by_ends.or(Some(by_steps)), ..Waits::default() }
        }
        None => slots_or_worker(by_ends, worker),
    }
}

pub fn without_steps(
    streams: &[Stream],
    stalls: &Stalls,
    cost: &PrefillCost,
    worker: Option<PrefillWorker>,
) -> Waits {
    let own = |it: &Stream| if cost.is_upper_bound { Nanos::ZERO } else { cost.of_prompt(it) };
    let found = slots_or_worker(queue::detect(streams, own), worker);
    if stalls.are_preemptions { found.all_for_room() } else { found }
}

fn slots_or_worker(queue: Option<Queue>, worker: Option<PrefillWorker>) -> Waits {
    match worker.filter(|_| !queue.as_ref().is_some_and(|queue| queue.is_sharp)) {
        Some(worker) => Waits { worker: Some(worker), ..Waits::default() },
        None => Waits { queue, ..Waits::default() },
    }
}

fn total(waits: &[Nanos]) -> Nanos {
    waits.iter().copied().sum()
}

impl Waits {
    /// Takes the waits for a slot to be waits for room in the cache.
    fn all_for_room(mut self) -> Self {
        if let Some(queue) = self.queue.take() {
            self.for_room = queue.waits;
        }
        self
    }

    /// Corrects the waits by the server's own metrics, and adds the causes that they rule out.
    pub fn checked_by(mut self, server: ServerView, overruled: &mut Vec<Cause>) -> Self {
        let has_preempted = server.preemptions.is_some_and(|count| count > 0);
        if server.has_cache_room && !has_preempted && total(&self.for_room) > Nanos::ZERO {
            self.for_room.clear();
            overruled.push(Cause::Preemption);
        }
        let Some(queue) = &mut self.queue else { return self };
        if server.is_cache_full || (has_preempted && !queue.is_sharp) {
            overruled.push(Cause::Queue);
            return self.all_for_room();
        }
        match Check::of(server.queued.map(Nanos::as_secs_f64), total(&queue.waits).as_secs_f64()) {
            Check::Confirmed => queue.is_counted = true,
            Check::Open => {}
            Check::Overruled => {
                self.queue = None;
                overruled.push(Cause::Queue);
            }
        }
        self
    }
}
