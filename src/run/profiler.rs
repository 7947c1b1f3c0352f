//! The servers' profilers. Each that was asked to start is asked to stop, whatever it answered.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use http::Method;

use super::discover::{Answer, Call, Server};
use super::note::RunNote;
use super::plan::Plan;
use crate::record::{Failure, FailureKind, Nanos};
use crate::sys;
use crate::sys::background_task::BackgroundTask;

/// Stopping a profiler writes its whole trace before the server answers.
const PATIENCE: Nanos = Nanos::from_secs(1800);
/// A refusal comes within this time, and so gets into the saved result.
const PROMPT: Nanos = Nanos::from_millis(500);
/// After an interrupt, a call gets this long to reach its server.
const GRACE: Nanos = Nanos::from_secs(2);

pub struct Profilers<'a> {
    plan: &'a Plan,
    interrupt: &'a AtomicBool,
    /// Each server's origin, and the call that stops its profiler.
    running: Vec<(String, Call)>,
    stopping: Vec<(String, BackgroundTask<Answer>)>,
    notes: Vec<RunNote>,
}

impl<'a> Profilers<'a> {
    pub fn new(plan: &'a Plan, interrupt: &'a AtomicBool) -> Self {
        Self { plan, interrupt, running: Vec::new(), stopping: Vec::new(), notes: Vec::new() }
    }

    /// Does what `--profile` asks. Of several ranks, only the first does.
    pub fn start(&mut self, servers: &mut [Server<'_>]) {
        let plan = self.plan;
        let is_wanted = plan.load.profile && plan.shard.is_none_or(|shard| shard.rank == 0);
        for server in servers.iter_mut().take_while(|_| is_wanted && !self.interrupt.load(Relaxed))
        {
            log::debug!("starting a profiler");
            let started = self.start_one(server);
            self.notes.extend(started.err().map(RunNote::ProfilerNotStarted));
        }
    }

    fn start_one(&mut self, server: &mut Server<'_>) -> Result<(), Failure> {
        let target = server.target;
        let mut call = |path| server.plan_call(&Method::POST, &target.root_path(path), PATIENCE);
        let (start, stop) = (call("/start_profile")?, call("/stop_profile")?);
        self.running.push((target.origin(), stop));
        let starting = BackgroundTask::start("profiler", move || start.make());
        let starting = starting.map_err(|error| Failure::new(FailureKind::Client, error))?;
        starting.wait(self.interrupt, GRACE).transpose().map(drop)
    }

    /// Asks all at once, and waits for none.
    pub fn stop(&mut self) {
        for (origin, call) in self.running.drain(..) {
            log::debug!("stopping a profiler");
            match BackgroundTask::start("profiler", move || call.make()) {
                Ok(background_task) => self.stopping.push((origin, background_task)),
                Err(error) => (self.notes)
                    .push(RunNote::ProfilerNotStopped(Failure::new(FailureKind::Client, error))),
            }
        }
    }

    /// What has gone wrong so far, or does in the next moment.
    pub fn prompt_answers(&mut self) -> Vec<RunNote> {
        let deadline = sys::now() + PROMPT;
        self.collect(|| sys::now() >= deadline);
        std::mem::take(&mut self.notes)
    }

    /// Waits for the rest, until an interrupt.
    pub fn last_answers(mut self) -> Vec<RunNote> {
        self.collect(sys::background_task::interrupted_for(self.interrupt, GRACE));
        let silent =
            self.stopping.into_iter().map(|(origin, _)| RunNote::ProfilerStillStopping { origin });
        self.notes.into_iter().chain(silent).collect()
    }

    fn collect(&mut self, mut gives_up: impl FnMut() -> bool) {
        self.stopping.retain(|(_, background_task)| {
            let Some(answer) = background_task.wait_until(&mut gives_up) else { return true };
            self.notes.extend(answer.err().map(RunNote::ProfilerNotStopped));
            false
        });
    }
}
