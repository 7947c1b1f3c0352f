//! Checks the settings that say how much is sent and when.

use super::dataset;
use super::error::PlanError;
use super::flavor::ToolDefaults;
use super::note::FlagNote;
use crate::record::{Nanos, Pace, Ramp, Rate, Tokens};
use crate::run::config::Config;
use crate::workload::settings::{LoadSettings, RampStrategy};
use crate::workload::{ChosenDataset, Wanted};

const DEFAULT_REQUESTS: u64 = 1000;
const AGENTX_DURATION: Nanos = Nanos::from_secs(1800);
const AGENTX_LONGEST_IDLE: Nanos = Nanos::from_secs(10);
/// The shortest run that AgentX accepts.
const AGENTX_LEAST_DURATION: Nanos = Nanos::from_secs(900);

/// How many samples a run sends, and when.
#[derive(Clone, Debug)]
pub struct Load {
    pub wanted: Wanted,
    /// The value of `--num-prompts`, or its default where that applies, for the result.
    pub num_prompts: Option<i64>,
    pub duration: Option<Nanos>,
    pub pace: Pace,
    pub burstiness: f64,
    pub max_concurrency: Option<usize>,
    pub connections: Option<usize>,
    /// The pause between a reply and a conversation's next turn.
    pub think_time: Nanos,
    /// With nothing in flight, sessions wait no longer than this.
    pub longest_idle: Option<Nanos>,
    /// The share of requests that are closed early, and how long after they are sent.
    pub cancel: Option<(f64, Nanos)>,
    pub warmups: u64,
    /// The highest output limit of a warm-up request.
    pub warmup_output: Option<Tokens>,
    /// Measured requests take over the warm-up's slots one by one. This needs a concurrency limit,
    /// no rate and a single process.
    pub warmup_overlap: bool,
    /// Whether to empty the servers' prefix caches after the warm-up.
    pub flushes_cache: bool,
    /// How long a busy server may take to flush, if the user said.
    pub flush_timeout: Option<Nanos>,
    pub ready_timeout: Option<Nanos>,
    pub profile: bool,
}

/// Fills in the load that the dataset's own flags or `--scenario` imply.
pub fn fill(config: &mut Config, notes: &mut Vec<FlagNote>) {
    if let Some(count) = dataset::fixed_count(config)
        && config.load.num_prompts.replace(count).is_some_and(|asked| asked > 0 && asked != count)
    {
        notes.push(FlagNote::NumPromptsUnused { count });
    }
    let Config { load, dataset_flags: flags, .. } = config;
    if flags.weka.scenario.is_some() {
        flags.sessions.system_idle_gap_cap_seconds.get_or_insert(AGENTX_LONGEST_IDLE);
        if load.num_prompts.is_none() {
            load.duration.get_or_insert(AGENTX_DURATION);
        }
    }
}

