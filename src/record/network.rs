//! What the network did to requests.

use serde::{Deserialize, Serialize};

use super::units::Nanos;

/// Of one request's last attempt. A record holds this, so its fields are part of that format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Network {
    /// The shortest on its connection so far.
    #[serde(rename = "round_trip_ns")]
    pub round_trip: Option<Nanos>,
    /// Segments of the request that were sent again.
    pub resent: u32,
    /// Segments of the reply that came ahead of one that was lost or late.
    pub out_of_order: u32,
    pub reads: u32,
    /// Reads with bytes whose segment the packet clock had not seen.
    pub missed_reads: u32,
    /// Reads whose bytes came a round trip after a late read had acknowledged the ones before.
    pub echoes: u32,
    /// The segments of those late reads, each of which the server may have kept in the same way.
    pub echoed_segments: u32,
    /// How many echoes came in as long a stretch just after that, which is what chance gives.
    pub chance_echoes: u32,
}
