//! Runs the mock's engine under load on virtual time, to get streams whose true steps are known.

use std::collections::VecDeque;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::analysis::explain::cause::Cause;
use crate::analysis::explain::collector::Collector;
use crate::analysis::explain::explanation::Explanation;
use crate::analysis::explain::stream::{CompactBurst, Stream};
use crate::metrics::RunResult;
use crate::mock::{Engine, Job, StepTruth, Stepping};
use crate::record::{Instant, Nanos, Tokens};

pub fn ms(millis: u64) -> Nanos {
    Nanos::from_millis(millis)
}

pub fn us(micros: u64) -> Nanos {
    Nanos::from_micros(micros)
}

pub fn healthy(step: Nanos) -> Stepping {
    Stepping {
        step,
        per_stream: us(40),
        per_prompt_token: us(10),
        per_write: us(8),
        ..Stepping::default()
    }
}

#[derive(Clone, Copy)]
pub struct Load {
    pub requests: usize,
    pub concurrency: usize,
    /// The mean time between arrivals in an open loop. `None` gives a closed loop of `concurrency`.
    pub spacing: Option<Nanos>,
    pub input: u64,
    pub output: u64,
    /// The share by which each length may differ from `input` and `output`.
    pub spread: f64,
    pub seed: u64,
}

pub const LOAD: Load = Load {
    requests: 120,
    concurrency: 16,
    spacing: None,
    input: 16,
    output: 48,
    spread: 0.5,
    seed: 0,
};

/// The end of a step, and what the step did.
type Logged = (Nanos, StepTruth);

pub struct Simulated {
    pub streams: Vec<Stream>,
    pub log: Vec<Logged>,
}

/// Runs `load` to its end. The engine wakes a little late for each step, as a real one does.
pub fn simulate(rules: Stepping, load: Load) -> Simulated {
    let (mut rng, mut engine) = (Xoshiro256PlusPlus::seed_from_u64(load.seed), Engine::new(rules));
    let (mut streams, mut log) = (Vec::<Stream>::new(), Vec::new());
    let mut at = Nanos::ZERO;
    let mut starts = VecDeque::from_iter(
        (0..load.spacing.map_or(load.concurrency, |_| load.requests)).map(|_| {
            at += load.spacing.map_or(us(30), |mean| mean.times(-rng.random::<f64>().ln()));
            at
        }),
    );
    loop {
        let end = engine.due().0 + us(rng.random_range(40..120));
        if let Some(start) =
            starts.pop_front_if(|start| *start < end).filter(|_| streams.len() < load.requests)
        {
            let [input, output] = [load.input, load.output].map(|it| {
                Tokens((it as f64 * (1.0 + load.spread * rng.random_range(-1.0..1.0))) as u64)
            });
            engine.submit(streams.len(), Job { input, output, ..Job::default() }, Instant(start));
            let (index, first_byte) = (streams.len() as u64, start + us(100));
            streams.push(Stream {
                index,
                start,
                first_byte,
                input,
                output,
                is_success: true,
                ..Stream::default()
            });
        } else if let Some(progress) = engine.advance(Instant(end)) {
            log.extend(progress.step.map(|truth| (end, truth)));
            for event in progress.events {
                let at = event.at.0;
                streams[event.id].bursts.push(CompactBurst::new(at, 1, Nanos::ZERO));
                let frees_slot = load.spacing.is_none() && event.is_last;
                starts.extend(frees_slot.then_some(at + us(200)));
            }
        } else {
            return Simulated { streams, log };
        }
    }
}

impl Simulated {
    pub fn step_time(&self, share: f64) -> Nanos {
        crate::analysis::stats::quantile(
            self.log.windows(2).map(|pair| pair[1].0 - pair[0].0),
            share,
        )
        .unwrap()
    }

    /// The share of the decoding streams' time that prompts took.
    pub fn prefill_share(&self, rules: Stepping) -> f64 {
        let weighted = |of: &dyn Fn(&[Logged]) -> Nanos| {
            let decoding = |it: &StepTruth| (it.tokens - it.first_tokens) as f64;
            self.log.windows(2).map(|pair| of(pair).times(decoding(&pair[1].1))).sum::<Nanos>()
        };
        let lost =
            weighted(&|pair| rules.per_prompt_token.times(pair[1].1.prefill_tokens.as_f64()));
        lost.share_of(weighted(&|pair| pair[1].0 - pair[0].0))
    }
}

/// Explains a run with one list of streams for each server address.
pub fn explain<const N: usize>(servers: [Vec<Stream>; N]) -> Explanation {
    explain_run(servers, &RunResult::default())
}

pub fn causes(explanation: &Explanation) -> Vec<Cause> {
    explanation.findings.iter().map(|it| it.cause).collect()
}

pub fn explain_run<const N: usize>(servers: [Vec<Stream>; N], run: &RunResult) -> Explanation {
    let mut collector = Collector::with_limit(0);
    collector.streams = (0..).zip(servers).collect();
    collector.explain(run).unwrap()
}

/// Delays each burst to the time that `until` gives, and merges the bursts that then arrive together.
pub fn hold(stream: &mut Stream, until: impl Fn(usize, &[CompactBurst]) -> Nanos) {
    let times = Vec::from_iter((0..stream.bursts.len()).map(|nth| until(nth, &stream.bursts)));
    let piles = times
        .chunk_by(Nanos::eq)
        .map(|pile| CompactBurst::new(pile[0], pile.len() as u32, Nanos::ZERO));
    stream.bursts = piles.collect();
}
