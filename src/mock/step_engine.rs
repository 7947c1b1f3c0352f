//! The mock's timing model of a batching engine. Each step gives every running stream one token, and takes
//! longer for each stream and each prompt token in it. The caller passes the time in, so tests can run
//! the engine on virtual time.

use std::collections::VecDeque;

use serde::Serialize;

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
    /// The most prompt tokens in a step. A longer prompt is prefilled in chunks.
    pub batch_tokens: Option<Tokens>,
    /// The most streams that run at once.
    pub slots: Option<usize>,
    /// The engine stops for `pause` once in every `pause_every`.
    pub pause: Nanos,
    pub pause_every: Nanos,
    /// The time to write one token. All streams share a single writer.
    pub per_write: Nanos,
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
}

/// A request inside the engine.
struct Sequence<Id> {
    id: Id,
    prompt_left: Tokens,
    output: Tokens,
    generated: Tokens,
}

pub struct Engine<Id> {
    config: Stepping,
    waiting: VecDeque<Sequence<Id>>,
    running: Vec<Sequence<Id>>,
    /// The step under way, and when it ends.
    current: Option<(StepTruth, Instant)>,
    next_pause: Option<Instant>,
    /// When the writer will have written all tokens so far.
    writer_free: Instant,
}

impl<Id: Copy + PartialEq> Engine<Id> {
    pub fn new(config: Stepping) -> Self {
        let (waiting, running, writer_free) = Default::default();
        Self { config, waiting, running, current: None, next_pause: None, writer_free }
    }

    pub fn submit(&mut self, id: Id, prompt: Tokens, output: Tokens, now: Instant) {
        let sequence = Sequence { id, prompt_left: prompt, output, generated: Tokens::ZERO };
        self.waiting.push_back(sequence);
        if self.current.is_none() {
            self.begin_step(now);
        }
    }

    pub fn abort(&mut self, id: Id) {
        self.waiting.retain(|it| it.id != id);
        self.running.retain(|it| it.id != id);
    }

    /// Returns when the current step ends, or `Instant::NEVER` if the engine is idle.
    pub fn step_end(&self) -> Instant {
        self.current.map_or(Instant::NEVER, |(_, end)| end)
    }

    /// Ends the current step if it is due, and begins the next. Returns what the step did and, for each
    /// token that it made, the stream and the time at which the token may be written.
    pub fn end_step(&mut self, now: Instant) -> Option<(StepTruth, Vec<(Id, Instant)>)> {
        let (mut truth, _) = self.current.take_if(|(_, end)| *end <= now)?;
        let mut tokens = Vec::new();
        for sequence in self.running.iter_mut().filter(|it| it.prompt_left == Tokens::ZERO) {
            truth.first_tokens += usize::from(sequence.generated == Tokens::ZERO);
            sequence.generated += Tokens(1);
            self.writer_free = self.writer_free.max(now) + self.config.per_write;
            tokens.push((sequence.id, self.writer_free));
        }
        truth.tokens = tokens.len();
        self.running.retain(|it| it.generated < it.output);
        self.begin_step(now);
        Some((truth, tokens))
    }

    fn begin_step(&mut self, now: Instant) {
        let config = self.config;
        let room =
            config.slots.map_or(usize::MAX, |slots| slots.saturating_sub(self.running.len()));
        self.running.extend(self.waiting.drain(..room.min(self.waiting.len())));
        if self.running.is_empty() {
            return;
        }
        let mut truth = StepTruth::default();
        for sequence in &mut self.running {
            let left = config
                .batch_tokens
                .map_or(sequence.prompt_left, |most| most - truth.prefill_tokens);
            let taken = sequence.prompt_left.min(left);
            sequence.prompt_left = sequence.prompt_left - taken;
            truth.prefill_tokens += taken;
        }
        if now >= *self.next_pause.get_or_insert(now + config.pause_every) {
            (truth.pause_ns, self.next_pause) = (config.pause, Some(now + config.pause_every));
        }
        let work = config.per_stream.times(self.running.len() as f64)
            + config.per_prompt_token.times(truth.prefill_tokens.as_f64());
        self.current = Some((truth, now + config.step + truth.pause_ns + work));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_prompt_is_prefilled_in_chunks_and_the_rest_wait_for_slots() {
        let ms = Nanos::from_millis;
        let mut engine = Engine::new(Stepping {
            step: ms(10),
            per_stream: ms(1),
            per_prompt_token: ms(2),
            batch_tokens: Some(Tokens(4)),
            slots: Some(2),
            ..Stepping::default()
        });
        for (id, prompt, output) in [('a', 1, 3), ('b', 6, 1), ('c', 0, 1)] {
            engine.submit(id, Tokens(prompt), Tokens(output), Instant::default());
        }
        assert!(engine.end_step(Instant(ms(12))).is_none());
        let steps = (0..4).filter_map(|_| engine.end_step(engine.step_end()));
        let tokens = Vec::from_iter(steps.flat_map(|(_, tokens)| tokens));
        let expected = [('a', 13), ('a', 33), ('a', 49), ('b', 49), ('c', 60)];
        assert_eq!(tokens, expected.map(|(id, at)| (id, Instant(ms(at)))));
        assert_eq!(engine.step_end(), Instant::NEVER);
    }
}
