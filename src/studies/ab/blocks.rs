//! Runs the blocks of `ab`, each as `tokenwire run` would, and saves their records.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use super::Measurer;
use super::schedule::{Schedule, Timing};
use crate::analysis::compare::{Tolerance, needed_figures};
use crate::metrics::{Metric, Pair, RunResult, Statistic, Stop};
use crate::record::{Instant, Nanos, digest};
use crate::render::files::Paths;
use crate::run::config::Config;
use crate::run::plan::{Plan, TokenizerCache, with_label};
use crate::run::{self, Caller, Listener, Outline, RunError, SharedWorkload, Turn};
use crate::studies::StudyError;
use crate::studies::runner::FirstNotes;
use crate::sys::{self, scoped_thread};

/// A block's requests may take this many times as long as the block should, and at least this long.
const PATIENCE: (f64, Nanos) = (10.0, Nanos::from_secs(10));
const LENGTH_SAMPLES: u64 = 200;

/// The [`Measurer`] of real servers. Each array has an item for A and one for B.
pub struct Blocks<'a> {
    pub configs: &'a [Config; 2],
    /// Each side's workload, of which each run sends the next piece.
    pub workloads: [SharedWorkload; 2],
    pub tolerances: &'a [Tolerance],
    /// The path into which each block puts its name. Without one, no records are saved.
    pub records: [Option<PathBuf>; 2],
    /// The name of this study, by which `compare` knows that blocks belong together.
    pub study: String,
    /// The study's own files, which no block may write.
    pub paths: &'a Paths,
    pub is_simultaneous: bool,
    pub first_notes: FirstNotes<'a>,
    pub began: Instant,
    pub state: State,
}

/// What the runs so far have left for the next.
#[derive(Default)]
pub struct State {
    tokenizers: [TokenizerCache; 2],
    /// The model that each side had in its first run.
    models: [Option<String>; 2],
}

impl Blocks<'_> {
    /// `pair` is absent for a warm-up.
    fn plan(
        &self,
        mut config: Config,
        side: usize,
        requests: u64,
        pair: Option<u64>,
    ) -> Result<Plan, StudyError> {
        let (load, source) = (&mut config.load, &mut config.source);
        load.num_prompts = Some(requests.cast_signed());
        if self.state.models[side].is_some() {
            (load.num_warmups, load.ready_check_timeout_sec) = (None, Nanos::ZERO);
        }
        // Both blocks of a pair have the same arrivals.
        let shape = digest((source.seed.unwrap_or_default(), pair.unwrap_or_default()));
        (source.seed, source.text_seed) = (Some(u64::from(shape as u32)), Some(new_text_seed()));
        let records = self.records[side].as_ref().zip(pair);
        config.recording.records =
            records.map(|(path, it)| with_label(path, &format!("pair-{it}")));

        let mut plan = Plan::new(&config)?.without_default_metrics();
        needed_figures(self.tolerances).for_each(|figure| plan.selection.include(figure));
        plan.pair = pair.map(|number| Pair { study: self.study.clone(), number });
        plan.shared_workload = Some(self.workloads[side].clone());
        plan.tokenizer_cache = self.state.tokenizers[side].clone();
        Ok(plan)
    }

    /// How many times the mean the dataset's long replies are, if they have limits.
    fn length_ratio(&self, side: usize, model: &str) -> Option<f64> {
        let mut plan = self.plan(self.configs[side].clone(), side, LENGTH_SAMPLES, None).ok()?;
        plan.shared_workload = None;
        let samples = Outline::of(&plan, model, LENGTH_SAMPLES).ok()?.samples;
        let length =
            |turns: &Vec<Turn>| turns.iter().map(|turn| turn.lengths.output.0).sum::<u64>();
        let mut lengths = Vec::from_iter(samples.iter().map(length));
        lengths.sort_unstable();
        let mean = lengths.iter().sum::<u64>() as f64 / lengths.len() as f64;
        Some(*lengths.get(lengths.len() * 98 / 100)? as f64 / mean)
            .filter(|ratio| ratio.is_finite())
    }

    /// Returns the result, unless the side's model has changed since its first run.
    fn of_same_model(&mut self, side: usize, result: RunResult) -> Result<RunResult, StudyError> {
        let now = &result.facts.model_id;
        match self.state.models[side].get_or_insert_with(|| now.clone()) {
            before if before == now => Ok(result),
            before => Err(StudyError::OtherModel { before: before.clone(), now: now.clone() }),
        }
    }
}

