//! Chooses the loads and lengths of a probe, so that each cost and limit of a server shows.
//!
//! Each load is a closed loop with lengths that vary widely. Its lengths are fitted to its share of the
//! time, by what the loads before it have shown.

use crate::metrics::{Figure, Metric, RunResult, Statistic};
use crate::record::{Nanos, Tokens};
use crate::studies::StudyError;

/// Lengths vary by this share around their mean.
pub const LENGTH_RANGE: f64 = 0.6;
/// The longest prompt that is tried, unless a predicted run has longer ones.
const USUAL_LONGEST: Tokens = Tokens(4096);
/// The least and the most tokens of a prompt's or a reply's mean length.
const MIN_INPUT: f64 = 8.0;
const OUTPUTS: [f64; 2] = [6.0, 128.0];
/// One wave of a load may take this share of the load's time. Sending goes on for half of that time, and
/// the last wave then drains.
const WAVE_SHARE: f64 = 0.35;
const ROUNDS: usize = 3;
/// A load was too much for the server if this many of its requests failed, and this share of them.
const TOO_MANY_FAILURES: (u64, f64) = (4, 0.2);

/// Each load's concurrency, its prompts' share of the longest that works, and its weight in the time.
/// The cost of contexts shows only where neighbouring loads differ in their prompts.
const LOADS: [(usize, f64, f64); 9] = [
    (1, 0.25, 2.0),
    (2, 0.03, 2.0),
    (4, 0.6, 4.0),
    (8, 0.03, 3.0),
    (PREFIX_CONCURRENCY, 0.2, 3.0),
    (16, 0.6, 5.0),
    (32, 0.03, 4.0),
    (64, 0.5, 7.0),
    (256, 0.05, 6.0),
];
/// The prompts of this load share most of their tokens, which shows whether there is a prefix cache.
const PREFIX_CONCURRENCY: usize = 6;

/// One run of a probe.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProbeLoad {
    pub concurrency: usize,
    pub input: Tokens,
    pub prefix: Tokens,
    pub output: Tokens,
    /// For how long requests are sent. Without it, one request is sent, and is not recorded.
    pub duration: Option<Nanos>,
}

/// Sends the runs of a probe. Tests put a simulated server behind it.
pub trait Prober {
    /// Returns `None` once the time is up.
    fn send(&mut self, load: ProbeLoad) -> Result<Option<RunResult>, StudyError>;
    fn time_left(&self) -> Nanos;
}

/// What is known of the server so far. Times are in seconds.
struct Guess {
    longest_prompt: f64,
    per_prompt_token: f64,
    /// The time that a reply takes for each token, waits included, and the concurrency that it was seen at.
    per_output_token: (f64, usize),
    /// The server failed at this concurrency.
    too_many: usize,
}

/// `context` is the server's context length, and `wanted` the longest prompt of any predicted run.
pub fn probe(
    prober: &mut dyn Prober,
    context: Option<Tokens>,
    wanted: Tokens,
) -> Result<(), StudyError> {
    let room =
        context.map_or(f64::INFINITY, |it| 0.9 * it.as_f64() - OUTPUTS[1] * (1.0 + LENGTH_RANGE));
    let longest = USUAL_LONGEST.max(wanted).as_f64().min(room).max(MIN_INPUT * 2.0);
    let Some(mut guess) = Guess::of_single_requests(prober, longest)? else { return Ok(()) };
    let whole = prober.time_left();
    let mut feasible = Vec::from(LOADS);
    // A slow server cannot take the higher loads. Their time then goes to further rounds of the others.
    for _ in 0..ROUNDS {
        let mut weights: f64 = feasible.iter().map(|(.., weight)| weight).sum();
        for (concurrency, length, weight) in std::mem::take(&mut feasible) {
            let time = prober.time_left().times(weight / weights).min(whole / 4);
            weights -= weight;
            // A slow server needs more than the share even for a low load, and higher ones will not run.
            let mut times = [time, prober.time_left().min(whole / 4)].into_iter();
            let Some(load) = times.find_map(|time| guess.load(concurrency, length, time)) else {
                continue;
            };
            let Some(result) = prober.send(load)? else { return Ok(()) };
            guess.learn(load, &result);
            feasible.push((concurrency, length, weight));
        }
        if prober.time_left() < whole / 3 {
            break;
        }
    }
    Ok(())
}

