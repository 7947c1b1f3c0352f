//! How a request ended.

use super::failure::Failure;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Outcome {
    #[default]
    Success,
    Failure(Failure),
    /// The user stopped the run while it was in flight.
    Interrupted,
    /// The run stopped itself while it was in flight, because its result was known.
    Cut,
    /// It was closed on purpose, as by a user who presses stop.
    Cancelled,
}

impl Outcome {
    pub fn is_success(&self) -> bool {
        matches!(self, Self::Success)
    }

    /// The client ended it, so it says nothing about the server.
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
