//! Routes the packet ring's segments to the connections of one event loop, and drops all other
//! segments. It also finds the lazy sockets that are due for a read.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};

use mio::Token;

use super::clock::{ClockMap, ClockPair};
use super::reassembly::Reassembler;
use crate::record::{Instant, Nanos};
use crate::sys::{Host, Segment};

/// The segments of two tokens differ by up to this many bytes. A reply's end differs by more.
const LENGTH_SPREAD: u32 = 12;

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
    /// It is set while the socket is lazy, and not yet due for a read.
    expectation: Option<Expectation>,
    /// Whether the flow is in [`FlowTable::watched`].
    is_watched: bool,
}

/// What the ring shows of a lazy socket for as long as its reply just goes on.
#[derive(Clone, Copy, Debug)]
pub struct Expectation {
    /// The usual length of a segment.
    pub len: u32,
    /// How many more segments fill the batch.
    pub segments: u64,
    /// The longest usual silence, and when the present one will have lasted that long.
    pub patience: Nanos,
    pub overdue_at: Instant,
}

impl Expectation {
    /// Notes a segment, and returns whether the socket is now due for a read.
    #[inline]
    fn is_ended_by(&mut self, len: u32, at: Instant) -> bool {
        (self.segments, self.overdue_at) = (self.segments.saturating_sub(1), at + self.patience);
        self.segments == 0 || len.abs_diff(self.len) > LENGTH_SPREAD
    }
}

/// A lazy socket that must be read now.
#[derive(Clone, Copy, Debug)]
pub struct DueRead {
    pub token: Token,
    /// Its stream has been silent for unusually long.
    pub is_overdue: bool,
}

/// The connections whose segments are collected.
pub struct FlowTable {
    by_port: Vec<Option<Box<Flow>>>,
    drained_at: Instant,
    /// The flows that may have an expectation. The others are removed lazily.
    watched: Vec<FlowId>,
    /// No expectation is overdue before this instant.
    next_check: Instant,
    pub due: VecDeque<DueRead>,
    /// The ring has captured the SYN-ACK of at least one of this loop's connections.
    pub has_seen_syn_ack: bool,
}

impl FlowTable {
    pub fn new(now: Instant) -> Self {
        Self {
            by_port: (0..=u16::MAX).map(|_| None).collect(),
            drained_at: now,
            watched: Vec::new(),
            next_check: Instant::NEVER,
            due: VecDeque::new(),
            has_seen_syn_ack: false,
        }
    }

    /// Starts collecting the segments of a new connection. The ring must have been drained just
    /// before the connect, and not since. It then holds this connection's SYN-ACK, and not that of
    /// the port's previous connection.
    pub fn insert(&mut self, local: SocketAddr, token: Token) -> FlowId {
        let flow = Flow {
            address: local.ip().to_canonical(),
            token,
            reassembler: Reassembler::default(),
            expectation: None,
            is_watched: false,
        };
        self.by_port[usize::from(local.port())] = Some(Box::new(flow));
        FlowId { port: local.port(), token }
    }

    pub fn forget(&mut self, FlowId { port, token }: FlowId) {
        self.by_port[usize::from(port)].take_if(|flow| flow.token == token);
    }

    #[inline]
    pub fn reassembler(&mut self, id: FlowId) -> Option<&mut Reassembler> {
        Some(&mut find(&mut self.by_port, id)?.reassembler)
    }

    /// Sets what to expect of a socket that has just been read.
    pub fn expect(&mut self, id: FlowId, expectation: Option<Expectation>) {
        let Some(flow) = find(&mut self.by_port, id) else { return };
        flow.expectation = expectation;
        let Some(expectation) = expectation else { return };
        // A segment that came during the read has not been compared with the expectation.
        if flow.reassembler.has_unread() {
            flow.expectation = None;
            return self.due.push_back(DueRead { token: id.token, is_overdue: false });
        }
        self.next_check = self.next_check.min(expectation.overdue_at);
        if !std::mem::replace(&mut flow.is_watched, true) {
            self.watched.push(id);
        }
    }

    /// Adds to [`Self::due`] the lazy sockets that were overdue when the ring was last drained.
    pub fn find_overdue(&mut self) {
        if self.drained_at < self.next_check {
            return;
        }
        self.next_check = Instant::NEVER;
        self.watched.retain(|&id| {
            let Some(flow) = find(&mut self.by_port, id) else { return false };
            if flow.expectation.take_if(|it| it.overdue_at <= self.drained_at).is_some() {
                self.due.push_back(DueRead { token: id.token, is_overdue: true });
            }
            self.next_check =
                flow.expectation.iter().fold(self.next_check, |at, it| at.min(it.overdue_at));
            flow.is_watched = flow.expectation.is_some();
            flow.is_watched
        });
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
            if let Some(Flow { reassembler, expectation, token, .. }) =
                flow.map(Box::as_mut).filter(|it| it.address == to.ip())
            {
                if opens {
                    reassembler.handle_syn_ack(sequence);
                    self.has_seen_syn_ack = true;
                } else if let Some(at) =
                    clock.instant_of(at, since, now, || ClockPair::read_carefully(host))
                {
                    reassembler.handle_segment(sequence, len, at);
                    if expectation.take_if(|it| it.is_ended_by(len, at)).is_some() {
                        self.due.push_back(DueRead { token: *token, is_overdue: false });
                    }
                }
            }
        }
    }
}

#[inline]
fn find(by_port: &mut [Option<Box<Flow>>], FlowId { port, token }: FlowId) -> Option<&mut Flow> {
    by_port[usize::from(port)].as_deref_mut().filter(|flow| flow.token == token)
}
