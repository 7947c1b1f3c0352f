//! From a dataset's name to the dataset, and the steps that all datasets share.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::dataset::{Dataset, ImpliedBackend, Properties};
use super::setup::{FlagError, Flavor, Setup};
use super::{all_kinds, custom_audio, inputs, random, random_audio, sharegpt};
use crate::protocol::Input;
use crate::record::values::{OneOf, Parsed};
use crate::workload::{DatasetError, Demand, Wanted, Workload, salt};

/// SGLang's name for `random`. The help does not list it.
const SGLANG_RANDOM: &str = "random-ids";

type Implied = Result<Option<ImpliedBackend>, DatasetError>;

/// A value of `--dataset-name`, with the functions of the type that implements it.
#[derive(Clone, Copy)]
pub struct DatasetKind {
    pub name: &'static str,
    new: fn(&'static str, &mut Setup) -> Result<ChosenDataset, FlagError>,
    implied_backend: fn(&str, Option<&Path>) -> Implied,
}

impl DatasetKind {
    /// Returns one kind for each name of `D`.
    pub(super) fn all_of<D: Dataset>() -> Vec<Self> {
        D::names().iter().map(|name| Self { name, ..Self::of::<D>() }).collect()
    }

    fn of<D: Dataset>() -> Self {
        Self {
            name: D::names().first().copied().unwrap_or_default(),
            new: |name, setup| Ok(ChosenDataset::new(name, D::new(setup)?)),
            implied_backend: D::implied_backend,
        }
    }

    pub fn random() -> Self {
        Self::of::<random::Random>()
    }

    pub fn sharegpt() -> Self {
        Self::of::<sharegpt::ShareGpt>()
    }

    /// Returns the default dataset of a backend that takes audio.
    pub fn audio(has_path: bool) -> Self {
        match has_path {
            true => Self::of::<custom_audio::CustomAudio>(),
            false => Self::of::<random_audio::RandomAudio>(),
        }
    }

    pub fn parser() -> OneOf<Self> {
        OneOf::new(all_kinds().iter().map(|kind| kind.name), Self::parse)
    }

    pub(super) fn parse(text: &str) -> Parsed<Self> {
        let is_given =
            |name: &str| name.replace('-', "_").eq_ignore_ascii_case(&text.replace('-', "_"));
        if is_given(SGLANG_RANDOM) {
            return Ok(Self::random());
        }
        let all = all_kinds();
        let found = all.iter().find(|kind| is_given(kind.name));
        let names = || Vec::from_iter(all.iter().map(|kind| kind.name)).join(", ");
        found.copied().ok_or_else(|| format!("give one of {}", names()))
    }

    pub fn implied_backend(self, path: Option<&PathBuf>) -> Implied {
        (self.implied_backend)(self.name, path.map(PathBuf::as_path))
    }

    /// Builds the dataset. The flags that had no effect are left in `setup`.
    pub fn build(self, setup: &mut Setup) -> Result<ChosenDataset, FlagError> {
        // In SGLang, the rows of `custom` are conversations, which it reads as it reads ShareGPT.
        let is_sharegpt = self.name == "custom" && setup.flavor == Some(Flavor::Sglang);
        let Self { name, new, .. } = if is_sharegpt { Self::sharegpt() } else { self };
        let dataset = new(name, setup)?;
        setup.finish()?;
        Ok(dataset)
    }
}

impl PartialEq for DatasetKind {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Display for DatasetKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// The dataset of a run, ready to be loaded.
#[derive(Clone, Debug)]
pub struct ChosenDataset {
    pub name: &'static str,
    pub properties: Properties,
    dataset: Arc<dyn Dataset>,
}

impl ChosenDataset {
    fn new(name: &'static str, dataset: impl Dataset) -> Self {
        Self { name, properties: dataset.properties(), dataset: Arc::new(dataset) }
    }

    /// Whether its samples are conversations, whose later turns hold the live replies.
    pub fn has_turns(&self) -> bool {
        self.properties.most_turns.is_some()
    }

    /// Checks that the backend can send the dataset, loads it, and applies `--fresh-text`.
    pub fn load(&self, demand: Demand<'_>) -> Result<Workload, DatasetError> {
        let Self { name, properties, dataset } = self;
        log::debug!("loading the {name} dataset for {:?}", demand.wanted);
        if self.has_turns() && matches!(demand.input, Input::Batch | Input::Ranking) {
            inputs::refuse("conversations", "Use --backend openai-chat, or remove --multi-turn")?;
        }
        dataset.check_input(demand.input)?;
        let mut workload = dataset.load(demand)?;
        if demand.wanted == Wanted::All && workload.distinct.is_none() {
            return Err(DatasetError::Endless(name));
        }
        if demand.fresh_text && !properties.ignores_fresh_text {
            workload = salt::salted(workload, demand)?;
        }
        workload.most_requests = properties.most_turns.unwrap_or(workload.most_requests);
        let distribution = properties.distribution.clone();
        workload.notes.push(workload.ranges.note(demand.input, self.has_turns(), distribution));
        Ok(workload)
    }
}
