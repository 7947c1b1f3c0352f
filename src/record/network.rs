//! What the network did to requests.

use serde::{Deserialize, Serialize};

use super::units::Nanos;

/// What the network did to the last attempt of one request. Record files hold this, so its fields
/// are part of that format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Network {
    /// The shortest round trip that TCP has measured on the connection so far.
    #[serde(rename = "round_trip_ns")]
    pub round_trip: Option<Nanos>,
    /// The request's TCP segments that were retransmitted.
    pub resent: u32,
    /// The reply's segments that arrived ahead of one that was lost or late.
    pub out_of_order: u32,
    pub reads: u32,
    /// The reads that held a segment which the packet clock had not seen.
    pub missed_reads: u32,
    /// The reads whose bytes arrived one round trip after a late read. Reading sends an ACK, so
    /// such an *echo* suggests that the server was waiting for that ACK.
    pub echoes: u32,
    /// The segments in the late reads that were echoed. The server may have held back each of them
    /// in the same way.
    pub echoed_segments: u32,
    /// The reads whose bytes arrived in an equally long window just after the window for echoes.
    /// This is how many echoes chance alone would give.
    pub chance_echoes: u32,
}
