//! Finds out when bytes arrived, and how exact that time is.
//!
//! A *stamp* is an arrival time with an error bound, its `slack`: the bytes may have arrived that
//! much earlier. `reader` reads a socket and stamps the bytes. With the packet clock, `flows` and
//! `reassembly` give it the time of each segment, and `lazy_reads` and `read_plan` spare most reads. `backpressure`
//! widens the bounds where the client's late reading held the server back. `docs/timing.md` explains
//! the method.

mod ack_ramp;
mod backpressure;
mod clock;
mod flows;
mod lazy_reads;
mod nagle_wait;
mod path_stats;
mod read_plan;
mod reader;
mod reassembly;

pub use self::clock::ClockPair;
pub use self::lazy_reads::BUSY_SPACING;
pub use self::reader::{ReceiveQueue, SocketReader};
use crate::record::Nanos;

/// A read counts as late if its bytes have waited longer than this. A shorter delay can hide no
/// notable wait, and is no reason to peek.
const LATE_READ: Nanos = Nanos::from_millis(1);
