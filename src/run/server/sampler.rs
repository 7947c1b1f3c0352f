//! Samples the servers' Prometheus metrics on a thread of its own, while a run goes on.
//! A fault in that never fails the run, and delays its result only briefly.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crossbeam_channel::{RecvTimeoutError, Sender};

use super::page_call::{PageCall, local};
use crate::metrics::{
    Backoff, MetricsTrouble, SERVER_PERIOD, SamplePhase, ServerPage, ServerSample, TelemetryLog,
    read_server_page,
};
use crate::net::Target;
use crate::record::{Instant, Nanos};
use crate::run::plan::Plan;
use crate::sys;
use crate::sys::background_task::{BackgroundTask, interrupted_for};

/// How long the result waits for the last sample.
const LAST_TIMEOUT: Nanos = Nanos::from_secs(3);
/// How long a sample is still waited for after an interrupt, or past an agreed start.
const GRACE: Nanos = Nanos::from_millis(500);
/// The metrics pages of TensorRT-LLM, which serves JSON at `/metrics`, and of SGLang's router.
const OTHER_PATHS: [&str; 2] = ["/prometheus/metrics", "/engine_metrics"];

type Pages = Result<Vec<ServerPage>, MetricsTrouble>;

/// The thread that reads the servers' metrics.
pub struct Sampler {
    shared: Arc<Shared>,
    /// Dropping it ends the thread.
    running: Sender<()>,
}

struct Shared {
    sources: Vec<Source>,
    telemetry_log: TelemetryLog,
    phase: Mutex<SamplePhase>,
}

impl Sampler {
    /// Reads the counters as they stand before the run, and then goes on sampling. It stops waiting for
    /// that first page at an agreed `start`. Returns `None` if there will be nothing to sample.
    pub fn begin(
        plan: &Plan,
        telemetry_log: &TelemetryLog,
        start: Option<Instant>,
        interrupt: &Arc<AtomicBool>,
    ) -> Option<Self> {
        if plan.server_metrics.is_empty() || plan.server_metrics_are_implied {
            return None;
        }
        // A rank that is late already can spare a moment more.
        let deadline = start.map_or(Instant::NEVER, |start| start.max(sys::now() + GRACE));
        Self::start(plan, telemetry_log, deadline, interrupt)
            .map_err(|trouble| add(telemetry_log, SamplePhase::Before, Err(trouble)))
            .ok()
    }

    fn start(
        plan: &Plan,
        telemetry_log: &TelemetryLog,
        deadline: Instant,
        interrupt: &Arc<AtomicBool>,
    ) -> Result<Self, MetricsTrouble> {
        let source = |page| Source::new(plan, page, interrupt);
        let shared = Arc::new(Shared {
            sources: plan.server_metrics.iter().map(source).collect::<Result<_, _>>()?,
            telemetry_log: telemetry_log.clone(),
            phase: Mutex::new(SamplePhase::Before),
        });
        let mut is_interrupted = interrupted_for(interrupt, Nanos::ZERO);
        let first = ask(&shared)?.wait_until(|| is_interrupted() || sys::now() >= deadline);
        if let Some(first) = first {
            add(telemetry_log, SamplePhase::Before, Ok(first?));
        }
        let (running, ended) = crossbeam_channel::bounded(0);
        let (own, mut backoff) = (Arc::clone(&shared), Backoff::default());
        let sample = move || {
            while ended.recv_timeout(SERVER_PERIOD.into()) == Err(RecvTimeoutError::Timeout) {
                if own.telemetry_log.is_due(&mut backoff) {
                    let pages = own.pages();
                    // The lock keeps a sample that is still on its way from following the last one.
                    let phase = own.phase();
                    if *phase != SamplePhase::After {
                        add(&own.telemetry_log, *phase, pages);
                    }
                }
            }
        };
        BackgroundTask::start("sampler", sample).map_err(local)?;
        Ok(Self { shared, running })
    }

    /// Marks the start of the run. Pages that come from now on may count the run's requests.
    pub fn handle_start(&self) {
        *self.shared.phase() = SamplePhase::During;
    }

    /// Takes the last sample.
    pub fn end(self, interrupt: &AtomicBool) {
        drop(self.running);
        *self.shared.phase() = SamplePhase::After;
        let (deadline, mut is_hurried) =
            (sys::now() + LAST_TIMEOUT, interrupted_for(interrupt, GRACE));
        let last = ask(&self.shared).and_then(|task| {
            let pages = task.wait_until(|| is_hurried() || sys::now() >= deadline);
            pages.unwrap_or(Err(MetricsTrouble::LastSampleLate))
        });
        add(&self.shared.telemetry_log, SamplePhase::After, last);
    }
}

impl Shared {
    fn phase(&self) -> MutexGuard<'_, SamplePhase> {
        self.phase.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn pages(&self) -> Pages {
        self.sources.iter().map(Source::page).collect()
    }
}

fn ask(shared: &Arc<Shared>) -> Result<BackgroundTask<Pages>, MetricsTrouble> {
    let shared = Arc::clone(shared);
    BackgroundTask::start("sampler", move || shared.pages()).map_err(local)
}

fn add(telemetry_log: &TelemetryLog, phase: SamplePhase, pages: Pages) {
    let error = pages.as_ref().err().cloned();
    let pages = pages.unwrap_or_default();
    telemetry_log.add_server_sample(sys::now(), |at| ServerSample { at, phase, pages, error });
}

/// One server's page, at the path that was given or at one of [`OTHER_PATHS`].
struct Source {
    given: PageCall,
    /// The calls for the other paths. Empty unless the given page is `/metrics` on one of the run's
    /// own servers.
    others: Vec<PageCall>,
    /// The first answer settles which of the others, if any, replaces the given one.
    chosen: OnceLock<Option<usize>>,
}

impl Source {
    fn new(
        plan: &Plan,
        (target, path): &(Target, String),
        interrupt: &Arc<AtomicBool>,
    ) -> Result<Self, MetricsTrouble> {
        let call = |path: &str| PageCall::new(plan, target, path, interrupt);
        let is_usual = *path == target.root_path("/metrics")
            && plan.targets.iter().any(|own| own.origin() == target.origin());
        let others = OTHER_PATHS.iter().filter(|_| is_usual).map(|it| call(&target.root_path(it)));
        let others = others.collect::<Result<_, _>>()?;
        Ok(Self { given: call(path)?, others, chosen: OnceLock::new() })
    }

    fn page(&self) -> Result<ServerPage, MetricsTrouble> {
        let read = |call: &PageCall| call.make().map(|text| read_server_page(&text));
        if let Some(chosen) = self.chosen.get() {
            return read(chosen.map_or(&self.given, |nth| &self.others[nth]));
        }
        let answer = self.given.make();
        let is_elsewhere = match &answer {
            Ok(text) => text.starts_with('['),
            Err(MetricsTrouble::Failed { failure, .. }) => failure.class.status == Some(404),
            Err(_) => false,
        };
        let mut others = self.others.iter().filter(|_| is_elsewhere).map(read).enumerate();
        let found =
            others.find_map(|(nth, page)| Some((nth, page.ok().filter(ServerPage::is_known)?)));
        self.chosen.get_or_init(|| found.as_ref().map(|(nth, _)| *nth));
        found.map_or_else(|| answer.map(|text| read_server_page(&text)), |(_, page)| Ok(page))
    }
}
