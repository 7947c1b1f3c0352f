//! Reads a socket and says when the bytes came.
//!
//! TCP merges queued segments and keeps the last one's stamp. All that is known of the earlier
//! bytes is that they came after the socket was last seen empty; that span is the stamp's slack.
//!
//! Most of a read's cost is the acknowledgement that it sends. A loop that is about to be overtaken
//! therefore only peeks, which yields the bytes and their stamp, and takes them out afterwards.

use std::io;

use super::clock::{ClockMap, Pair};
use crate::api::Arrival;
use crate::model::{Instant, LoopStats, Nanos, Stamp};
use crate::sys::Host;

/// The most that one socket is read before the others get their turn.
const BUFFER_BYTES: usize = 128 * 1024;
/// The most that is left in a socket by peeking.
const PEEK_BYTES: usize = 4 * 1024;
/// A loop that is less late than this does not peek, however fast the stream.
const LATE: Nanos = Nanos::from_millis(1);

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
    /// The latest gap between two small reads of a stream of tokens.
    pub pace: Option<Nanos>,
    /// Bytes that have been handled but are still in the socket.
    pub peeked: usize,
}

/// One loop's means of reading, shared by all its sockets.
pub struct Reading<H> {
    pub host: H,
    buffer: Vec<u8>,
    clock: ClockMap,
    /// The latest reading of the clock.
    pub now: Instant,
    /// How late the latest read was.
    pub delay: Nanos,
    pub stats: LoopStats,
}

impl<H: Host> Reading<H> {
    pub fn new(host: H) -> Self {
        Self {
            buffer: vec![0; BUFFER_BYTES],
            clock: ClockMap::new(Pair::read_carefully(&host)),
            now: host.now(),
            delay: Nanos::ZERO,
            stats: LoopStats::default(),
            host,
        }
    }

    #[inline]
    pub fn refresh_clock(&mut self) -> Instant {
        self.now = self.host.now();
        self.now
    }

    /// Reads once. No bytes means that the peer has closed; `None`, that nothing is there yet.
    #[inline]
    pub fn read(
        &mut self,
        socket: &H::Socket,
        queue: &mut Queue,
    ) -> io::Result<Option<(&[u8], Arrival)>> {
        let is_late = queue.pace.is_some_and(|pace| self.delay > LATE.max(pace / 2));
        let peeks = is_late && !queue.peer_closed && queue.peeked < PEEK_BYTES;
        let buffer = &mut self.buffer[..if peeks { PEEK_BYTES } else { BUFFER_BYTES }];
        let received = loop {
            match self.host.receive(socket, buffer, peeks) {
                Ok(received) => break received,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    queue.has_backlog = false;
                    return Ok(None);
                }
                Err(error) => return Err(error),
            }
        };
        let (now, empty_at) = (Pair::read(&self.host), queue.empty_at);
        let before = std::mem::replace(&mut self.now, now.instant);
        if received.len == 0 {
            return Ok(Some((&[], Arrival::default())));
        }
        let fresh = buffer.get(queue.peeked..received.len).unwrap_or_default();
        queue.peeked = if peeks { received.len } else { queue.peeked.saturating_sub(received.len) };
        queue.has_backlog = received.len == buffer.len();
        if !queue.has_backlog {
            queue.empty_at = empty_at.max(before);
        }
        if fresh.is_empty() {
            // A close may stand behind the bytes that were only now taken out.
            queue.has_backlog |= queue.peer_closed;
            return Ok(None);
        }
        let stamped = received.stamp.and_then(|stamp| {
            self.clock.instant_of(stamp, empty_at, now, || Pair::read_carefully(&self.host))
        });
        let delay = stamped.map(|at| now.instant - at);
        self.stats.count_read(delay);
        self.delay = delay.unwrap_or_default();
        let at = stamped.unwrap_or(now.instant).max(queue.floor);
        queue.pace = (fresh.len() < PEEK_BYTES).then_some(at - queue.floor);
        debug_assert!(at <= now.instant, "a stamp lies in the future");
        queue.floor = at;
        let is_exact = stamped.is_some() && !queue.has_backlog && !queue.peer_closed;
        Ok(Some((fresh, Arrival { stamp: Stamp { at, slack: at - empty_at }, is_exact })))
    }
}

#[cfg(all(test, target_os = "linux", not(feature = "portable")))]
mod tests {
    use std::io::Write;

    use mio::net::TcpStream;

    use super::*;
    use crate::sys::Os;

    #[test]
    fn each_byte_is_handed_over_once_whether_peeked_at_or_read() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut server = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        server.set_nodelay(true).unwrap();
        // A blocking socket waits for bytes that are on their way.
        let socket = TcpStream::from_std(listener.accept().unwrap().0);
        let (mut reading, mut queue) = (Reading::new(Os::new().unwrap()), Queue::default());
        let long = "x".repeat(PEEK_BYTES);
        for (text, is_late, left) in
            [("a", true, 1), ("bc", true, 3), ("d", false, 0), ("e", true, 1), (&long, true, 0)]
        {
            server.write_all(text.as_bytes()).unwrap();
            let mut read = Vec::new();
            while read.len() < text.len() {
                (reading.delay, queue.pace) = (Nanos::MAX, is_late.then_some(Nanos::ZERO));
                read.extend(
                    reading.read(&socket, &mut queue).unwrap().map_or(&[][..], |got| got.0),
                );
            }
            assert_eq!((read, queue.peeked), (text.as_bytes().to_vec(), left));
        }
    }
}
