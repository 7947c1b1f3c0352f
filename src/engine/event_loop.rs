//! The event loop. Closed-loop runs, Poisson arrivals and warm-ups all use this one loop, and
//! differ only in the requests that it is given.

use std::io;
use std::net::SocketAddr;

use super::connection::Pool;
use super::control::Control;
use super::poll_pacer::{BATCH_SLEEP, FAST_POLL};
use super::schedule::{Dispatch, IDLE_POLL};
use super::{LoopConfig, Phase};
use crate::record::{Failure, FailureKind, Instant, LoopStats, Nanos};
use crate::sys::{Host, MAX_EVENTS, Os, Readiness, Ring};

/// How long sending, connecting or deferred work may keep the loop from reading.
const TIME_SLICE: Nanos = Nanos::from_micros(100);
/// The longest that due lazy reads give way to replies that are ending.
const MAX_LAZY_READ_DELAY: Nanos = Nanos::from_millis(10);
/// The most spare sockets that may be connecting at once, so that the server's accept queue does
/// not overflow.
const MAX_PENDING_SPARES: usize = 64;
/// Connecting ahead of a phase stops when no socket has become ready for this long.
const PRECONNECT_TIMEOUT: Nanos = Nanos::from_secs(3);

/// One event loop. Its connections outlast a phase, so the measured run reuses those of the
/// warm-up.
pub struct Engine<H: Host = Os> {
    poller: Poller,
    pool: Pool<H>,
}

/// The latest poll, and what it proves about when the sockets were empty.
struct Poller {
    events: Vec<Readiness>,
    /// A socket without an event in the latest poll was empty at this instant or later.
    scanned_at: Instant,
    /// The value that `scanned_at` had after the previous poll.
    quiet_at: Instant,
    /// When the latest poll began.
    waiting_since: Instant,
}

impl Engine {
    /// With a packet `ring`, stamps come from the packets that it captures.
    pub fn new(config: LoopConfig, ring: Option<Ring>) -> io::Result<Self> {
        Ok(Self::on(Os::new(ring)?, config))
    }

    pub fn has_ring(&self) -> bool {
        self.pool.reader.host.has_packet_ring()
    }

    /// Whether the loop has a packet ring that has seen none of the connections made so far.
    pub fn has_blind_ring(&mut self) -> bool {
        self.pool.reader.has_blind_ring()
    }

    /// Switches from the packet ring to the sockets' own stamps. No request may be in flight.
    pub fn drop_ring(&mut self) {
        self.pool.reader.stop_using_ring();
        self.pool.reader.host.drop_ring();
    }
}

impl<H: Host> Engine<H> {
    /// Creates a loop on any host, such as the tests' simulated one.
    pub fn on(host: H, config: LoopConfig) -> Self {
        let (events, now) = (Vec::with_capacity(MAX_EVENTS), host.now());
        let poller = Poller { events, scanned_at: now, quiet_at: now, waiting_since: now };
        Self { poller, pool: Pool::new(config, host) }
    }

    /// Connects to each address in turn until one answers, and keeps that connection. The inner
    /// error says why none did.
    pub fn settle_address(
        &mut self,
        control: &Control,
    ) -> io::Result<Result<Option<SocketAddr>, Failure>> {
        loop {
            let failure = self.connect_spares(1, Nanos::MAX, control)?;
            let addresses = &mut self.pool.config.route.addresses;
            match failure.as_ref().map(Failure::kind) {
                Some(FailureKind::Connect | FailureKind::Client) if addresses.len() > 1 => {
                    let refused = addresses.remove(0);
                    log::debug!("no connection to {refused}; trying the next address");
                }
                // A server that closes an unused socket has at least been reached.
                _ => {
                    let failure =
                        failure.filter(|failure| failure.kind() != FailureKind::Truncated);
                    return Ok(failure.map_or(Ok(addresses.first().copied()), Err));
                }
            }
        }
    }

