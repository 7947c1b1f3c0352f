//! Why a request failed.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FailureKind {
    Connect,
    Tls,
    /// Any status but 200.
    Status,
    /// An error inside a reply with status 200.
    ServerError,
    Truncated,
    Malformed,
    TooLarge,
    Timeout,
    /// The client's own system had no port, file or memory for a socket.
    Client,
}

/// What makes two failures alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FailureClass {
    pub kind: FailureKind,
    pub status: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    #[serde(flatten)]
    pub class: FailureClass,
    /// The server's own words where it gave any.
    pub message: String,
}

impl FailureClass {
    pub fn is_overflow(self, message: &str) -> bool {
        let is_named = ["context", "too long", "too large"].iter().any(|it| message.contains(it));
        self.kind == FailureKind::Status && matches!(self.status, Some(400 | 413)) && is_named
    }

    /// The server said that it is too busy.
    pub fn is_throttling(self) -> bool {
        matches!(self.status, Some(429 | 503))
    }
}

impl Failure {
    /// Whether the server found the request too long for its model.
    pub fn is_overflow(&self) -> bool {
        self.class.is_overflow(&self.message)
    }

    pub fn new(kind: FailureKind, message: impl fmt::Display) -> Self {
        Self { class: FailureClass { kind, status: None }, message: message.to_string() }
    }

    pub fn status(code: u16, message: String) -> Self {
        Self { class: FailureClass { kind: FailureKind::Status, status: Some(code) }, message }
    }

    pub fn kind(&self) -> FailureKind {
        self.class.kind
    }
}

impl fmt::Display for FailureClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&<&str>::from(self.kind).replace('_', " "))?;
        self.status.map_or(Ok(()), |code| write!(f, " {code}"))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.class, self.message)
    }
}
