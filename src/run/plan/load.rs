//! Checks the settings that say how much is sent and when.

use super::error::PlanError;
use super::flavor::Habits;
use super::note::FlagNote;
use super::sessions::AGENTX_LEAST_DURATION;
use super::{Flush, Load};
use crate::record::{Nanos, Pace, Ramp, Rate};
use crate::run::config::{self, Config, RampStrategy};
use crate::workload::{Dataset, Wanted};

const USUAL_REQUESTS: u64 = 1000;

impl Config {
    pub(super) fn load(
        &self,
        dataset: &Dataset,
        habits: &Habits,
        notes: &mut Vec<FlagNote>,
    ) -> Result<Load, PlanError> {
        let load = self.load.plan(dataset, self.client.connections, notes)?;
        self.check_overlap(&load, notes)?;
        let sessions = &self.shape.sessions;
        if sessions.scenario.is_some() && load.duration < Some(AGENTX_LEAST_DURATION) {
            notes.push(FlagNote::ShortOfAgentX { least: AGENTX_LEAST_DURATION });
        }
        let longest_idle =
            sessions.system_idle_gap_cap_seconds.filter(|_| dataset.replays_sessions());
        Ok(Load { warmup_output: habits.warmup_output, longest_idle, ..load })
    }

    /// Refuses what needs the pause between warm-up and run, which `--warmup-overlap` takes away.
    fn check_overlap(&self, load: &Load, notes: &mut Vec<FlagNote>) -> Result<(), PlanError> {
        if !load.warmup_overlap {
            return Ok(());
        }
        let clashes = [
            (
                load.pace.is_scheduled(),
                "a rate, a ramp or a trace's own times, which send by the clock and not as slots free",
            ),
            (load.flush.is_some(), "--flush-cache, which needs an idle server after the warm-up"),
            (self.shape.sessions.scenario.is_some(), "--scenario, which has a warm-up of its own"),
            (load.profile, "--profile, whose trace would hold the warm-up"),
            (
                self.recording.server_metrics.is_some(),
                "--server-metrics, whose counters would hold the warm-up",
            ),
            (
                self.machines.shard.is_some() || self.machines.start_at.is_some(),
                "--distributed, --shard or --start-at, which start the run at a set time",
            ),
        ];
        if let Some((_, clash)) = clashes.into_iter().find(|(applies, _)| *applies) {
            return Err(PlanError::OverlapClash(clash));
        }
        let slots = load.max_concurrency.filter(|_| load.warmups > 0);
        let slots = slots.ok_or(PlanError::NothingToHandOver)? as u64;
        if load.warmups < slots {
            notes.push(FlagNote::WarmUpTooSmall { warmups: load.warmups, slots });
        }
        Ok(())
    }
}

impl config::Load {
    fn plan(
        &self,
        dataset: &Dataset,
        connections: Option<usize>,
        notes: &mut Vec<FlagNote>,
    ) -> Result<Load, PlanError> {
        let (is_timed, plays_once) = (dataset.is_timed(), dataset.plays_once());
        let (pace, burstiness) = (self.pace(is_timed)?, self.burstiness.unwrap_or(1.0));
        let max_concurrency = self.multi_turn_concurrency.or(self.max_concurrency);
        let asked = self.num_prompts.map(|count| match u64::try_from(count) {
            Ok(count @ 1..) => Wanted::Count(count),
            _ => Wanted::All,
        });
        let due = self.duration.zip(pace.mean_rate()).map(|(span, rate)| rate.requests_in(span));
        let wanted = match (asked, due) {
            (_, Some(0)) => return Err(PlanError::NothingDue),
            (Some(Wanted::Count(count)), Some(due)) if matches!(pace, Pace::Rate(_)) => {
                Wanted::Count(count.min(due))
            }
            (Some(asked), _) => asked,
            (None, Some(due)) => Wanted::Count(due),
            (None, None) if self.duration.is_none() && plays_once => Wanted::All,
            (None, None) if self.duration.is_none() => Wanted::Count(USUAL_REQUESTS),
            (None, None) if is_timed => Wanted::All,
            (None, None) if max_concurrency.is_some() => Wanted::OpenEnded,
            (None, None) => return Err(PlanError::UnboundedDuration),
        };
        let unused = [
            (max_concurrency.and(connections).is_some(), FlagNote::ConnectionsUnused),
            (burstiness != 1.0 && pace.mean_rate().is_none(), FlagNote::BurstinessUnused),
            (self.flush_cache_timeout.is_some() && !self.flush_cache, FlagNote::FlushTimeoutUnused),
            (
                self.cancel_after_ms.is_some() && self.cancel_share.is_none(),
                FlagNote::CancelDelayUnused,
            ),
        ];
        notes.extend(unused.into_iter().filter_map(|(applies, note)| applies.then_some(note)));
        Ok(Load {
            wanted,
            num_prompts: self
                .num_prompts
                .or((self.duration.is_none() && !plays_once)
                    .then_some(USUAL_REQUESTS.cast_signed())),
            duration: self.duration,
            pace,
            burstiness,
            max_concurrency,
            connections: connections.filter(|_| max_concurrency.is_none()),
            think_time: self.multi_turn_delay_ms.map_or(Nanos::ZERO, |delay| delay.0),
            longest_idle: None,
            cancel: (self.cancel_share.filter(|share| *share > 0.0))
                .map(|share| (share, self.cancel_after_ms.map_or(Nanos::ZERO, |after| after.0))),
            warmups: self.num_warmups.unwrap_or(0).into(),
            warmup_output: None,
            warmup_overlap: self.warmup_overlap,
            flush: self.flush_cache.then_some(Flush { patience: self.flush_cache_timeout }),
            ready_timeout: self.ready_check_timeout_sec.filter(|span| *span > Nanos::ZERO),
            profile: self.profile,
        })
    }

    fn pace(&self, is_timed: bool) -> Result<Pace, PlanError> {
        let rate = self.request_rate.filter(|rate| rate.is_finite()).map(Rate);
        let ramp = match (self.ramp_up_strategy, self.ramp_up_start_rps, self.ramp_up_end_rps) {
            (None, None, None) => None,
            (Some(strategy), Some(start), Some(end)) if start <= end => {
                Some(Ramp { is_exponential: strategy == RampStrategy::Exponential, start, end })
            }
            _ => return Err(PlanError::Ramp),
        };
        match (rate, ramp, is_timed) {
            (None, None, false) => Ok(Pace::Unpaced),
            (Some(rate), None, false) => Ok(Pace::Rate(rate)),
            (None, Some(ramp), false) => Ok(Pace::Ramp(ramp)),
            (None, None, true) => Ok(Pace::Trace),
            (.., false) => Err(PlanError::RateAndRamp),
            (.., true) => Err(PlanError::PacedTrace),
        }
    }
}
