//! Routes the packet ring's segments to the connections of one event loop, and drops all other
//! segments.

use std::net::{IpAddr, SocketAddr};

use mio::Token;

use super::clock::{ClockMap, ClockPair};
use super::reassembly::Reassembler;
use crate::record::Instant;
use crate::sys::{Host, Segment};

/// Identifies a connection by its local port. The token tells it apart from a later connection on
/// the same port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlowId {
    port: u16,
    token: Token,
}

struct Flow {
    address: IpAddr,
    token: Token,
    reassembler: Reassembler,
}

/// The connections whose segments are collected.
pub struct FlowTable {
    by_port: Vec<Option<Box<Flow>>>,
    drained_at: Instant,
    /// The ring has captured the SYN-ACK of at least one of this loop's connections.
    pub has_seen_syn_ack: bool,
}

impl FlowTable {
    pub fn new(now: Instant) -> Self {
        Self {
            by_port: (0..=u16::MAX).map(|_| None).collect(),
            drained_at: now,
            has_seen_syn_ack: false,
        }
    }

    /// Starts collecting the segments of a new connection. The ring must have been drained just
    /// before the connect, and not since. It then holds this connection's SYN-ACK, and not that of
    /// the port's previous connection.
    pub fn insert(&mut self, local: SocketAddr, token: Token) -> FlowId {
        let flow =
            Flow { address: local.ip().to_canonical(), token, reassembler: Reassembler::default() };
        self.by_port[usize::from(local.port())] = Some(Box::new(flow));
        FlowId { port: local.port(), token }
    }

    pub fn forget(&mut self, FlowId { port, token }: FlowId) {
        self.by_port[usize::from(port)].take_if(|flow| flow.token == token);
    }

    #[inline]
    pub fn reassembler(&mut self, FlowId { port, token }: FlowId) -> Option<&mut Reassembler> {
        let flow = self.by_port[usize::from(port)].as_mut().filter(|flow| flow.token == token)?;
        Some(&mut flow.reassembler)
    }

    /// Takes all captured segments out of the ring. `now` is a reading of the clocks from just
    /// before the call.
    #[inline]
    pub fn drain(&mut self, host: &mut impl Host, clock: &mut ClockMap, mut now: ClockPair) {
        let since = std::mem::replace(&mut self.drained_at, now.instant);
        while let Some(Segment { to, sequence, len, opens, at }) = host.next_segment() {
            if at.0 > now.wall.0 {
                now = ClockPair::read(host);
            }
            let flow = self.by_port[usize::from(to.port())].as_mut();
            if let Some(Flow { reassembler, .. }) =
                flow.map(Box::as_mut).filter(|it| it.address == to.ip())
            {
                if opens {
                    reassembler.handle_syn_ack(sequence);
                    self.has_seen_syn_ack = true;
                } else if let Some(at) =
                    clock.instant_of(at, since, now, || ClockPair::read_carefully(host))
                {
                    reassembler.handle_segment(sequence, len, at);
                }
            }
        }
    }
}