/// Whether a load must be cut short and held back. A stray failure is no reason for that.
pub fn is_too_much(failed: u64, requests: u64) -> bool {
    failed >= TOO_MANY_FAILURES.0 && failed as f64 >= TOO_MANY_FAILURES.1 * requests as f64
}

/// Sends a single request, and once more if it fails. Returns the result only if it succeeded.
fn send_single(prober: &mut dyn Prober, load: ProbeLoad) -> Result<Option<RunResult>, StudyError> {
    match prober.send(load)? {
        Some(result) if !result.has_success() => {
            Ok(prober.send(load)?.filter(RunResult::has_success))
        }
        sent => Ok(sent),
    }
}

fn seconds(result: &RunResult, metric: Metric) -> Option<f64> {
    Some(result.figure(Figure::Of(metric, Statistic::Mean))? / 1e3)
}

impl Guess {
    /// Warms the server up, and sends ever longer prompts until one fails, is too slow or is `longest`.
    fn of_single_requests(
        prober: &mut dyn Prober,
        longest: f64,
    ) -> Result<Option<Self>, StudyError> {
        let too_slow = prober.time_left().as_secs_f64() / 60.0;
        let single = |input: f64| ProbeLoad {
            concurrency: 1,
            input: Tokens(input as u64),
            output: Tokens(8),
            ..ProbeLoad::default()
        };
        let (mut guess, mut input) = (None, longest.min(32.0));
        prober.send(single(input))?;
        while let Some(result) = send_single(prober, single(input))? {
            let ttft = seconds(&result, Metric::Ttft).unwrap_or_default();
            let per_output_token = (seconds(&result, Metric::Tpot).unwrap_or_default(), 1);
            guess = Some(Self {
                longest_prompt: input,
                per_prompt_token: ttft / input,
                per_output_token,
                too_many: usize::MAX,
            });
            if input >= longest || 2.0 * ttft > too_slow {
                break;
            }
            input = longest.min(2.0 * input);
        }
        Ok(guess)
    }

    /// Returns `None` if even the shortest requests would not fit into the time at this concurrency.
    fn load(&self, concurrency: usize, length: f64, time: Nanos) -> Option<ProbeLoad> {
        let (wave, streams) = (WAVE_SHARE * time.as_secs_f64(), concurrency as f64);
        let per_input = streams * self.per_prompt_token;
        // At worst, a step's time grows in proportion to its streams.
        let (seen, seen_at) = self.per_output_token;
        let per_output = seen * (streams / seen_at as f64).max(1.0);
        let input = (length * self.longest_prompt).min(0.6 * wave / per_input).max(MIN_INPUT);
        let output = ((wave - input * per_input) / per_output).min(OUTPUTS[1]);
        let prefix = if concurrency == PREFIX_CONCURRENCY { 0.75 * input } else { 0.0 };
        (output >= OUTPUTS[0] && concurrency < self.too_many).then(|| ProbeLoad {
            concurrency,
            input: Tokens((input - prefix) as u64),
            prefix: Tokens(prefix as u64),
            output: Tokens(output as u64),
            duration: Some(time / 2),
        })
    }

    fn learn(&mut self, load: ProbeLoad, result: &RunResult) {
        let counts = result.counts();
        if is_too_much(counts.failed, counts.requests()) || !result.has_success() {
            // Either the prompts or the concurrency were too much, so both are held back.
            self.longest_prompt /= 2.0;
            self.too_many = self.too_many.min(load.concurrency.max(2) * 2);
        } else if let Some((whole, tpot)) =
            seconds(result, Metric::E2el).zip(seconds(result, Metric::Tpot))
        {
            let prefill = load.concurrency as f64 * load.input.as_f64() * self.per_prompt_token;
            let decoding = ((whole - prefill) / load.output.as_f64()).max(tpot / 2.0);
            self.per_output_token = (decoding, load.concurrency);
        }
    }
}
