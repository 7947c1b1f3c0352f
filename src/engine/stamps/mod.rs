//! Finds out when bytes arrived, and how exact that time is.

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
