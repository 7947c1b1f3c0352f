//! The engine's interface to the operating system: clocks, sockets and the poll.
//!
//! [`Os`] is the real implementation. The engine is generic over [`Host`], so its tests can substitute
//! virtual time and scripted servers.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::time::Duration;

use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};
use socket2::SockRef;

use super::platform::{
    Ring, Timer, acknowledge, delay_acknowledgements, enable_stamps, receive, set_low_water,
    tcp_state,
};
use super::{Received, Segment, TcpState};
use crate::record::{Instant, Nanos, WallTime};

const TIMER: Token = Token(usize::MAX - 1);
/// The most events in one poll. There is room for every socket, so a socket without an event was idle.
pub const MAX_EVENTS: usize = 1 << 16;

/// A change in one socket's readiness. It is edge-triggered: each change is reported once, even if it is
/// not handled.
#[derive(Clone, Copy, Debug)]
pub struct Readiness {
    pub token: Token,
    pub is_readable: bool,
    pub is_writable: bool,
    /// The peer has closed, or the connection has failed.
    pub is_closed: bool,
}

/// What one event loop needs of the machine. Only [`Host::wait`] and [`Host::sleep`] may block.
pub trait Host {
    /// A connection, which closes when it is dropped.
    type Socket: Write;

    fn now(&self) -> Instant;

    fn wall_time(&self) -> WallTime;

    /// Begins to connect, and watches the socket under `token`.
    fn connect(
        &mut self,
        address: SocketAddr,
        token: Token,
        kernel_stamps: bool,
    ) -> io::Result<Self::Socket>;

    fn is_connected(&self, socket: &Self::Socket) -> io::Result<bool>;

    /// Takes the socket's pending error, which no read or write has reported yet.
    fn take_error(&self, socket: &Self::Socket) -> io::Result<Option<io::Error>>;

    /// Reads from the socket. If `peeks` is set, the bytes also stay in the socket.
    fn receive(
        &mut self,
        socket: &Self::Socket,
        buffer: &mut [u8],
        peeks: bool,
    ) -> io::Result<Received>;

    fn local_address(&self, socket: &Self::Socket) -> io::Result<SocketAddr>;

    fn tcp_state(&self, socket: &Self::Socket) -> Option<TcpState>;

    /// Makes TCP acknowledge without delay what the socket has received, and what it receives next.
    fn acknowledge(&self, socket: &Self::Socket);

    /// Makes TCP delay its acknowledgements, even on a new connection.
    fn delay_acknowledgements(&self, socket: &Self::Socket);

    /// Makes the socket count as readable only when this many bytes wait, or the peer has closed.
    fn set_low_water(&self, socket: &Self::Socket, bytes: usize);

    /// Whether there is a packet ring, without which [`Host::next_segment`] returns nothing.
    fn has_packet_ring(&self) -> bool;

    /// Returns the next captured segment from the address that was last connected to. It may belong to
    /// a socket of another loop or process, and some segments may be missing.
    fn next_segment(&mut self) -> Option<Segment>;

    /// Makes closing the socket send a reset, which frees the local port at once.
    fn reset_on_close(&self, socket: &Self::Socket);

    /// Sleeps for `span`, even if a socket becomes ready.
    fn sleep(&mut self, span: Nanos);

    /// Waits until a socket is ready, or until `deadline` at the latest, and fills `ready` with the changes.
    /// Returns an instant, `now` or later, up to which all other sockets were idle, if that is known.
    fn wait(
        &mut self,
        ready: &mut Vec<Readiness>,
        deadline: Instant,
        now: Instant,
    ) -> io::Result<Option<Instant>>;
}

/// The real operating system.
pub struct Os {
    poll: Poll,
    events: Events,
    timer: Timer,
    ring: Option<Ring>,
}

impl Os {
    pub fn new(ring: Option<Ring>) -> io::Result<Self> {
        let poll = Poll::new()?;
        let timer = Timer::new(poll.registry(), TIMER)?;
        let events = Events::with_capacity(MAX_EVENTS);
        Ok(Self { poll, events, timer, ring })
    }

    /// Stops capturing packets.
    pub fn drop_ring(&mut self) {
        self.ring = None;
    }
}

impl Host for Os {
    type Socket = TcpStream;

    #[inline]
    fn now(&self) -> Instant {
        super::now()
    }

    #[inline]
    fn wall_time(&self) -> WallTime {
        super::wall_time()
    }

    fn connect(
        &mut self,
        address: SocketAddr,
        token: Token,
        kernel_stamps: bool,
    ) -> io::Result<TcpStream> {
        let mut socket = match &mut self.ring {
            Some(ring) => ring.connect(address)?,
            None => TcpStream::connect(address)?,
        };
        // This can fail on a socket that is already refused, which its first event will tell.
        let _ = socket.set_nodelay(true);
        if kernel_stamps {
            enable_stamps(&socket);
        }
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(&mut socket, token, interest)?;
        Ok(socket)
    }

    fn is_connected(&self, socket: &TcpStream) -> io::Result<bool> {
        match socket.peer_addr() {
            Ok(_) => Ok(true),
            Err(error) if error.kind() == io::ErrorKind::NotConnected => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn take_error(&self, socket: &TcpStream) -> io::Result<Option<io::Error>> {
        socket.take_error()
    }

    #[inline]
    fn receive(
        &mut self,
        socket: &TcpStream,
        buffer: &mut [u8],
        peeks: bool,
    ) -> io::Result<Received> {
        receive(socket, buffer, peeks)
    }

    fn local_address(&self, socket: &TcpStream) -> io::Result<SocketAddr> {
        socket.local_addr()
    }

    fn tcp_state(&self, socket: &TcpStream) -> Option<TcpState> {
        tcp_state(socket)
    }

    fn acknowledge(&self, socket: &TcpStream) {
        acknowledge(socket);
    }

    fn delay_acknowledgements(&self, socket: &TcpStream) {
        delay_acknowledgements(socket);
    }

    fn set_low_water(&self, socket: &TcpStream, bytes: usize) {
        set_low_water(socket, bytes);
    }

    #[inline]
    fn has_packet_ring(&self) -> bool {
        self.ring.is_some()
    }

    #[inline]
    fn next_segment(&mut self) -> Option<Segment> {
        self.ring.as_mut()?.next_segment()
    }

    fn reset_on_close(&self, socket: &TcpStream) {
        let _ = SockRef::from(socket).set_linger(Some(Duration::ZERO));
    }

    fn sleep(&mut self, span: Nanos) {
        std::thread::sleep(span.into());
    }

    #[inline]
    fn wait(
        &mut self,
        ready: &mut Vec<Readiness>,
        deadline: Instant,
        now: Instant,
    ) -> io::Result<Option<Instant>> {
        ready.clear();
        let timeout = self.timer.wake_by(deadline, now)?;
        match self.poll.poll(&mut self.events, timeout) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(None),
            polled => polled?,
        }
        let (mut count, mut scanned_at) = (0, now);
        for event in &self.events {
            count += 1;
            match event.token() {
                TIMER => scanned_at = now.max(self.timer.handle_expiry().unwrap_or(now)),
                token => ready.push(Readiness {
                    token,
                    is_readable: event.is_readable(),
                    is_writable: event.is_writable(),
                    is_closed: event.is_read_closed() || event.is_error(),
                }),
            }
        }
        // A full list may have left sockets out.
        Ok((count < MAX_EVENTS).then_some(scanned_at))
    }
}
