//! Everything that one run needs to know, already checked.

use std::path::PathBuf;

use crate::api::{BodyOptions, Dialect};
use crate::engine::{Policy, Trust};
use crate::metrics::Selection;
use crate::target::Target;
use crate::units::Nanos;
use crate::workload::{Dataset, Rate, Seeds};

#[derive(Clone)]
pub struct Plan {
    pub target: Target,
    pub trust: Trust,
    /// The dialect's name as the user gave it.
    pub backend: String,
    pub dialect: &'static Dialect,
    /// The endpoint's path and query.
    pub path: String,
    /// Asked of the server when absent.
    pub model: Option<String>,
    pub served_model_name: Option<String>,
    /// All but the model's name.
    pub body: BodyOptions,
    pub request_id_prefix: String,
    pub tokenizer: TokenizerChoice,
    pub dataset: Dataset,
    pub seeds: Seeds,
    pub load: Load,
    pub policy: Policy,
    pub loops: Loops,
    pub selection: Selection,
    pub output: Output,
    /// What the user should know about how the flags were read.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TokenizerChoice {
    Named(String),
    /// The model's, if it can be found.
    OfModel,
    None,
}

#[derive(Clone, Debug)]
pub struct Load {
    /// Absent when only the duration ends the run.
    pub requests: Option<u64>,
    pub duration: Option<Nanos>,
    /// Absent when requests go as fast as the concurrency limit allows.
    pub rate: Option<Rate>,
    pub burstiness: f64,
    pub max_concurrency: Option<usize>,
    pub connections: Option<usize>,
    pub warmups: u64,
    pub ready_timeout: Option<Nanos>,
    pub profile: bool,
}

#[derive(Clone, Debug)]
pub struct Loops {
    pub count: usize,
    /// The CPU of each loop, in turn; empty when they are not pinned.
    pub cpus: Vec<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Output {
    pub save: Option<Save>,
    pub records: Option<PathBuf>,
    pub label: Option<String>,
    pub metadata: Vec<(String, String)>,
    pub progress: bool,
    pub fail_if_client_limited: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Save {
    pub folder: PathBuf,
    pub file_name: Option<PathBuf>,
    pub detailed: bool,
    pub append: bool,
}
