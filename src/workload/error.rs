//! Why a dataset cannot be loaded.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use super::hub::HubError;
use super::tokenizer::TokenizerError;
use crate::record::Tokens;
use crate::sys::MemoryLimit;

pub const MIB: f64 = (1 << 20) as f64;

/// Why a dataset cannot be loaded. Each message names the cause, and what the user can do about it.
#[derive(Debug, thiserror::Error)]
pub enum DatasetError {
    #[error("cannot read the dataset {path}: {cause}. Check --dataset-path")]
    Unreadable { path: String, cause: io::Error },
    #[error("{path} is not {format}: {cause}. Check --dataset-path and --dataset-name")]
    Invalid { path: String, format: &'static str, cause: String },
    /// `cause` includes the remedy.
    #[error("{place}: {cause}")]
    Row { place: RowLocation, cause: String },
    #[error("none of the {rows} rows of {path} is usable: {rule}")]
    NoRows { path: String, rows: u64, rule: &'static str },
    #[error("no row of {path} has the category {wanted}. Give {flag} one of: {choices}")]
    NoCategory { path: String, wanted: String, flag: String, choices: String },
    #[error("this backend cannot carry {what}. {remedy}")]
    NotCarried { what: &'static str, remedy: &'static str },
    #[error("the {0} dataset has no last row, so --num-prompts must be above zero")]
    Endless(&'static str),
    #[error("{flag} is too small. Give at least {least}, which {reason}")]
    TooShort { flag: &'static str, least: Tokens, reason: &'static str },
    #[error(
        "{requests} requests cannot use {prefixes} prefixes. Raise --num-prompts, or lower --prefix-repetition-num-prefixes"
    )]
    TooFewRequests { requests: u64, prefixes: usize },
    #[error("{what} needs {shortage}. {remedy}, or give tokenwire more memory")]
    TooLarge { what: String, shortage: Shortage, remedy: &'static str },
    #[error(
        "the card at the top of {path} is not valid YAML: {cause}. Mend it, or give one file as --dataset-path"
    )]
    Card { path: String, cause: String },
    #[error("cannot use {path}: {cause}")]
    Wav { path: String, cause: WavError },
    #[error("{0} holds no .wav files. Convert its audio, or give a file of rows as --dataset-path")]
    NoWavFiles(String),
    #[error("cannot make an image: {0}. Check --random-mm-bucket-config")]
    Image(String),
    #[error(
        "{0} needs a tokenizer with a chat template, and none was found. Give --tokenizer a hub name or a folder that has one, or remove the flag"
    )]
    NoTemplate(&'static str),
    #[error(
        "cannot fetch the data set {name}: {cause}. Check --dataset-path, or give a local copy"
    )]
    Hub { name: String, cause: HubError },
    #[error("{name} has {problem}. Choose with --hf-{kind} from: {choices}")]
    Choice { name: String, problem: String, kind: &'static str, choices: String },
    #[error("{0} holds no Parquet, JSON or CSV files. Export its rows as one of those")]
    NoFiles(String),
    #[error("{name} is not supported, because it needs {needs}. Use --dataset-name {instead}")]
    Unsupported { name: String, needs: &'static str, instead: &'static str },
    #[error(transparent)]
    Tokenizer(#[from] TokenizerError),
}

/// Where a row is in its file.
#[derive(Clone, Debug)]
pub struct RowLocation {
    pub path: Arc<Path>,
    /// What `number` counts: "line", or "row" in a Parquet file.
    pub unit: &'static str,
    pub number: u64,
}

impl RowLocation {
    pub fn line(path: &Arc<Path>, number: u64) -> Self {
        Self { path: path.clone(), unit: "line", number }
    }

    /// An error about this row. `cause` should end with a remedy.
    pub fn error(&self, cause: impl Into<String>) -> DatasetError {
        DatasetError::Row { place: self.clone(), cause: cause.into() }
    }
}

impl fmt::Display for RowLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {} {}", self.path.display(), self.unit, self.number)
    }
}

const CONVERT: &str = "Convert it to PCM, as with ffmpeg -i FILE -c:a pcm_s16le NEW.wav";

/// Why a WAV file cannot be sent.
#[derive(Debug, thiserror::Error)]
pub enum WavError {
    #[error("it cannot be read ({0}). Check its path")]
    Unreadable(#[from] io::Error),
    #[error("it is not a WAV file of PCM samples ({0}). {CONVERT}")]
    Format(hound::Error),
    #[error("it ends before the samples that its header counts. {CONVERT}")]
    CutShort,
    #[error("it holds no sound. Remove it")]
    Empty,
    #[error("its bytes contain the multipart boundary that tokenwire uses for uploads. {CONVERT}")]
    HoldsBoundary,
}

/// The bytes that something needs, the bytes that are free, and the limit that leaves so few.
#[derive(Debug, thiserror::Error)]
#[error("about {:.0} MiB of memory, and {} leaves {:.0} MiB", .need / MIB, name(*.limit), .free / MIB)]
pub struct Shortage {
    pub need: f64,
    pub free: f64,
    pub limit: MemoryLimit,
}

fn name(limit: MemoryLimit) -> &'static str {
    match limit {
        MemoryLimit::AddressSpace => "the limit on address space (ulimit -v)",
        MemoryLimit::Data => "the limit on data (ulimit -d)",
        MemoryLimit::Cgroup => "the memory limit of the container or job (its cgroup)",
        MemoryLimit::Machine => "the machine",
    }
}
