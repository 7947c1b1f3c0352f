//! The trait that every dataset implements.

use std::fmt::Debug;
use std::path::Path;

use super::inputs;
use super::setup::{FlagError, Setup};
use crate::protocol::{Dialect, Input, LimitField};
use crate::workload::synthetic::SequenceDistribution;
use crate::workload::{DatasetError, Demand, Workload};

/// A source of prompts, with its flags already checked.
///
/// A dataset needs only `names`, `new` and `load`. The other methods' defaults suit a file of
/// single text prompts. Derive `Debug`: a sweep compares that text to see whether a flag changes
/// the dataset.
pub trait Dataset: Debug + Send + Sync + 'static {
    /// Returns the dataset's values of `--dataset-name`. Users may write them in any case, and with dashes
    /// or underscores. A type that reads several formats has a name for each, and finds the chosen
    /// one in [`Setup::name`].
    fn names() -> &'static [&'static str]
    where
        Self: Sized;

    /// Builds the dataset from its flags. It must not read a pipe or use the network, since it
    /// runs whenever settings are checked.
    ///
    /// Take each flag out of `setup` as you use it. The user is told that any flag which they gave
    /// and which is still there had no effect.
    fn new(setup: &mut Setup) -> Result<Self, FlagError>
    where
        Self: Sized;

    /// Reads or generates the samples. All randomness must come from `demand.seeds`.
    fn load(&self, demand: Demand<'_>) -> Result<Workload, DatasetError>;

    /// Returns the ways in which the dataset differs from a file of single text prompts.
    fn properties(&self) -> Properties {
        Properties::default()
    }

    /// Fails if a backend that takes `input` cannot send the dataset's prompts.
    fn check_input(&self, input: Input) -> Result<(), DatasetError> {
        inputs::check_text(input)
    }

    /// Returns the backend to use if the user names none. It is called before `new`, with the
    /// dataset's name and `--dataset-path`.
    fn implied_backend(
        _name: &str,
        _path: Option<&Path>,
    ) -> Result<Option<ImpliedBackend>, DatasetError>
    where
        Self: Sized,
    {
        Ok(None)
    }
}

/// What a run needs to know about a dataset before it is loaded.
#[derive(Clone, Debug, Default)]
pub struct Properties {
    /// `--fresh-text` leaves the prompts alone, because they are generated from the text seed
    /// anyway, or hold no text.
    pub ignores_fresh_text: bool,
    /// Replies should run to their output limit, so `ignore_eos` is sent by default.
    pub wants_full_length: bool,
    /// Each sample carries the time at which it is due, as in a replayed trace.
    pub is_timed: bool,
    /// The samples are recorded sessions of several requests.
    pub replays_sessions: bool,
    /// The dataset can tell how much of each prompt repeats an earlier one.
    pub knows_repeats: bool,
    /// Without `--num-prompts` or `--duration`, a run sends each sample once, and not 1,000.
    pub plays_once: bool,
    /// The turns of the longest conversation. `None` if the samples are not conversations.
    pub most_turns: Option<u64>,
    /// The number of requests, if the dataset's own flags set that in place of `--num-prompts`.
    pub fixed_count: Option<i64>,
    /// The distribution that the lengths are drawn from, for the note that describes them.
    pub distribution: Option<SequenceDistribution>,
    /// The default for `--session-header`.
    pub session_header: Option<&'static str>,
    /// The default for `--max-tokens-field`.
    pub limit_field: Option<LimitField>,
    /// Chat requests should ask for usage in every event.
    pub wants_running_usage: bool,
}

impl Properties {
    /// Returns the properties of a trace of lengths, whose prompts are generated.
    pub fn of_trace(is_timed: bool) -> Self {
        Self { ignores_fresh_text: true, wants_full_length: true, is_timed, ..Self::default() }
    }

    /// Returns the properties of a file of recorded sessions.
    pub fn of_sessions() -> Self {
        Self { replays_sessions: true, knows_repeats: true, plays_once: true, ..Self::default() }
    }
}

/// The backend that a dataset needs.
pub struct ImpliedBackend {
    pub dialect: &'static Dialect,
    /// The model that the dataset's rows name.
    pub model: Option<String>,
    /// The rows would say which backend they need, but they come from a pipe and cannot be read
    /// ahead. The user must then name the backend.
    pub is_guess: bool,
}

impl ImpliedBackend {
    /// Returns the backend with this value of `--backend`.
    pub fn named(backend: &str) -> Option<Self> {
        Some(Self { dialect: Dialect::named(backend)?, model: None, is_guess: false })
    }
}
