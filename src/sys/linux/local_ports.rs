//! The local ports of outgoing connections.
//!
//! Loops that share a server each take a part of the ports, so that a loop's ring can leave out the
//! segments of the others.

use std::io;
use std::net::SocketAddr;

use mio::net::TcpStream;
use nix::libc::{self, c_int};
use socket2::{Domain, Socket, Type};

use super::socket_option::set_option;
use crate::record::Shard;

/// Linux has had this option since 6.3.
const IP_LOCAL_PORT_RANGE: c_int = 51;

/// A range of local ports, with both ends included.
#[derive(Clone, Copy, Debug)]
pub struct LocalPorts {
    pub first: u16,
    pub last: u16,
}

impl LocalPorts {
    fn all() -> Option<Self> {
        let range = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").ok()?;
        let mut bounds = range.split_whitespace().map(str::parse);
        Some(Self { first: bounds.next()?.ok()?, last: bounds.next()?.ok()? })
    }

    /// Returns one loop's `part` of the ports, or `None` if it has all, or this kernel cannot divide them.
    pub fn of_part(part: Shard) -> Option<Self> {
        let (all, count) = (Self::all().filter(|_| part.ranks > 1)?, local_port_count()?);
        let start = |rank: usize| usize::from(all.first) + count * rank / part.ranks;
        let (first, end) = (start(part.rank), start(part.rank + 1));
        let ports = Self { first: first.try_into().ok()?, last: (end - 1).try_into().ok()? };
        (first < end && ports.socket(Domain::IPV4).is_ok()).then_some(ports)
    }

    fn socket(self, domain: Domain) -> io::Result<Socket> {
        let socket = Socket::new(domain, Type::STREAM.nonblocking(), None)?;
        let range = u32::from(self.last) << 16 | u32::from(self.first);
        set_option(&socket, libc::IPPROTO_IP, IP_LOCAL_PORT_RANGE, &range)?;
        Ok(socket)
    }

    /// Begins to connect from one of these ports.
    pub fn connect(self, server: SocketAddr) -> io::Result<TcpStream> {
        let socket = self.socket(Domain::for_address(server))?;
        match socket.connect(&server.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(TcpStream::from_std(socket.into())),
        }
    }
}

/// Returns how many local ports there are for outgoing connections.
pub fn local_port_count() -> Option<usize> {
    let LocalPorts { first, last } = LocalPorts::all()?;
    Some(usize::from(last.checked_sub(first)?) + 1)
}
