//! Reads a socket, and stamps the bytes with their arrival time.
//!
//! TCP merges the segments that wait in a socket, and keeps only the last one's stamp. All that is
//! known of the earlier bytes is that they arrived after the socket was last seen empty. The time
//! since then is the stamp's error bound, its `slack`. With the packet clock, a read is split into
//! its segments, and only the bytes whose segment was missed get the socket's stamp.
//!
//! Most of a read's cost is the acknowledgement that it sends. So when the loop is so late that the
//! next tokens may soon be merged with unread ones, it only peeks. A peek yields the bytes and
//! their stamp, and the bytes are removed from the socket later. A loop that is a little late also
//! peeks at the end of a reply, since the next request can carry that acknowledgement.

use std::io;
use std::net::SocketAddr;

use mio::Token;

use super::LATE_READ;
use super::ack_ramp::AckRamp;
use super::backpressure::Backpressure;
use super::clock::{ClockMap, ClockPair};
use super::flows::{DueRead, FlowId, FlowTable};
use super::lazy_reads::{AckNeed, LazyReads, MAX_SEGMENT_BYTES, Pace};
use super::nagle_wait::NagleWait;
use super::path_stats::PathStats;
use super::reassembly::SocketEvidence;
use crate::engine::Policy;
use crate::engine::poll_pacer::{FAST_POLL, PollPacer};
use crate::protocol::Arrival;
use crate::record::{Instant, LoopStats, Nanos, Stamp};
use crate::sys::Host;

/// The most bytes that are read from one socket before the others get their turn.
const BUFFER_BYTES: usize = 128 * 1024;
/// The most bytes that peeking leaves in a socket.
const PEEK_BYTES: usize = 4 * 1024;
/// If the latest bytes had waited this long, other sockets are probably waiting too.
const BRIEF_DELAY: Nanos = Nanos::from_micros(100);

/// What is known about one socket's receive queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReceiveQueue {
    /// The latest instant at which the queue is known to have been empty.
    pub empty_at: Instant,
    /// The lowest value for the next stamp: the previous stamp, or the request's start.
    pub floor: Instant,
    /// The latest read filled the buffer, so more bytes may be waiting.
    pub has_backlog: bool,
    /// The peer has closed. This must be remembered, because readiness is edge-triggered and one
    /// event can announce both data and the close.
    pub peer_closed: bool,
    /// The latest gap between two small reads, while the reply is streaming tokens.
    pub token_gap: Option<Nanos>,
    /// The next read will probably end the reply.
    pub expects_end: bool,
    /// How many bytes have been handled after a peek, but are still in the socket.
    pub peeked: usize,
    /// The connection's entry in the [`FlowTable`], under the packet clock.
    pub flow: Option<FlowId>,
    /// The socket does not wake the poll, so a poll without its event does not prove it empty.
    pub is_lazy: bool,
    /// When the loop began to read this lazy socket because its next token was overdue.
    pub overdue_since: Option<Instant>,
    pub pace: Option<Pace>,
    pub ack_need: AckNeed,
    pub ack_ramp: AckRamp,
    /// In one of its trials, an overdue token came just after an acknowledgement.
    pub seemed_to_wait: bool,
    pub path_stats: PathStats,
    pub backpressure: Backpressure,
    pub nagle_wait: NagleWait,
}

/// The bytes of one read, split into runs that arrived together.
#[derive(Default)]
pub struct StampedBytes<'a> {
    /// All bytes of the read. They are empty if the peer has closed.
    pub bytes: &'a [u8],
    /// The end offset and the arrival of each run.
    ends: &'a [(usize, Arrival)],
}

impl<'a> StampedBytes<'a> {
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&'a [u8], Arrival)> {
        self.ends.iter().scan(0, |start, &(end, arrival)| {
            Some((self.bytes.get(std::mem::replace(start, end)..end)?, arrival))
        })
    }
}

/// What one event loop needs to read and stamp bytes: the host, the clocks and a buffer that all
/// its sockets share.
pub struct SocketReader<H> {
    pub host: H,
    buffer: Vec<u8>,
    /// The runs of the latest read. The list is reused, so that a read allocates nothing.
    ends: Vec<(usize, Arrival)>,
    clock: ClockMap,
    /// The captured segments, if the packet clock is in use.
    pub(super) flows: Option<FlowTable>,
    pub lazy_reads: LazyReads,
    wants_stamps: bool,
    pub quick_ack: bool,
    pub poll_pacer: PollPacer,
    /// The latest reading of the clock.
    pub now: Instant,
    /// How long the bytes of the latest read had waited in their socket.
    pub delay: Nanos,
    /// The latest [`ReceiveQueue::token_gap`] of any socket.
    token_gap: Nanos,
    pub stats: LoopStats,
}

