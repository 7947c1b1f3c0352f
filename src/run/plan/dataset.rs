//! Chooses the dataset and the tokenizer.

use super::error::PlanError;
use super::note::FlagNote;
use super::{TokenizerChoice, flavor};
use crate::run::config::{Config, DatasetName, Flavor, Source, SpecError};
use crate::workload::{Dataset, SharedPrefixSpec, first_row_has};

#[derive(Debug, thiserror::Error)]
pub enum DatasetUsageError {
    #[error("--dataset-name {0} needs --dataset-path")]
    NoDatasetPath(DatasetName),
    #[error(
        "the {0} dataset reads no file. Give --dataset-name the file's kind, such as sharegpt, or remove --dataset-path"
    )]
    UnusedDatasetPath(DatasetName),
    #[error("a prompt needs at least one token. Raise {0}")]
    EmptyPrompt(&'static str),
    #[error(
        "{flag} does not work with the {name} dataset. Remove it, or use --dataset-name {others}"
    )]
    OtherDataset { flag: &'static str, name: DatasetName, others: &'static str },
    #[error(
        "a conversation cannot have at least {least} turns and at most {most}. Set --multi-turn-min-turns and --multi-turn-max-turns"
    )]
    Turns { least: usize, most: usize },
    #[error(
        "--random-range-ratio must be below 1, and 0 means fixed lengths. For a command in which 1 means that, add --flavor sglang or --flavor inferencex"
    )]
    WholeRatio,
    #[error(
        "--gsp-group-distribution zipf and --gsp-zipf-alpha need each other. Give both or neither"
    )]
    Zipf,
    #[error(
        "there would be more than {most} prompts. Lower --gsp-num-groups or --gsp-prompts-per-group",
        most = SharedPrefixSpec::MAX_PROMPTS
    )]
    TooManyPrompts,
    #[error("--scenario agentx plays a fixed number of lanes. Give it as --max-concurrency")]
    NoLanes,
    #[error("--trajectory-start-min-ratio is above --trajectory-start-max-ratio. Swap them")]
    Starts,
    #[error("no image size has any weight. Check --random-mm-bucket-config")]
    NoImages,
    #[error(
        "each request is to have at least {least} images, but --random-mm-limit-mm-per-prompt allows {most}. Raise it"
    )]
    ImageLimit { least: u64, most: u64 },
}

impl Source {
    pub(super) fn tokenizer(&self, notes: &mut Vec<FlagNote>) -> TokenizerChoice {
        let mode =
            self.tokenizer_mode.clone().filter(|mode| !["auto", "hf", "slow"].contains(&&**mode));
        notes.extend(mode.map(|mode| FlagNote::TokenizerModeIgnored { mode }));
        match &self.tokenizer {
            _ if self.skip_tokenizer_init => TokenizerChoice::None,
            Some(name) => TokenizerChoice::Named(name.clone()),
            None => TokenizerChoice::OfModel,
        }
    }

    fn name(&self) -> DatasetName {
        let usual =
            if self.dataset.is_some() { DatasetName::Sharegpt } else { DatasetName::Random };
        self.dataset_name.unwrap_or(usual)
    }
}

impl Config {
    pub(super) fn dataset(&self, notes: &mut Vec<FlagNote>) -> Result<Dataset, PlanError> {
        let (source, name, flavor) = (&self.source, self.source.name(), self.related.flavor);
        let skips_template = self.shape.common.skip_chat_template;
        let clashes = [
            (source.dataset.is_some() && source.dataset_path.is_some(), "dataset", "dataset-path"),
            (
                self.shape.random.use_chat_template && skips_template,
                "use-chat-template",
                "skip-chat-template",
            ),
            (
                self.shape.rows.apply_chat_template && skips_template,
                "apply-chat-template",
                "skip-chat-template",
            ),
        ];
        if let Some((_, one, other)) = clashes.into_iter().find(|(applies, ..)| *applies) {
            return Err(SpecError::Clash(one, other).into());
        }
        if source.dataset.is_some() {
            notes.push(FlagNote::DeprecatedDatasetFlag { dataset: name.to_string() });
        }
        let mut left = Self { shape: self.shape.clone(), ..Self::default() };
        let mut path = source.dataset_path.as_ref().or(source.dataset.as_ref());
        // Scripts for those tools pass one path, whatever the dataset.
        let reads_none = name == DatasetName::GeneratedSharedPrefix
            || (name == DatasetName::Random && flavor.is_some());
        left.source.dataset_path = path.take_if(|_| reads_none).cloned();
        let dataset = left.shape.take_dataset(name, path, self)?;
        if name == DatasetName::Random && flavor == Some(Flavor::Sglang) {
            notes.push(FlagNote::OtherTextThanSglangs);
        }
        notes.extend(self.shape.hf.no_stream.then_some(FlagNote::NoStreamIsForDatasets));
        let flags: Vec<_> = left.given().keys().map(|name| format!("--{name}")).collect();
        if !flags.is_empty() {
            notes.push(FlagNote::DatasetFlagsUnused { dataset: name.to_string(), flags });
        }
        Ok(dataset)
    }

    /// Whether replies should run to their limit unless the user says otherwise.
    pub(super) fn wants_full_length(&self) -> bool {
        use DatasetName::{
            AzureTrace, Burstgpt, GeneratedSharedPrefix, MooncakeTrace, OtelTrace, Random,
            RandomMm, TimedTrace, WekaTrace,
        };
        flavor::habits(self.related.flavor).ignores_eos.unwrap_or_else(|| {
            match self.source.name() {
                Random
                | RandomMm
                | GeneratedSharedPrefix
                | TimedTrace
                | AzureTrace
                | WekaTrace
                | OtelTrace => true,
                // Its other kinds of row are a user's own requests.
                MooncakeTrace => {
                    let path = self.source.dataset_path.as_deref();
                    path.and_then(|path| first_row_has(path, "input_length")) != Some(false)
                }
                name => name == Burstgpt && self.shape.trace.self_timed,
            }
        })
    }

    /// The number of requests, if the dataset's own flags set it.
    pub fn own_count(&self) -> Option<i64> {
        let (groups, each) = self.shape.gsp.counts();
        (self.source.name() == DatasetName::GeneratedSharedPrefix)
            .then(|| i64::from(groups).saturating_mul(each.into()))
    }

    /// Whether samples may have later turns.
    pub(super) fn is_multi_turn(&self) -> bool {
        self.shape.turns.multi_turn
            || (self.source.name() == DatasetName::GeneratedSharedPrefix
                && self.shape.gsp.gsp_num_turns > Some(1))
    }
}
