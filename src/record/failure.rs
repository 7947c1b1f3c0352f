//! Why a request failed.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The stage at which a request failed. `docs/figures.md` defines each kind.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum FailureKind {
    /// No connection could be made, or its handshake did not finish.
    Connect,
    /// TLS rejected the server, or bytes that it sent.
    Tls,
    /// The reply had any HTTP status but 200.
    Status,
    /// The reply had status 200, but held an error.
    ServerError,
    /// The body ended, or the connection was lost, before the reply finished.
    Truncated,
    /// The HTTP, compression or JSON was broken, or a finished reply had no output.
    Malformed,
    /// The reply exceeded a size limit.
    TooLarge,
    /// `--idle-timeout` or `--timeout` ran out.
    Timeout,
    /// The client's machine had no free port, file descriptor or memory for a socket.
    Client,
}

/// The key by which a report groups failures: their kind and any HTTP status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FailureClass {
    pub kind: FailureKind,
    pub status: Option<u16>,
}

/// Why one request failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{class}: {message}")]
pub struct Failure {
    #[serde(flatten)]
    pub class: FailureClass,
    /// The server's own message if it sent one, or else the client's description.
    pub message: String,
}

impl FailureClass {
    /// Whether a failure of this class with `message` means that the request was too long for the
    /// model.
    pub fn is_overflow(self, message: &str) -> bool {
        let is_named = ["context", "too long", "too large"].iter().any(|it| message.contains(it));
        self.kind == FailureKind::Status && matches!(self.status, Some(400 | 413)) && is_named
    }

    /// Whether the server said that it is too busy.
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

    /// A failure for a reply with the HTTP status `code`.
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