impl<H: Host> SocketReader<H> {
    pub fn new(host: H, policy: &Policy) -> Self {
        Self {
            buffer: vec![0; BUFFER_BYTES],
            clock: ClockMap::new(ClockPair::read_carefully(&host)),
            ends: Vec::new(),
            flows: host.has_packet_ring().then(|| FlowTable::new(host.now())),
            lazy_reads: LazyReads::new(policy.busy_spacing),
            wants_stamps: policy.kernel_stamps,
            quick_ack: policy.quick_ack,
            poll_pacer: PollPacer::new(host.has_packet_ring()),
            now: host.now(),
            delay: Nanos::ZERO,
            token_gap: Nanos::ZERO,
            stats: LoopStats::default(),
            host,
        }
    }

    #[inline]
    pub fn refresh_clock(&mut self) -> Instant {
        self.now = self.host.now();
        self.now
    }

    pub fn connect(
        &mut self,
        to: SocketAddr,
        token: Token,
    ) -> io::Result<(H::Socket, ReceiveQueue)> {
        self.drain_ring();
        let socket = self.host.connect(to, token, self.wants_stamps)?;
        let insert = |flows: &mut FlowTable| {
            Some(flows.insert(self.host.local_address(&socket).ok()?, token))
        };
        let flow = self.flows.as_mut().and_then(insert);
        Ok((socket, ReceiveQueue { flow, ..ReceiveQueue::default() }))
    }

    /// Prepares for the closing of a socket.
    pub fn forget(&mut self, socket: &H::Socket, queue: &ReceiveQueue) {
        // Bytes that are left in the socket would turn its close into a reset.
        if queue.peeked > 0 {
            let _ = self.host.receive(socket, &mut self.buffer[..queue.peeked], false);
        }
        self.lazy_reads.forget(queue.is_lazy, queue.ack_need);
        if let (Some(flows), Some(flow)) = (&mut self.flows, queue.flow) {
            flows.forget(flow);
        }
    }

    /// Empties the packet ring, so that other programs' segments do not fill it.
    #[inline]
    pub fn drain_ring(&mut self) {
        if let Some(flows) = &mut self.flows {
            let now = ClockPair::read(&self.host);
            flows.drain(&mut self.host, &mut self.clock, now);
        }
    }

    /// Looks at the ring for lazy sockets that need a read, and returns how many do.
    #[inline]
    pub fn find_due_reads(&mut self) -> usize {
        if self.lazy_reads.has_lazy_sockets() {
            self.drain_ring();
            self.flows.iter_mut().for_each(FlowTable::find_overdue);
        }
        self.due_reads()
    }

    #[inline]
    pub fn due_reads(&self) -> usize {
        self.flows.as_ref().map_or(0, |flows| flows.due.len())
    }

    pub fn take_due_read(&mut self) -> Option<DueRead> {
        self.flows.as_mut()?.due.pop_front()
    }

    /// How long a turn of the loop may let sends go before reads. A socket's stamp is lost only when its
    /// next token arrives, and a packet's stamp never is.
    pub fn time_for_sends(&self) -> Nanos {
        match self.flows {
            Some(_) => Nanos::MAX,
            None if self.wants_stamps => FAST_POLL.max(self.token_gap / 4),
            None => FAST_POLL,
        }
    }

    /// Whether there is a packet ring that has seen none of the connections made so far.
    pub fn has_blind_ring(&mut self) -> bool {
        self.drain_ring();
        self.flows.as_ref().is_some_and(|flows| !flows.has_seen_syn_ack)
    }

    /// Switches to the sockets' own stamps. No request may be in flight.
    pub fn stop_using_ring(&mut self) {
        (self.flows, self.poll_pacer) = (None, PollPacer::new(false));
    }

