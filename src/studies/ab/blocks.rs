//! Runs the blocks of `ab`, each as `tokenwire run` would, and saves their records.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::Measurer;
use super::schedule::Timing;
use crate::analysis::compare::{Tolerance, needed_figures};
use crate::metrics::{Metric, Pair, RunResult, Statistic, Stop};
use crate::record::{Instant, Nanos, digest};
use crate::render::files::Paths;
use crate::run::config::Config;
use crate::run::plan::{Plan, TokenizerCache, with_label};
use crate::run::{self, Caller, Listener, RunError};
use crate::studies::StudyError;
use crate::studies::runner::FirstNotes;
use crate::sys;

/// The [`Measurer`] of real servers. Each array has an item for A and one for B.
pub struct Blocks<'a> {
    pub configs: &'a [Config; 2],
    pub tolerances: &'a [Tolerance],
    /// The path into which each block puts its name. Without one, no records are saved.
    pub records: [Option<PathBuf>; 2],
    /// The name of this study, by which `compare` knows that blocks belong together.
    pub study: String,
    /// The study's own files, which no block may write.
    pub paths: &'a Paths,
    pub interrupt: &'a Arc<AtomicBool>,
    pub first_notes: FirstNotes<'a>,
    pub began: Instant,
    pub state: State,
}

/// What the runs so far have left for the next.
#[derive(Default)]
pub struct State {
    runs: u64,
    tokenizers: [TokenizerCache; 2],
    /// The model that each side had in its first run.
    models: [Option<String>; 2],
}

impl Blocks<'_> {
    /// `pair` is absent for a warm-up.
    fn plan(&self, side: usize, requests: u64, pair: Option<u64>) -> Result<Plan, StudyError> {
        let mut config = self.configs[side].clone();
        let (load, source) = (&mut config.load, &mut config.source);
        load.num_prompts = Some(requests.cast_signed());
        if self.state.models[side].is_some() {
            (load.num_warmups, load.ready_check_timeout_sec) = (None, Nanos::ZERO);
        }
        // Both blocks of a pair have the same lengths and arrivals. Every run has text of its own,
        // so that none finds its prompts in a cache.
        let seed_of = |parts: (u64, u64)| Some(u64::from(digest(parts) as u32));
        let text_seed = source.text_seed.or(source.seed).unwrap_or_else(rand::random);
        source.text_seed = seed_of((text_seed, self.state.runs));
        source.seed = seed_of((source.seed.unwrap_or_default(), pair.unwrap_or_default()));
        source.fresh_text = true;
        let records = self.records[side].as_ref().zip(pair);
        config.recording.records =
            records.map(|(path, it)| with_label(path, &format!("pair-{it}")));

        let mut plan = Plan::new(&config)?;
        needed_figures(self.tolerances).for_each(|figure| plan.selection.include(figure));
        plan.pair = pair.map(|number| Pair { study: self.study.clone(), number });
        plan.tokenizer_cache = self.state.tokenizers[side].clone();
        // Reading the metrics around every block would take time, and nothing would show them.
        if std::mem::take(&mut plan.server_metrics_are_implied) {
            plan.server_metrics.clear();
        }
        Ok(plan)
    }

    fn run(
        &mut self,
        side: usize,
        plan: &Plan,
        shows_notes: bool,
    ) -> Result<RunResult, StudyError> {
        if self.interrupt.load(Relaxed) {
            return Err(RunError::Interrupted.into());
        }
        self.state.runs += 1;
        let caller = Caller {
            interrupt: Arc::clone(self.interrupt),
            listener: shows_notes.then_some(&self.first_notes as &dyn Listener),
            paths: Some(self.paths),
            ..Caller::default()
        };
        let finished = run::run(plan, caller)?;
        // A side that refuses every request is a finding.
        if !matches!(finished.result.stop, Some(Stop::AllFailed(_))) {
            finished.check_stop()?;
        }
        let now = &finished.result.facts.model_id;
        match self.state.models[side].get_or_insert_with(|| now.clone()) {
            before if before == now => Ok(finished.result),
            before => Err(StudyError::OtherModel { before: before.clone(), now: now.clone() }),
        }
    }
}

impl Measurer for Blocks<'_> {
    fn warm_up(&mut self, side: usize, requests: u64) -> Result<Timing, StudyError> {
        let (before, is_first) = (sys::now(), self.state.models[side].is_none());
        let result = self.run(side, &self.plan(side, requests, None)?, is_first)?;
        let summary = &result.summary;
        let of_a_request = summary.samples(Metric::E2el).statistic(Statistic::Mean);
        let of_a_request = of_a_request.filter(|_| !result.facts.is_multi_turn);
        // The first run also loads the tokenizer, which no later one does.
        let setup = if is_first { Nanos::ZERO } else { sys::now() - before - summary.duration };
        Ok(Timing { request: of_a_request.unwrap_or(summary.duration), setup })
    }

    fn block(&mut self, side: usize, requests: u64, pair: u64) -> Result<RunResult, StudyError> {
        self.run(side, &self.plan(side, requests, Some(pair))?, false)
    }

    fn time_spent(&self) -> Nanos {
        sys::now() - self.began
    }
}
