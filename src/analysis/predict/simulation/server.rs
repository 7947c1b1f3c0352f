//! The simulated server: which requests each step works on.

use std::collections::VecDeque;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::Poisson;

use crate::analysis::predict::model::{Admission, Model, Work};
use crate::record::Tokens;
use crate::run::Turn;

/// A request inside the server. Its fields count tokens.
struct Sequence {
    id: usize,
    input: f64,
    output: f64,
    made: f64,
    /// How far prefill has come. A preempted sequence starts again from zero.
    prefilled: f64,
    is_decoding: bool,
}

impl Sequence {
    fn context(&self) -> f64 {
        self.input + self.made
    }
}

/// A token event that a step made.
pub struct Event {
    pub id: usize,
    pub is_last: bool,
}

pub struct Server<'a> {
    model: &'a Model,
    waiting: VecDeque<Sequence>,
    /// In the order of their admission.
    running: Vec<Sequence>,
    steps_since_admission: u32,
    /// The drafts that a step accepts for a stream. They vary, so streams of one length do not end together.
    drafts: Option<Poisson<f64>>,
    rng: Xoshiro256PlusPlus,
}

impl<'a> Server<'a> {
    pub fn new(model: &'a Model) -> Self {
        Self {
            model,
            waiting: VecDeque::new(),
            running: Vec::new(),
            steps_since_admission: 0,
            drafts: Poisson::new(model.costs.tokens_per_step - 1.0).ok(),
            rng: Xoshiro256PlusPlus::seed_from_u64(0),
        }
    }

    pub fn submit(&mut self, id: usize, turn: &Turn) {
        let input = turn.lengths.input.as_f64().max(1.0);
        // Most servers have a prefix cache. The last token is computed even after a hit.
        let is_cached = self.model.policy.has_prefix_cache.unwrap_or(true);
        let prefilled = if is_cached { turn.repeated.as_f64().min(input - 1.0) } else { 0.0 };
        let output = turn.lengths.output.as_f64();
        self.waiting.push_back(Sequence {
            id,
            input,
            output,
            made: 0.0,
            prefilled,
            is_decoding: false,
        });
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty()
    }

    /// Runs one step, and puts its events into `events`.
    pub fn step(&mut self, events: &mut Vec<Event>) -> Work {
        let policy = &self.model.policy;
        if !self.preempt() {
            self.admit();
        }
        let has_prompts = self.running.last().is_some_and(|it| !it.is_decoding);
        let decodes = !(policy.has_prefill_steps && has_prompts);
        let mut work = Work::default();
        work.prompts.steps = f64::from(has_prompts);
        self.steps_since_admission =
            if has_prompts { 0 } else { self.steps_since_admission.saturating_add(1) };
        let mut budget = policy.token_budget.map_or(f64::INFINITY, Tokens::as_f64).max(1.0);
        self.running.retain_mut(|sequence| {
            let mut tokens = 1.0 + self.drafts.map_or(0.0, |drafts| self.rng.sample(drafts));
            if !sequence.is_decoding {
                let reached = sequence.context().min(sequence.prefilled + budget);
                work.prompts.add_tokens(sequence.prefilled, reached);
                (budget, sequence.prefilled) = (budget - (reached - sequence.prefilled), reached);
                if reached < sequence.context() {
                    return true;
                }
                (work.prompts.prompts, sequence.is_decoding, tokens) =
                    (work.prompts.prompts + 1.0, true, 1.0);
            } else if !decodes {
                return true;
            }
            sequence.made += tokens;
            (work.streams, work.context) = (work.streams + 1.0, work.context + sequence.context());
            let is_last = sequence.made >= sequence.output;
            events.push(Event { id: sequence.id, is_last });
            !is_last
        });
        work
    }

    fn held(&self) -> f64 {
        self.running.iter().map(|sequence| sequence.context() + 1.0).sum()
    }

    /// Sets the newest sequences aside until the rest fit into the KV cache. Returns whether it did.
    fn preempt(&mut self) -> bool {
        let Some(size) = self.model.policy.kv_tokens else { return false };
        let before = self.running.len();
        while self.running.len() > 1
            && self.held() > size.as_f64()
            && let Some(newest) = self.running.pop()
        {
            self.waiting.push_front(Sequence { prefilled: 0.0, is_decoding: false, ..newest });
        }
        self.running.len() < before
    }

    fn admit(&mut self) {
        let policy = &self.model.policy;
        let (running, since) = (self.running.len(), self.steps_since_admission);
        let is_due = match policy.admission {
            Admission::AtOnce => true,
            Admission::Every(steps) => since >= steps,
            Admission::ByRatio(steps) => {
                self.waiting.len()
                    >= running * steps.saturating_sub(since) as usize / steps.max(1) as usize
            }
        };
        if self.waiting.is_empty() || !(is_due || running == 0) {
            return;
        }
        let to_prefill = |sequence: &Sequence| sequence.context() - sequence.prefilled;
        let begun: f64 = self.running.iter().filter(|it| !it.is_decoding).map(to_prefill).sum();
        let mut budget = policy.token_budget.map_or(f64::INFINITY, Tokens::as_f64) - begun;
        let mut room = policy.kv_tokens.map_or(f64::INFINITY, |size| size.as_f64() - self.held());
        while let Some(next) = self.waiting.pop_front_if(|next| {
            let fits = budget > 0.0
                && next.context() < room
                && policy.slots.is_none_or(|it| self.running.len() < it);
            fits || self.running.is_empty()
        }) {
            (budget, room) = (budget - to_prefill(&next), room - next.context() - 1.0);
            self.running.push(next);
        }
    }
}