    /// Connects sockets until `count` are ready, or the server stops accepting them.
    pub fn connect_ahead(&mut self, count: usize, control: &Control) -> io::Result<()> {
        self.connect_spares(count, PRECONNECT_TIMEOUT, control).map(drop)
    }

    fn connect_spares(
        &mut self,
        count: usize,
        timeout: Nanos,
        control: &Control,
    ) -> io::Result<Option<Failure>> {
        let Self { poller, pool } = self;
        let (mut most_ready, mut progress_at) = (0, pool.reader.refresh_clock());
        pool.spare_failure = None;
        loop {
            while pool.open_count() < count
                && pool.pending_count() < MAX_PENDING_SPARES
                && pool.spare_failure.is_none()
            {
                pool.open_spare();
            }
            let now = pool.reader.refresh_clock();
            if pool.idle_count() > most_ready {
                (most_ready, progress_at) = (pool.idle_count(), now);
            }
            let is_stuck = pool.spare_failure.is_some() || now >= progress_at + timeout;
            if most_ready >= count || is_stuck || control.should_stop() {
                log::debug!("{most_ready} of {count} sockets are connected ahead");
                return Ok(pool.spare_failure.take());
            }
            poller.wait(pool, now + IDLE_POLL)?;
            poller.events.iter().for_each(|&event| pool.handle_event(event, poller.quiet_at));
            pool.read_backlog();
            while pool.do_deferred_work() {}
            pool.handle_timeouts(poller.scanned_at);
        }
    }

    /// Sends the phase's requests, and returns once each of them has its record.
    pub fn run(&mut self, phase: Phase<'_>) -> io::Result<LoopStats> {
        let Phase { slots, spares, origin, .. } = phase;
        let mut dispatch = Dispatch::new(phase);
        log::debug!("a phase begins, with {slots} slots and {} sockets", self.pool.open_count());
        self.pool.begin_measuring();
        self.pool.reader.poll_pacer.postpone_sleep(origin);
        self.poller.scanned_at = Instant::default();

        let outcome = self.turn_until_done(&mut dispatch, spares);
        dispatch.end(&mut self.pool);

        let mut stats = self.pool.reader.stats.clone();
        stats.held_for_slow_server = dispatch.admission.was_starved;
        let span = self.pool.reader.refresh_clock() - self.pool.measured_since;
        stats.load = Some(1.0 - self.pool.waited.as_secs_f64() / span.as_secs_f64());
        outcome.map(|()| stats)
    }

