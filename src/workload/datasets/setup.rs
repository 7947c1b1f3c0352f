//! What a dataset is built from, and the readers of the flags that several datasets share.

use std::mem::take;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use serde::Serialize;
use strum::{EnumString, VariantNames};

use super::DatasetFlags;
use crate::record::values::OutputLength;
use crate::record::{Nanos, Tokens};
use crate::workload::files::{Order, TraceSpec};
use crate::workload::hub::SubsetAndSplit;
use crate::workload::messages::Templating;
use crate::workload::sessions::{Pauses, ReplaySpec};

/// A related benchmark tool whose meanings and defaults the flags are to have, in place of vLLM's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, VariantNames, Serialize)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
#[serde(rename_all = "snake_case")]
pub enum Flavor {
    Sglang,
    Inferencex,
}

/// Why a dataset's flags do not go together. The message ends with what to change.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct FlagError(String);

impl FlagError {
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    /// Says that a prompt would have no tokens unless `flags` are raised.
    pub fn empty_prompt(flags: &str) -> Self {
        Self(format!("a prompt needs at least one token. Raise {flags}"))
    }
}

/// Takes a flag that has a `default_value`, and so marks it as used.
pub fn take_value<T: Default>(flag: &mut Option<T>) -> T {
    flag.take().unwrap_or_default()
}

/// The flags that a dataset has not used yet, and the few other settings that it may depend on.
///
/// Each method takes the flags that it reads.
pub struct Setup {
    /// The value of `--dataset-name`, spelled as in `Dataset::names`.
    pub name: &'static str,
    pub flags: DatasetFlags,
    /// `--dataset-path`. Leaving it here is an error, unless `tolerates_path` is set.
    pub path: Option<PathBuf>,
    /// A dataset that reads no file sets this if an unused path deserves only a note.
    pub tolerates_path: bool,
    pub flavor: Option<Flavor>,
    /// The usual path of the run's backend, such as `/v1/completions`.
    pub endpoint: &'static str,
    /// The user has named the model, so the names in the dataset's rows are not to be sent.
    pub names_model: bool,
    pub max_concurrency: Option<usize>,
}

impl Setup {
    /// Takes `--dataset-path`, and fails if it was not given.
    pub fn take_path(&mut self) -> Result<PathBuf, FlagError> {
        let missing = || FlagError(format!("--dataset-name {} needs --dataset-path", self.name));
        self.path.take().ok_or_else(missing)
    }

    /// Takes `--output-len`.
    pub fn take_output_len(&mut self) -> Option<Tokens> {
        self.flags.common.output_len.take()
    }

    /// Takes `--output-len`, or else `--custom-output-len`.
    pub fn take_custom_output_len(&mut self) -> Option<OutputLength> {
        let general = self.take_output_len().map(OutputLength::Fixed);
        general.or_else(|| self.flags.rows.custom_output_len.take())
    }

    /// Takes `--shuffle`, `--disable-shuffle` and `--no-oversample`.
    pub fn take_order(&mut self, shuffles_by_default: bool) -> Order {
        let flags = &mut self.flags.rows;
        let (on, off) = (take(&mut flags.shuffle), take(&mut flags.disable_shuffle));
        Order {
            shuffle: on || (shuffles_by_default && !off),
            oversample: !take(&mut flags.no_oversample),
        }
    }

    /// Takes `--skip-chat-template` and `--chat-template-kwargs`.
    pub fn take_templating(&mut self) -> Templating {
        let flags = &mut self.flags.common;
        let variables = flags.chat_template_kwargs.take().unwrap_or_default();
        Templating { skip: take(&mut flags.skip_chat_template), variables }
    }

    /// Takes `--hf-subset` and `--hf-split`.
    pub fn take_hub_part(&mut self) -> SubsetAndSplit {
        SubsetAndSplit {
            subset: self.flags.hub.hf_subset.take(),
            split: self.flags.hub.hf_split.take(),
        }
    }

