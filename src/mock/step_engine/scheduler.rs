//! Decides what each step does. A step gives every running stream one token, and takes longer for each
//! stream, each prompt token and each token of context in it.

use std::collections::VecDeque;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::{Generated, Job, StepTruth, Stepping};
use crate::mock::metrics_page::{Metrics, Totals};
use crate::record::{Instant, Nanos, Tokens};

/// A request inside the engine.
struct Sequence<Id> {
    id: Id,
    job: Job,
    arrived: Instant,
    /// When work on the request first began.
    started: Option<Instant>,
    /// The tokens to compute before the next one can be generated.
    to_prefill: Tokens,
    generated: Tokens,
}

impl<Id: Copy> Sequence<Id> {
    fn context(&self) -> Tokens {
        self.job.input + self.generated
    }

    /// Returns the room that the sequence needs in the KV cache, with its next token.
    fn kv_needed(&self) -> Tokens {
        self.context() + Tokens(1)
    }

    fn is_finished(&self) -> bool {
        self.generated >= self.job.output.max(Tokens(1))
    }

    fn generate(&mut self, now: Instant, totals: &mut Totals) -> Generated<Id> {
        let is_first = self.generated == Tokens::ZERO;
        self.generated += Tokens(1);
        totals.output += Tokens(1);
        if is_first {
            totals.input += self.job.input;
            totals.cached += self.job.cached;
            totals.first_tokens += 1;
            totals.ttft += now - self.arrived;
        }
        if self.is_finished() {
            totals.requests += 1;
            totals.queue += self.started.unwrap_or(now) - self.arrived;
            totals.e2el += now - self.arrived;
        }
        Generated { id: self.id, is_first, is_last: self.is_finished() }
    }
}

/// The step under way.
struct Step<Id> {
    truth: StepTruth,
    preempted: Vec<Id>,
    end: Instant,
}

/// The work that has just ended.
pub struct Output<Id> {
    pub step: Option<StepTruth>,
    pub preempted: Vec<Id>,
    pub(super) tokens: Vec<Generated<Id>>,
}

pub struct Scheduler<Id> {
    config: Stepping,
    /// The requests that wait for the prefill worker, if there is one.
    prompts: VecDeque<Sequence<Id>>,
    /// The request that the prefill worker has in hand, and when it will be done.
    prefilling: Option<(Sequence<Id>, Instant)>,
    waiting: VecDeque<Sequence<Id>>,
    /// The streams in the batch, in the order in which they were admitted.
    running: Vec<Sequence<Id>>,
    step: Option<Step<Id>>,
    next_pause: Option<Instant>,
    rng: Xoshiro256PlusPlus,
    totals: Totals,
}

impl<Id: Copy + PartialEq> Scheduler<Id> {
    pub fn new(config: Stepping, seed: u64) -> Self {
        let (prompts, prefilling, waiting, running, step, next_pause, totals) = Default::default();
        let rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        Self { config, prompts, prefilling, waiting, running, step, next_pause, rng, totals }
    }

    pub fn submit(&mut self, id: Id, job: Job, now: Instant) {
        let (to_prefill, generated) = (job.input - job.cached, Tokens::ZERO);
        let queue =
            if self.config.separate_prefill { &mut self.prompts } else { &mut self.waiting };
        queue.push_back(Sequence { id, job, arrived: now, started: None, to_prefill, generated });
        self.begin_work(now);
    }

    pub fn abort(&mut self, id: Id) {
        self.prompts.retain(|it| it.id != id);
        self.waiting.retain(|it| it.id != id);
        self.running.retain(|it| it.id != id);
        // The prefill worker stays busy with an aborted prompt, and then has nothing to give.
        if let Some((sequence, _)) = self.prefilling.as_mut().filter(|(it, _)| it.id == id) {
            sequence.generated = sequence.job.output.max(Tokens(1));
        }
    }

    /// Returns when the step or the prefill worker's prompt ends, or `Instant::NEVER` if both are idle.
    pub fn due(&self) -> Instant {
        let step_end = self.step.as_ref().map_or(Instant::NEVER, |step| step.end);
        self.prefilling.as_ref().map_or(step_end, |(_, end)| step_end.min(*end))
    }

    pub fn metrics(&self) -> Metrics {
        let held = self.running.iter().map(Sequence::context).sum::<Tokens>();
        Metrics {
            waiting: self.prompts.len() + self.waiting.len(),
            running: self.running.len() + self.prefilling.iter().len(),
            kv_usage: self.config.kv_tokens.map(|size| (held.as_f64() / size.as_f64()).min(1.0)),
            totals: self.totals,
        }
    }

