//! Passes each request to the pool when it may be sent, and emits the records of finished requests.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_channel::Sender;

use super::admission::Admission;
use super::session_queue::{Deferral, SessionQueue, SlotRelease};
use crate::engine::Phase;
use crate::engine::connection::{Finished, Job, Pool};
use crate::engine::control::Control;
use crate::engine::poll_pacer::FAST_POLL;
use crate::engine::warm_up::is_warm_up;
use crate::record::{Instant, Nanos, Outcome, Record, Sending};
use crate::sys::Host;
use crate::workload::Request;

/// With nothing in flight, the loop wakes this often to notice an interrupt.
pub const IDLE_POLL: Nanos = Nanos::from_millis(20);
/// The loop wakes this often while a request that is due is still being built.
const BUILDER_POLL: Nanos = Nanos::from_micros(100);
/// No request starts while this many records wait for the aggregator.
const MAX_WAITING_RECORDS: usize = 65_536;
/// A loop that never finds its sockets idle parses a reply's ending after this time.
const MAX_UNPARSED_AGE: Nanos = Nanos::from_millis(10);

pub struct Dispatch<'a> {
    pub admission: Admission<'a>,
    pub control: &'a Control,
    session_queue: SessionQueue,
    records: Sender<Record>,
    /// The requests that have given back their slots, but whose endings are still to be parsed.
    unparsed: VecDeque<Box<Job>>,
    /// New requests are held back, because too many records wait for the aggregator.
    is_held: bool,
    /// How many requests the pool holds.
    sent: usize,
    /// How many requests have ended.
    pub ended: u64,
    /// The most requests that the pool may hold.
    pub sockets: usize,
    /// When the latest request ended, or a session began.
    active_at: Instant,
}

impl<'a> Dispatch<'a> {
    pub fn new(phase: Phase<'a>) -> Self {
        let Phase { records, control, sockets, .. } = phase;
        let mut admission = Admission::new(phase.queue, phase.slots, phase.origin, phase.cutoff);
        if let Some(warm_up_overlap) = phase.warm_up_overlap {
            admission = admission.with_warm_up(warm_up_overlap);
        }
        let session_queue = SessionQueue::new(phase.orders, phase.longest_idle);
        let (unparsed, is_held, sent, ended, active_at) = Default::default();
        Self {
            admission,
            control,
            session_queue,
            records,
            unparsed,
            is_held,
            sent,
            ended,
            sockets,
            active_at,
        }
    }

    /// Emits the records of the finished requests, and frees their slots.
    #[inline]
    pub fn emit_records(&mut self, pool: &mut Pool<impl Host>) {
        if pool.saw_token {
            self.control.handle_token();
        }
        while let Some(finished) = pool.finished.pop_front() {
            self.emit(finished, pool);
        }
    }

    /// Follows up one read. A send goes before the remaining reads, because a slightly late read still
    /// has its stamp. After `sends_until`, reads go first, or the next tokens would be merged with the
    /// unread ones.
    #[inline]
    pub fn refill(&mut self, pool: &mut Pool<impl Host>, sends_until: Instant) {
        self.emit_records(pool);
        if pool.reader.now < sends_until {
            self.send_one(pool);
        }
    }

    fn emit(&mut self, finished: Finished, pool: &mut Pool<impl Host>) {
        pool.reader.poll_pacer.postpone_sleep(pool.reader.now);
        (self.sent, self.ended) = (self.sent - 1, self.ended + 1);
        self.control.in_flight.fetch_sub(1, Relaxed);
        match finished {
            Finished::Recorded { mut record, freed_at } => {
                self.active_at = self.active_at.max(freed_at);
                let release = if is_warm_up(record.index) {
                    Some(SlotRelease::FreeFrom(freed_at))
                } else {
                    self.session_queue.handle_end(&mut record, freed_at, self.admission.cutoff)
                };
                release.into_iter().for_each(|release| self.release_slot(release));
                self.send_record(*record, pool);
            }
            Finished::Unparsed(job) => {
                self.active_at = self.active_at.max(job.active_at);
                self.admission.handle_end(job.active_at);
                self.unparsed.push_back(job);
            }
        }
    }

    /// Parses the oldest unparsed ending and emits its record. Returns whether there was one.
    #[inline]
    pub fn parse_one(&mut self, pool: &Pool<impl Host>) -> bool {
        let Some(job) = self.unparsed.pop_front() else { return false };
        self.send_record(*job.into_record(), pool);
        true
    }

    /// Parses the endings that have waited too long for an idle moment.
    #[inline]
    pub fn parse_overdue(&mut self, pool: &Pool<impl Host>) {
        let is_overdue = |active_at| pool.reader.now - active_at >= MAX_UNPARSED_AGE;
        while self.unparsed.front().is_some_and(|job| is_overdue(job.active_at)) {
            self.parse_one(pool);
        }
    }

    fn send_record(&mut self, mut record: Record, pool: &Pool<impl Host>) {
        if is_warm_up(record.index) {
            let failure = record.outcome.into_failure();
            return failure.into_iter().for_each(|it| self.control.handle_failed_warm_up(it));
        }
        record.sending.held_back.aggregator = pool.reader.stats.held_for_aggregator;
        record.sending.held_back.slow_server = self.admission.was_starved;
        self.control.handle_record(&record);
        // The receiver outlives the phase.
        let _ = self.records.send(record);
        self.is_held = self.records.len() >= MAX_WAITING_RECORDS;
    }