    /// Takes the flags of a trace, whose rows have a time and lengths.
    pub fn take_trace(&mut self, is_timed_by_default: bool) -> Result<TraceSpec, FlagError> {
        let DatasetFlags { trace, rows, .. } = &mut self.flags;
        let (on, off) = (take(&mut trace.self_timed), take(&mut trace.no_self_timed));
        let is_timed = on || (is_timed_by_default && !off);
        if is_timed || is_timed_by_default {
            // A trace keeps its order and never repeats, so these two flags get what they ask for.
            (rows.disable_shuffle, rows.no_oversample) = (false, false);
        }
        let speed = is_timed.then(|| take_value(&mut trace.time_scale));
        Ok(TraceSpec { path: self.take_path()?, speed, output: self.take_output_len() })
    }

    /// Takes the flags of a file of recorded sessions. `longest_pause` is the dataset's default for
    /// `--trace-idle-gap-cap-seconds`.
    pub fn take_replay(&mut self, longest_pause: Option<Nanos>) -> Result<ReplaySpec, FlagError> {
        let (path, output) = (self.take_path()?, self.take_output_len());
        let DatasetFlags { sessions, trace, rows, .. } = &mut self.flags;
        // The engine applies this flag.
        sessions.system_idle_gap_cap_seconds = None;
        // Sessions keep the file's order, so this flag gets what it asks for.
        rows.disable_shuffle = false;
        let pauses = match take(&mut sessions.ignore_trace_delays) {
            true => Pauses { speed: f64::INFINITY, longest: None },
            false => Pauses {
                speed: take_value(&mut trace.time_scale),
                longest: sessions.trace_idle_gap_cap_seconds.take().or(longest_pause),
            },
        };
        let context_limit = sessions.max_context_length.take();
        let may_repeat = !take(&mut rows.no_oversample);
        Ok(ReplaySpec { path, pauses, context_limit, output, may_repeat })
    }

    /// Takes `--multi-turn` and its limits, and returns how many turns a conversation may have.
    /// A limit that was not given comes from `default`, moved if need be to fit the other limit.
    pub fn take_turns(
        &mut self,
        default: RangeInclusive<usize>,
    ) -> Result<Option<RangeInclusive<usize>>, FlagError> {
        let flags = &mut self.flags.turns;
        if !take(&mut flags.multi_turn) {
            return Ok(None);
        }
        // As in vLLM, a limit of zero is no limit.
        let limits = [flags.multi_turn_min_turns.take(), flags.multi_turn_max_turns.take()];
        let limits = limits.map(|limit| limit.filter(|turns| *turns > 0));
        let exact = flags.multi_turn_num_turns.take_if(|_| limits.contains(&None));
        let [least, most] = limits.map(|limit| limit.or(exact).map(usize::from));
        let least = least.unwrap_or(most.unwrap_or(usize::MAX).min(*default.start()));
        let most = most.unwrap_or(least.max(*default.end()));
        if least > most {
            return Err(FlagError(format!(
                "a conversation cannot have at least {least} turns and at most {most}. \
                 Set --multi-turn-min-turns and --multi-turn-max-turns"
            )));
        }
        Ok(Some(least..=most))
    }

    /// Fails if the dataset has left a flag that is too important for a mere note.
    pub(super) fn finish(&mut self) -> Result<(), FlagError> {
        let Self { name, flags, .. } = self;
        if self.path.is_some() && !self.tolerates_path {
            return Err(FlagError(format!(
                "the {name} dataset reads no file. Give --dataset-name the file's kind, such as \
                 sharegpt, or remove --dataset-path"
            )));
        }
        // A dataset that left this flag applies no template, so the flag gets what it asks for.
        flags.common.skip_chat_template = false;
        // This flag has a note of its own.
        flags.hf.no_stream = false;
        let (flag, datasets) = if flags.weka.scenario.is_some() {
            ("--scenario", "weka_trace")
        } else if flags.turns.multi_turn {
            ("--multi-turn", "random or sharegpt")
        } else if flags.trace.self_timed {
            ("--self-timed", "timed_trace, azure_trace, burstgpt or mooncake_trace")
        } else {
            return Ok(());
        };
        Err(FlagError(format!(
            "{flag} does not work with the {name} dataset. Remove it, or use --dataset-name {datasets}"
        )))
    }
}
