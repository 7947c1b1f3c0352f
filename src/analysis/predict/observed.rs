//! The measured loads that a model is fitted to, with the steps that `explain` finds in them.

use std::path::PathBuf;

use super::error::PredictError;
use super::model::Model;
use super::simulation::{Served, Traffic, simulate};
use crate::analysis::explain::{self, EngineExplanation, Step, Stream};
use crate::metrics::RunResult;
use crate::record::{Lengths, Nanos, Tokens};
use crate::run::Turn;

/// A closed loop that was idle for this long has ended. What follows is another load, as in a probe.
const PAUSE_BETWEEN_LOADS: Nanos = Nanos::from_millis(40);
/// Only this many requests of a load are replayed, and only this many loads, so that a fit takes seconds.
const MAX_REPLAYED: usize = 3000;
const MAX_LOADS: usize = 16;
const MIN_REQUESTS: usize = 3;

/// A measured request.
#[derive(Clone, Copy)]
pub struct Request {
    pub served: Served,
    pub events: u64,
    pub repeated: Tokens,
    /// The server's own count of the input that it had cached.
    pub cached: Option<Tokens>,
}

/// One measured load.
#[derive(Clone, Default)]
pub struct Load {
    /// In the order of their starts.
    pub requests: Vec<Request>,
    /// It is empty if no steps were found, as with one request at a time.
    pub steps: Vec<Step>,
    /// The concurrency, if the load was a closed loop.
    pub concurrency: Option<usize>,
    /// How many requests at the start count for no figure, since a replay begins on an idle server.
    pub settling: usize,
}

/// The prompts of one run, and what its requests say of the cache.
pub struct Prompts {
    pub mean_length: f64,
    /// The share of their tokens that is known to repeat, or to have been cached.
    pub repeated_share: f64,
    /// Whether the replies had the server's counts of cached tokens.
    pub has_counts: bool,
}

impl Prompts {
    fn of<'a>(requests: impl Iterator<Item = &'a Request> + Clone) -> Self {
        let input: f64 = requests.clone().map(|it| it.served.lengths.input.as_f64()).sum();
        let repeated: f64 = requests.clone().map(|it| it.repeated.as_f64()).sum();
        Self {
            mean_length: input / requests.clone().count().max(1) as f64,
            repeated_share: repeated / input.max(1.0),
            has_counts: requests.into_iter().any(|it| it.cached.is_some()),
        }
    }
}

/// All that the files hold.
pub struct Observed {
    pub loads: Vec<Load>,
    /// Each file's run, without its requests.
    pub runs: Vec<RunResult>,
    /// The prompts of each of those runs.
    pub prompts: Vec<Prompts>,
}

impl Observed {
    pub fn read(paths: &[PathBuf]) -> Result<Self, PredictError> {
        let (mut loads, mut runs, mut no_steps) = (Vec::new(), Vec::<RunResult>::new(), None);
        let mut prompts = Vec::new();
        for path in paths {
            let (run, explanation) = explain::read(path)?;
            // A copy would pass for data that the fit has not seen.
            if runs.iter().any(|other| other.summary.figures == run.summary.figures) {
                continue;
            }
            if explanation.has_busy_prefill_worker() {
                return Err(PredictError::PrefillWorker(path.clone()));
            }
            let engine = match &explanation.engines[..] {
                [engine] => engine,
                [] => return Err(PredictError::NoTokens(path.clone())),
                all => {
                    return Err(PredictError::SeveralEngines {
                        path: path.clone(),
                        engines: all.len(),
                    });
                }
            };
            if let Some(first) = runs.first().filter(|it| it.facts.model_id != run.facts.model_id) {
                return Err(PredictError::OtherModels(
                    [&first.facts, &run.facts].map(|it| it.model_id.clone()),
                ));
            }
            match engine.steps {
                Err(reason) if !reason.leaves_the_times_sound() => {
                    return Err(PredictError::NoSteps { path: path.clone(), reason });
                }
                Err(reason) => {
                    no_steps = Some(PredictError::NoSteps { path: path.clone(), reason })
                }
                Ok(_) => {}
            }
            let is_closed = !(run.facts.is_scheduled() || run.facts.is_multi_turn);
            let own_loads = loads_of(engine, is_closed);
            prompts.push(Prompts::of(own_loads.iter().flat_map(|load| &load.requests)));
            loads.extend(own_loads);
            runs.push(run);
        }
        if let Some(error) = no_steps.filter(|_| loads.iter().all(|it| it.steps.is_empty())) {
            return Err(error);
        }
        loads.retain(|load| load.requests.len() >= MIN_REQUESTS);
        loads.sort_by_key(|load| std::cmp::Reverse(load.requests.len()));
        loads.truncate(MAX_LOADS);
        Ok(Self { loads, runs, prompts })
    }

