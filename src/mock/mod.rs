//! A mock inference server with known timing and chosen faults.
//!
//! `server` is the event loop. It parses a `request`, finds its `route`, and asks one of two timing
//! models when the tokens are due: `fixed_timing`, or `replicas` of a batching `step_engine`. `reply`
//! and `native` write the events, and `framing` puts them into HTTP, with `chaos` if that is asked for.
//! `conform` writes its streams with the same `feature`s and `forms`.

mod chaos;
mod content;
mod feature;
mod fixed_timing;
pub mod forms;
mod framing;
mod http_request;
mod metrics_page;
mod multipart;
mod native;
mod replicas;
mod reply;
mod request;
mod route;
mod server;
mod step_engine;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::thread::{self, JoinHandle};

use crossbeam_channel::Sender;
use serde::Serialize;

pub use self::chaos::{AWKWARD_TOKENS, Chaos, Choice};
pub use self::content::{NumberedToken, numbered_tokens};
pub use self::feature::{Feature, Features, Scope};
pub use self::framing::{error_json, write_whole};
pub use self::http_request::HttpRequest;
pub use self::replicas::Replica;
use self::server::Server;
#[cfg(test)]
pub use self::step_engine::{Engine, Job};
pub use self::step_engine::{StepTruth, Stepping};
use crate::record::{FailureClass, Nanos, Tokens, WallTime};

/// The name of the only model that the mock serves.
pub const MODEL: &str = "mock";

/// A way in which a request fails on purpose. All but `Status` happen halfway through the reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Refuses the request with this status.
    Status(u16),
    /// Sends an event that reports an error.
    ErrorEvent,
    /// Sends an event with broken JSON.
    Malformed,
    /// Closes the connection.
    Truncate,
    /// Ends the body cleanly, as if the reply were complete.
    EarlyEnd,
    /// Resets the connection.
    Reset,
    /// Sends nothing more, and leaves the connection open.
    Stall,
}

/// How the mock behaves. Start from [`Options::with_timing`], because `tokens_per_event` and
/// `events_per_write` must be at least 1.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The address to listen on, if it is not 127.0.0.1.
    pub host: Option<IpAddr>,
    /// The port to listen on. Zero picks a free one.
    pub port: u16,
    pub ttft: Nanos,
    /// The time from one token to the next.
    pub itl: Nanos,
    /// How many requests are served at once, if there is a limit.
    pub slots: Option<usize>,
    /// What each input token that is not cached adds to TTFT.
    pub prefill_per_token: Nanos,
    /// If there are any, these batching engines decide when tokens are ready, and the times above are not used.
    pub replicas: Vec<Replica>,
    /// Serves `/metrics` for the replicas. A mock without replicas always serves it.
    pub has_replica_metrics: bool,
    /// Receives what each of the engine's steps did.
    pub step_log: Option<Sender<StepTruth>>,
    /// Leaves Nagle's algorithm on for the connections.
    pub has_nagle: bool,
    pub prefix_cache: bool,
    pub tokens_per_event: u64,
    pub events_per_write: u64,
    pub sends_usage: bool,
    /// The faults to inject, each with the share of the requests that get it.
    pub faults: Vec<(Fault, f64)>,
    pub closes_after_reply: bool,
    /// After a reply, an idle connection is closed after a random time up to this.
    pub idle_close: Option<Nanos>,
    pub seed: u64,
    /// Writes replies in forms that are legal but hard to parse.
    pub chaos: Option<Choice>,
    /// Sends tokens that name their reply and their position, in place of words.
    pub numbers_tokens: bool,
    /// Adds every event of a reply to its [`Truth`].
    pub logs_events: bool,
}

impl Options {
    /// Returns the options of a healthy server with this TTFT and this time between tokens.
    pub fn with_timing(ttft: Nanos, itl: Nanos) -> Self {
        Self {
            ttft,
            itl,
            tokens_per_event: 1,
            events_per_write: 1,
            sends_usage: true,
            ..Self::default()
        }
    }
}

/// The ground truth of one reply: what a client should read, and when the token events were really sent.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Truth {
    pub request_id: Option<String>,
    /// How the request should fail, or `None` if it should succeed.
    pub failure: Option<FailureClass>,
    /// Whether the client left before the reply's end.
    pub hung_up: bool,
    /// The text that was sent before any fault. The next two counts also stop at a fault.
    pub text: String,
    pub token_events: usize,
    pub output_tokens: Tokens,
    pub input_tokens: Tokens,
    /// When the kernel received the request's last byte.
    pub arrived_unix_ns: WallTime,
    /// For each token event, the time from the request's arrival until just before its write began.
    pub sent_after_ns: Vec<Nanos>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub events: Option<Vec<SentEvent>>,
    /// What chaos did to the reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub features: Option<Features>,
}

/// An event as a correct parser of the stream should return it.
#[derive(Clone, Debug, Serialize)]
pub struct SentEvent {
    pub event: String,
    pub data: String,
}

/// A mock on a thread of its own. Dropping this stops it.
pub struct Mock {
    pub address: SocketAddr,
    waker: mio::Waker,
    thread: Option<JoinHandle<io::Result<()>>>,
}

impl Mock {
    /// Starts serving. `log` receives the truth about each reply. If `cpus` is not empty, the thread is
    /// pinned to them.
    pub fn start(
        options: Options,
        log: Option<Sender<Truth>>,
        cpus: Vec<usize>,
    ) -> io::Result<Self> {
        let (mut server, waker) = Server::bind(options, log)?;
        let address = server.listener.local_addr()?;
        let thread = thread::Builder::new().name("mock".to_owned()).spawn(move || {
            if !cpus.is_empty() {
                crate::sys::pin_thread(&cpus)?;
            }
            server.serve()
        })?;
        Ok(Self { address, waker, thread: Some(thread) })
    }

    /// Blocks for as long as the mock serves.
    pub fn wait(mut self) -> io::Result<()> {
        let ended = self.thread.take().map_or(Ok(Ok(())), JoinHandle::join);
        ended.unwrap_or_else(|cause| std::panic::resume_unwind(cause))
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        if let (Ok(()), Some(thread)) = (self.waker.wake(), self.thread.take()) {
            let _ = thread.join();
        }
    }
}
