//! A simulated machine and network on virtual time. It has as much of Linux's TCP as the engine
//! relies on: edge-triggered events, a bounded window, one stamp for all unread bytes, segments
//! that wait behind a lost one, delayed acknowledgements, and the reset that answers a write to a closed socket.
//!
//! Time passes only in system calls. Each takes [`World::call_time`], and the poll takes as long
//! as it waits.

mod host;

use std::collections::{BTreeMap, VecDeque};
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_channel::Receiver;
use mio::Token;

pub use self::host::Virtual;
use super::bench::address;
use super::ring::Ring;
use super::script::{Accept, END, Peer, Seen, Step, chunk, token};
use crate::engine::control::Control;
use crate::engine::schedule::RequestQueue;
use crate::record::{Instant, Nanos, Record, WallTime};
use crate::sys::{Readiness, Segment};

/// Unread bytes are acknowledged after this time, or once there are more than this many.
const ACK_DELAY: Nanos = Nanos::from_millis(40);
const ACK_BYTES: usize = 536;
/// A sender waits this much longer than two round trips before it probes.
const PROBE_MARGIN: Nanos = Nanos::from_millis(2);

/// Something that happens to the client.
#[derive(Clone, Copy, Debug)]
pub enum Incident {
    Interrupt,
    /// The run's result is known.
    Cut,
    /// The process does not run for this many milliseconds.
    Stall(u64),
    /// The process stalls after this many more readings of either clock, for this many
    /// milliseconds.
    StallAfterReadings(u32, u64),
    PollFails,
    /// The realtime clock jumps ahead by this many milliseconds.
    ClockStep(u64),
    /// The loops of [`World::other_target`] end.
    OtherTargetEnds,
}

/// An entry in the simulation's timeline. Its first number is the index of a link.
enum Occurrence {
    Incident(Incident),
    Answered(usize),
    /// The peer reads these bytes.
    Read(usize, Vec<u8>),
    /// The peer takes a step for the given request, unless its connection has had a newer request
    /// since.
    Act(usize, Option<usize>, Step),
    /// What a step sent reaches the client.
    Arrive(usize, Option<usize>, Step),
    /// The second copy of a lost segment reaches the client.
    Resent(usize),
    /// The bytes that the peer held back for a full receive window reach the client.
    Released(usize),
    /// The timer of a delayed acknowledgement ends. It was set when the client had sent this many.
    AckDelayEnds(usize, u32),
    /// An acknowledgement reaches the peer.
    Acknowledged(usize),
}

/// The bytes of one step.
struct Data {
    bytes: Vec<u8>,
    step: Step,
    serving: Option<usize>,
    sequence: u32,
    stamp: WallTime,
}

/// One connection. The peer's side comes first, then the client's.
#[derive(Default)]
pub struct Link {
    peer: Peer,
    request: Vec<u8>,
    /// The latest request, as a place in [`World::seen`].
    serving: Option<usize>,
    peer_has_closed: bool,
    sequence: u32,
    latest_len: usize,
    loses_next: Option<Nanos>,
    kept: VecDeque<(Option<usize>, Step)>,
    /// Under Nagle's algorithm, the steps that wait for an acknowledgement, if one is awaited.
    awaiting_ack: Option<Vec<(Option<usize>, Step)>>,

    port: u16,
    /// A lost segment, and those that wait behind it.
    held: Vec<Data>,
    resent_at: Instant,
    out_of_order: u32,
    received: u32,
    acknowledgements: u32,
    unacknowledged: usize,
    /// When each of the unacknowledged segments arrived.
    unacknowledged_at: Vec<Instant>,
    /// The peer's smoothed estimate of how long an acknowledgement is delayed.
    usual_ack_delay: Nanos,
    /// How often the peer would have sent a tail loss probe.
    pub probes: usize,
    /// A read of a single segment sends no acknowledgement.
    delays_acks: bool,
    low_water: usize,
    /// When bytes last left for the peer.
    sent_at: Instant,
    token: usize,
    pub is_open: bool,
    is_connected: bool,
    has_event: bool,
    unread: VecDeque<u8>,
    stamp: Option<WallTime>,
    wants_stamps: bool,
    /// The request whose end marker is unread, and how many unread bytes reach to its end.
    marker: Option<(usize, usize)>,
    in_window: usize,
    was_full: bool,
    got_close: bool,
    is_broken: bool,
    error: Option<ErrorKind>,
    awaits_answer: bool,
    pub resets_on_close: bool,
}

