//! A record's `error`: why its request was no success.

use serde::{Deserialize, Serialize};

use crate::model::{Failure, FailureClass, FailureKind, Outcome};

#[derive(Serialize, Deserialize)]
pub struct Fault {
    kind: Kind,
    status: Option<u16>,
    message: String,
    /// Schema 1 has one kind for all requests that the client gave up.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    cancelled: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Interrupted,
    #[serde(untagged)]
    Failure(FailureKind),
}

impl Fault {
    pub fn of(outcome: &Outcome) -> Option<Self> {
        let (kind, status, message) = match outcome {
            Outcome::Success => return None,
            Outcome::Failure(Failure { class, message }) => {
                (Kind::Failure(class.kind), class.status, message.as_str())
            }
            Outcome::Interrupted | Outcome::Cancelled => {
                (Kind::Interrupted, None, "the run was stopped")
            }
        };
        let cancelled = *outcome == Outcome::Cancelled;
        Some(Self { kind, status, message: message.to_owned(), cancelled })
    }

    pub fn into_outcome(self) -> Outcome {
        let Self { kind, status, message, cancelled } = self;
        match kind {
            Kind::Failure(kind) => {
                Outcome::Failure(Failure { class: FailureClass { kind, status }, message })
            }
            Kind::Interrupted if cancelled => Outcome::Cancelled,
            Kind::Interrupted => Outcome::Interrupted,
        }
    }
}
