//! The mock's timing model of a batching engine. The `scheduler` decides which streams get a token in
//! each step, and the `writers` decide when those tokens leave and in which events. The caller passes the
//! time in, so tests can run the engine on virtual time.

mod scheduler;
#[cfg(test)]
mod tests;
mod writers;

use std::hash::Hash;

use serde::Serialize;

use self::scheduler::Scheduler;
use self::writers::Writers;
use super::metrics_page::Metrics;
use crate::record::{Instant, Nanos, Tokens, WallTime};

/// The engine's costs and limits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stepping {
    /// The fixed time of a step.
    pub step: Nanos,
    /// What each running stream adds to a step.
    pub per_stream: Nanos,
    /// What each prefilled token adds to a step.
    pub per_prompt_token: Nanos,
    /// What each token in the KV cache adds to a step.
    pub per_context_token: Nanos,
    /// The largest share by which a step is longer or shorter at random.
    pub wander: f64,
    /// The most prompt tokens in a step. A longer prompt is prefilled in chunks.
    pub batch_tokens: Option<Tokens>,
    /// The most streams that run at once.
    pub slots: Option<usize>,
    /// The size of the KV cache. When it is full, the newest stream is preempted and computed again later.
    pub kv_tokens: Option<Tokens>,
    /// A worker of its own prefills the prompts one after another, and gives each its first token.
    pub separate_prefill: bool,
    /// The engine stops for `pause` once in every `pause_every`.
    pub pause: Nanos,
    pub pause_every: Nanos,
    /// The tokens in an event. A stream's first and last tokens are sent at once. Zero counts as one.
    pub stream_interval: Tokens,
    /// The number of writers among which the streams are dealt out. Zero counts as one.
    pub writers: usize,
    /// The time that a writer takes for one event.
    pub per_write: Nanos,
    /// A writer that is behind sends all of a stream's waiting tokens in one event.
    pub merges_tokens: bool,
}

/// The lengths of a request.
#[derive(Clone, Copy, Debug, Default)]
pub struct Job {
    pub input: Tokens,
    /// The part of the input that needs no prefill.
    pub cached: Tokens,
    pub output: Tokens,
}

/// The ground truth of one step, which is one line of `--step-log`.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct StepTruth {
    /// When the step ended. The engine reads no clock, so its caller fills this in.
    pub unix_ns: WallTime,
    pub tokens: usize,
    pub first_tokens: usize,
    pub prefill_tokens: Tokens,
    pub pause_ns: Nanos,
    /// The streams that were preempted as the step began.
    pub preempted: usize,
    pub replica: usize,
}

/// Tokens of one stream that are sent together.
#[derive(Clone, Copy, Debug)]
pub struct Event<Id> {
    pub id: Id,
    /// When the event may be written.
    pub at: Instant,
    pub tokens: Tokens,
    pub is_last: bool,
}

/// What the engine did in one call of [`Engine::advance`].
pub struct Progress<Id> {
    /// The step that ended, or `None` if only the prefill worker finished a prompt.
    pub step: Option<StepTruth>,
    /// The streams that were preempted as that step began.
    #[cfg_attr(not(test), expect(dead_code, reason = "only tests ask which streams they were"))]
    pub preempted: Vec<Id>,
    pub events: Vec<Event<Id>>,
}

/// A token that the scheduler has generated, on its way to the writers.
struct Generated<Id> {
    id: Id,
    is_first: bool,
    is_last: bool,
}

pub struct Engine<Id> {
    scheduler: Scheduler<Id>,
    writers: Writers<Id>,
    replica: usize,
}

impl<Id: Copy + Eq + Hash> Engine<Id> {
    #[cfg(test)]
    pub fn new(config: Stepping) -> Self {
        Self::replica(config, 0, 0)
    }

    /// Makes one of several engines. Each wanders in its own way, even with the same `seed`.
    pub fn replica(config: Stepping, replica: usize, seed: u64) -> Self {
        let scheduler = Scheduler::new(config, seed.wrapping_add(replica as u64));
        Self { scheduler, writers: Writers::new(config), replica }
    }

    pub fn submit(&mut self, id: Id, job: Job, now: Instant) {
        self.scheduler.submit(id, job, now);
    }

    pub fn abort(&mut self, id: Id) {
        self.scheduler.abort(id);
        self.writers.abort(id);
    }

    /// Returns when the engine next has tokens, or `Instant::NEVER` if it is idle.
    pub fn due(&self) -> Instant {
        self.scheduler.due()
    }

    pub fn metrics(&self) -> Metrics {
        self.scheduler.metrics()
    }

    /// Ends the work that is due, if there is any, and begins the next.
    pub fn advance(&mut self, now: Instant) -> Option<Progress<Id>> {
        let output = self.scheduler.advance(now)?;
        let events = self.writers.write(&output.tokens, now, self.scheduler.due());
        let (replica, preempted) = (self.replica, output.preempted);
        let step = output.step.map(|step| StepTruth { replica, ..step });
        Some(Progress { step, preempted, events })
    }
}
