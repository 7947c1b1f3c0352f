//! Reads the servers' metrics once before a run and once after it, without `--server-metrics`.
//!
//! Nobody asked for these reads, so they wait only briefly, try no other path, and leave no sample
//! if they fail.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::Method;

use super::client::{Call, ServerClient};
use crate::metrics::{SamplePhase, ServerSample, TelemetryLog, read_server_page};
use crate::record::{Instant, Nanos};
use crate::run::plan::Plan;
use crate::sys;
use crate::sys::background_task::BackgroundTask;

/// How long the pages of all servers together may take.
const TIMEOUT: Nanos = Nanos::from_secs(1);

/// The requests for the servers' pages, after they have been answered once.
pub struct DefaultRead {
    calls: Arc<[Call]>,
    telemetry_log: TelemetryLog,
}

impl DefaultRead {
    /// Reads the counters as they stand before the run, but never delays an agreed `start`. Returns
    /// `None` if there are none, so that the servers are not asked again.
    pub fn begin(
        plan: &Plan,
        servers: &mut [ServerClient<'_>],
        telemetry_log: &TelemetryLog,
        start: Option<Instant>,
        interrupt: &AtomicBool,
    ) -> Option<Self> {
        if !plan.server_metrics_are_implied {
            return None;
        }
        let calls = (servers.iter_mut().zip(&plan.server_metrics))
            .map(|(server, (_, path))| server.prepare_call(&Method::GET, path, TIMEOUT).ok());
        let calls = calls.collect::<Option<_>>()?;
        let read = Self { calls, telemetry_log: telemetry_log.clone() };
        read.sample(SamplePhase::Before, start.unwrap_or(Instant::NEVER), interrupt)?;
        Some(read)
    }

    /// Reads the counters as the run has left them.
    pub fn end(self, interrupt: &AtomicBool) {
        self.sample(SamplePhase::After, Instant::NEVER, interrupt);
    }

    /// Logs a sample if every server gives its page by `latest`, and within [`TIMEOUT`].
    fn sample(&self, phase: SamplePhase, latest: Instant, interrupt: &AtomicBool) -> Option<()> {
        let (calls, deadline) = (Arc::clone(&self.calls), latest.min(sys::now() + TIMEOUT));
        let is_in_time = move || sys::now() < deadline;
        // Once the time is up, the thread must stop loading the servers and this machine.
        let page = move |call: &Call| {
            let body = is_in_time().then(|| call.make())?.ok().filter(|_| is_in_time())?;
            Some(read_server_page(&String::from_utf8_lossy(&body)))
        };
        let read = move || calls.iter().map(page).collect::<Option<Vec<_>>>();
        let task = BackgroundTask::start("metrics", read).ok()?;
        let pages = task.wait_until(|| interrupt.load(Relaxed) || !is_in_time())??;
        let sample = |at| ServerSample { at, phase, pages, error: None };
        self.telemetry_log.add_server_sample(sys::now(), sample);
        Some(())
    }
}
