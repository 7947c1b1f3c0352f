//! Reads a socket and says when the bytes came.
//!
//! TCP merges queued segments and keeps the last one's stamp. All that is known of the earlier
//! bytes is that they came after the socket was last seen empty; that span is the stamp's slack.

use std::io;

use mio::net::TcpStream;

use super::clock::{ClockMap, Pair};
use crate::api::Arrival;
use crate::loop_stats::LoopStats;
use crate::record::Stamp;
use crate::sys;
use crate::units::Instant;

/// The most that one socket is read before the others get their turn.
const BUFFER_BYTES: usize = 128 * 1024;

/// What is known of one socket's receive queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct Queue {
    /// The latest instant at which it was empty.
    pub empty_at: Instant,
    /// No stamp may fall before this: the previous stamp, or the request's start.
    pub floor: Instant,
    /// The last read filled the buffer.
    pub has_backlog: bool,
    /// Readiness is edge-triggered, and a close can share its edge with data.
    pub peer_closed: bool,
}

/// One loop's means of reading, shared by all its sockets.
pub struct Reading {
    buffer: Vec<u8>,
    receiver: sys::Receiver,
    clock: ClockMap,
    /// The latest reading of the clock.
    pub now: Instant,
    pub stats: LoopStats,
}

impl Reading {
    pub fn new() -> Self {
        Self {
            buffer: vec![0; BUFFER_BYTES],
            receiver: sys::Receiver::new(),
            clock: ClockMap::new(Pair::read_carefully()),
            now: sys::now(),
            stats: LoopStats::default(),
        }
    }

    pub fn refresh_clock(&mut self) -> Instant {
        self.now = sys::now();
        self.now
    }

    /// Reads once. No bytes means that the peer has closed; `None`, that nothing is there yet.
    #[inline]
    pub fn read(
        &mut self,
        socket: &TcpStream,
        queue: &mut Queue,
    ) -> io::Result<Option<(&[u8], Arrival)>> {
        let before = self.now;
        let received = loop {
            match self.receiver.receive(socket, &mut self.buffer) {
                Ok(received) => break received,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    queue.has_backlog = false;
                    return Ok(None);
                }
                Err(error) => return Err(error),
            }
        };
        let now = Pair::read();
        self.now = now.instant;
        if received.len == 0 {
            return Ok(Some((&[], Arrival::default())));
        }
        let stamped = received.stamp.and_then(|stamp| {
            self.clock.instant_of(stamp, queue.empty_at, now, Pair::read_carefully)
        });
        self.stats.count_read(stamped.map(|at| now.instant - at));
        let at = stamped.unwrap_or(now.instant).max(queue.floor);
        let stamp = Stamp { at, slack: at - queue.empty_at };
        queue.floor = at;
        queue.has_backlog = received.len == self.buffer.len();
        if !queue.has_backlog {
            queue.empty_at = queue.empty_at.max(before);
        }
        let is_exact = stamped.is_some() && !queue.has_backlog && !queue.peer_closed;
        Ok(Some((&self.buffer[..received.len], Arrival { stamp, is_exact })))
    }
}