impl Link {
    fn is_readable(&self) -> bool {
        self.unread.len() >= self.low_water.max(1)
    }

    /// Counts a probe if the peer has waited too long since its latest segment.
    fn count_probe(&mut self, now: Instant) {
        let patience = self.usual_ack_delay + self.usual_ack_delay + PROBE_MARGIN;
        if let [_, .., latest] = self.unacknowledged_at[..] {
            self.probes += usize::from(now - latest > patience);
        }
    }

    /// Whether the client has left bytes in the socket, so that closing it resets the connection.
    pub fn has_unread_bytes(&self) -> bool {
        !self.unread.is_empty()
    }

    /// Whether the client still holds the socket, although it is of no more use.
    pub fn is_leaked(&self) -> bool {
        let has_ended = self.got_close || self.is_broken;
        self.is_open && (self.awaits_answer || (has_ended && !self.has_event))
    }
}

pub type Server = Box<dyn FnMut(&Seen) -> Vec<Step>>;

pub struct World {
    pub now: Instant,
    /// The one-way latency.
    pub latency: Nanos,
    /// How long a system call takes.
    pub call_time: Nanos,
    /// A poll without events sleeps at least this long, so that hours pass quickly.
    pub timer_slack: Nanos,
    /// The peer of the nth connection, to this address.
    pub peers: Box<dyn FnMut(usize, SocketAddr) -> Peer>,
    /// The feeder thread's work. It is done before each poll, until it says that there is no more.
    pub feed: Option<Box<dyn FnMut() -> bool>>,
    pub other_target: Option<RequestQueue>,
    pub control: Rc<Control>,
    pub links: Vec<Link>,
    pub seen: Vec<Seen>,
    pub most_open: usize,
    pub peeks: usize,
    pub reads: usize,
    pub polls: u32,
    pub ring: Ring,
    pub records: Receiver<Record>,
    /// When each of those records was emitted.
    pub emitted: Vec<Instant>,
    server: Server,
    timeline: BTreeMap<(Instant, usize), Occurrence>,
    planned: usize,
    interrupt: Arc<AtomicBool>,
    wall_offset: Nanos,
    stalled_until: Instant,
    coming_stall: Option<(u32, u64)>,
    poll_fails: bool,
    ready_links: Vec<usize>,
}

impl World {
    pub fn new(server: Server) -> Self {
        let interrupt = Arc::default();
        Self {
            now: Instant(Nanos::from_secs(1)),
            latency: Nanos::from_micros(5),
            call_time: Nanos::from_micros(1),
            timer_slack: Nanos::ZERO,
            peers: Box::new(|_, _| Peer::default()),
            feed: None,
            other_target: None,
            control: Rc::new(Control::new(Arc::clone(&interrupt))),
            links: Vec::new(),
            seen: Vec::new(),
            most_open: 0,
            peeks: 0,
            reads: 0,
            ring: Ring::default(),
            records: crossbeam_channel::never(),
            emitted: Vec::new(),
            server,
            timeline: BTreeMap::new(),
            planned: 0,
            interrupt,
            wall_offset: Nanos::from_secs(1_700_000_000),
            stalled_until: Instant::default(),
            coming_stall: None,
            poll_fails: false,
            polls: 0,
            ready_links: Vec::new(),
        }
    }

    pub fn plan_incident(&mut self, at: Instant, incident: Incident) {
        self.plan(at, Occurrence::Incident(incident));
    }

