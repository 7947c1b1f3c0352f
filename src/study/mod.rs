//! Studies of many runs. They ask for runs and read results, and never reach into the engine.

pub mod calibration;
pub mod capacity;
pub mod chart;
pub mod compare;
mod conduct;
mod effect;
pub mod explain;
pub mod findings;
mod judge;
mod load;
mod marker;
mod point_files;
mod points;
mod preview;
pub mod rounds;
#[cfg(test)]
mod simulation;
pub mod sweep;
mod trial_size;
mod workload;

use std::fmt::Display;
use std::path::PathBuf;

pub use self::conduct::Study;
use self::judge::Evidence;
use self::sweep::GridError;
use crate::formats::{OutputError, Written};
use crate::metrics::Observer;
use crate::model::{Note, RunResult};
use crate::run::RunError;
use crate::run::plan::PlanError;
use crate::spec::{Command, RunSpec, SpecError};

#[derive(Debug, thiserror::Error)]
pub enum StudyError {
    #[error("--{flag} does not work with {command}. {instead}")]
    Clash { flag: &'static str, command: Command, instead: &'static str },
    #[error("capacity needs limits. Give them as in --goodput ttft:200 tpot:30")]
    NoLimits,
    #[error(
        "the list of --{0} has no effect: the dataset does not use it, or a class or another setting overrides it. Remove the list, or what overrides it"
    )]
    IdleList(String),
    #[error("the same sweep is running, and holds {}. Wait for it, or give another --result-dir", .0.display())]
    Running(PathBuf),
    #[error(transparent)]
    Grid(#[from] GridError),
    #[error(transparent)]
    Spec(#[from] SpecError),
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
}

/// Is told what a user should see, when they should see it.
pub trait Audience {
    fn handle_progress(&self, line: &dyn Display);
    fn handle_note(&self, note: &Note);
    fn handle_answer(&self, text: &dyn Display);
    fn handle_saved(&self, what: &str, file: &Written);
}

/// The name of a setting, and its value.
pub type Setting = (String, String);

/// One run of a study.
pub struct Point {
    /// Unique in its study. A point without one is not kept.
    pub name: Option<String>,
    pub spec: RunSpec,
}

#[derive(Clone, Debug, Default)]
pub struct Measured {
    pub result: RunResult,
    pub file: Option<PathBuf>,
    /// Present for the points that `chart` may be asked to judge.
    pub evidence: Option<Evidence>,
}

/// Runs points, each with fresh text, and keeps their results.
pub trait Runner {
    /// What ends the study, such as an interrupt.
    type Error;

    fn measure(
        &mut self,
        point: &Point,
        observer: &mut dyn Observer,
    ) -> Result<Measured, Self::Error>;
}
