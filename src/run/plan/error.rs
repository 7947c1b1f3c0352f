//! Settings that do not go together.

use std::path::PathBuf;

use crate::net::TargetError;
use crate::record::Nanos;
use crate::run::config::ConfigError;
use crate::workload::{DatasetError, FlagError};

/// Why no plan can be made from a config.
#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("--{0} does not work with --{1}. Remove either")]
    Clash(&'static str, &'static str),
    #[error(transparent)]
    Target(#[from] TargetError),
    #[error(
        "value number {1} of {0} is not a server's address, and belongs to no other flag. Remove it, or write it like http://HOST:PORT"
    )]
    StrayAddress(&'static str, usize),
    #[error(
        "--backend {backend} needs an endpoint that ends in {suffix}. Leave out --endpoint, or change --backend"
    )]
    Endpoint { backend: String, suffix: &'static str },
    #[error(
        "--duration needs --request-rate or --max-concurrency, or else requests would be sent without bound"
    )]
    UnboundedDuration,
    #[error("no request falls due within --duration at this --request-rate. Raise either")]
    NothingDue,
    #[error("--warmup-overlap does not work with {0}. Remove either")]
    OverlapClash(&'static str),
    #[error("--warmup-overlap needs --max-concurrency and --num-warmups. Give both, or remove it")]
    NothingToHandOver,
    #[error("--backend {backend} has no way to send {flags}. Remove it, or {instead}")]
    UnusableFlags { flags: String, backend: &'static str, instead: &'static str },
    #[error("cannot use --hyperparameter-path {}: {cause}. Give a YAML file of `field: value` lines", path.display())]
    Hyperparameters { path: PathBuf, cause: String },
    #[error(
        "a ramp needs --ramp-up-strategy, --ramp-up-start-rps and a --ramp-up-end-rps that is no lower"
    )]
    Ramp,
    #[error("a ramp sets the rate itself. Remove --request-rate")]
    RateAndRamp,
    #[error(
        "a trace is replayed on its own clock. Use --time-scale to change its pace, or --no-self-timed to set a rate"
    )]
    PacedTrace,
    #[error("--multi-turn needs a backend that takes messages. Try --backend openai-chat")]
    TurnsWithoutChat,
    #[error("--multi-turn-delay-ms and --multi-turn-concurrency need --multi-turn")]
    TurnFlagsAlone,
    #[error("{0} is both the --session-header and a header of every request. Remove either")]
    SessionHeaderTaken(String),
    #[error("in the class {name:?}: {cause}")]
    InClass { name: String, cause: Box<Self> },
    #[error("two classes are named {0:?}. Give each its own name")]
    ClassTwice(String),
    #[error("there are more than {0} classes. Merge some")]
    TooManyClasses(usize),
    #[error("its dataset needs another endpoint than the run's. Give the run that --backend")]
    ClassBackend,
    #[error("{0} does not work with classes, whose weights choose each request. Remove it")]
    NotInMix(&'static str),
    #[error("there are more than {0} servers. Give fewer to --base-url")]
    TooManyTargets(usize),
    #[error(
        "each server needs a connection from each rank. Raise --max-concurrency or --connections to {0}"
    )]
    TooFewSockets(usize),
    #[error("the servers' URLs name endpoints of different kinds. Give each --base-url the same")]
    MixedEndpoints,
    #[error(transparent)]
    Dataset(#[from] FlagError),
    #[error(transparent)]
    Rows(#[from] DatasetError),
    #[error(
        "--dataset-path is a pipe, so its url cannot be read ahead. Give --backend, or save the log as a file"
    )]
    PipedLog,
    #[error("--pin-cpus is not available on this system. Remove it")]
    NoPinning,
    #[error("--pin-cpus needs a CPU for each of the {threads} --threads, from among {allowed:?}")]
    Cpus { threads: usize, allowed: Vec<usize> },
    #[error(
        "--server-metrics is neither a URL nor a path. Write it like http://127.0.0.1:8000/metrics"
    )]
    MetricsUrl,
    #[error("--gpu-metrics takes the URL of a DCGM exporter, such as http://host:9400/metrics")]
    GpuMetricsUrl,
    #[error("--start-at was {0} ago. Give a time that leaves every rank room to start")]
    StartPassed(Nanos),
    #[error(
        "--distributed found no launcher's rank in the environment. Start it with mpiexec, srun or an Indexed Job, or give --shard I/N"
    )]
    NoLauncher,
    #[error(
        "{rank_variable} is set, but {size_variables} does not hold a number above it. Set that to the number of ranks, or give --shard I/N"
    )]
    WorldSize { rank_variable: &'static str, size_variables: String },
}
