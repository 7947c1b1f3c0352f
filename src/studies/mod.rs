//! Commands that make many runs, and ask `analysis` what they mean.

pub mod calibrate;
mod capacity;
mod model_watch;
mod point_files;
mod preview;
mod resume_file;
mod rounds;
mod runner;
mod settings;
mod study;
mod sweep;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::path::PathBuf;

pub use self::settings::{Command, StudyConfig};
pub use self::study::Study;
use self::sweep::GridError;
use crate::analysis::MeasuredRun;
use crate::metrics::Observer;
use crate::record::Note;
use crate::render::files::{OutputError, Written};
use crate::run::RunError;
use crate::run::config::{Config, ConfigError};
use crate::run::plan::PlanError;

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
    #[error(transparent)]
    Grid(#[from] GridError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Plan(#[from] PlanError),
    #[error(transparent)]
    Output(#[from] OutputError),
    #[error(transparent)]
    Run(#[from] RunError),
    #[error(
        "the server went from the model {before} to {now}, so the study ends here. Start it again"
    )]
    OtherModel { before: String, now: String },
    #[error("the mock cannot start: {0}")]
    Mock(std::io::Error),
}

/// Shows a study's progress and its answer to the user.
pub trait StudyListener {
    fn handle_progress(&self, line: &dyn Display);
    fn handle_note(&self, note: &Note);
    fn handle_answer(&self, text: &dyn Display);
    fn handle_saved(&self, what: &str, file: &Written);
}

/// One run of a study.
pub struct Point {
    /// A name that is unique in the study, such as `point-3`. A point without a name is not saved.
    pub name: Option<String>,
    pub config: Config,
}

/// Runs the points of a study. Tests put a simulated server behind it.
pub trait Runner {
    /// What ends the study, such as an interrupt.
    type Error;

    fn measure(
        &mut self,
        point: &Point,
        observer: &mut dyn Observer,
    ) -> Result<MeasuredRun, Self::Error>;
}
