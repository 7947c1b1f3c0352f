//! Reads DCGM exporters while a run goes on, each on a thread of its own. The result never waits for them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use crossbeam_channel::{RecvTimeoutError, Sender};

use super::plan::Plan;
use super::sampler::{local, plan_calls};
use crate::metrics::EnergyWatch;
use crate::model::{Energy, Instant, MetricsTrouble, Nanos, RunNote};
use crate::sys::{self, errand::Errand};

/// Pages are read a hundred times in the run so far, within these periods.
const PERIODS: (Nanos, Nanos) = (Nanos::from_millis(100), Nanos::from_secs(1));
/// With less of the run measured, a note says so.
const GOOD_COVER: f64 = 0.8;

struct Readings {
    watch: EnergyWatch,
    /// Of the exporters whose last page did not come.
    troubles: BTreeMap<usize, MetricsTrouble>,
}

pub struct PowerMeter {
    readings: Arc<Mutex<Readings>>,
    /// Dropping it ends the threads.
    _running: Sender<()>,
}

impl PowerMeter {
    pub fn begin(plan: &Plan, interrupt: &Arc<AtomicBool>) -> Result<Self, MetricsTrouble> {
        let watch = EnergyWatch::of(plan.gpu_ids.clone());
        let readings = Arc::new(Mutex::new(Readings { watch, troubles: BTreeMap::new() }));
        let (running, ended) = crossbeam_channel::bounded(0);
        for (nth, (origin, call)) in
            plan_calls(plan, &plan.gpu_metrics, interrupt)?.into_iter().enumerate()
        {
            let (readings, ended, began) = (Arc::clone(&readings), ended.clone(), sys::now());
            let read = move || loop {
                let (page, now) = (call.make(), sys::now());
                match (page, readings.lock().as_deref_mut()) {
                    (Ok(page), Ok(all)) => {
                        all.troubles.remove(&nth);
                        all.watch.handle_page(nth, &String::from_utf8_lossy(&page), now);
                    }
                    (Err(failure), Ok(all)) => {
                        all.troubles.insert(
                            nth,
                            MetricsTrouble::Failed { origin: origin.clone(), failure },
                        );
                    }
                    (_, Err(_)) => return,
                }
                let period = ((now - began) / 100).clamp(PERIODS.0, PERIODS.1);
                if ended.recv_timeout(period.into()) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            };
            Errand::start("power", read).map_err(local)?;
        }
        Ok(Self { readings, _running: running })
    }

    pub fn end(
        self,
        plan: &Plan,
        run: &Range<Instant>,
        notes: &mut Vec<RunNote>,
    ) -> Option<Energy> {
        let readings = self.readings.lock().ok()?;
        let energy = readings.watch.conclude(plan.gpu_metrics.len(), run).map_err(|lack| {
            notes.push(
                readings
                    .troubles
                    .values()
                    .next()
                    .cloned()
                    .map_or(RunNote::NoEnergy(lack), RunNote::EnergyUnread),
            );
        });
        let energy @ Energy { gpus: shown, cover, .. } = energy.ok()?;
        let given = plan.selection.hardware.gpus.filter(|given| *given as usize != shown);
        notes.extend(given.map(|given| RunNote::OtherGpus { shown, given }));
        notes.extend((cover < GOOD_COVER).then_some(RunNote::EnergyOfAPart { cover }));
        Some(energy)
    }
}
