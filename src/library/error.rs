//! Why a run from Rust gave no result.

use std::fmt::Display;

use crate::net::Secrets;
use crate::net::redaction::mask_urls;
use crate::record::FailureKind;
use crate::render::printable;
use crate::run::RunError;
use crate::run::plan::PlanError;

/// What kind of thing went wrong, for programs that react to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A config file cannot be read, a value is bad, or two settings do not go together.
    Settings,
    /// The dataset, the tokenizer or a certificate file cannot be loaded.
    Input,
    /// No connection to the server could be made, or it did not become ready in time.
    Unreachable,
    /// The server was reached, but named no model to measure, or failed all of the first requests.
    Server,
    /// A result or record file cannot be written.
    Output,
    /// This machine lacks something, such as open files, ports or the packet clock.
    System,
    /// The run was cancelled before it had begun to measure.
    Cancelled,
}

/// Why a run gave no result. Its message names the cause and the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// What kind of thing went wrong. The message may change between releases, but the kind does not.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(super) fn new(kind: ErrorKind, cause: impl Display) -> Self {
        // A message may repeat a path or a value that turns out to be a URL with a login.
        let message = mask_urls(&cause.to_string(), &mut Secrets::default());
        Self { kind, message: printable(&message) }
    }

    pub(super) fn of(error: impl Into<RunError>) -> Self {
        let error = error.into();
        Self::new(kind_of_run_error(&error), error)
    }
}

fn kind_of_plan_error(error: &PlanError) -> ErrorKind {
    match error {
        PlanError::InClass { cause, .. } => kind_of_plan_error(cause),
        PlanError::Rows(_) => ErrorKind::Input,
        _ => ErrorKind::Settings,
    }
}

fn kind_of_run_error(error: &RunError) -> ErrorKind {
    match error {
        _ if error.is_interrupt() => ErrorKind::Cancelled,
        RunError::Config(_) => ErrorKind::Settings,
        RunError::Plan(error) => kind_of_plan_error(error),
        RunError::InClass { cause, .. } => kind_of_run_error(cause),
        RunError::Output(error) if error.is_clash() => ErrorKind::Settings,
        RunError::Output(_) => ErrorKind::Output,
        RunError::SeveralModels { .. } | RunError::TooFewRequests { .. } => ErrorKind::Settings,
        RunError::Trust(_)
        | RunError::Tokenizer(_)
        | RunError::Dataset(_)
        | RunError::ClassTooSmall { .. } => ErrorKind::Input,
        RunError::Unreachable { failure, .. } if failure.class.kind == FailureKind::Client => {
            ErrorKind::System
        }
        RunError::Unreachable { .. } | RunError::NotReady { .. } => ErrorKind::Unreachable,
        RunError::NoModel { .. } | RunError::AllFailed(_) | RunError::NoSuccess => {
            ErrorKind::Server
        }
        _ => ErrorKind::System,
    }
}
