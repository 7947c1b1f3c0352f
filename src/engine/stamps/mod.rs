//! Finds out when bytes arrived, and how exact that time is.
//!
//! A *stamp* is an arrival time with an error bound, its `slack`: the bytes may have arrived that
//! much earlier. `reader` reads a socket and stamps the bytes. With the packet clock, `flows` and
//! `reassembly` give it the time of each segment. `backpressure` widens the bounds where the
//! client's late reading held the server back. `docs/timing.md` explains the method.

mod backpressure;
mod clock;
mod flows;
mod path_stats;
mod reader;
mod reassembly;

pub use self::clock::ClockPair;
pub use self::reader::{ReceiveQueue, SocketReader};
#[cfg(test)]
pub use self::reassembly::{Reassembler, SocketEvidence};
