//! Everything that one run needs to know, already checked.

mod body;
mod build;
mod client;
mod dataset;
mod error;
mod flavor;
mod implied;
mod load;
mod mix;
mod note;
mod output;
mod target;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

pub use self::client::LoopPlan;
pub use self::dataset::fixed_count;
pub use self::error::PlanError;
pub use self::load::Load;
pub use self::note::FlagNote;
pub use self::output::{Output, select, with_label};
use super::config::Config;
use super::shared_workload::SharedWorkload;
use crate::engine::Policy;
use crate::metrics::{Pair, PcmFormat, Selection};
use crate::net::{Secrets, Target, Trust};
use crate::protocol::{BodyOptions, Dialect};
use crate::record::{Given, Shard, Slice, WallTime};
use crate::workload::{ChosenDataset, Models, Scenario, Seeds, Tokenizer};

/// A config with its defaults filled in and its settings checked against each other.
#[derive(Clone)]
pub struct Plan {
    /// The servers. There is at least one.
    pub targets: Vec<Target>,
    /// The secrets in all targets and settings, which no output may show.
    pub secrets: Secrets,
    pub trust: Trust,
    /// The dialect's name as the user gave it.
    pub backend: String,
    pub dialect: &'static Dialect,
    /// The model. If it is `None`, the server is asked.
    pub model: Option<String>,
    pub served_model_name: Option<String>,
    /// LoRA adapters, whose names replace the model's.
    pub adapters: Option<Models>,
    pub body: BodyOptions,
    pub request_id_prefix: String,
    pub tokenizer: TokenizerChoice,
    pub tokenizer_cache: TokenizerCache,
    /// The dataset. A mix uses those of its classes instead.
    pub dataset: ChosenDataset,
    /// The classes of a mixed workload. Empty for any other.
    pub classes: Vec<Class>,
    /// Whether samples may be conversations or other sessions.
    pub is_multi_turn: bool,
    pub session_header: Option<String>,
    /// The reply header by whose values the figures are broken down.
    pub group_header: Option<String>,
    /// Whether each record says when each piece of its answer arrived.
    pub times_answer: bool,
    pub scenario: Option<Scenario>,
    pub seeds: Seeds,
    pub fresh_text: bool,
    pub load: Load,
    pub shard: Option<Shard>,
    /// The pair that this run is a block of, in `tokenwire ab`.
    pub pair: Option<Pair>,
    /// Where the samples come from, if this run continues the workload of earlier ones.
    pub shared_workload: Option<SharedWorkload>,
    /// A digest that all ranks of one distributed run share, and that other runs do not have.
    pub workload_digest: Option<String>,
    pub start_at: Option<WallTime>,
    pub policy: Policy,
    pub loops: LoopPlan,
    pub selection: Selection,
    /// The format of audio that does not state its own.
    pub pcm: PcmFormat,
    /// Where to sample Prometheus metrics: each server with its path.
    pub server_metrics: Vec<(Target, String)>,
    /// The user did not ask for the servers' metrics. `server_metrics` then has the page of each of
    /// `targets`, which is read only before and after the run.
    pub server_metrics_are_implied: bool,
    /// Where to sample the GPUs' power: each DCGM exporter with its path.
    pub gpu_metrics: Vec<(Target, String)>,
    /// Files and folders that no output may overwrite, such as the dataset and a config file.
    /// The run adds its tokenizer's files and its certificates.
    pub inputs: Vec<PathBuf>,
    pub output: Output,
    /// The settings that give this plan again, with secrets masked.
    pub given: Given,
    /// What the user should know about how the flags were read.
    pub notes: Vec<FlagNote>,
}

/// The tokenizer and its name, once a run has looked for it. Plans that share this load it only once.
pub type TokenizerCache = Arc<OnceLock<Option<(String, Tokenizer)>>>;

/// One class of a mixed workload.
#[derive(Clone)]
pub struct Class {
    pub name: String,
    pub weight: f64,
    /// Whether the class has its own goodput limits. If not, its plan has the run's.
    pub has_own_limits: bool,
    /// The plan of a run of this class alone. Its load, servers and outputs are not used.
    pub plan: Plan,
}

impl Plan {
    /// Checks the config and plans its run. It sends nothing and writes nothing.
    pub fn new(config: &Config) -> Result<Self, PlanError> {
        build::plan(config)
    }

    /// For one of many short runs. Reading the server's metrics around each would take time, and nothing
    /// would show them.
    #[must_use]
    pub fn without_default_metrics(mut self) -> Self {
        if std::mem::take(&mut self.server_metrics_are_implied) {
            self.server_metrics.clear();
        }
        self
    }

    /// Returns the run's dataset, or those of its classes.
    pub fn datasets(&self) -> impl Iterator<Item = &ChosenDataset> {
        let own = self.classes.is_empty().then_some(&self.dataset);
        own.into_iter().chain(self.classes.iter().map(|class| &class.plan.dataset))
    }

    /// Returns the part of the load that this process sends.
    pub fn slice(&self) -> Slice {
        self.shard.map_or(Slice::WHOLE, |shard| {
            shard.slice(self.targets.len(), self.load.max_concurrency)
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TokenizerChoice {
    Named(String),
    /// The model's own tokenizer, if it can be found.
    OfModel,
    None,
}