    fn release_slot(&mut self, release: SlotRelease) {
        match release {
            SlotRelease::FreeFrom(at) => self.admission.handle_end(at),
            SlotRelease::Retired => self.admission.retire_slot(),
        }
    }

    /// Shortens the sessions' pauses while nothing is in flight, if the run asks for that. It also
    /// gives up the steps that can no longer move ahead of the cutoff.
    #[inline]
    pub fn skip_idle_time(&mut self, now: Instant) {
        if !self.session_queue.skips_idle_time() {
            return;
        }
        let cutoff = self.admission.cutoff;
        let next_arrival = self.admission.poll_deadline().filter(|_| self.sent == 0);
        if let Some(at) = next_arrival {
            self.session_queue.handle_idleness(self.active_at, at);
        }
        let is_drained =
            next_arrival == Some(Instant::NEVER) && self.session_queue.next_due > cutoff;
        if now > cutoff || is_drained {
            for release in self.session_queue.give_up_after(cutoff) {
                self.release_slot(release);
            }
        }
    }

    #[inline]
    fn is_due(&self, now: Instant) -> bool {
        self.admission.poll_deadline().is_none_or(|due| due <= now)
            || self.session_queue.next_due <= now
    }

    /// Sends the next request if it is due, and returns whether there may be more to send.
    #[inline]
    pub fn send_one(&mut self, pool: &mut Pool<impl Host>) -> bool {
        let now = pool.reader.now;
        self.is_due(now) && self.send_due(pool, now)
    }

    fn send_due(&mut self, pool: &mut Pool<impl Host>, now: Instant) -> bool {
        if pool.is_uploading() || self.sent >= self.sockets || self.control.should_stop() {
            return false;
        }
        if self.is_held {
            pool.reader.stats.held_for_aggregator = true;
            self.is_held = self.records.len() >= MAX_WAITING_RECORDS;
            return false;
        }
        if self.session_queue.next_due <= now
            && let Some((request, sending)) =
                self.session_queue.poll_request(now, self.admission.cutoff)
        {
            self.start(pool, request, sending);
            return true;
        }
        let was_warming_up = self.admission.is_warming_up();
        let admitted = self.admission.poll_request(now);
        if was_warming_up && !self.admission.is_warming_up() {
            log::debug!("the warm-up hands over its first slot");
            pool.begin_measuring();
        }
        let Some((request, sending)) = admitted else { return false };
        match self.session_queue.admit(request, sending, self.admission.cutoff) {
            Ok(request) => self.start(pool, request, sending),
            Err(Deferral::Pause) => {
                self.active_at = self.active_at.max(sending.due + sending.slot_wait)
            }
            Err(Deferral::PastCutoff) => self.release_slot(SlotRelease::Retired),
        }
        true
    }

    fn start(&mut self, pool: &mut Pool<impl Host>, request: Request, sending: Sending) {
        let since = sending.due + sending.slot_wait + sending.send_lag;
        self.count_sent();
        pool.start(Job::new(request, sending, &pool.config, since));
    }

    fn count_sent(&mut self) {
        self.sent += 1;
        self.control.in_flight.fetch_add(1, Relaxed);
    }

    /// When the loop must next wake up, to send a request or to poll.
    pub fn deadline(&self, pool: &mut Pool<impl Host>) -> Instant {
        let (now, interval) = (pool.reader.now, pool.poll_interval());
        let interval = if self.admission.in_flight() > 0 { interval } else { IDLE_POLL };
        let next_step = match self.session_queue.next_due {
            due if due > now || self.session_queue.has_one_ready(now) => due,
            _ => now + BUILDER_POLL,
        };
        let is_full = self.sent >= self.sockets;
        match self.admission.poll_deadline().map(|due| due.min(next_step)) {
            _ if !self.unparsed.is_empty() => now,
            _ if self.is_held => now + FAST_POLL,
            Some(due) if !is_full || due > now => due.min(now + interval),
            _ if is_full => now + FAST_POLL,
            _ => next_step.min(now + FAST_POLL),
        }
    }

    /// Ends the phase, and gives up every request that is in flight or waiting.
    pub fn end(&mut self, pool: &mut Pool<impl Host>) {
        debug_assert_eq!(pool.count_requests(), self.sent, "a request is lost or doubled");
        log::debug!("the phase ends, with {} requests in flight", self.sent);
        self.admission.stop();
        let why = if self.control.is_interrupted() { Outcome::Interrupted } else { Outcome::Cut };
        pool.give_up(&why);
        let now = pool.reader.now;
        for (request, sending) in self.session_queue.stop() {
            let job = Job::new(request, sending, &pool.config, now);
            self.count_sent();
            self.emit(job.give_up(why.clone(), now), pool);
        }
        self.emit_records(pool);
        while self.parse_one(pool) {}
        debug_assert_eq!((pool.count_requests(), self.admission.in_flight()), (0, 0));
    }
}
