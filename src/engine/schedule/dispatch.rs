//! Hands the pool each request that may go, and passes on the records of those that have ended.

use std::sync::atomic::Ordering::Relaxed;

use crossbeam_channel::Sender;

use super::admission::Admission;
use super::handover::is_warm_up;
use super::session_queue::{Deferral, SessionQueue, Vacancy};
use crate::engine::connection::{Finished, Job, Pool};
use crate::engine::control::Control;
use crate::engine::poll_pacer::HEARTBEAT;
use crate::record::{Instant, Nanos, Outcome, Record, Sending};
use crate::sys::Host;
use crate::workload::Request;

/// With nothing in flight the loop looks up this often, to notice an interrupt.
pub const IDLE_BEAT: Nanos = Nanos::from_millis(20);
/// And this often while a request that is due is still being made.
const BUILDER_BEAT: Nanos = Nanos::from_micros(100);
/// No request starts while this many records wait for the aggregator.
const MAX_WAITING_RECORDS: usize = 65_536;

pub struct Dispatch<'a> {
    pub admission: Admission<'a>,
    pub control: &'a Control,
    session_queue: SessionQueue,
    records: Sender<Record>,
    is_held: bool,
    /// The requests that the pool has, and the most that it may.
    sent: usize,
    sockets: usize,
    /// When the latest request ended, or a session began.
    active_at: Instant,
}

impl<'a> Dispatch<'a> {
    pub fn new(
        admission: Admission<'a>,
        session_queue: SessionQueue,
        records: Sender<Record>,
        control: &'a Control,
        sockets: usize,
    ) -> Self {
        let (is_held, sent, active_at) = Default::default();
        Self { admission, control, session_queue, records, is_held, sent, sockets, active_at }
    }

    /// Passes on the finished requests.
    #[inline]
    pub fn file_records(&mut self, pool: &mut Pool<impl Host>) {
        if pool.saw_token {
            self.control.handle_token();
        }
        while let Some(finished) = pool.poll_finished() {
            self.file(finished, pool);
        }
    }

    fn file(&mut self, Finished { mut record, freed_at }: Finished, pool: &mut Pool<impl Host>) {
        pool.reading.poll_pacer.put_off_naps(pool.reading.now);
        (self.sent, self.active_at) = (self.sent - 1, self.active_at.max(freed_at));
        self.control.in_flight.fetch_sub(1, Relaxed);
        if is_warm_up(record.index) {
            let failure = record.outcome.into_failure();
            failure.into_iter().for_each(|failure| self.control.handle_failed_warm_up(failure));
            return self.admission.handle_end(freed_at);
        }
        record.sending.holdups.aggregator = pool.reading.stats.held_for_aggregator;
        record.sending.holdups.slow_server = self.admission.was_starved;
        self.control.handle_record(&record);
        let vacancy = self.session_queue.handle_end(&mut record, freed_at, self.admission.cutoff());
        vacancy.into_iter().for_each(|vacancy| self.vacate(vacancy));
        // The receiver outlives the phase.
        let _ = self.records.send(record);
        self.is_held = self.records.len() >= MAX_WAITING_RECORDS;
    }

    fn vacate(&mut self, vacancy: Vacancy) {
        match vacancy {
            Vacancy::FreeFrom(at) => self.admission.handle_end(at),
            Vacancy::Retired => self.admission.retire_slot(),
        }
    }

    /// Cuts a long idleness short, if the run asks for that.
    #[inline]
    pub fn tend_sessions(&mut self, now: Instant) {
        if !self.session_queue.may_jump() {
            return;
        }
        let cutoff = self.admission.cutoff();
        let next_arrival = self.admission.poll_deadline().filter(|_| self.sent == 0);
        next_arrival
            .into_iter()
            .for_each(|at| self.session_queue.handle_idleness(self.active_at, at));
        let is_drained =
            next_arrival == Some(Instant::NEVER) && self.session_queue.next_due() > cutoff;
        if now > cutoff || is_drained {
            self.session_queue.give_up_after(cutoff).into_iter().for_each(|it| self.vacate(it));
        }
    }

    #[inline]
    fn is_due(&self, now: Instant) -> bool {
        self.admission.poll_deadline().is_none_or(|due| due <= now)
            || self.session_queue.next_due() <= now
    }

    /// Sends the next request if it may go, and says whether there may be more.
    #[inline]
    pub fn send_one(&mut self, pool: &mut Pool<impl Host>) -> bool {
        let now = pool.reading.now;
        self.is_due(now) && self.send_due(pool, now)
    }

    fn send_due(&mut self, pool: &mut Pool<impl Host>, now: Instant) -> bool {
        if pool.is_uploading() || self.sent >= self.sockets || self.control.should_stop() {
            return false;
        }
        if self.is_held {
            pool.reading.stats.held_for_aggregator = true;
            self.is_held = self.records.len() >= MAX_WAITING_RECORDS;
            return false;
        }
        if self.session_queue.next_due() <= now
            && let Some((request, sending)) =
                self.session_queue.poll_request(now, self.admission.cutoff())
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
        match self.session_queue.admit(request, sending, self.admission.cutoff()) {
            Ok(request) => self.start(pool, request, sending),
            Err(Deferral::Pause) => {
                self.active_at = self.active_at.max(sending.due + sending.slot_wait)
            }
            Err(Deferral::PastCutoff) => self.vacate(Vacancy::Retired),
        }
        true
    }

    fn start(&mut self, pool: &mut Pool<impl Host>, request: Request, sending: Sending) {
        let since = sending.due + sending.slot_wait + sending.send_lag;
        self.count_sent();
        pool.start(Job::new(request, sending, pool.config.dialect, &pool.config.policy, since));
    }

    fn count_sent(&mut self) {
        self.sent += 1;
        self.control.in_flight.fetch_add(1, Relaxed);
    }

    pub fn deadline(&self, pool: &mut Pool<impl Host>) -> Instant {
        let (now, beat) = (pool.reading.now, pool.beat());
        let beat = if self.admission.in_flight() > 0 { beat } else { IDLE_BEAT };
        let own = match self.session_queue.next_due() {
            due if due > now || self.session_queue.has_one_ready(now) => due,
            _ => now + BUILDER_BEAT,
        };
        match self.admission.poll_deadline() {
            Some(due) if !self.is_held && (self.sent < self.sockets || due.min(own) > now) => {
                due.min(own).min(now + beat)
            }
            _ if self.is_held || self.sent >= self.sockets => now + HEARTBEAT,
            _ => own.min(now + HEARTBEAT),
        }
    }

    /// Gives up all that is under way.
    pub fn end(&mut self, pool: &mut Pool<impl Host>) {
        debug_assert_eq!(pool.count_requests(), self.sent, "a request is lost or doubled");
        log::debug!("the phase ends, with {} requests in flight", self.sent);
        self.admission.stop();
        let why = if self.control.is_interrupted() { Outcome::Interrupted } else { Outcome::Cut };
        pool.give_up(&why);
        let now = pool.reading.now;
        for (request, sending) in self.session_queue.stop() {
            let job = Job::new(request, sending, pool.config.dialect, &pool.config.policy, now);
            self.count_sent();
            self.file(job.give_up(why.clone(), now), pool);
        }
        self.file_records(pool);
        debug_assert_eq!((pool.count_requests(), self.admission.in_flight()), (0, 0));
    }
}