    /// Reads or peeks once. Returns `None` if there are no new bytes.
    #[inline]
    pub fn read(
        &mut self,
        socket: &H::Socket,
        queue: &mut ReceiveQueue,
    ) -> io::Result<Option<StampedBytes<'_>>> {
        self.token_gap = queue.token_gap.unwrap_or(self.token_gap);
        let is_late =
            queue.token_gap.is_some_and(|token_gap| self.delay > LATE_READ.max(token_gap / 2));
        let may_peek = self.flows.is_none() && !self.quick_ack && !queue.peer_closed;
        // A loop that is this late peeks at every socket, and has no time to hurry for one reply.
        queue.expects_end &= !is_late;
        let hurries_to_refill = queue.expects_end && self.delay > BRIEF_DELAY;
        let peeks = (is_late || hurries_to_refill) && may_peek && queue.peeked < PEEK_BYTES;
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
        let (now, empty_at) = (ClockPair::read(&self.host), queue.empty_at);
        let before = std::mem::replace(&mut self.now, now.instant);
        if received.len == 0 {
            return Ok(Some(StampedBytes::default()));
        }
        if self.quick_ack {
            self.host.acknowledge(socket);
        }
        let fresh = queue.peeked.min(received.len)..received.len;
        queue.peeked = if peeks { received.len } else { queue.peeked.saturating_sub(received.len) };
        queue.has_backlog = received.len == buffer.len();
        if !queue.has_backlog {
            queue.empty_at = empty_at.max(before);
        }
        let mut came_at = queue.floor;
        self.ends.clear();
        if !fresh.is_empty() {
            let stamp = received.stamp.and_then(|stamp| {
                self.clock
                    .instant_of(stamp, empty_at, now, || ClockPair::read_carefully(&self.host))
            });
            let delay = stamp.map(|at| now.instant - at);
            self.stats.count_read(delay);
            self.delay = delay.unwrap_or_default();
            let floor = queue.floor;
            let evidence = SocketEvidence { empty_at, stamp, ..SocketEvidence::default() };
            self.stamp(socket, queue, fresh.len(), evidence, now);
            queue.token_gap = (fresh.len() < PEEK_BYTES).then_some(queue.floor - floor);
            queue.pace = queue.flow.and_then(|_| pace_of(&self.ends, queue.floor - floor));
            came_at = queue.floor;
        }
        if !peeks && now.instant - came_at > LATE_READ {
            let tcp_state = queue.path_stats.state();
            queue.backpressure.handle_read(received.len, before..now.instant, tcp_state);
            // Without the packet clock, a large read is more likely one flush by the server than
            // many separate tokens. A lazy read follows the stream's own rhythm, and so would seem to
            // be echoed.
            if !queue.is_lazy && (self.flows.is_some() || received.len < PEEK_BYTES) {
                queue.path_stats.handle_late_read(now.instant, self.ends.len());
            }
        }
        if fresh.is_empty() {
            // This read only removed bytes that had been peeked at. A close may be waiting behind
            // them.
            queue.has_backlog |= queue.peer_closed;
            return Ok(None);
        }
        Ok(Some(StampedBytes { bytes: &self.buffer[fresh], ends: &self.ends }))
    }

    /// Splits a read of `len` bytes into runs that arrived together, and stamps each run.
    #[inline]
    fn stamp(
        &mut self,
        socket: &H::Socket,
        queue: &mut ReceiveQueue,
        len: usize,
        evidence: SocketEvidence,
        now: ClockPair,
    ) {
        let Self { host, ends, clock, .. } = self;
        let ReceiveQueue { floor, path_stats, backpressure, nagle_wait, ack_ramp, .. } = queue;
        let may_have_waited = |host: &H, path_stats: &mut PathStats, at| {
            path_stats.handle_state(host.tcp_state(socket), now.instant);
            path_stats.may_have_waited(at, evidence.empty_at)
        };
        if let Some(flows) = &mut self.flows {
            flows.drain(host, clock, now);
            if let Some(reassembler) = queue.flow.and_then(|flow| flows.reassembler(flow)) {
                let has_duplicates = reassembler.has_duplicates();
                let saw_out_of_order =
                    has_duplicates && may_have_waited(host, path_stats, evidence.empty_at);
                let received = path_stats.state().map(|state| state.received);
                let evidence = SocketEvidence { saw_out_of_order, received, ..evidence };
                reassembler.take(len, evidence, |end, Stamp { at, slack }| {
                    // Stamps never go backwards. Earlier bytes whose segment was missed may have
                    // been given a later time than this segment has.
                    let stamp = Stamp { at: at.max(*floor), slack: slack + (*floor - at) };
                    *floor = stamp.at;
                    ack_ramp.handle_bytes(stamp.at, has_duplicates);
                    ends.push((end, Arrival { stamp, is_exact: stamp.slack == Nanos::ZERO }));
                });
            }
        }
        // Any bytes that have no captured segment get the socket's stamp.
        if ends.last().is_none_or(|(end, _)| *end < len) {
            let missed = &mut path_stats.counts.missed_reads;
            *missed = missed.saturating_add(self.flows.is_some().into());
            // A segment that waited for a lost one keeps the stamp of its own arrival, although it
            // could not be read then. Such a stamp is too early, and is not used.
            let is_own = |at: &Instant| {
                now.instant - *at <= LATE_READ || !may_have_waited(host, path_stats, *at)
            };
            let stamped = evidence.stamp.filter(is_own);
            let at = stamped.unwrap_or(now.instant).max(*floor);
            let is_exact = stamped.is_some() && !queue.has_backlog && !queue.peer_closed;
            *floor = at;
            // Only a captured packet proves that bytes arrived together, so a socket's stamp always
            // has an error bound above zero.
            let slack = (at - evidence.empty_at).max(Nanos(1));
            ends.push((len, Arrival { stamp: Stamp { at, slack }, is_exact }));
        }
        let server_may_wait = self.flows.is_some() && queue.ack_need != AckNeed::SendsFreely;
        let round_trip = path_stats.state().and_then(|state| state.round_trip).unwrap_or_default();
        let mut start = 0;
        for (end, Arrival { stamp, is_exact }) in ends.iter_mut() {
            let len = *end - std::mem::replace(&mut start, *end);
            let mut held_since = backpressure.handle_bytes(len, stamp.at, evidence.empty_at);
            if server_may_wait {
                held_since = held_since.or(nagle_wait.handle_segment(
                    len,
                    stamp.at,
                    now.instant,
                    round_trip,
                ));
            }
            if let Some(held_since) = held_since {
                (stamp.slack, *is_exact) = (stamp.slack.max(stamp.at - held_since), false);
            }
        }
        debug_assert!(*floor <= host.now(), "a stamp lies in the future");
        path_stats.handle_arrival(ends.first().map_or(*floor, |(_, first)| first.stamp.at));
    }
}

