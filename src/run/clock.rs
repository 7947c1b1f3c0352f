//! Decides, for each event loop, whether its stamps come from packets.

use std::io;

use crate::engine::Engine;
use crate::engine::settings::ClockChoice;
use crate::metrics::NoPackets;
use crate::record::Shard;
use crate::sys::Ring;

/// Hands out the packet rings of one run, and remembers why a loop had to do without.
pub struct PacketClock {
    choice: ClockChoice,
    /// How many loops want a ring.
    loops: usize,
    /// Why a loop has no ring, although it wanted one.
    pub obstacle: Option<NoPackets>,
}

impl PacketClock {
    pub fn new(choice: ClockChoice, loops: usize) -> Self {
        Self { choice, loops, obstacle: None }
    }

    /// Returns a clock that hands out no rings, for calls that are not measured.
    pub fn unwanted() -> Self {
        Self::new(ClockChoice::Kernel, 1)
    }

    /// Opens a ring for one `part` of the loops of a server with this many `streams`. If none can be
    /// opened, that is an error only with `--clock packet`.
    pub fn open_ring(&mut self, streams: usize, part: Shard) -> io::Result<Option<Ring>> {
        match self.choice {
            ClockChoice::Kernel | ClockChoice::User => Ok(None),
            ClockChoice::Packet => Ring::open(streams, self.loops, part).map(Some),
            ClockChoice::Auto => Ring::open(streams, self.loops, part).map(Some).or_else(|error| {
                log::debug!("no packet clock: {error}");
                self.obstacle = Some(match error.kind() {
                    io::ErrorKind::PermissionDenied => NoPackets::NoCapability,
                    _ => NoPackets::Unsupported,
                });
                Ok(None)
            }),
        }
    }

    /// Takes the ring from a loop that did not see its first connection open. A loop that relies on
    /// packets looks at its sockets less often, so a blind ring would only widen its error bounds.
    pub fn drop_ring_if_blind(&mut self, connected: &mut Engine) {
        if self.choice == ClockChoice::Auto && connected.has_blind_ring() {
            log::debug!("no packet clock: the ring did not show the first connection");
            connected.drop_ring();
            self.obstacle = Some(NoPackets::ServerUnseen);
        }
    }

    /// Whether every loop has its ring.
    pub fn is_used(&self) -> bool {
        matches!(self.choice, ClockChoice::Auto | ClockChoice::Packet) && self.obstacle.is_none()
    }
}
