//! Simulates batching engines behind a load balancer, on virtual time. Times here are in milliseconds.

use std::collections::VecDeque;
use std::f64::consts::TAU;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::analysis::explain::{CompactBurst, Stream};
use crate::record::{Nanos, Tokens};

#[derive(Clone, Copy)]
pub enum Routing {
    RoundRobin,
    Random,
    LeastBusy,
    /// The first engine gets this share of the requests, and the others get the rest at random.
    Favouring(f64),
}

#[derive(Clone, Copy)]
pub struct Fleet {
    /// Each engine's time for an empty step. The costs below are shares of it.
    pub steps: &'static [f64],
    pub per_stream: f64,
    pub per_prompt_token: f64,
    pub per_context_token: f64,
    /// The share by which each step may run early or late.
    pub wander: f64,
    /// The share by which all engines swing together, with a period of 700 steps.
    pub drift: f64,
    /// The share by which a neighbour slows an engine, for about 50 steps in every 300.
    pub neighbour: f64,
    pub slots: usize,
    /// The chance that a step sets one stream aside for up to 40 steps.
    pub preemption: f64,
    /// Each stream sends every nth step, counted from its own first token.
    pub interval: usize,
    /// The chance that an event is merged with its stream's next.
    pub merging: f64,
    pub writers: usize,
    pub per_write: f64,
    /// The mean of a random delay before each writer starts on a step. Single events get a fifth of it.
    pub jitter: f64,
    pub whole_millis: bool,
    pub routing: Routing,
    pub requests: usize,
    /// How many streams each engine runs on average.
    pub load: f64,
    pub is_closed: bool,
    pub input: f64,
    /// How many times as long the first engine's prompts are.
    pub first_input: f64,
    pub output: f64,
}

pub const FLEET: Fleet = Fleet {
    steps: &[10.0, 10.0],
    per_stream: 0.005,
    per_prompt_token: 0.002,
    per_context_token: 0.0,
    wander: 0.03,
    drift: 0.0,
    neighbour: 0.0,
    slots: 256,
    preemption: 0.0,
    interval: 1,
    merging: 0.0,
    writers: 1,
    per_write: 0.02,
    jitter: 0.05,
    whole_millis: false,
    routing: Routing::RoundRobin,
    requests: 120,
    load: 5.0,
    is_closed: false,
    input: 100.0,
    first_input: 1.0,
    output: 60.0,
};

struct Job {
    stream: usize,
    made: usize,
    output: usize,
    /// For how many more steps the stream is set aside.
    aside: usize,
}

#[derive(Default)]
struct Engine {
    waiting: VecDeque<Job>,
    running: Vec<Job>,
    step_end: Option<f64>,
    writers_free: Vec<f64>,
    is_disturbed: bool,
}

/// The streams in the order of their starts, and the engine of each.
pub struct Simulated {
    pub streams: Vec<Stream>,
    pub owners: Vec<usize>,
}

impl Simulated {
    pub fn by_engine(&self) -> Vec<Vec<Stream>> {
        let mut engines = vec![Vec::new(); self.owners.iter().max().unwrap() + 1];
        for (stream, owner) in self.streams.iter().zip(&self.owners) {
            engines[*owner].push(stream.clone());
        }
        engines
    }
}

type Rng = Xoshiro256PlusPlus;

fn exponential(rng: &mut Rng, mean: f64) -> f64 {
    -mean * (1.0 - rng.random::<f64>()).ln()
}

impl Fleet {
    pub fn run(&self, seed: u64) -> Simulated {
        let rng = &mut Rng::seed_from_u64(seed);
        let idle = |_| Engine { writers_free: vec![0.0; self.writers], ..Engine::default() };
        let mut engines = Vec::from_iter(self.steps.iter().map(idle));
        let mut run = Simulated { streams: Vec::new(), owners: Vec::new() };
        let in_flight = self.load * self.steps.len() as f64;
        let (mut at, spacing) = (0.0, self.output * self.steps[0] / in_flight);
        let planned = if self.is_closed { in_flight as usize } else { self.requests };
        let mut starts = VecDeque::from_iter((0..planned).map(|_| {
            at += if self.is_closed { 0.05 } else { exponential(rng, spacing) };
            at
        }));
        loop {
            let ends = engines.iter().enumerate().filter_map(|(nth, it)| Some((nth, it.step_end?)));
            let next = ends.min_by(|a, b| a.1.total_cmp(&b.1));
            let is_due = |start: &mut f64| next.is_none_or(|(_, end)| *start < end);
            let (nth, now) = if run.streams.len() < self.requests
                && let Some(start) = starts.pop_front_if(is_due)
            {
                (self.submit(&mut run, &mut engines, start, rng), start)
            } else if let Some((nth, end)) = next {
                let finished = self.end_step(&mut engines[nth], &mut run.streams, end, rng);
                starts.extend(vec![end + 0.3; if self.is_closed { finished } else { 0 }]);
                (nth, end)
            } else {
                return run;
            };
            if engines[nth].step_end.is_none() {
                let work = self.begin_step(&mut engines[nth], &run.streams, rng);
                let swing = 1.0 + self.drift * (TAU * now / self.steps[0] / 700.0).sin();
                engines[nth].step_end = work.map(|work| now + self.steps[nth] * work * swing);
            }
        }
    }