    fn turn_until_done(&mut self, dispatch: &mut Dispatch<'_>, spares: usize) -> io::Result<()> {
        let Self { poller, pool } = self;
        let (began, sockets) = (pool.measured_since, dispatch.sockets);
        // The first poll does not wait. It only finds the sockets that were closed since the last
        // phase.
        let (mut deadline, mut idle_until, mut caught_up_at) = (began, began, began);
        loop {
            let had_requests = dispatch.admission.in_flight() > 0;
            poller.wait(pool, deadline)?;
            // A stall is a time in which requests were in flight and the sockets went unpolled.
            if had_requests {
                // Slow polling is the loop's own choice, so the wait up to its deadline is not a
                // stall.
                if pool.reader.poll_pacer.is_slow {
                    let stats = &mut pool.reader.stats;
                    let unpolled = poller.waiting_since - poller.quiet_at.max(idle_until);
                    stats.longest_stall = stats.longest_stall.max(unpolled);
                    idle_until = pool.reader.now.min(deadline.max(poller.waiting_since));
                }
                let unpolled = pool.reader.now - poller.quiet_at.max(idle_until);
                pool.reader.stats.longest_stall = pool.reader.stats.longest_stall.max(unpolled);
            } else {
                idle_until = pool.reader.now;
            }
            let sends_until =
                if had_requests { pool.reader.now + pool.reader.time_for_sends() } else { began };
            let (polled_at, ended_before) = (pool.reader.now, dispatch.ended);
            for &event in &poller.events {
                pool.handle_event(event, poller.quiet_at);
                dispatch.refill(pool, sends_until);
            }
            let due_reads = pool.reader.find_due_reads();
            if due_reads == 0 {
                caught_up_at = pool.reader.now;
            }
            // Hundreds of lazy reads can be due at once. They wait while replies are ending, and are cut
            // short so that the next poll finds ended replies soon. But they soon get as much time as the
            // events took, so that they cannot starve. A server on trial may be waiting for its read.
            let gives_way = dispatch.ended > ended_before
                && !pool.reader.lazy_reads.has_trials()
                && pool.reader.now < caught_up_at + MAX_LAZY_READ_DELAY;
            let lazy_until = pool.reader.now + TIME_SLICE.max(pool.reader.now - polled_at);
            for _ in 0..due_reads {
                if gives_way || pool.reader.now >= lazy_until {
                    break;
                }
                pool.read_due();
                dispatch.refill(pool, sends_until);
            }
            pool.read_backlog();
            pool.handle_timeouts(poller.scanned_at);
            dispatch.emit_records(pool);
            dispatch.skip_idle_time(pool.reader.now);
            for_time_slice(pool, Pool::do_deferred_work);
            for_time_slice(pool, |pool| dispatch.send_one(pool));
            // When many replies end together, their slots are refilled before their endings are parsed.
            if poller.events.is_empty() && pool.reader.due_reads() == 0 {
                for_time_slice(pool, |pool| dispatch.parse_one(pool));
            }
            dispatch.parse_overdue(pool);

            debug_assert!(pool.open_count() <= sockets, "the pool is past its capacity");
            let admission = &dispatch.admission;
            if dispatch.control.should_stop()
                || (admission.is_closed() && admission.in_flight() == 0)
            {
                return Ok(());
            }
            let mut lacks_spares = false;
            for_time_slice(pool, |pool| {
                let spare_count = pool.idle_count() + pool.pending_count();
                lacks_spares = spare_count < spares
                    && pool.open_count() < sockets
                    && pool.pending_count() < MAX_PENDING_SPARES
                    && pool.wants_spares()
                    && spare_count < admission.remaining();
                if lacks_spares {
                    pool.open_spare();
                }
                lacks_spares
            });
            deadline = if lacks_spares { began } else { dispatch.deadline(pool) };
        }
    }
}

/// Repeats `work` while it finds something to do, for at most one [`TIME_SLICE`].
#[inline]
fn for_time_slice<H: Host>(pool: &mut Pool<H>, mut work: impl FnMut(&mut Pool<H>) -> bool) {
    let until = pool.reader.now + TIME_SLICE;
    while work(pool) && pool.reader.refresh_clock() < until {}
}

impl Poller {
    /// Polls the sockets, and waits for an event until `deadline` at the latest.
    fn wait(&mut self, pool: &mut Pool<impl Host>, deadline: Instant) -> io::Result<()> {
        pool.reader.drain_ring();
        let before = pool.reader.refresh_clock();
        self.waiting_since = before;
        let is_spinning = pool.config.policy.busy_poll;
        let deadline = if is_spinning { before } else { deadline.min(pool.poll_deadline()) };
        let has_time = deadline > before + FAST_POLL && pool.pending_count() == 0;
        if has_time && pool.reader.poll_pacer.may_sleep(before) {
            pool.reader.host.sleep(BATCH_SLEEP);
            pool.reader.refresh_clock();
        }
        let polled_at = pool.reader.now;
        let scanned_at = pool.reader.host.wait(&mut self.events, deadline, polled_at)?;
        let after = pool.reader.refresh_clock();
        pool.reader.poll_pacer.handle_poll(!self.events.is_empty(), after - polled_at);
        self.quiet_at = self.scanned_at;
        self.scanned_at = scanned_at.unwrap_or(self.scanned_at).min(after);
        pool.waited += after - before;
        Ok(())
    }
}
