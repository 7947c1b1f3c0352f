//! The fallback for systems other than Linux: plain reads without stamps, and the poll's own timeout in
//! place of a timer. `linux/mod.rs` documents the functions.

use std::io::{self, Read};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use mio::net::TcpStream;
use mio::{Registry, Token};

use super::{Received, Segment, TcpState};
use crate::record::{Instant, Shard};

pub fn enable_stamps(_socket: &impl AsFd) -> bool {
    false
}

pub fn acknowledge(_socket: &TcpStream) {}

pub fn delay_acknowledgements(_socket: &TcpStream) {}

pub fn set_low_water(_socket: &TcpStream, _bytes: usize) {}

pub fn tcp_state(_socket: &TcpStream) -> Option<TcpState> {
    None
}

/// There is no packet ring here, so this type has no values.
pub enum Ring {}

impl Ring {
    pub fn open(_streams: usize, _rings: usize, _part: Shard) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn connect(&mut self, _server: SocketAddr) -> io::Result<TcpStream> {
        match *self {}
    }

    pub fn next_segment(&mut self) -> Option<Segment> {
        match *self {}
    }
}

#[inline]
pub fn receive(mut socket: &TcpStream, buffer: &mut [u8], peeks: bool) -> io::Result<Received> {
    let len = if peeks { socket.peek(buffer)? } else { socket.read(buffer)? };
    Ok(Received { len, stamp: None })
}

pub struct Timer;

impl Timer {
    pub fn new(_registry: &Registry, _token: Token) -> io::Result<Self> {
        Ok(Self)
    }

    /// Rounds down to whole milliseconds, so the caller spins through the last one and is on time.
    pub fn wake_by(&mut self, deadline: Instant, now: Instant) -> io::Result<Option<Duration>> {
        Ok(Some(Duration::from_millis((deadline - now).as_millis_f64() as u64)))
    }

    pub fn handle_expiry(&mut self) -> Option<Instant> {
        None
    }
}

pub fn local_port_count() -> Option<usize> {
    None
}

pub fn allowed_cpus() -> Vec<usize> {
    Vec::new()
}

pub fn pin_thread(_cpus: &[usize]) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Always returns false. This path cannot tell whether SIGHUP is ignored, and catching the signal would
/// undo `nohup`.
pub fn is_hangup_fatal() -> bool {
    false
}
