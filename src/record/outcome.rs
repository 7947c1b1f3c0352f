//! How a request ended.

use super::failure::Failure;

/// How a request ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Outcome {
    #[default]
    Success,
    Failure(Failure),
    /// The user stopped the run while the request was in flight.
    Interrupted,
    /// The run stopped itself while the request was in flight, because its result was already
    /// known.
    Cut,
    /// `--cancel-share` closed the request on purpose, like a user who presses stop.
    Cancelled,
}

impl Outcome {
    pub fn is_success(&self) -> bool {
        matches!(self, Self::Success)
    }

    /// Whether the client ended the request, which then says nothing about the server.
    pub fn was_given_up(&self) -> bool {
        matches!(self, Self::Interrupted | Self::Cut | Self::Cancelled)
    }

    pub fn failure(&self) -> Option<&Failure> {
        if let Self::Failure(failure) = self { Some(failure) } else { None }
    }

    pub fn into_failure(self) -> Option<Failure> {
        if let Self::Failure(failure) = self { Some(failure) } else { None }
    }
}

impl From<Option<Failure>> for Outcome {
    fn from(failure: Option<Failure>) -> Self {
        failure.map_or(Self::Success, Self::Failure)
    }
}