    pub fn requests(&self) -> impl Iterator<Item = &Request> {
        self.loads.iter().flat_map(|load| &load.requests)
    }
}

fn loads_of(engine: &EngineExplanation, is_closed: bool) -> Vec<Load> {
    let (mut parts, mut busy_until) = (Vec::<Vec<Request>>::new(), Nanos::ZERO);
    for stream in &engine.streams {
        match parts.last_mut() {
            Some(part) if !is_closed || stream.start < busy_until + PAUSE_BETWEEN_LOADS => {
                part.push(Request::of(stream))
            }
            _ => parts.push(vec![Request::of(stream)]),
        }
        busy_until = busy_until.max(stream.last());
    }
    let steps = engine.steps.as_ref().map_or(&[][..], |steps| &steps.all);
    let load = |requests: Vec<Request>| {
        let concurrency = is_closed.then(|| most_at_once(&requests, |it| it.start));
        Load { steps: steps_during(steps, &requests), requests, concurrency, settling: 0 }
    };
    parts.into_iter().map(load).collect()
}

fn steps_during(steps: &[Step], requests: &[Request]) -> Vec<Step> {
    let until = |time: Option<Nanos>| steps.partition_point(|step| Some(step.ended) <= time);
    let first = until(requests.first().map(|it| it.served.start));
    steps[first..until(requests.iter().map(|it| it.served.last).max()).max(first)].to_vec()
}

/// The most requests that lay at once between the time that `from` gives and their last token.
pub fn most_at_once(requests: &[Request], from: fn(&Served) -> Nanos) -> usize {
    let edges = requests.iter().flat_map(|it| [(from(&it.served), 1), (it.served.last, -1)]);
    let mut edges = Vec::from_iter(edges);
    edges.sort_unstable();
    let levels = edges.iter().scan(0_isize, |level, (_, change)| {
        *level += change;
        Some(*level)
    });
    levels.max().unwrap_or_default().max(1).cast_unsigned()
}

impl Request {
    fn of(stream: &Stream) -> Self {
        let events = stream.events();
        let lengths = Lengths { input: stream.input, output: stream.output.max(Tokens(events)) };
        let (start, longest_gap) = (stream.start, stream.longest_gap());
        let served = Served {
            due: start,
            start,
            first: stream.first(),
            last: stream.last(),
            longest_gap,
            lengths,
        };
        Self {
            served,
            events,
            repeated: stream.repeated.max(stream.cached.unwrap_or_default()),
            cached: stream.cached,
        }
    }

    pub fn turn(&self) -> Turn {
        Turn { lengths: self.served.lengths, repeated: self.repeated, ..Turn::default() }
    }
}

impl Load {
    /// The median time from the end of a reply to the start of the next request, in a closed loop.
    pub fn refill(&self) -> Option<Nanos> {
        let mut ends = Vec::from_iter(self.requests.iter().map(|it| it.served.last));
        ends.sort_unstable();
        let later = self.requests.iter().skip(self.concurrency?);
        let mut waits =
            Vec::from_iter(later.zip(ends).map(|(request, end)| request.served.start - end));
        waits.sort_unstable();
        waits.get(waits.len() / 2).copied()
    }

    /// Sends the load's requests to the model. Returns the measured and the simulated requests.
    pub fn replay(&self, model: &Model) -> Option<[Vec<Served>; 2]> {
        let requests = &self.requests[..self.requests.len().min(MAX_REPLAYED)];
        let samples = Vec::from_iter(requests.iter().map(|request| vec![request.turn()]));
        let scheduled = requests.iter().filter(|_| self.concurrency.is_none());
        let traffic = Traffic {
            samples: &samples,
            count: Some(samples.len() as u64),
            due_times: &Vec::from_iter(scheduled.map(|request| request.served.start)),
            concurrency: self.concurrency,
            duration: None,
            refill: self.refill().unwrap_or_default().max(Nanos(1)),
        };
        let both =
            [requests.iter().map(|it| it.served).collect(), simulate(model, traffic)?.requests];
        Some(both.map(|all: Vec<Served>| all.into_iter().skip(self.settling).collect()))
    }

    /// The earlier and the later half of the load.
    pub fn halves(&self) -> [Self; 2] {
        let (earlier, later) = self.requests.split_at(self.requests.len() / 2);
        let middle = later.first().map(|request| request.served.start);
        let steps =
            self.steps.split_at(self.steps.partition_point(|step| Some(step.ended) <= middle));
        let settling = self.concurrency.unwrap_or_default().min(later.len() / 2);
        [(earlier, steps.0, 0), (later, steps.1, settling)].map(|(requests, steps, settling)| {
            Self {
                requests: requests.to_vec(),
                steps: steps.to_vec(),
                concurrency: self.concurrency,
                settling,
            }
        })
    }
}
