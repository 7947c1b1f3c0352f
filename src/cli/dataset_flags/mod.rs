//! The flags that choose and shape the dataset.

mod building;
mod groups;
mod images;
mod refused;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};

use self::groups::ShapeFlags;
use self::refused::RefusedFlags;
use super::flavor::{self, Flavor, FlavorFlags};
use crate::run::plan::TokenizerChoice;
use crate::workload::{Dataset, SharedPrefixSpec};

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
    #[error("{what} is not supported. {instead}")]
    Refused { what: String, instead: &'static str },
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
    #[error("no image size has any weight. Check --random-mm-bucket-config")]
    NoImages,
    #[error(
        "each request is to have at least {least} images, but --random-mm-limit-mm-per-prompt allows {most}. Raise it"
    )]
    ImageLimit { least: u64, most: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum DatasetName {
    #[value(alias = "random-ids")]
    Random,
    #[value(name = "random-mm", alias = "random_mm")]
    RandomMm,
    #[value(name = "random-rerank", alias = "random_rerank")]
    RandomRerank,
    #[value(alias = "prefix-repetition")]
    PrefixRepetition,
    #[value(name = "generated-shared-prefix", alias = "generated_shared_prefix")]
    GeneratedSharedPrefix,
    Sonnet,
    Sharegpt,
    Custom,
    #[value(name = "EB")]
    Eb,
    #[value(name = "EBChat")]
    EbChat,
    Hf,
    #[value(alias = "timed-trace")]
    TimedTrace,
    #[value(alias = "azure-trace")]
    AzureTrace,
    Burstgpt,
    #[value(hide = true)]
    CustomAudio,
    #[value(hide = true)]
    CustomImage,
    #[value(hide = true)]
    SpecBench,
    #[value(hide = true)]
    SpeedBench,
}

impl std::fmt::Display for DatasetName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.write_str(value.get_name()))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Dataset")]
pub struct DatasetFlags {
    /// Where prompts come from [default: random]
    #[arg(long, value_name = "NAME", ignore_case = true)]
    dataset_name: Option<DatasetName>,
    /// The dataset's file; for hf, also a folder or a name on the hub
    #[arg(long, value_name = "PATH")]
    dataset_path: Option<PathBuf>,
    /// The old spelling of --dataset-name sharegpt --dataset-path FILE
    #[arg(long = "dataset", value_name = "FILE", hide = true, conflicts_with = "dataset_path")]
    old_path: Option<PathBuf>,
    /// A hub name, a folder or a tokenizer.json [default: the model's, if it can be found]
    #[arg(long, value_name = "NAME")]
    tokenizer: Option<String>,
    /// Accepted for vLLM's sake; tokenizer.json is always used
    #[arg(long, value_name = "MODE", default_value = "auto", hide_default_value = true)]
    tokenizer_mode: String,
    /// Accepted for vLLM's sake; no downloaded code is ever run
    #[arg(long)]
    trust_remote_code: bool,
    /// Use no tokenizer
    #[arg(long)]
    skip_tokenizer_init: bool,
    /// Fixes lengths, arrivals and text [default: 0, with fresh random text]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Repeats the random text of the run that recorded this text_seed
    #[arg(long, value_name = "N")]
    pub text_seed: Option<u64>,
    /// Open each prompt from a file with the text seed, so that no earlier run has cached it
    #[arg(long)]
    pub fresh_text: bool,
    #[command(flatten)]
    shape: ShapeFlags,
    #[command(flatten)]
    refused: RefusedFlags,
    #[command(flatten)]
    pub related: FlavorFlags,
}

impl DatasetFlags {
    pub fn tokenizer(&self, notes: &mut Vec<String>) -> TokenizerChoice {
        if !["auto", "hf", "slow"].contains(&self.tokenizer_mode.as_str()) {
            notes.push(format!(
                "--tokenizer-mode {} is read as hf: tokenizer.json is used.",
                self.tokenizer_mode
            ));
        }
        match &self.tokenizer {
            _ if self.skip_tokenizer_init => TokenizerChoice::None,
            Some(name) => TokenizerChoice::Named(name.clone()),
            None => TokenizerChoice::OfModel,
        }
    }

    pub fn dataset(&self, notes: &mut Vec<String>) -> Result<Dataset, DatasetUsageError> {
        let name = self.name();
        self.refused.check()?;
        if self.old_path.is_some() {
            notes.push(format!(
                "--dataset is deprecated; write --dataset-name {name} --dataset-path FILE."
            ));
        }
        let (mut flags, flavor) = (self.shape.clone(), self.related.flavor);
        let mut path = self.dataset_path.as_ref().or(self.old_path.as_ref());
        // Scripts for those tools pass one path, whatever the dataset.
        let reads_none = name == DatasetName::GeneratedSharedPrefix
            || (name == DatasetName::Random && flavor.is_some());
        let idle_path = path.take_if(|_| reads_none).map(|_| "--dataset-path".to_owned());
        let dataset = flags.take_dataset(name, path, flavor)?;
        if name == DatasetName::Random && flavor == Some(Flavor::Sglang) {
            notes.push(
                "Prompts are random words. SGLang's random cuts them from ShareGPT, which can matter \
                 to speculative decoding and the choice of experts."
                    .to_owned(),
            );
        }
        if self.shape.hf.no_stream {
            notes.push(
                "--no-stream is about loading a data set; --non-streaming asks for whole replies."
                    .to_owned(),
            );
        }
        let unused = idle_path.into_iter().chain(given(&flags)).collect::<Vec<_>>().join(", ");
        if !unused.is_empty() {
            notes.push(format!(
                "With the {name} dataset and the other flags given, these have no effect: {unused}."
            ));
        }
        Ok(dataset)
    }

    /// Whether replies should run to their limit unless the user says otherwise.
    pub fn wants_full_length(&self) -> bool {
        use DatasetName::{
            AzureTrace, Burstgpt, GeneratedSharedPrefix, Random, RandomMm, TimedTrace,
        };
        flavor::habits(self.related.flavor).ignores_eos.unwrap_or_else(|| match self.name() {
            Random | RandomMm | GeneratedSharedPrefix | TimedTrace | AzureTrace => true,
            name => name == Burstgpt && self.shape.trace.self_timed,
        })
    }

    /// The number of requests, if the dataset's own flags set it.
    pub fn own_count(&self) -> Option<i64> {
        let (groups, each) = self.shape.gsp.counts();
        (self.name() == DatasetName::GeneratedSharedPrefix)
            .then(|| i64::from(groups).saturating_mul(each.into()))
    }

    /// Whether samples may have later turns.
    pub fn is_multi_turn(&self) -> bool {
        self.shape.turns.multi_turn
            || (self.name() == DatasetName::GeneratedSharedPrefix
                && self.shape.gsp.gsp_num_turns > Some(1))
    }

    pub fn path(&self) -> Option<&Path> {
        self.dataset_path.as_deref().or(self.old_path.as_deref())
    }

    fn name(&self) -> DatasetName {
        let usual =
            if self.old_path.is_some() { DatasetName::Sharegpt } else { DatasetName::Random };
        self.dataset_name.unwrap_or(usual)
    }
}

/// The flags of a group that have a value, spelled as on the command line.
fn given(flags: &impl serde::Serialize) -> Vec<String> {
    let flags = serde_json::to_value(flags).unwrap_or_default();
    let set = flags.as_object().into_iter().flatten().filter(|(_, v)| !v.is_null() && **v != false);
    set.map(|(name, _)| format!("--{}", name.replace('_', "-"))).collect()
}
