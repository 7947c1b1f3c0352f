//! Sorts the ring's segments to one loop's connections, and drops all others.

use std::net::{IpAddr, SocketAddr};

use mio::Token;

use super::clock::{ClockMap, ClockPair};
use super::reassembly::Reassembler;
use crate::record::Instant;
use crate::sys::{Host, Segment};

/// One connection, by its local port. A later one on that port has another token.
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

pub struct FlowTable {
    by_port: Vec<Option<Box<Flow>>>,
    drained_at: Instant,
    /// The ring has shown the opening of one of this loop's connections.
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

    /// The ring must have been drained just before the connect, and not since. It then holds this
    /// connection's opening, and not that of the port's last one.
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

    /// Takes all segments that have come. `now` is a reading of the clocks from just before.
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