/// Returns the pace of a read that had these runs, which came within `span` of the bytes before them.
fn pace_of(ends: &[(usize, Arrival)], span: Nanos) -> Option<Pace> {
    let (mut start, mut len) = (0, 0);
    for (end, arrival) in ends {
        len = end - std::mem::replace(&mut start, *end);
        if len > MAX_SEGMENT_BYTES || arrival.stamp.slack > Nanos::ZERO {
            return None;
        }
    }
    let segments = ends.len() as u64;
    Some(Pace { segments, mean_gap: span / segments.max(1), latest_len: len as u32 })
}

#[cfg(all(test, target_os = "linux", not(feature = "portable")))]
mod tests {
    use std::io::Write;
    use std::time::Duration;

    use mio::net::TcpStream;

    use super::*;
    use crate::engine::tests::POLICY;
    use crate::sys::Os;

    #[test]
    fn each_byte_is_handed_over_once_whether_peeked_at_or_read() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut server = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        server.set_nodelay(true).unwrap();
        // On Linux, a read timeout also limits `accept`.
        socket2::SockRef::from(&listener).set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        let (accepted, _) = listener.accept().unwrap();
        // A blocking socket waits for bytes that are on their way.
        accepted.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
        let socket = TcpStream::from_std(accepted);
        let deadline = crate::sys::now() + Nanos::from_secs(30);
        let (mut reader, mut queue) =
            (SocketReader::new(Os::new(None).unwrap(), &POLICY), ReceiveQueue::default());
        let long = "x".repeat(PEEK_BYTES);
        for (text, is_late, left) in
            [("a", true, 1), ("bc", true, 3), ("d", false, 0), ("e", true, 1), (&long, true, 0)]
        {
            server.write_all(text.as_bytes()).unwrap();
            let mut read = Vec::new();
            while read.len() < text.len() {
                assert!(crate::sys::now() < deadline, "the bytes did not arrive");
                (reader.delay, queue.token_gap) = (Nanos::MAX, is_late.then_some(Nanos::ZERO));
                read.extend(
                    reader.read(&socket, &mut queue).unwrap().map_or(&[][..], |got| got.bytes),
                );
            }
            assert_eq!((read, queue.peeked), (text.as_bytes().to_vec(), left));
        }
    }
}
