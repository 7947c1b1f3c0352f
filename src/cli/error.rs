//! Every way in which a command can fail, and its exit status.

use std::io;

use crate::analysis::chart::ChartError;
use crate::analysis::compare::CompareError;
use crate::metrics::ReadError;
use crate::render::files::OutputError;
use crate::run::RunError;
use crate::run::cluster::{LaunchError, ReportError};
use crate::run::config::ConfigError;
use crate::run::plan::PlanError;
use crate::studies::StudyError;

const FAILED: u8 = 1;
const USAGE: u8 = 2;
const CLIENT_LIMITED: u8 = 3;
const UNMET: u8 = 4;
const INTERRUPTED: u8 = 130;

/// A mistake on the command line that clap does not catch.
#[derive(Debug, thiserror::Error)]
pub enum UsageError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(
        "an argument belongs to no flag. Quote values that hold spaces; --help lists the flags"
    )]
    StrayWord,
    #[error("{0} needs a value")]
    DottedWithoutValue(String),
    #[error("--{0} takes no JSON, so it has no fields. Remove the dot; --help lists the flags")]
    NoJson(String),
    #[error("the shares of --fault add up to more than 1. Write each as KIND:SHARE")]
    FaultShares,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Flags(#[from] clap::Error),
    #[error(transparent)]
    Usage(#[from] UsageError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Plan(#[from] PlanError),
    #[error(transparent)]
    Launch(#[from] LaunchError),
    #[error(transparent)]
    Run(#[from] RunError),
    #[error(transparent)]
    Study(#[from] StudyError),
    #[error(transparent)]
    Output(#[from] OutputError),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Report(#[from] ReportError),
    #[error(transparent)]
    Compare(#[from] CompareError),
    #[error(transparent)]
    Chart(#[from] ChartError),
    #[error("the mock cannot serve on port {port}: {cause}. Choose another with --port")]
    Mock { port: u16, cause: io::Error },
}

impl Error {
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Flags(error) if !error.use_stderr() => 0,
            Self::Run(error)
            | Self::Report(ReportError::Run(error))
            | Self::Launch(LaunchError::Run(error))
            | Self::Study(StudyError::Run(error)) => match error {
                _ if error.is_interrupt() => INTERRUPTED,
                RunError::Output(error) if error.is_clash() => USAGE,
                RunError::ClientLimited => CLIENT_LIMITED,
                RunError::Unmet(_) => UNMET,
                _ => FAILED,
            },
            Self::Output(error) | Self::Study(StudyError::Output(error)) => {
                if error.is_clash() {
                    USAGE
                } else {
                    FAILED
                }
            }
            Self::Study(
                StudyError::OtherModel { .. } | StudyError::Running(_) | StudyError::Mock(_),
            )
            | Self::Plan(PlanError::Rows(_))
            | Self::Launch(LaunchError::Plan(PlanError::Rows(_)))
            | Self::Study(StudyError::Plan(PlanError::Rows(_)))
            | Self::Read(_)
            | Self::Report(_)
            | Self::Compare(_)
            | Self::Chart(ChartError::Read(_))
            | Self::Mock { .. } => FAILED,
            Self::Flags(_)
            | Self::Usage(_)
            | Self::Config(_)
            | Self::Plan(_)
            | Self::Launch(_)
            | Self::Chart(_)
            | Self::Study(_) => USAGE,
        }
    }
}
