//! Reads DCGM exporters while a run goes on, each on a thread of its own. The result never waits for them.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crossbeam_channel::{RecvTimeoutError, Sender};

use super::page_call::{PageCall, local};
use crate::metrics::{Backoff, GpuReading, GpuSample, MetricsTrouble, TelemetryLog, read_gpu_page};
use crate::record::Nanos;
use crate::run::plan::Plan;
use crate::sys;
use crate::sys::background_task::BackgroundTask;

/// The shortest and longest period between two readings. In between, the period is a hundredth of
/// the time that the run has taken so far.
const PERIODS: (Nanos, Nanos) = (Nanos::from_millis(100), Nanos::from_secs(1));

/// Starts the threads that read the GPUs' power. Dropping the returned sender ends them.
pub fn meter_power(
    plan: &Plan,
    telemetry_log: &TelemetryLog,
    interrupt: &Arc<AtomicBool>,
) -> Sender<()> {
    let (running, ended) = crossbeam_channel::bounded(0);
    for (exporter, (target, path)) in plan.gpu_metrics.iter().enumerate() {
        let (own, ended, wanted) =
            (telemetry_log.clone(), ended.clone(), plan.output.recording.gpu_ids.clone());
        let started = PageCall::new(plan, target, path, interrupt).and_then(|call| {
            let (began, mut backoff) = (sys::now(), Backoff::default());
            let read = move || loop {
                if own.is_due(&mut backoff) {
                    add(&own, exporter, call.make().map(|page| read_gpu_page(&page, &wanted)));
                }
                let period = ((sys::now() - began) / 100).clamp(PERIODS.0, PERIODS.1);
                if ended.recv_timeout(period.into()) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            };
            BackgroundTask::start("power", read).map_err(local)
        });
        if let Err(trouble) = started {
            add(telemetry_log, exporter, Err(trouble));
        }
    }
    running
}

fn add(
    telemetry_log: &TelemetryLog,
    exporter: usize,
    page: Result<Vec<GpuReading>, MetricsTrouble>,
) {
    let error = page.as_ref().err().cloned();
    let gpus = page.unwrap_or_default();
    telemetry_log.add_gpu_sample(sys::now(), |at| GpuSample { at, exporter, gpus, error });
}
