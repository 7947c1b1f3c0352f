//! Makes the datasets that replay sessions from their flags, each taken as it is used.

use std::mem::take;
use std::path::PathBuf;

use super::dataset::DatasetUsageError;
use crate::record::{Nanos, Tokens};
use crate::run::config::{Config, Shape};
use crate::workload::sessions::{Pauses, ReplaySpec};
use crate::workload::{AgentX, AiperfSpec, Layout, MlperfSpec, Part, WekaSpec, first_row_has};

const MOONCAKE_BLOCK: Tokens = Tokens(512);
const OTEL_LONGEST_PAUSE: Nanos = Nanos::from_secs(15);
const AGENTX_DURATION: Nanos = Nanos::from_secs(1800);
const AGENTX_IDLENESS: Nanos = Nanos::from_secs(10);
/// AgentX takes no shorter run.
pub const AGENTX_LEAST_DURATION: Nanos = Nanos::from_secs(900);

impl Config {
    /// Gives what a preset implies, where the user has given nothing else.
    pub(super) fn apply_scenario(&mut self) {
        if self.shape.sessions.scenario.is_some() {
            self.shape.sessions.system_idle_gap_cap_seconds.get_or_insert(AGENTX_IDLENESS);
            if self.load.num_prompts.is_none() {
                self.load.duration.get_or_insert(AGENTX_DURATION);
            }
        }
    }
}

impl Shape {
    pub(super) fn mlperf(&mut self, path: PathBuf, keeps_models: bool) -> MlperfSpec {
        MlperfSpec {
            replay: self.replay(path, None),
            keeps_models,
            is_salted: !take(&mut self.sessions.disable_salt),
        }
    }

    pub(super) fn otel(&mut self, path: PathBuf) -> ReplaySpec {
        self.replay(path, Some(OTEL_LONGEST_PAUSE))
    }

    pub(super) fn aiperf(&mut self, layout: Layout, path: PathBuf) -> AiperfSpec {
        let (flags, may_be_timed) =
            (&mut self.trace, !matches!(layout, Layout::RandomPool | Layout::Dag));
        let is_timed = may_be_timed
            && !take(&mut flags.no_self_timed)
            && (take(&mut flags.self_timed) || first_row_has(&path, "timestamp") == Some(true));
        let block = flags.timed_trace_chunk_hash_size.take_if(|_| layout == Layout::Mooncake);
        let replay = match layout {
            Layout::RandomPool => Self::default().replay(path, None),
            _ => self.replay(path, None),
        };
        let output = replay.output.or(self.common.output_len.take());
        let replay = ReplaySpec { may_repeat: replay.may_repeat && !is_timed, output, ..replay };
        AiperfSpec { layout, replay, is_timed, block: block.unwrap_or(MOONCAKE_BLOCK) }
    }

    /// `usual_cap` is the dataset's own limit on a pause.
    fn replay(&mut self, path: PathBuf, usual_cap: Option<Nanos>) -> ReplaySpec {
        let flags = &mut self.sessions;
        // The engine sees to this one.
        flags.system_idle_gap_cap_seconds = None;
        // Sessions keep the file's order, which is what this asks for.
        self.rows.disable_shuffle = false;
        let pauses = match take(&mut flags.ignore_trace_delays) {
            true => Pauses { speed: f64::INFINITY, longest: None },
            false => Pauses {
                speed: self.trace.time_scale.take().unwrap_or(1.0),
                longest: flags.trace_idle_gap_cap_seconds.take().or(usual_cap),
            },
        };
        ReplaySpec {
            path,
            pauses,
            context_limit: flags.max_context_length.take(),
            output: self.common.output_len.take(),
            may_repeat: !take(&mut self.rows.no_oversample),
        }
    }

    /// `lanes` is the run's concurrency.
    pub(super) fn weka(
        &mut self,
        path: PathBuf,
        lanes: Option<usize>,
    ) -> Result<WekaSpec, DatasetUsageError> {
        let (replay, flags) = (self.replay(path, None), &mut self.sessions);
        let agentx = flags.scenario.take().map(|_| {
            let least = flags.trajectory_start_min_ratio.take().unwrap_or(0.0);
            let starts = least..=flags.trajectory_start_max_ratio.take().unwrap_or(1.0);
            let lanes = lanes.ok_or(DatasetUsageError::NoLanes)? as u64;
            (!starts.is_empty())
                .then_some(AgentX { lanes, starts })
                .ok_or(DatasetUsageError::Starts)
        });
        Ok(WekaSpec {
            replay,
            part: Part { subset: self.hf.hf_subset.take(), split: self.hf.hf_split.take() },
            length_scale: flags.length_scale.take().unwrap_or(1.0),
            uses_think_time: take(&mut flags.use_think_time_only),
            agentx: agentx.transpose()?,
        })
    }
}