    /// Runs everything that is due until `end`, or until the end of a stall that begins by then.
    pub fn pass_until(&mut self, end: Instant) {
        while let Some(next) =
            self.timeline.first_entry().filter(|next| next.key().0 <= end.max(self.stalled_until))
        {
            self.now = self.now.max(next.key().0);
            let occurrence = next.remove();
            self.apply(occurrence);
        }
        self.now = self.now.max(end).max(self.stalled_until);
    }

    fn system_call(&mut self) -> &mut Self {
        self.emitted.resize(self.emitted.len().max(self.records.len()), self.now);
        self.pass_until(self.now + self.call_time);
        self
    }

    fn read_clock<T>(&mut self, read: impl FnOnce(&Self) -> T) -> T {
        let reading = read(self);
        match self.coming_stall.take() {
            Some((0, millis)) => self.pass_until(self.now + Nanos::from_millis(millis)),
            later => self.coming_stall = later.map(|(readings, millis)| (readings - 1, millis)),
        }
        reading
    }

    fn plan(&mut self, at: Instant, occurrence: Occurrence) {
        self.planned += 1;
        self.timeline.insert((at, self.planned), occurrence);
    }

    fn play(&mut self, id: usize, steps: Vec<Step>) {
        let (mut at, serving) = (self.now, self.links[id].serving);
        for step in steps {
            match step {
                Step::Wait(millis) => at = at + Nanos::from_millis(millis),
                step => self.plan(at, Occurrence::Act(id, serving, step)),
            }
        }
    }

    fn announce(&mut self, id: usize) {
        if !std::mem::replace(&mut self.links[id].has_event, true) {
            self.ready_links.push(id);
        }
    }

    fn apply(&mut self, occurrence: Occurrence) {
        match occurrence {
            Occurrence::Incident(Incident::Interrupt) => self.interrupt.store(true, Relaxed),
            Occurrence::Incident(Incident::Cut) => self.control.cut(),
            Occurrence::Incident(Incident::Stall(millis)) => {
                self.stalled_until = self.stalled_until.max(self.now + Nanos::from_millis(millis));
            }
            Occurrence::Incident(Incident::StallAfterReadings(readings, millis)) => {
                self.coming_stall = Some((readings, millis));
            }
            Occurrence::Incident(Incident::PollFails) => self.poll_fails = true,
            Occurrence::Incident(Incident::ClockStep(millis)) => {
                self.wall_offset += Nanos::from_millis(millis);
            }
            Occurrence::Incident(Incident::OtherTargetEnds) => self.other_target = None,
            Occurrence::Answered(id) => self.answer(id),
            Occurrence::Read(id, bytes) => self.read_as_peer(id, &bytes),
            Occurrence::Act(id, serving, step) => {
                let link = &mut self.links[id];
                if link.serving == serving && !link.peer_has_closed {
                    link.peer_has_closed = matches!(step, Step::Close | Step::Reset);
                    self.send_as_peer(id, serving, step);
                }
            }
            Occurrence::AckDelayEnds(id, sent) if sent == self.links[id].acknowledgements => {
                self.links[id].delays_acks = false;
                self.acknowledge(id);
            }
            Occurrence::AckDelayEnds(..) => {}
            Occurrence::Acknowledged(id) => {
                let waiting = self.links[id].awaiting_ack.take().unwrap_or_default();
                self.links[id].awaiting_ack = (!waiting.is_empty()).then(Vec::new);
                for (serving, step) in waiting {
                    self.plan(self.now + self.latency, Occurrence::Arrive(id, serving, step));
                }
            }
            Occurrence::Arrive(id, serving, step) => {
                let link = &mut self.links[id];
                if link.kept.is_empty() && link.unread.len() < link.peer.receive_window {
                    self.arrive(id, serving, step);
                } else {
                    link.kept.push_back((serving, step));
                }
            }
            Occurrence::Released(id) => {
                for (serving, step) in std::mem::take(&mut self.links[id].kept) {
                    self.apply(Occurrence::Arrive(id, serving, step));
                }
            }
            Occurrence::Resent(id) => {
                let mut held = std::mem::take(&mut self.links[id].held);
                held[0].stamp = self.wall_time();
                self.show(id, held[0].sequence, held[0].bytes.len());
                held.into_iter().for_each(|data| self.deliver(id, data));
            }
        }
    }

