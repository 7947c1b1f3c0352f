//! Everything that one run needs to know, already checked.

mod build;
mod dataset;
mod error;
mod flavor;
mod implied;
mod load;
pub mod masking;
mod mix;
mod note;
mod output;
mod sessions;
mod shape;
mod target;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

pub use self::error::PlanError;
pub use self::note::{FlagNote, Tool};
use super::config::{ClockChoice, Output, Scenario};
use crate::engine::Policy;
use crate::metrics::{PcmFormat, Selection};
use crate::net::{Secrets, Target, Trust};
use crate::protocol::{BodyOptions, Dialect};
use crate::record::{Given, Nanos, Pace, Shard, Slice, Tokens, WallTime};
use crate::workload::{Dataset, Models, Seeds, Wanted};

#[derive(Clone)]
pub struct Plan {
    /// At least one.
    pub targets: Vec<Target>,
    /// Of all targets.
    pub secrets: Secrets,
    pub trust: Trust,
    /// The dialect's name as the user gave it.
    pub backend: String,
    pub dialect: &'static Dialect,
    /// Asked of the server when absent.
    pub model: Option<String>,
    pub served_model_name: Option<String>,
    /// LoRA adapters, whose names replace the model's.
    pub adapters: Option<Models>,
    pub body: BodyOptions,
    pub request_id_prefix: String,
    pub tokenizer: TokenizerChoice,
    /// Unused in a mix.
    pub dataset: Dataset,
    /// Empty unless the workload is a mix.
    pub classes: Vec<Class>,
    /// Samples may be conversations or other sessions.
    pub is_multi_turn: bool,
    pub session_header: Option<String>,
    pub scenario: Option<Scenario>,
    pub seeds: Seeds,
    pub fresh_text: bool,
    pub load: Load,
    pub shard: Option<Shard>,
    /// Tells the processes of one run from those of another.
    pub workload_digest: Option<String>,
    pub start_at: Option<WallTime>,
    pub policy: Policy,
    pub loops: Loops,
    pub selection: Selection,
    /// The format of audio that does not state its own.
    pub pcm: PcmFormat,
    /// Where to sample Prometheus metrics: each server with its path.
    pub server_metrics: Vec<(Target, String)>,
    /// The dataset asked for them, for the acceptance of drafts, and the user did not.
    pub server_metrics_are_implied: bool,
    /// The same for DCGM exporters, and the GPUs of theirs that count, if not all.
    pub gpu_metrics: Vec<(Target, String)>,
    pub gpu_ids: Vec<String>,
    /// Files and folders that no output may overwrite, such as the dataset and a config file.
    /// The run adds its tokenizer's files and its certificates.
    pub inputs: Vec<PathBuf>,
    pub output: Output,
    /// The settings that give this plan again, with secrets masked.
    pub given: Given,
    /// What the user should know about how the flags were read.
    pub notes: Vec<FlagNote>,
}

#[derive(Clone)]
pub struct Class {
    pub name: String,
    pub weight: f64,
    /// Its plan has the run's goodput limits otherwise.
    pub has_own_limits: bool,
    /// Of a run of it alone. The mix's own load, servers and outputs hold in place of this one's.
    pub plan: Plan,
}

impl Plan {
    /// Its own, or its classes'.
    pub fn datasets(&self) -> impl Iterator<Item = &Dataset> {
        let own = self.classes.is_empty().then_some(&self.dataset);
        own.into_iter().chain(self.classes.iter().map(|class| &class.plan.dataset))
    }

    pub fn slice(&self) -> Slice {
        self.shard.map_or(Slice::WHOLE, |shard| {
            shard.slice(self.targets.len(), self.load.max_concurrency)
        })
    }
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
    pub wanted: Wanted,
    /// The flag's value, or its default where that applies.
    pub num_prompts: Option<i64>,
    pub duration: Option<Nanos>,
    pub pace: Pace,
    pub burstiness: f64,
    pub max_concurrency: Option<usize>,
    pub connections: Option<usize>,
    pub think_time: Nanos,
    /// With nothing in flight, sessions wait no longer than this.
    pub longest_idle: Option<Nanos>,
    /// The share of requests that are closed early, and how long after they are sent.
    pub cancel: Option<(f64, Nanos)>,
    pub warmups: u64,
    /// The most that a warm-up request asks for.
    pub warmup_output: Option<Tokens>,
    /// The warm-up does not drain. Only in a closed loop of one process.
    pub warmup_overlap: bool,
    pub flush: Option<Flush>,
    pub ready_timeout: Option<Nanos>,
    pub profile: bool,
}

/// The servers' prefix caches are emptied after the warm-up.
#[derive(Clone, Copy, Debug)]
pub struct Flush {
    /// How long a busy server may take to allow it, if the user said.
    pub patience: Option<Nanos>,
}

#[derive(Clone, Debug)]
pub struct Loops {
    pub count: usize,
    /// The CPU of each loop, in turn; empty when they are not pinned.
    pub cpus: Vec<usize>,
    pub clock: ClockChoice,
}
