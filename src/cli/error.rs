//! Every way in which a command can fail, and its exit status.

use std::io;

use crate::analysis::chart::ChartError;
use crate::analysis::compare::CompareError;
use crate::run::RunError;
use crate::run::plan::PlanError;
use crate::studies::StudyError;

const FAILED: u8 = 1;
const USAGE: u8 = 2;
const CLIENT_LIMITED: u8 = 3;
const UNMET: u8 = 4;
const INTERRUPTED: u8 = 130;

/// Why a command failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Flags(#[from] clap::Error),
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
    #[error(transparent)]
    Run(RunError),
    #[error(transparent)]
    Study(#[from] StudyError),
    #[error(transparent)]
    Compare(#[from] CompareError),
    #[error(transparent)]
    Chart(#[from] ChartError),
    #[error("the mock cannot serve on port {port}: {cause}. Choose another with --port")]
    Mock { port: u16, cause: io::Error },
}

impl<E: Into<RunError>> From<E> for Error {
    fn from(error: E) -> Self {
        Self::Run(error.into())
    }
}

impl Error {
    pub fn exit_status(&self) -> u8 {
        use StudyError::{Mock, OtherModel, Running};
        match self {
            Self::Flags(error) if !error.use_stderr() => 0,
            Self::Run(error) | Self::Study(StudyError::Run(error)) => match error {
                _ if error.is_interrupt() => INTERRUPTED,
                RunError::Plan(PlanError::Rows(_)) => FAILED,
                RunError::Plan(_) | RunError::Config(_) => USAGE,
                RunError::Output(error) if error.is_clash() => USAGE,
                RunError::ClientLimited => CLIENT_LIMITED,
                RunError::Unmet(_) => UNMET,
                _ => FAILED,
            },
            Self::Study(
                OtherModel { .. }
                | Running(_)
                | Mock(_)
                | StudyError::Listen { .. }
                | StudyError::NoAdapter { .. }
                | StudyError::NoSavedStream { .. }
                | StudyError::NotForwarded { .. }
                | StudyError::Compare(_)
                | StudyError::Predict(_)
                | StudyError::ProbeFailed(_)
                | StudyError::ProbeTooShort,
            ) => FAILED,
            Self::Compare(_) | Self::Chart(ChartError::Read(_)) | Self::Mock { .. } => FAILED,
            _ => USAGE,
        }
    }
}