    /// Ends the work that is due, if there is any, and begins the next.
    pub fn advance(&mut self, now: Instant) -> Option<Output<Id>> {
        if self.due() > now || self.due() == Instant::NEVER {
            return None;
        }
        let mut output = Output { step: None, preempted: Vec::new(), tokens: Vec::new() };
        if let Some(Step { truth, preempted, .. }) = self.step.take_if(|step| step.end <= now) {
            let ready = self.running.iter_mut().filter(|it| it.to_prefill == Tokens::ZERO);
            let tokens = Vec::from_iter(ready.map(|it| it.generate(now, &mut self.totals)));
            self.running.retain(|it| !it.is_finished());
            let first_tokens = tokens.iter().filter(|token| token.is_first).count();
            let step = Some(StepTruth { tokens: tokens.len(), first_tokens, ..truth });
            output = Output { step, preempted, tokens };
        }
        let prefilled = self.prefilling.take_if(|(_, end)| *end <= now);
        if let Some((mut sequence, _)) = prefilled.filter(|(it, _)| !it.is_finished()) {
            output.tokens.push(sequence.generate(now, &mut self.totals));
            self.waiting.extend(Some(sequence).filter(|it| !it.is_finished()));
        }
        self.begin_work(now);
        Some(output)
    }

    fn begin_work(&mut self, now: Instant) {
        if self.prefilling.is_none()
            && let Some(mut sequence) = self.prompts.pop_front()
        {
            let tokens = std::mem::take(&mut sequence.to_prefill);
            let work = self.config.step + self.config.per_prompt_token.times(tokens.as_f64());
            sequence.started = Some(now);
            self.prefilling = Some((sequence, now + work));
        }
        if self.step.is_none() {
            self.step = self.begin_step(now);
        }
    }

    fn begin_step(&mut self, now: Instant) -> Option<Step<Id>> {
        let (config, preempted) = (self.config, self.fill_batch(now));
        if self.running.is_empty() {
            return None;
        }
        let mut truth = StepTruth { preempted: preempted.len(), ..StepTruth::default() };
        for sequence in &mut self.running {
            let left =
                config.batch_tokens.map_or(sequence.to_prefill, |most| most - truth.prefill_tokens);
            let taken = sequence.to_prefill.min(left);
            sequence.to_prefill = sequence.to_prefill - taken;
            truth.prefill_tokens += taken;
        }
        if now >= *self.next_pause.get_or_insert(now + config.pause_every) {
            (truth.pause_ns, self.next_pause) = (config.pause, Some(now + config.pause_every));
        }
        let end = now + truth.pause_ns + self.step_time(truth.prefill_tokens);
        Some(Step { truth, preempted, end })
    }

    /// Preempts the newest streams until the rest fit in the KV cache, and then admits the requests that
    /// have a slot and room. Returns the preempted streams. A stream that is larger than the whole cache
    /// runs alone, so that every request ends.
    fn fill_batch(&mut self, now: Instant) -> Vec<Id> {
        let size = self.config.kv_tokens.unwrap_or(Tokens(u64::MAX));
        let mut needed = self.running.iter().map(Sequence::kv_needed).sum::<Tokens>();
        let mut preempted = Vec::new();
        while needed > size
            && self.running.len() > 1
            && let Some(newest) = self.running.pop()
        {
            needed = needed - newest.kv_needed();
            preempted.push(newest.id);
            self.totals.preemptions += 1;
            self.waiting.push_front(Sequence { to_prefill: newest.context(), ..newest });
        }
        while self.config.slots.is_none_or(|slots| self.running.len() < slots)
            && let Some(mut next) = self
                .waiting
                .pop_front_if(|next| self.running.is_empty() || needed + next.kv_needed() <= size)
        {
            needed += next.kv_needed();
            next.started.get_or_insert(now);
            self.running.push(next);
        }
        preempted
    }

    fn step_time(&mut self, prefill: Tokens) -> Nanos {
        let config = self.config;
        let context = self.running.iter().map(|it| it.context() - it.to_prefill).sum::<Tokens>();
        let time = config.step
            + config.per_stream.times(self.running.len() as f64)
            + config.per_prompt_token.times(prefill.as_f64())
            + config.per_context_token.times(context.as_f64());
        time.times(1.0 + config.wander * self.rng.random_range(-1.0..1.0))
    }
}
