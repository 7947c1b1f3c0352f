//! The flags that choose and shape the dataset.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::values;
use crate::plan::TokenizerChoice;
use crate::record::Lengths;
use crate::units::Tokens;
use crate::workload::{Dataset, RandomSpec, RangeRatio, ShareGptSpec};

#[derive(Debug, thiserror::Error)]
pub enum DatasetUsageError {
    #[error("--dataset-name sharegpt needs --dataset-path FILE")]
    NoDatasetPath,
    #[error(
        "the random dataset reads no file. Add --dataset-name sharegpt, or remove --dataset-path"
    )]
    UnusedDatasetPath,
    #[error("a prompt needs at least one token. Raise --random-input-len or --random-prefix-len")]
    EmptyPrompt,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum DatasetName {
    Random,
    Sharegpt,
}

#[derive(Args)]
#[command(next_help_heading = "Dataset")]
pub struct DatasetFlags {
    /// Where prompts come from
    #[arg(long, value_name = "NAME", default_value = "random")]
    pub dataset_name: DatasetName,
    /// The dataset's file
    #[arg(long, value_name = "FILE")]
    pub dataset_path: Option<PathBuf>,
    /// A hub name, a folder or a tokenizer.json [default: the model's, if it can be found]
    #[arg(long, value_name = "NAME")]
    pub tokenizer: Option<String>,
    /// Accepted for vLLM's sake; tokenizer.json is always used
    #[arg(long, value_name = "MODE", default_value = "auto", hide_default_value = true)]
    pub tokenizer_mode: String,
    /// Accepted for vLLM's sake; no downloaded code is ever run
    #[arg(long)]
    pub trust_remote_code: bool,
    /// Use no tokenizer
    #[arg(long)]
    pub skip_tokenizer_init: bool,
    /// Accepted for vLLM's sake; these datasets get no template on the client
    #[arg(long)]
    pub skip_chat_template: bool,
    /// Fixes lengths, arrivals and text [default: 0, with fresh random text]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Repeats the random text of the run that recorded this text_seed
    #[arg(long, value_name = "N")]
    pub text_seed: Option<u64>,
    /// Replaces --random-input-len
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens_or_zero)]
    pub input_len: Option<Tokens>,
    /// Replaces any dataset's output length
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens)]
    pub output_len: Option<Tokens>,
    /// The length of a random prompt
    #[arg(long, value_name = "TOKENS", default_value = "1024", value_parser = values::tokens_or_zero)]
    pub random_input_len: Tokens,
    /// The output limit of a random request
    #[arg(long, value_name = "TOKENS", default_value = "128", value_parser = values::tokens)]
    pub random_output_len: Tokens,
    /// Further tokens that every random prompt starts with
    #[arg(long, value_name = "TOKENS", default_value = "0", value_parser = values::tokens_or_zero)]
    pub random_prefix_len: Tokens,
    /// Draws lengths within this share of their mean; or {"input": A, "output": B}
    #[arg(long, value_name = "RATIO", default_value = "0", value_parser = values::range_ratio)]
    pub random_range_ratio: RangeRatio,
    /// The output limit [default: the length of each row's reply]
    #[arg(long, value_name = "TOKENS", value_parser = values::tokens)]
    pub sharegpt_output_len: Option<Tokens>,
    /// Send fewer requests instead of repeating rows
    #[arg(long)]
    pub no_oversample: bool,
    /// Take rows in the file's order
    #[arg(long)]
    pub disable_shuffle: bool,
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
        match (self.dataset_name, &self.dataset_path) {
            (DatasetName::Random, Some(_)) => Err(DatasetUsageError::UnusedDatasetPath),
            (DatasetName::Random, None) => {
                let input = self.input_len.unwrap_or(self.random_input_len);
                if input + self.random_prefix_len == Tokens::ZERO {
                    return Err(DatasetUsageError::EmptyPrompt);
                }
                Ok(Dataset::Random(RandomSpec {
                    mean: Lengths {
                        input,
                        output: self.output_len.unwrap_or(self.random_output_len),
                    },
                    prefix: self.random_prefix_len,
                    range_ratio: self.random_range_ratio,
                }))
            }
            (DatasetName::Sharegpt, None) => Err(DatasetUsageError::NoDatasetPath),
            (DatasetName::Sharegpt, Some(path)) => {
                if self.input_len.is_some() {
                    notes.push(
                        "--input-len does not apply to sharegpt, whose rows are sent whole."
                            .to_owned(),
                    );
                }
                Ok(Dataset::ShareGpt(ShareGptSpec {
                    path: path.clone(),
                    output: self.output_len.or(self.sharegpt_output_len),
                    shuffle: !self.disable_shuffle,
                    oversample: !self.no_oversample,
                }))
            }
        }
    }
}

impl DatasetFlags {
    /// Whether replies should run to their limit unless the user says otherwise.
    pub fn wants_full_length(&self) -> bool {
        self.dataset_name == DatasetName::Random
    }

    /// Whether samples may have later turns.
    pub fn is_multi_turn(&self) -> bool {
        false
    }
}