pub fn plan(
    config: &Config,
    dataset: &ChosenDataset,
    notes: &mut Vec<FlagNote>,
) -> Result<Load, PlanError> {
    let (settings, connections, properties) =
        (&config.load, config.client.connections, &dataset.properties);
    let (is_timed, plays_once) = (properties.is_timed, properties.plays_once);
    let (pace, burstiness) = (pace(settings, is_timed)?, settings.burstiness.unwrap_or(1.0));
    let max_concurrency = settings.multi_turn_concurrency.or(settings.max_concurrency);
    let asked = settings.num_prompts.map(|count| match u64::try_from(count) {
        Ok(count @ 1..) => Wanted::Count(count),
        _ => Wanted::All,
    });
    let due = settings.duration.zip(pace.mean_rate()).map(|(span, rate)| rate.requests_in(span));
    let wanted = match (asked, due) {
        (_, Some(0)) => return Err(PlanError::NothingDue),
        (Some(Wanted::Count(count)), Some(due)) if matches!(pace, Pace::Rate(_)) => {
            Wanted::Count(count.min(due))
        }
        (Some(asked), _) => asked,
        (None, Some(due)) => Wanted::Count(due),
        (None, None) if settings.duration.is_none() && plays_once => Wanted::All,
        (None, None) if settings.duration.is_none() => Wanted::Count(DEFAULT_REQUESTS),
        (None, None) if is_timed => Wanted::All,
        (None, None) if max_concurrency.is_some() => Wanted::OpenEnded,
        (None, None) => return Err(PlanError::UnboundedDuration),
    };
    let (flush_timeout, cancel_after) = (settings.flush_cache_timeout, settings.cancel_after_ms);
    let unused = [
        (max_concurrency.and(connections).is_some(), FlagNote::ConnectionsUnused),
        (burstiness != 1.0 && pace.mean_rate().is_none(), FlagNote::BurstinessUnused),
        (flush_timeout.is_some() && !settings.flush_cache, FlagNote::FlushTimeoutUnused),
        (cancel_after.is_some() && settings.cancel_share.is_none(), FlagNote::CancelDelayUnused),
    ];
    notes.extend(unused.into_iter().filter_map(|(applies, note)| applies.then_some(note)));
    let idle_cap = config.dataset_flags.sessions.system_idle_gap_cap_seconds;
    let has_default_count = settings.duration.is_none() && !plays_once;
    let load = Load {
        wanted,
        num_prompts: settings.num_prompts.or(has_default_count.then_some(DEFAULT_REQUESTS as i64)),
        duration: settings.duration,
        pace,
        burstiness,
        max_concurrency,
        connections: connections.filter(|_| max_concurrency.is_none()),
        think_time: settings.multi_turn_delay_ms.unwrap_or_default(),
        longest_idle: idle_cap.filter(|_| properties.replays_sessions),
        cancel: (settings.cancel_share.filter(|share| *share > 0.0))
            .map(|share| (share, cancel_after.unwrap_or_default())),
        warmups: settings.num_warmups.unwrap_or(0).into(),
        warmup_output: ToolDefaults::of(config.related.flavor).warmup_output,
        warmup_overlap: settings.warmup_overlap,
        flushes_cache: settings.flush_cache,
        flush_timeout,
        ready_timeout: Some(settings.ready_check_timeout_sec).filter(|span| *span > Nanos::ZERO),
        profile: settings.profile,
    };
    check_overlap(config, &load, notes)?;
    if config.dataset_flags.weka.scenario.is_some() && load.duration < Some(AGENTX_LEAST_DURATION) {
        notes.push(FlagNote::ShortOfAgentX { least: AGENTX_LEAST_DURATION });
    }
    Ok(load)
}

fn pace(settings: &LoadSettings, is_timed: bool) -> Result<Pace, PlanError> {
    let rate = settings.request_rate.filter(|rate| rate.is_finite()).map(Rate);
    let ramp =
        match (settings.ramp_up_strategy, settings.ramp_up_start_rps, settings.ramp_up_end_rps) {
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

/// Refuses settings that need a pause after the warm-up, since `--warmup-overlap` removes it.
fn check_overlap(config: &Config, load: &Load, notes: &mut Vec<FlagNote>) -> Result<(), PlanError> {
    if !load.warmup_overlap {
        return Ok(());
    }
    let Config { dataset_flags, recording, machines, .. } = config;
    let clashes = [
        (
            load.pace.is_scheduled(),
            "a rate, a ramp or a trace's own times, which send by the clock and not as slots free",
        ),
        (load.flushes_cache, "--flush-cache, which needs an idle server after the warm-up"),
        (dataset_flags.weka.scenario.is_some(), "--scenario, which has a warm-up of its own"),
        (load.profile, "--profile, whose trace would hold the warm-up"),
        (
            recording.server_metrics.is_some(),
            "--server-metrics, whose counters would hold the warm-up",
        ),
        (
            machines.shard.is_some() || machines.start_at.is_some(),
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
