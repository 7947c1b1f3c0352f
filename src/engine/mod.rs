//! The event loop: it sends each request on time, and stamps the bytes of each reply.
//!
//! `schedule` decides when a request is sent, `connection` holds the sockets and the requests on
//! them, and `stamps` finds out when bytes arrived.
//!
//! Sockets, the poll and the clocks come only from a [`Host`](crate::sys::Host), and the loop
//! blocks only in that host's calls. A debug build asserts these invariants:
//!
//! - A request holds one slot from its admission to its end, and a session holds one until its last
//!   request ends. No slot is given back twice, and a phase ends with none held.
//! - A request is in exactly one place: in the session queue, on a socket, waiting for a retry, or
//!   finished and about to be emitted. So every measured request that is admitted produces exactly
//!   one record. Each later request of its session produces one record or is counted as unsent.
//! - A socket carries one request at a time, and a socket without a request is listed as idle or
//!   pending.
//! - The slots in use and the open sockets never exceed what the phase allows.
//! - No request starts before it is due, and no stamp lies in the future.
//!
//! Logs name a failure only by its class, since its message may hold text from the server.

mod connection;
mod control;
mod event_loop;
mod poll_pacer;
mod schedule;
pub mod settings;
mod stamps;
#[cfg(test)]
mod tests;
mod warm_up;

use std::sync::Arc;

use crossbeam_channel::Sender;

pub use self::control::{Control, OPENING_REQUESTS};
pub use self::event_loop::Engine;
pub use self::schedule::{Feeder, RequestQueue, request_queues};
pub use self::stamps::BUSY_SPACING;
pub use self::warm_up::{OverlappedWarmUp, as_warm_up};
use crate::net::Route;
use crate::protocol::{Dialect, Limits};
use crate::record::{Instant, Nanos, Record};
use crate::workload::sessions::BuildQueue;

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// The limit on the TCP connect and the TLS handshake together.
    pub connect: Nanos,
    /// The longest time without any bytes. If it is `None`, a request may wait in the server's
    /// queue for any time, and only a stream that has begun is held to
    /// [`Timeouts::IDLE_WHILE_GENERATING`].
    pub idle: Option<Nanos>,
    /// The limit on a whole request, including its retries.
    pub total: Nanos,
}

impl Timeouts {
    pub const IDLE_WHILE_GENERATING: Nanos = Nanos::from_secs(600);
}

/// How connections are made and used.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub timeouts: Timeouts,
    pub requests_per_connection: Option<u32>,
    /// How many times a request may be retried after its connection failed or the server was too
    /// busy.
    pub retries: u32,
    pub limits: Limits,
    /// Whether the kernel is asked to stamp the bytes that each socket receives.
    pub kernel_stamps: bool,
    /// Whether received bytes are acknowledged at once.
    pub quick_ack: bool,
    /// Whether the loop spins instead of waiting in the poll.
    pub busy_poll: bool,
    /// Under the packet clock, sockets may be read lazily while the loop's tokens lie closer together than
    /// this. Zero rules that out.
    pub busy_spacing: Nanos,
}

/// Where one event loop connects, and how it behaves.
#[derive(Clone)]
pub struct LoopConfig {
    pub route: Route,
    pub dialect: &'static Dialect,
    pub policy: Policy,
    /// The reply header whose value goes into each record.
    pub group_header: Option<Arc<str>>,
    /// Whether each record says when each piece of its answer arrived.
    pub times_answer: bool,
}

/// One loop's share of a batch of requests, such as the warm-up or the measured run.
pub struct Phase<'a> {
    /// The queue from which the loop takes its requests.
    pub queue: RequestQueue,
    pub records: Sender<Record>,
    pub control: &'a Control,
    /// The most requests or sessions in flight. Each of them holds one *slot*.
    pub slots: usize,
    /// The most open sockets, which is at least `slots`. The extra ones are for the parallel
    /// requests of a session's sub-agents.
    pub sockets: usize,
    /// The channel to the thread that builds the sessions' long requests.
    pub orders: BuildQueue,
    /// While nothing is in flight, the sessions' pauses are shortened to this.
    pub longest_idle: Option<Nanos>,
    /// How many unused sockets to keep connected for the next requests.
    pub spares: usize,
    /// The instant from which due times count.
    pub origin: Instant,
    /// No request is released after this instant.
    pub cutoff: Instant,
    /// Set if the queue begins with warm-up requests. It then replaces `origin` and `cutoff`.
    pub warm_up_overlap: Option<OverlappedWarmUp<'a>>,
}
