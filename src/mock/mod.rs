//! A server with known timing and chosen faults. It listens on loopback only.

mod audio;
mod batching;
mod chaos;
mod form;
mod framing;
mod native;
mod reply;
mod request;
mod route;
mod server;
mod stepping;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::thread::{self, JoinHandle};

use crossbeam_channel::Sender;
use serde::Serialize;

use self::server::Server;
#[cfg(test)]
pub use self::stepping::Engine;
pub use self::stepping::{StepTruth, Stepping};
use crate::record::{FailureClass, Nanos, Tokens, WallTime};

pub const MODEL: &str = "mock";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Refuses the request with this status.
    Status(u16),
    /// The others strike halfway through a reply.
    ErrorEvent,
    Malformed,
    Truncate,
    Reset,
    Stall,
}

#[derive(Clone, Debug)]
pub struct Options {
    /// Zero picks a free one.
    pub port: u16,
    pub ttft: Nanos,
    /// The time from one token to the next.
    pub itl: Nanos,
    /// How many requests are served at once, if there is a limit.
    pub slots: Option<usize>,
    pub prefill_per_token: Nanos,
    /// If present, steps decide when tokens are ready, in place of the times above.
    pub stepping: Option<Stepping>,
    pub step_log: Option<Sender<StepTruth>>,
    pub has_nagle: bool,
    pub prefix_cache: bool,
    pub tokens_per_event: u64,
    pub events_per_write: u64,
    pub sends_usage: bool,
    /// Each with the share of requests that it strikes.
    pub faults: Vec<(Fault, f64)>,
    pub closes_after_reply: bool,
    /// After a reply, an idle connection is closed after a random time up to this.
    pub idle_close: Option<Nanos>,
    pub seed: u64,
    /// Replies are legal but awkward.
    pub is_chaotic: bool,
    pub logs_events: bool,
}

impl Options {
    pub fn with_timing(ttft: Nanos, itl: Nanos) -> Self {
        Self {
            port: 0,
            ttft,
            itl,
            slots: None,
            prefill_per_token: Nanos::ZERO,
            stepping: None,
            step_log: None,
            has_nagle: false,
            prefix_cache: false,
            tokens_per_event: 1,
            events_per_write: 1,
            sends_usage: true,
            faults: Vec::new(),
            closes_after_reply: false,
            idle_close: None,
            seed: 0,
            is_chaotic: false,
            logs_events: false,
        }
    }
}

/// What a reply should be read as, and when its token events were really sent.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Truth {
    pub request_id: Option<String>,
    /// How the request should fail; absent if it should succeed.
    pub failure: Option<FailureClass>,
    /// Up to any fault, as are the two counts.
    pub text: String,
    pub token_events: usize,
    pub output_tokens: Tokens,
    pub input_tokens: Tokens,
    /// When the kernel received the request's last byte.
    pub arrived_unix_ns: WallTime,
    /// For each token event, the time from then until just before its write began.
    pub sent_after_ns: Vec<Nanos>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub events: Option<Vec<SentEvent>>,
}

/// As a parser of the event stream should give it.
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
    /// `log` gets the truth about each reply that its client waited out. `cpus`, if any, pin the thread.
    pub fn start(
        options: Options,
        log: Option<Sender<Truth>>,
        cpus: Vec<usize>,
    ) -> io::Result<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, options.port));
        let (mut server, waker) = Server::bind(address, options, log)?;
        let address = server.address()?;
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
