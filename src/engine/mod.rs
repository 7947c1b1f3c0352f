//! The event loop, its socket pool, TLS, timers and timestamps.
//!
//! Sockets, the poll and the clocks come only from a [`Host`](crate::sys::Host), and the loop blocks
//! on nothing but that host's wait. A debug build asserts these invariants:
//!
//! - A request holds one slot from its admission to its end, and a session until its last request
//!   ends. No slot is given back twice, and a phase ends with none held.
//! - A request is in one place: on the agenda, on a socket, paused, or finished and about to be filed.
//!   So every measured request that is admitted leaves as exactly one record, and each other request of
//!   its session as one record or as unsent.
//! - A socket carries one request at a time, and one without a request is listed as idle or pending.
//! - Neither the slots that are held nor the sockets outnumber what the phase allows.
//! - No request starts before it is due, and no stamp lies in the future.
//!
//! Logs name a failure only by its class, since its message may hold a server's words.

mod connection;
mod control;
mod event_loop;
mod poll_pacer;
mod schedule;
pub mod settings;
mod stamps;
#[cfg(test)]
mod tests;

pub use self::control::{Control, OPENING_REQUESTS};
pub use self::event_loop::{Engine, Phase};
pub use self::schedule::{Feeder, Handover, Intake, as_warm_up, intake};
use crate::net::Route;
use crate::protocol::{Dialect, Limits};
use crate::record::Nanos;

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// TCP and TLS together.
    pub connect: Nanos,
    /// The longest silence. When absent, a request may queue in silence for any time, and only a
    /// stream that has begun is held to [`Timeouts::IDLE_WHILE_GENERATING`].
    pub idle: Option<Nanos>,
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
    /// How often a request may go out again after its connection failed, or the server was too busy.
    pub retries: u32,
    pub limits: Limits,
    /// The kernel is asked to stamp what each socket receives.
    pub kernel_stamps: bool,
    pub quick_ack: bool,
    pub busy_poll: bool,
}

#[derive(Clone)]
pub struct LoopConfig {
    pub route: Route,
    pub dialect: &'static Dialect,
    pub policy: Policy,
}