    fn send_as_peer(&mut self, id: usize, serving: Option<usize>, step: Step) {
        let link = &mut self.links[id];
        if let Some(waiting) = &mut link.awaiting_ack {
            return waiting.push((serving, step));
        }
        link.awaiting_ack = link.peer.uses_nagle.then(Vec::new);
        self.plan(self.now + self.latency, Occurrence::Arrive(id, serving, step));
    }

    fn acknowledge(&mut self, id: usize) {
        let link = &mut self.links[id];
        link.count_probe(self.now);
        if let Some(oldest) = std::mem::take(&mut link.unacknowledged_at).first() {
            link.usual_ack_delay = link.usual_ack_delay.times(0.875) + (self.now - *oldest) / 8;
            link.unacknowledged = 0;
            link.acknowledgements += 1;
            self.plan(self.now + self.latency, Occurrence::Acknowledged(id));
        }
    }

    fn answer(&mut self, id: usize) {
        let link = &mut self.links[id];
        link.is_connected = matches!(link.peer.accept, Accept::After(_));
        if link.is_connected {
            let (opening, sequence) = (link.peer.opening.clone(), link.sequence);
            self.show(id, sequence.wrapping_sub(1), 0);
            self.play(id, opening);
        } else {
            (link.is_broken, link.error) = (true, Some(ErrorKind::ConnectionRefused));
        }
        self.announce(id);
    }

    fn read_as_peer(&mut self, id: usize, bytes: &[u8]) {
        let link = &mut self.links[id];
        if link.peer_has_closed {
            return self.plan(self.now + self.latency, Occurrence::Arrive(id, None, Step::Reset));
        }
        link.in_window -= bytes.len();
        link.sent_at = link.sent_at.max(Instant(self.now.0 - self.latency));
        link.request.extend_from_slice(bytes);
        if let Some(index) = index_if_whole(&link.request) {
            let (nth, bytes) = (self.seen.len(), std::mem::take(&mut link.request));
            let is_reuse = link.serving.replace(nth).is_some();
            let seen = Seen { bytes, index, nth, connection: id, is_reuse, ..Seen::default() };
            let steps = (self.server)(&seen);
            self.seen.push(seen);
            self.play(id, steps);
        }
        if std::mem::take(&mut self.links[id].was_full) {
            self.announce(id);
        }
    }

    fn arrive(&mut self, id: usize, serving: Option<usize>, step: Step) {
        let link = &mut self.links[id];
        if !link.is_open || link.is_broken {
            return;
        }
        let event = |nth: usize| chunk(&token(&format!("{} ", self.seen[nth].index)));
        let bytes = match (&step, serving) {
            (Step::Send(bytes), _) => bytes.clone(),
            (Step::Token, Some(nth)) => event(nth).into(),
            (Step::Ending, Some(nth)) => (event(nth) + &chunk("[DONE]") + END).into(),
            (Step::Done, Some(_)) => chunk("[DONE]").into(),
            (Step::Lose(millis), _) => return link.loses_next = Some(Nanos::from_millis(*millis)),
            (Step::Repeat, _) => {
                let (sequence, len) = (link.sequence, link.latest_len);
                return self.show(id, sequence.wrapping_sub(len as u32), len);
            }
            (Step::Close, _) if !link.held.is_empty() => {
                let at = link.resent_at;
                return self.plan(at, Occurrence::Arrive(id, serving, step));
            }
            (Step::Close, _) => {
                link.got_close = true;
                return self.announce(id);
            }
            (Step::Reset, _) => {
                let error =
                    if link.got_close { ErrorKind::BrokenPipe } else { ErrorKind::ConnectionReset };
                (link.is_broken, link.error) = (true, Some(error));
                return self.announce(id);
            }
            (step, _) => panic!("{step:?} needs a request"),
        };
        let (sequence, len) = (link.sequence, bytes.len());
        (link.sequence, link.latest_len) = (sequence.wrapping_add(len as u32), len);
        let data = Data { bytes, step, serving, sequence, stamp: self.wall_time() };
        let link = &mut self.links[id];
        match (link.loses_next.take(), link.held.is_empty()) {
            (None, true) => self.deliver(id, data),
            (Some(delay), true) => {
                link.held.push(data);
                link.resent_at = self.now + delay;
                if link.peer.is_lost_here {
                    self.show(id, sequence, len);
                    self.links[id].received -= 1;
                }
                return self.plan(self.now + delay, Occurrence::Resent(id));
            }
            (_, false) => {
                link.held.push(data);
                link.out_of_order += 1;
            }
        }
        self.show(id, sequence, len);
    }

