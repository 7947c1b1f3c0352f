//! The built-in mock, as Rust callers start it.

use std::io;
use std::time::Duration;

use crate::mock::{Mock, Options};

/// The built-in mock, on a free port of 127.0.0.1. Dropping it stops it.
pub struct MockServer(Mock);

impl MockServer {
    /// Starts a mock that sends each reply's first token after `ttft`, and then one token every `itl`.
    ///
    /// # Errors
    ///
    /// If the system gives it no port or no thread.
    pub fn start(ttft: Duration, itl: Duration) -> io::Result<Self> {
        Mock::start(Options::with_timing(ttft.into(), itl.into()), None, Vec::new()).map(Self)
    }

    /// The mock's base URL.
    pub fn url(&self) -> String {
        format!("http://{}", self.0.address)
    }
}
