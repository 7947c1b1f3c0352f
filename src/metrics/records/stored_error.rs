//! The `error` object of a record, which says why its request did not succeed.

use serde::{Deserialize, Serialize};

use crate::record::{Failure, FailureClass, FailureKind, Outcome};

#[derive(Serialize, Deserialize)]
pub struct StoredError {
    kind: Kind,
    status: Option<u16>,
    message: String,
    /// Whether the run stopped itself. Schema 1 has the kind `interrupted` both for that and for the
    /// user's interrupt, so this flag tells them apart.
    #[serde(rename = "cancelled", default, skip_serializing_if = "std::ops::Not::not")]
    is_cut: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Interrupted,
    Cancelled,
    #[serde(untagged)]
    Failure(FailureKind),
}

impl StoredError {
    /// `None` for a success.
    pub fn of(outcome: &Outcome) -> Option<Self> {
        let (kind, status, message) = match outcome {
            Outcome::Success => return None,
            Outcome::Failure(Failure { class, message }) => {
                (Kind::Failure(class.kind), class.status, message.as_str())
            }
            Outcome::Interrupted | Outcome::Cut => (Kind::Interrupted, None, "the run was stopped"),
            Outcome::Cancelled => (Kind::Cancelled, None, "closed by --cancel-share"),
        };
        Some(Self { kind, status, message: message.to_owned(), is_cut: *outcome == Outcome::Cut })
    }

    pub fn into_outcome(self) -> Outcome {
        let Self { kind, status, message, is_cut } = self;
        match kind {
            Kind::Failure(kind) => {
                Outcome::Failure(Failure { class: FailureClass { kind, status }, message })
            }
            Kind::Cancelled => Outcome::Cancelled,
            Kind::Interrupted if is_cut => Outcome::Cut,
            Kind::Interrupted => Outcome::Interrupted,
        }
    }
}
