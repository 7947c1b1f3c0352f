//! Commands that make many runs, and ask `analysis` what they mean.

mod ab;
pub mod calibrate;
mod capacity;
mod clashes;
pub mod conform;
mod ending;
mod model_watch;
mod overhead;
mod point_files;
mod predict;
mod preview;
mod resume_file;
mod rounds;
mod runner;
mod settings;
mod study;
mod sweep;
#[cfg(test)]
mod tests;
mod upstream_settings;

use std::net::SocketAddr;
use std::path::PathBuf;

pub use self::ab::Ab;
pub use self::overhead::Overhead;
pub use self::predict::Predict;
pub use self::settings::{Command, StudyConfig};
pub use self::study::Study;
use self::sweep::MAX_CELLS;
use crate::analysis::MeasuredRun;
use crate::analysis::compare::CompareError;
use crate::analysis::predict::PredictError;
use crate::metrics::Observer;
use crate::run::RunError;
use crate::run::config::Config;

#[derive(Debug, thiserror::Error)]
pub enum StudyError {
    #[error("--{flag} does not work with {command}. {instead}")]
    Clash { flag: &'static str, command: Command, instead: &'static str },
    #[error("capacity needs limits. Give them as in --goodput ttft:200 tpot:30")]
    NoLimits,
    #[error(
        "the list of --{0} has no effect: the dataset does not use it, or a class or another setting overrides it. Remove the list, or what overrides it"
    )]
    UnusedList(String),
    #[error("the same sweep is running, and holds {}. Wait for it, or give another --result-dir", .0.display())]
    Running(PathBuf),
    #[error(
        "--paired needs lists of one length, but --{0} has {1} values and --{2} has {3}. Give each as many, or just one"
    )]
    Unpaired(String, usize, String, usize),
    #[error("the lists make more than {MAX_CELLS} points. Shorten them, or add --paired")]
    TooManyPoints,
    #[error(transparent)]
    Run(RunError),
    #[error(transparent)]
    Compare(#[from] CompareError),
    #[error(transparent)]
    Predict(#[from] PredictError),
    #[error("{0}")]
    Incomplete(&'static str),
    #[error(
        "the probe's first requests failed: {0}. Try the same flags with `tokenwire run --num-prompts 1`"
    )]
    ProbeFailed(String),
    #[error("the probe had no time for any load on this server. Raise --probe-time")]
    ProbeTooShort,
    #[error(
        "the server went from the model {before} to {now}, so the study ends here. Start it again"
    )]
    OtherModel { before: String, now: String },
    #[error("the mock cannot start: {0}")]
    Mock(std::io::Error),
    #[error(
        "cannot listen on {address}: {cause}. tokenwire is the upstream itself, so stop any server there, or check --upstream-port and --upstream-host"
    )]
    Listen { address: SocketAddr, cause: std::io::Error },
    #[error("cannot start the adapter {program}: {cause}. Check the command after `--`")]
    NoAdapter { program: String, cause: std::io::Error },
    #[error("no case matches {pattern}. Give an id, or one of the families {families}")]
    NoSuchCase { pattern: String, families: String },
    #[error("cannot replay {}: {cause}. Give a file that --fuzz has saved", path.display())]
    NoSavedStream { path: PathBuf, cause: String },
    #[error(
        "no reply came through the gateway from the upstream: {cause}. Check that it forwards the model in --model to {address}, and --api-key"
    )]
    NotForwarded { address: SocketAddr, cause: String },
}

impl<E: Into<RunError>> From<E> for StudyError {
    fn from(error: E) -> Self {
        Self::Run(error.into())
    }
}

/// One run of a study.
pub struct Point {
    /// A name that is unique in the study, such as `point-3`. A point without a name is not saved.
    pub name: Option<String>,
    pub config: Config,
}

/// Runs the points of a study. Tests put a simulated server behind it.
pub trait Runner {
    /// An error, such as an interrupt, ends the study.
    fn measure(
        &mut self,
        point: &Point,
        observer: &mut dyn Observer,
    ) -> Result<MeasuredRun, StudyError>;
}
