//! Samples the servers' Prometheus metrics on a thread of its own, while a run goes on.
//! Trouble with them never costs the run, and holds up its result only briefly.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender};
use http::Method;

use super::discover::{Call, Server};
use super::plan::Plan;
use crate::metrics::ServerWatch;
use crate::model::{MetricsTrouble, Nanos, RunNote, ServerFigures, Total};
use crate::net::Target;
use crate::sys;
use crate::sys::errand::{Errand, interrupted_for};

const PERIOD: Duration = Duration::from_millis(500);
const PATIENCE: Nanos = Nanos::from_secs(10);
/// The result waits this long for the last sample, and less after an interrupt.
const LAST_PATIENCE: Nanos = Nanos::from_secs(3);
const GRACE: Nanos = Nanos::from_millis(500);

type Sources = Arc<Vec<(String, Call)>>;
type Pages = Result<Vec<String>, MetricsTrouble>;

pub struct Sampler {
    sources: Sources,
    /// Taken at the end, so that a sample still on its way changes nothing.
    samples: Arc<Mutex<Option<Samples>>>,
    /// Dropping it ends the thread.
    running: Sender<()>,
    is_implied: bool,
}

struct Samples {
    watch: ServerWatch,
    missed: Option<MetricsTrouble>,
}

impl Sampler {
    /// Reads the counters as they stand before the run, if any are wanted.
    pub fn begin(plan: &Plan, interrupt: &Arc<AtomicBool>) -> Result<Option<Self>, RunNote> {
        Self::start(plan, interrupt).map_err(|trouble| match plan.server_metrics_are_implied {
            true => RunNote::NoAcceptance(Some(trouble)),
            false => RunNote::ServerMetricsUnread(trouble),
        })
    }

    fn start(plan: &Plan, interrupt: &Arc<AtomicBool>) -> Result<Option<Self>, MetricsTrouble> {
        let sources: Sources = Arc::new(plan_calls(plan, &plan.server_metrics, interrupt)?);
        if sources.is_empty() {
            return Ok(None);
        }
        let Some(first) = ask(&sources)?.wait(interrupt, Nanos::ZERO) else { return Ok(None) };
        let samples = Samples { watch: ServerWatch::begin(&first?), missed: None };
        let samples = Arc::new(Mutex::new(Some(samples)));
        let (running, ended) = crossbeam_channel::bounded(0);
        let sampler = Self {
            sources: Arc::clone(&sources),
            samples: Arc::clone(&samples),
            running,
            is_implied: plan.server_metrics_are_implied,
        };
        let sample = move || {
            while ended.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
                let pages = pages(&sources);
                if let Ok(Some(samples)) = samples.lock().as_deref_mut() {
                    match pages {
                        Ok(pages) => samples.watch.handle_pages(&pages),
                        Err(trouble) => samples.missed = Some(trouble),
                    }
                }
            }
        };
        Errand::start("sampler", sample).map_err(local)?;
        Ok(Some(sampler))
    }

    pub fn end(self, interrupt: &AtomicBool, notes: &mut Vec<RunNote>) -> Option<ServerFigures> {
        drop(self.running);
        let Samples { watch, missed } = self.samples.lock().ok()?.take()?;
        let (deadline, mut is_hurried) =
            (sys::now() + LAST_PATIENCE, interrupted_for(interrupt, GRACE));
        let last = ask(&self.sources).and_then(|errand| {
            let pages = errand.wait_until(|| is_hurried() || sys::now() >= deadline);
            pages.unwrap_or(Err(MetricsTrouble::LastSampleLate))
        });
        let figures = watch.conclude(last.as_deref().ok());
        let speculation = figures.as_ref().and_then(|figures| figures.speculation.as_ref());
        notes.extend(speculation.and_then(|found| match found.approximate.len() {
            0 => None,
            _ => Some(RunNote::ApproximateAcceptance {
                length_too: found.approximate.contains(&Total::SpecDecodeAcceptanceLength),
            }),
        }));
        notes.extend(match figures {
            _ if self.is_implied && speculation.is_none() => {
                Some(RunNote::NoAcceptance(last.err()))
            }
            Some(_) => last.err().or(missed).map(RunNote::ServerMetricsIncomplete),
            None => Some(RunNote::ServerMetricsUnread(
                last.err().unwrap_or(MetricsTrouble::NoKnownMetric),
            )),
        });
        figures
    }
}

/// Each source's origin, and the call for its page.
pub(super) fn plan_calls(
    plan: &Plan,
    sources: &[(Target, String)],
    interrupt: &Arc<AtomicBool>,
) -> Result<Vec<(String, Call)>, MetricsTrouble> {
    let call = |(target, path): &(Target, String)| {
        let mut server = Server::new(plan, target, interrupt).map_err(local)?;
        match server.plan_call(&Method::GET, path, PATIENCE) {
            Ok(call) => Ok((target.origin(), call)),
            Err(failure) => Err(MetricsTrouble::Failed { origin: target.origin(), failure }),
        }
    };
    sources.iter().map(call).collect()
}

fn ask(sources: &Sources) -> Result<Errand<Pages>, MetricsTrouble> {
    let sources = Arc::clone(sources);
    Errand::start("sampler", move || pages(&sources)).map_err(local)
}

fn pages(sources: &Sources) -> Pages {
    let page = |(origin, call): &(String, Call)| match call.make() {
        Ok(body) => Ok(String::from_utf8_lossy(&body).into_owned()),
        Err(failure) => Err(MetricsTrouble::Failed { origin: origin.clone(), failure }),
    };
    sources.iter().map(page).collect()
}

pub(super) fn local(cause: impl ToString) -> MetricsTrouble {
    MetricsTrouble::Local { cause: cause.to_string() }
}
