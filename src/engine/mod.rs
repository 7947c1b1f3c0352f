//! The mio loop, its socket pool, TLS, timers and timestamps.
//!
//! The loop never blocks on anything but its poll, and every measured request that it admits leaves it as
//! exactly one record.

mod admission;
mod clock;
mod connection;
mod control;
mod event_loop;
mod handover;
mod intake;
mod job;
mod pool;
mod reading;
mod reuse;
mod transport;

pub use clock::StampKeeper;
pub use control::{Control, OPENING_REQUESTS};
pub use event_loop::{Engine, Phase};
pub use handover::{Handover, as_warm_up};
pub use intake::{Feeder, Intake, intake};

use crate::api::{Dialect, Limits};
use crate::model::Nanos;
use crate::net::Route;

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
    pub kernel_stamps: bool,
    pub busy_poll: bool,
}

#[derive(Clone)]
pub struct Config {
    pub route: Route,
    pub dialect: &'static Dialect,
    pub policy: Policy,
}