    fn stamp(&self, millis: f64) -> Nanos {
        Nanos::from_secs_f64(if self.whole_millis { millis.round() } else { millis } / 1e3)
    }

    /// Starts a request, and returns its engine.
    fn submit(&self, run: &mut Simulated, engines: &mut [Engine], at: f64, rng: &mut Rng) -> usize {
        let (stream, count) = (run.streams.len(), engines.len());
        let busy = |nth: &usize| engines[*nth].running.len() + engines[*nth].waiting.len();
        let owner = match self.routing {
            Routing::RoundRobin => stream % count,
            Routing::Random => rng.random_range(0..count),
            Routing::LeastBusy => {
                (0..count).map(|it| (it + stream) % count).min_by_key(busy).unwrap()
            }
            Routing::Favouring(share) if rng.random_bool(share) => 0,
            Routing::Favouring(_) => rng.random_range(1..count),
        };
        let input = self.input * if owner == 0 { self.first_input } else { 1.0 };
        let [input, output] = [input, self.output].map(|it| it * rng.random_range(0.5..1.5));
        let (index, start, input) = (stream as u64, self.stamp(at), Tokens(input as u64));
        run.streams.push(Stream { index, start, input, ..Stream::default() });
        run.owners.push(owner);
        engines[owner].waiting.push_back(Job {
            stream,
            made: 0,
            output: output as usize,
            aside: 0,
        });
        owner
    }

    /// Returns how many empty steps the next step takes, or `None` if the engine is idle.
    fn begin_step(&self, engine: &mut Engine, streams: &[Stream], rng: &mut Rng) -> Option<f64> {
        let admitted = (self.slots - engine.running.len()).min(engine.waiting.len());
        engine.running.extend(engine.waiting.drain(..admitted));
        let newest = engine.running.last_mut()?;
        if newest.made > 0 && rng.random_bool(self.preemption) {
            newest.aside = rng.random_range(1..40);
        }
        engine.is_disturbed ^= rng.random_bool(if engine.is_disturbed { 0.02 } else { 0.004 });
        let cost = |job: &Job| {
            let context = streams[job.stream].input.as_f64() + job.made as f64;
            let prefill = if job.made == 0 { self.per_prompt_token } else { 0.0 };
            self.per_stream + context * (self.per_context_token + prefill)
        };
        let slowed = if engine.is_disturbed { self.neighbour } else { 0.0 };
        let noise = 1.0 + slowed + self.wander * rng.random_range(-1.0..1.0);
        Some((1.0 + engine.running.iter().map(cost).sum::<f64>()) * noise)
    }

    /// Writes the step's events, and returns how many streams finished.
    fn end_step(
        &self,
        engine: &mut Engine,
        streams: &mut [Stream],
        at: f64,
        rng: &mut Rng,
    ) -> usize {
        for free in &mut engine.writers_free {
            *free = free.max(at + exponential(rng, self.jitter));
        }
        for job in &mut engine.running {
            if job.aside > 0 {
                job.aside -= 1;
                continue;
            }
            let is_due = job.made % self.interval == 0 && !rng.random_bool(self.merging);
            job.made += 1;
            if is_due || job.made == 1 || job.made >= job.output {
                let free = &mut engine.writers_free[job.stream / self.steps.len() % self.writers];
                *free += self.per_write + exponential(rng, self.jitter / 5.0);
                streams[job.stream].bursts.push(CompactBurst::new(
                    self.stamp(*free),
                    1,
                    Nanos::ZERO,
                ));
            }
        }
        engine.step_end = None;
        engine.running.extract_if(.., |job| job.made >= job.output).count()
    }
}
