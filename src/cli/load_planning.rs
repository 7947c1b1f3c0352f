//! Checks the flags that say how much is sent and when.

use super::flags::{LoadFlags, RampStrategy, RunFlags};
use super::planning::UsageError;
use crate::model::{Nanos, Pace, Ramp, Rate};
use crate::run::plan::{Flush, Load};
use crate::workload::Wanted;

const USUAL_REQUESTS: u64 = 1000;

impl RunFlags {
    /// Refuses what needs the pause between warm-up and run, which `--warmup-overlap` takes away.
    pub fn check_overlap(&self, load: &Load, notes: &mut Vec<String>) -> Result<(), UsageError> {
        if !load.warmup_overlap {
            return Ok(());
        }
        let clashes = [
            (
                load.pace.is_scheduled(),
                "a rate, a ramp or a trace's own times, which send by the clock and not as slots free",
            ),
            (load.flush.is_some(), "--flush-cache, which needs an idle server after the warm-up"),
            (load.profile, "--profile, whose trace would hold the warm-up"),
            (
                self.output.server_metrics.is_some(),
                "--server-metrics, whose counters would hold the warm-up",
            ),
            (
                self.machines.has_set_start(),
                "--distributed, --shard or --start-at, which start the run at a set time",
            ),
        ];
        if let Some((_, clash)) = clashes.into_iter().find(|(applies, _)| *applies) {
            return Err(UsageError::OverlapClash(clash));
        }
        let slots = load.max_concurrency.filter(|_| load.warmups > 0);
        let slots = slots.ok_or(UsageError::NothingToHandOver)? as u64;
        if load.warmups < slots {
            notes.push(format!(
                "The warm-up fills only {} of {slots} slots, so the others open with a burst. Raise --num-warmups to {slots}.",
                load.warmups
            ));
        }
        Ok(())
    }
}

impl LoadFlags {
    /// `is_timed` says that the dataset brings its own times.
    pub fn load(
        &self,
        is_timed: bool,
        connections: Option<usize>,
        notes: &mut Vec<String>,
    ) -> Result<Load, UsageError> {
        let pace = self.pace(is_timed)?;
        let max_concurrency = self.multi_turn_concurrency.or(self.max_concurrency);
        let asked = self.num_prompts.map(|count| match u64::try_from(count) {
            Ok(count @ 1..) => Wanted::Count(count),
            _ => Wanted::All,
        });
        let due = self.duration.zip(pace.mean_rate()).map(|(span, rate)| rate.requests_in(span));
        let wanted = match (asked, due) {
            (_, Some(0)) => return Err(UsageError::NothingDue),
            (Some(Wanted::Count(count)), Some(due)) if matches!(pace, Pace::Rate(_)) => {
                Wanted::Count(count.min(due))
            }
            (Some(asked), _) => asked,
            (None, Some(due)) => Wanted::Count(due),
            (None, None) if self.duration.is_none() => Wanted::Count(USUAL_REQUESTS),
            (None, None) if is_timed => Wanted::All,
            (None, None) if max_concurrency.is_some() => Wanted::OpenEnded,
            (None, None) => return Err(UsageError::UnboundedDuration),
        };
        if max_concurrency.is_some() && connections.is_some() {
            notes.push(
                "--connections has no effect: --max-concurrency sets the pool's size.".to_owned(),
            );
        }
        if self.burstiness != 1.0 && pace.mean_rate().is_none() {
            notes.push("--burstiness has no effect without --request-rate or a ramp.".to_owned());
        }
        if self.flush_cache_timeout.is_some() && !self.flush_cache {
            notes.push("--flush-cache-timeout has no effect without --flush-cache.".to_owned());
        }
        Ok(Load {
            wanted,
            num_prompts: self
                .num_prompts
                .or(self.duration.is_none().then_some(USUAL_REQUESTS.cast_signed())),
            duration: self.duration,
            pace,
            burstiness: self.burstiness,
            max_concurrency,
            connections: connections.filter(|_| max_concurrency.is_none()),
            think_time: self.multi_turn_delay_ms.unwrap_or_default(),
            warmups: self.num_warmups.into(),
            warmup_output: None,
            warmup_overlap: self.warmup_overlap,
            flush: self.flush_cache.then_some(Flush { patience: self.flush_cache_timeout }),
            ready_timeout: Some(self.ready_check_timeout_sec).filter(|span| *span > Nanos::ZERO),
            profile: self.profile,
        })
    }

    fn pace(&self, is_timed: bool) -> Result<Pace, UsageError> {
        let rate = self.request_rate.is_finite().then_some(Rate(self.request_rate));
        let ramp = match (self.ramp_up_strategy, self.ramp_up_start_rps, self.ramp_up_end_rps) {
            (None, None, None) => None,
            (Some(strategy), Some(start), Some(end)) if start <= end => {
                Some(Ramp { is_exponential: strategy == RampStrategy::Exponential, start, end })
            }
            _ => return Err(UsageError::Ramp),
        };
        match (rate, ramp, is_timed) {
            (None, None, false) => Ok(Pace::Unpaced),
            (Some(rate), None, false) => Ok(Pace::Rate(rate)),
            (None, Some(ramp), false) => Ok(Pace::Ramp(ramp)),
            (None, None, true) => Ok(Pace::Trace),
            (.., false) => Err(UsageError::RateAndRamp),
            (.., true) => Err(UsageError::PacedTrace),
        }
    }
}
