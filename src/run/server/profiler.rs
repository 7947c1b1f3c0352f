//! The servers' profilers. Each that was asked to start is asked to stop, whatever it answered.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use http::Method;

use super::client::{Answer, Call, ServerClient};
use crate::record::{Failure, FailureKind, Nanos};
use crate::run::note::RunNote;
use crate::run::plan::Plan;
use crate::sys;
use crate::sys::background_task::BackgroundTask;

/// The time limit for a call. It is long because a server writes its whole trace before it answers
/// `/stop_profile`.
const TIMEOUT: Nanos = Nanos::from_secs(1800);
/// How long the result waits for answers to `/stop_profile`. A refusal comes that quickly, and so
/// gets into the saved result.
const BRIEF_WAIT: Nanos = Nanos::from_millis(500);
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

    /// Starts the profilers if `--profile` was given. In a distributed run, only rank 0 does.
    pub fn start(&mut self, servers: &mut [ServerClient<'_>]) {
        let plan = self.plan;
        let is_wanted = plan.load.profile && plan.shard.is_none_or(|shard| shard.rank == 0);
        for server in servers.iter_mut().take_while(|_| is_wanted && !self.interrupt.load(Relaxed))
        {
            log::debug!("starting a profiler");
            let started = self.start_one(server);
            self.notes.extend(started.err().map(RunNote::ProfilerNotStarted));
        }
    }

    fn start_one(&mut self, server: &mut ServerClient<'_>) -> Result<(), Failure> {
        let target = server.target;
        let mut call = |path| server.prepare_call(&Method::POST, &target.root_path(path), TIMEOUT);
        let (start, stop) = (call("/start_profile")?, call("/stop_profile")?);
        self.running.push((target.origin(), stop));
        let starting = BackgroundTask::start("profiler", move || start.make());
        let starting = starting.map_err(|error| Failure::new(FailureKind::Client, error))?;
        starting.wait(self.interrupt, GRACE).transpose().map(drop)
    }

    /// Asks all servers to stop their profilers, and does not wait for their answers.
    pub fn stop(&mut self) {
        for (origin, call) in self.running.drain(..) {
            log::debug!("stopping a profiler");
            match BackgroundTask::start("profiler", move || call.make()) {
                Ok(task) => self.stopping.push((origin, task)),
                Err(error) => (self.notes)
                    .push(RunNote::ProfilerNotStopped(Failure::new(FailureKind::Client, error))),
            }
        }
    }

    /// Waits briefly for answers, and returns notes on what has failed so far.
    pub fn early_notes(&mut self) -> Vec<RunNote> {
        let deadline = sys::now() + BRIEF_WAIT;
        self.collect(|| sys::now() >= deadline);
        std::mem::take(&mut self.notes)
    }

    /// Waits for the remaining answers or an interrupt, and returns the remaining notes.
    pub fn last_notes(mut self) -> Vec<RunNote> {
        self.collect(sys::background_task::interrupted_for(self.interrupt, GRACE));
        let silent =
            self.stopping.into_iter().map(|(origin, _)| RunNote::ProfilerStillStopping { origin });
        self.notes.into_iter().chain(silent).collect()
    }

    fn collect(&mut self, mut gives_up: impl FnMut() -> bool) {
        self.stopping.retain(|(_, task)| {
            let Some(answer) = task.wait_until(&mut gives_up) else { return true };
            self.notes.extend(answer.err().map(RunNote::ProfilerNotStopped));
            false
        });
    }
}