fn run(plan: &Plan, paths: &Paths, listener: Option<&dyn Listener>) -> Result<RunResult, RunError> {
    let interrupt = Arc::clone(&paths.interrupt);
    if interrupt.load(Relaxed) {
        return Err(RunError::Interrupted);
    }
    let finished =
        run::run(plan, Caller { interrupt, listener, paths: Some(paths), ..Caller::default() })?;
    // A side that refuses every request is a finding.
    if !matches!(finished.result.stop, Some(Stop::AllFailed(_))) {
        finished.check_stop()?;
    }
    Ok(finished.result)
}

impl Measurer for Blocks<'_> {
    fn warm_up(&mut self, side: usize, requests: u64) -> Result<Timing, StudyError> {
        let (before, is_first) = (sys::now(), self.state.models[side].is_none());
        let plan = self.plan(self.configs[side].clone(), side, requests, None)?;
        let listener = is_first.then_some(&self.first_notes as &dyn Listener);
        let result = self.of_same_model(side, run(&plan, self.paths, listener)?)?;
        let summary = &result.summary;
        let of_a_request = summary.samples(Metric::E2el).statistic(Statistic::Mean);
        let of_a_request = of_a_request.filter(|_| !result.facts.is_multi_turn);
        // The first run also loads the tokenizer and the dataset, which no later one does.
        let setup = if is_first { Nanos::ZERO } else { sys::now() - before - summary.duration };
        let length_ratio =
            if is_first { self.length_ratio(side, &result.facts.model_id) } else { None };
        let request = of_a_request.unwrap_or(summary.duration);
        Ok(Timing { request, setup, length_ratio: length_ratio.unwrap_or(1.0) })
    }

    fn pair(
        &mut self,
        order: [usize; 2],
        schedule: &Schedule,
        number: u64,
    ) -> Result<[RunResult; 2], StudyError> {
        // A side that stalls must not hold the study up for hours. Its requests time out, and so fail.
        let patience = schedule.block_time.times(PATIENCE.0).max(PATIENCE.1);
        let [first, second] = order.map(|side| {
            let mut config = self.configs[side].clone();
            (config.client.timeout, config.load.duration) =
                (config.client.timeout.min(patience), Some(patience));
            self.plan(config, side, schedule.requests, Some(number))
        });
        let (first, second, paths) = (first?, second?, self.paths);
        let (first, second) = match self.is_simultaneous {
            true => thread::scope(|scope| {
                let other = scoped_thread::spawn(scope, "side", || run(&second, paths, None))?;
                let own = run(&first, paths, None);
                Ok::<_, RunError>((own, scoped_thread::join(other)))
            })?,
            false => (Ok(run(&first, paths, None)?), run(&second, paths, None)),
        };
        Ok([self.of_same_model(order[0], first?)?, self.of_same_model(order[1], second?)?])
    }

    fn time_spent(&self) -> Nanos {
        sys::now() - self.began
    }
}

/// Returns a side's workload. Both sides get the same lengths, but each has text of its own. That text is
/// new even under a seed, since a server may have cached that of an earlier study.
pub fn shared_workload(config: &Config) -> Result<SharedWorkload, StudyError> {
    let mut config = config.clone();
    let source = &mut config.source;
    source.seed.get_or_insert_default();
    (source.text_seed, source.fresh_text) = (Some(new_text_seed()), true);
    Ok(SharedWorkload::of(Plan::new(&config)?))
}

fn new_text_seed() -> u64 {
    rand::random::<u32>().into()
}
