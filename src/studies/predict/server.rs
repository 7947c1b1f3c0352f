//! Sends the runs of a probe to a real server, within the probe's time.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::probe::{LENGTH_RANGE, ProbeLoad, Prober};
use super::probe_file::ProbeFile;
use crate::metrics::{Figure, Metric, Observer, RunResult, Statistic, Stop};
use crate::record::{Instant, Nanos, digest};
use crate::run::config::{Config, Configurable, Topic};
use crate::run::plan::{Plan, TokenizerCache};
use crate::run::{self, Caller, Listener, RunError};
use crate::studies::StudyError;
use crate::sys::{self, scoped_thread};

/// The server is left idle for this long between two loads, so that a reader can tell them apart.
const PAUSE: Nanos = Nanos::from_millis(100);
/// A server that fails this many of the first requests cannot be probed at all.
const FIRST_TRIES: u64 = 3;
const POLL: Nanos = Nanos::from_millis(10);
/// These settings of the dataset and the load say nothing about the requests, and hold for a probe too.
const KEPT: [&str; 5] =
    ["tokenizer", "skip-tokenizer-init", "seed", "text-seed", "ready-check-timeout-sec"];

pub struct RealServer<'a> {
    config: Config,
    pub file: ProbeFile,
    deadline: Instant,
    interrupt: &'a AtomicBool,
    listener: &'a dyn Listener,
    tokenizer: TokenizerCache,
    runs: u64,
    has_success: bool,
}

/// Whether a setting describes the predicted runs, and so must not shape the probe.
pub fn shapes_the_runs(name: &str) -> bool {
    name == "class"
        || (matches!(Topic::of(name), Some(Topic::Load | Topic::Dataset)) && !KEPT.contains(&name))
}

impl<'a> RealServer<'a> {
    pub fn new(
        given: &Config,
        file: ProbeFile,
        deadline: Instant,
        interrupt: &'a AtomicBool,
        listener: &'a dyn Listener,
    ) -> Result<Self, StudyError> {
        let mut config = given.clone();
        for name in given.given().keys().filter(|name| shapes_the_runs(name)) {
            config.apply(config.setting(name)?, &[])?;
        }
        (config.recording.disable_tqdm, config.report.goodput) = (true, Vec::new());
        Ok(Self {
            config,
            file,
            deadline,
            interrupt,
            listener,
            tokenizer: TokenizerCache::default(),
            runs: 0,
            has_success: false,
        })
    }

    fn plan(&self, load: ProbeLoad) -> Result<Plan, StudyError> {
        let mut config = self.config.clone();
        let range = if load.duration.is_some() { LENGTH_RANGE } else { 0.0 };
        config.set("random-range-ratio", &[range.to_string()])?;
        for (name, tokens) in [
            ("random-input-len", load.input),
            ("random-prefix-len", load.prefix),
            ("random-output-len", load.output),
        ] {
            config.set(name, &[tokens.0.to_string()])?;
        }
        (config.load.max_concurrency, config.load.duration) =
            (Some(load.concurrency), load.duration);
        config.load.num_prompts = load.duration.is_none().then_some(1);
        // Each run has text of its own, so that only the prefix that is meant to repeat does.
        let text_seed = config.source.text_seed.or(config.source.seed).unwrap_or_else(rand::random);
        config.source.text_seed = Some(u64::from(digest((text_seed, self.runs)) as u32));
        let mut plan = Plan::new(&config)?.without_default_metrics();
        plan.selection.include(Figure::Of(Metric::E2el, Statistic::Mean));
        for metric in [Metric::Ttft, Metric::Tpot] {
            plan.selection.include(Figure::Of(metric, Statistic::Mean));
        }
        plan.tokenizer_cache = self.tokenizer.clone();
        Ok(plan)
    }
}

impl Prober for RealServer<'_> {
    fn send(&mut self, load: ProbeLoad) -> Result<Option<RunResult>, StudyError> {
        if self.time_left() <= PAUSE {
            return Ok(None);
        }
        let plan = self.plan(load)?;
        self.runs += 1;
        if load.duration.is_some() {
            let ProbeLoad { concurrency, input, prefix, output, .. } = load;
            self.listener.handle_progress(&format_args!(
                "Probing at concurrency {concurrency}, with about {} input and {output} output tokens; {} left.",
                input + prefix,
                self.time_left()
            ));
            std::thread::sleep(PAUSE.into());
        }
        let (stop, deadline, interrupt) =
            (Arc::new(AtomicBool::new(false)), self.deadline, self.interrupt);
        let observer = load.duration.map(|_| &mut self.file as &mut dyn Observer);
        let finished = std::thread::scope(|scope| {
            scoped_thread::spawn(scope, "deadline", || {
                while !(stop.load(Relaxed) || interrupt.load(Relaxed) || sys::now() >= deadline) {
                    std::thread::sleep(POLL.into());
                }
                stop.store(true, Relaxed);
            })?;
            let finished = run::run(
                &plan,
                Caller { interrupt: Arc::clone(&stop), observer, ..Caller::default() },
            );
            stop.store(true, Relaxed);
            finished
        });
        let finished = match finished {
            _ if interrupt.load(Relaxed) => return Err(RunError::Interrupted.into()),
            Err(error) if error.is_interrupt() => return Ok(None),
            finished => finished?,
        };
        match &finished.result.stop {
            Some(Stop::Interrupted) => return Ok(None),
            Some(Stop::AllFailed(_)) => {}
            _ => finished.check_stop()?,
        }
        let counts = finished.result.counts();
        let causes =
            Vec::from_iter(counts.failures.values().flat_map(|it| it.messages.clone())).join(" | ");
        self.has_success |= finished.result.has_success();
        if !self.has_success && self.runs >= FIRST_TRIES {
            return Err(StudyError::ProbeFailed(causes));
        }
        if counts.failed > 0 {
            self.listener.handle_progress(&format_args!(
                "{} of {} requests failed: {causes}",
                counts.failed,
                counts.requests()
            ));
        }
        Ok(Some(finished.result))
    }

    fn time_left(&self) -> Nanos {
        self.deadline - sys::now()
    }
}