    /// Passes a segment to the ring. Only a SYN-ACK has no bytes.
    fn show(&mut self, id: usize, sequence: u32, len: usize) {
        self.links[id].received += u32::from(len > 0);
        let (link, at) = (&self.links[id], self.wall_time());
        if link.is_open {
            self.ring.show(Segment {
                to: address(link.port),
                sequence,
                len: len as u32,
                opens: len == 0,
                at,
            });
        }
    }

    fn deliver(&mut self, id: usize, Data { bytes, step, serving, stamp, .. }: Data) {
        let link = &mut self.links[id];
        if !link.is_open || link.is_broken {
            return;
        }
        let unacknowledged = link.unacknowledged;
        link.count_probe(self.now);
        link.unacknowledged += bytes.len();
        link.unacknowledged_at.push(self.now);
        link.unread.extend(bytes);
        if let (Step::Token | Step::Ending, Some(nth)) = (&step, serving) {
            self.seen[nth].tokens.push(self.now);
        }
        if let (Step::Done | Step::Ending, Some(nth)) = (&step, serving) {
            let rest = if matches!(step, Step::Ending) { END } else { "" };
            link.marker = Some((nth, link.unread.len() - "\n\n\r\n".len() - rest.len()));
        }
        (link.stamp, link.awaits_answer) = (link.wants_stamps.then_some(stamp), false);
        let (is_readable, sent) = (link.is_readable(), link.acknowledgements);
        if link.unacknowledged > ACK_BYTES {
            self.acknowledge(id);
        } else if unacknowledged == 0 {
            self.plan(self.now + ACK_DELAY, Occurrence::AckDelayEnds(id, sent));
        }
        if is_readable {
            self.announce(id);
        }
    }

    fn wall_time(&self) -> WallTime {
        WallTime(self.now.0 + self.wall_offset)
    }

    fn take_events(&mut self, events: &mut Vec<Readiness>) {
        for id in self.ready_links.drain(..) {
            let link = &mut self.links[id];
            link.has_event = false;
            let is_closed = link.got_close || link.is_broken;
            events.extend(link.is_open.then_some(Readiness {
                token: Token(link.token),
                is_readable: is_closed || link.is_readable(),
                is_writable: is_closed || link.in_window < link.peer.window,
                is_closed,
            }));
        }
    }
}

/// Returns the index of a request once all of its bytes are there. A request without `x-request-id`
/// has index zero.
fn index_if_whole(request: &[u8]) -> Option<u64> {
    let head_len = memchr::memmem::find(request, b"\r\n\r\n")? + 4;
    let head = str::from_utf8(&request[..head_len]).unwrap();
    let number = |name: &str| -> u64 {
        head.lines().find_map(|line| line.strip_prefix(name)?.parse().ok()).unwrap_or(0)
    };
    let len = head_len + number("content-length: ") as usize;
    assert!(request.len() <= len, "more was written than one request");
    (request.len() == len).then(|| number("x-request-id: "))
}
