//! The sockets of one loop, and the requests on them.
//!
//! Every socket is watched, idle or not. A request holds its socket until the body ends. Reads come
//! first; uploads, handshakes and retries are chores, done a little at a time between polls.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use mio::Token;

use super::job::{Fate, Finished, Job};
use super::reuse::Reuse;
use super::socket::{Connection, Step};
use crate::engine::LoopConfig;
use crate::engine::schedule::is_warm_up;
use crate::engine::stamps::{Pair, Reading};
use crate::protocol::Stage;
use crate::record::{Failure, Instant, Nanos, Outcome};
use crate::sys::{Host, Readiness};

/// A token is a slot number under a serial number, so that none outlives its socket.
const SLOT_BITS: u32 = 22;
/// Deadlines are checked no more often than this.
const SWEEP_SPACING: Nanos = Nanos::from_millis(20);
/// After a spare socket was refused or dropped unused, no other is opened for this long.
const SPARE_BACKOFF: Nanos = Nanos::from_millis(100);

/// A socket, under the token of its news.
type Slot<H> = Option<(Token, Connection<H>)>;

pub struct Pool<H: Host> {
    pub config: LoopConfig,
    pub reading: Reading<H>,
    /// Some measured reply has held a token event.
    pub saw_token: bool,
    /// The loop's own figures count from here.
    pub measured_since: Instant,
    /// The time spent in the poll since then.
    pub waited: Nanos,
    /// Why the latest socket that had no request yet could not be set up.
    pub spare_failure: Option<Failure>,
    slots: Vec<Slot<H>>,
    free_slots: Vec<usize>,
    serial: usize,
    /// Ready sockets: the most recently used first, then unused ones, oldest first. A server with
    /// a thread per connection serves them in that order.
    idle: VecDeque<Token>,
    /// Sockets that are still connecting and have no request.
    pending: VecDeque<Token>,
    unread: VecDeque<Token>,
    uploads: VecDeque<Token>,
    /// Sockets whose upload has been blocked, and may still be under way.
    blocked: BTreeSet<Token>,
    handshakes: VecDeque<Token>,
    /// Sockets that still hold bytes that were peeked at.
    peeked: VecDeque<Token>,
    finished: VecDeque<Finished>,
    /// Retries, by time and index. They hold a slot but no socket.
    paused: BTreeMap<(Instant, u64), Job>,
    /// When the request on a socket is to be cancelled, if it is still there.
    cancellations: BTreeSet<(Instant, Token)>,
    reuse: Reuse,
    next_sweep: Instant,
    no_spares_until: Instant,
}

impl<H: Host> Pool<H> {
    pub fn new(config: LoopConfig, host: H) -> Self {
        Self {
            reading: Reading::new(host, &config.policy),
            config,
            saw_token: false,
            measured_since: Instant::default(),
            waited: Nanos::ZERO,
            spare_failure: None,
            slots: Vec::new(),
            free_slots: Vec::new(),
            serial: 0,
            idle: VecDeque::new(),
            pending: VecDeque::new(),
            unread: VecDeque::new(),
            uploads: VecDeque::new(),
            blocked: BTreeSet::new(),
            handshakes: VecDeque::new(),
            peeked: VecDeque::new(),
            finished: VecDeque::new(),
            paused: BTreeMap::new(),
            cancellations: BTreeSet::new(),
            reuse: Reuse::default(),
            next_sweep: Instant::NEVER,
            no_spares_until: Instant::default(),
        }
    }

    /// Forgets what the loop has observed so far, but for its connections.
    pub fn begin_measuring(&mut self) {
        self.reading.stats.begin_phase();
        (self.saw_token, self.measured_since, self.waited) =
            (false, self.reading.host.now(), Nanos::ZERO);
    }

    pub fn open_count(&self) -> usize {
        self.slots.len() - self.free_slots.len()
    }

    pub fn idle_count(&self) -> usize {
        self.idle.len()
    }

    pub fn pending_count(&self) -> usize {
        self.pending.len()
    }

    /// The requests that it holds. This looks at every socket, so it is only for assertions.
    pub fn count_requests(&self) -> usize {
        let busy = self.slots.iter().flatten().filter(|(_, held)| held.job.is_some()).count();
        let listed = self.idle.len() + self.pending.len();
        debug_assert_eq!(busy + listed, self.open_count(), "a socket is neither busy nor listed");
        busy + self.paused.len() + self.finished.len()
    }

    /// How long the loop may leave silent sockets unwatched.
    #[inline]
    pub fn beat(&mut self) -> Nanos {
        while let Some(&token) = self.blocked.first()
            && !find(&mut self.slots, token).is_some_and(|held| held.is_uploading())
        {
            self.blocked.pop_first();
        }
        let requests = self.open_count() - self.idle.len() - self.pending.len();
        self.reading.poll_pacer.beat(requests, !self.blocked.is_empty())
    }

    pub fn is_uploading(&self) -> bool {
        !self.uploads.is_empty()
    }

    pub fn wants_spares(&self) -> bool {
        self.reading.now >= self.no_spares_until
    }

    /// When the pool next needs a turn, events aside.
    pub fn poll_deadline(&self) -> Instant {
        let queues = [&self.unread, &self.uploads, &self.handshakes, &self.peeked];
        let has_work = !self.finished.is_empty() || queues.iter().any(|queue| !queue.is_empty());
        let next_retry = self.paused.keys().next().map_or(Instant::NEVER, |(at, _)| *at);
        let next_cancel = self.cancellations.first().map_or(Instant::NEVER, |(at, _)| *at);
        if has_work { Instant::default() } else { self.next_sweep.min(next_retry).min(next_cancel) }
    }

    pub fn poll_finished(&mut self) -> Option<Finished> {
        self.finished.pop_front()
    }

    pub fn open_spare(&mut self) {
        match self.open() {
            Ok(token) => {
                self.pending.push_back(token);
                self.establish_early(token);
            }
            Err(failure) => self.note_spare_failure(failure),
        }
    }

    /// Puts a request on the best socket there is, or on a new one.
    pub fn start(&mut self, job: Job) {
        match self.idle.pop_front().or_else(|| self.pending.pop_front()) {
            Some(token) => self.attach(token, job),
            None => self.settle(Fate::Again(job)),
        }
    }

    fn start_at(&mut self, job: Job, at: Instant) {
        let displaced = self.paused.insert((at, job.request.index), job);
        debug_assert!(displaced.is_none(), "two requests share an index");
    }

    /// `quiet_at` is an instant at which every socket was empty or was about to be drained.
    #[inline]
    pub fn handle_event(&mut self, event: Readiness, quiet_at: Instant) {
        let token = event.token;
        let Some(connection) = find(&mut self.slots, token) else { return };
        let queue = &mut connection.transport.queue;
        queue.peer_closed |= event.is_closed;
        let (has_backlog, has_news) = (queue.has_backlog, event.is_readable || queue.peer_closed);
        if !has_backlog {
            queue.empty_at = queue.empty_at.max(quiet_at);
        }
        if !connection.is_ready() {
            if connection.transport.is_encrypted() {
                self.handshakes.push_back(token);
            } else {
                self.establish(token);
            }
            return;
        }
        if event.is_writable && connection.is_uploading() && !self.uploads.contains(&token) {
            connection.handle_room(quiet_at);
            self.uploads.push_back(token);
        }
        // A socket with a backlog is already waiting in `unread`.
        if has_news && !has_backlog {
            self.read(token);
        }
    }

    /// Gives each socket with unread bytes one more read.
    pub fn read_backlog(&mut self) {
        for _ in 0..self.unread.len() {
            if let Some(token) = self.unread.pop_front() {
                self.read(token);
            }
        }
    }

    /// Takes one step of each kind of chore, and says whether there was any.
    pub fn do_chores(&mut self) -> bool {
        let due = self.paused.first_entry().filter(|first| first.key().0 <= self.reading.now);
        let retry = due.map(|entry| entry.remove()).map(|job| self.start(job));
        let upload = self.uploads.pop_front().inspect(|&token| self.write(token));
        let handshake = self.handshakes.pop_front().inspect(|&token| self.establish(token));
        let peeked = self.peeked.pop_front().inspect(|&token| self.take_out_peeked(token));
        upload.or(handshake).or(peeked).is_some() || retry.is_some()
    }

    /// Ends what was overdue at `watched_at`, the last instant whose events have been handled.
    pub fn handle_timeouts(&mut self, watched_at: Instant) {
        while let Some(&(at, token)) = self.cancellations.first().filter(|it| it.0 <= watched_at) {
            self.cancellations.pop_first();
            self.cancel(token, at);
        }
        if watched_at < self.next_sweep {
            return;
        }
        self.next_sweep = Instant::NEVER;
        for slot in 0..self.slots.len() {
            let Some((token, connection)) = &self.slots[slot] else { continue };
            let deadline = connection.deadline(&self.config);
            if deadline <= watched_at {
                self.close(*token, Some(connection.timeout(&self.config, watched_at)));
            } else {
                self.next_sweep = self.next_sweep.min(deadline.max(watched_at + SWEEP_SPACING));
            }
        }
    }

    /// Gives up every request in flight.
    pub fn give_up(&mut self, why: &Outcome) {
        let now = self.reading.refresh_clock();
        let mut jobs = Vec::from_iter(std::mem::take(&mut self.paused).into_values());
        for (slot, held) in self.slots.iter_mut().enumerate() {
            if let Some((_, mut busy)) = held.take_if(|(_, connection)| connection.job.is_some()) {
                self.free_slots.push(slot);
                jobs.extend(busy.take_job(&mut self.reading));
                self.reading.forget(&busy.transport.queue);
            }
        }
        self.finished.extend(jobs.into_iter().map(|job| job.give_up(why.clone(), now)));
    }

    /// A reply that has finished keeps its socket for its last events.
    fn cancel(&mut self, token: Token, at: Instant) {
        let is_meant = |job: &Job| {
            job.cancel_at() == Some(at)
                && matches!(job.reader.stage(), Stage::Waiting | Stage::Generating)
        };
        let held = find(&mut self.slots, token).filter(|it| it.job.as_ref().is_some_and(is_meant));
        let Some(job) = held.and_then(|held| held.take_job(&mut self.reading)) else { return };
        self.close(token, None);
        self.finished.push_back(job.give_up(Outcome::Cancelled, self.reading.refresh_clock()));
    }

    fn open(&mut self) -> Result<Token, Failure> {
        let now = self.reading.refresh_clock();
        let slot = self.free_slots.last().copied().unwrap_or(self.slots.len());
        self.serial = self.serial.wrapping_add(1);
        let token = Token(self.serial << SLOT_BITS | slot);
        let connection = Connection::open(&self.config, &mut self.reading, token, now)?;
        self.next_sweep = self.next_sweep.min(connection.deadline(&self.config));
        match self.free_slots.pop() {
            Some(slot) => self.slots[slot] = Some((token, connection)),
            None => self.slots.push(Some((token, connection))),
        }
        Ok(token)
    }

    fn attach(&mut self, token: Token, job: Job) {
        let Some(connection) = find(&mut self.slots, token) else {
            return self.settle(Fate::Again(job));
        };
        debug_assert!(connection.job.is_none(), "a socket carries two requests");
        connection.job = Some(job);
        if connection.is_ready() {
            self.write(token);
        } else {
            self.next_sweep = self.next_sweep.min(connection.deadline(&self.config));
        }
    }

    /// A nearby server has accepted by the time `connect` returns. Waiting for the event would add
    /// a turn of the loop to the connect time.
    fn establish_early(&mut self, token: Token) {
        let Some(connection) = find(&mut self.slots, token) else { return };
        if matches!(self.reading.host.is_connected(&connection.transport.socket), Ok(true)) {
            self.establish(token);
        }
    }

    fn establish(&mut self, token: Token) {
        let Some(connection) = find(&mut self.slots, token) else { return };
        // A second event for a handshake that the first one completed.
        if connection.is_ready() {
            return self.read(token);
        }
        let step = connection.establish(&mut self.reading);
        self.follow(token, step);
    }

    fn write(&mut self, token: Token) {
        let Some(connection) = find(&mut self.slots, token) else { return };
        let step = connection.write(&mut self.reading);
        if let Some(at) = connection.job.as_ref().and_then(Job::cancel_at) {
            self.cancellations.insert((at, token));
        }
        if matches!(step, Step::Wait) && connection.is_uploading() {
            self.blocked.insert(token);
        }
        self.next_sweep = self.next_sweep.min(connection.deadline(&self.config));
        self.follow(token, step);
    }

    #[inline]
    fn read(&mut self, token: Token) {
        let Some(connection) = find(&mut self.slots, token) else { return };
        let stage =
            |connection: &Connection<H>| connection.job.as_ref().map(|job| job.reader.stage());
        let was_generating = stage(connection) == Some(Stage::Generating);
        let queue = &mut connection.transport.queue;
        queue.pace = queue.pace.filter(|_| was_generating);
        let had_peeked = queue.peeked > 0;
        let step = connection.read(&mut self.reading);
        if !had_peeked && connection.transport.queue.peeked > 0 {
            self.peeked.push_back(token);
        }
        // While tokens flow, a deadline only moves later.
        if !(was_generating && stage(connection) == Some(Stage::Generating)) {
            self.saw_token |= connection
                .job
                .as_ref()
                .is_some_and(|job| job.reader.has_tokens() && !is_warm_up(job.request.index));
            if matches!(step, Step::Wait | Step::ReadAgain) {
                self.next_sweep = self.next_sweep.min(connection.deadline(&self.config));
            }
        }
        if !matches!(step, Step::Wait) {
            self.follow(token, step);
        }
    }

    fn take_out_peeked(&mut self, token: Token) {
        let Some(connection) = find(&mut self.slots, token) else { return };
        let queue = &mut connection.transport.queue;
        if queue.peeked > 0 && !queue.has_backlog {
            self.reading.delay = Nanos::ZERO;
            self.read(token);
        }
    }

    fn follow(&mut self, token: Token, step: Step) {
        let Some(connection) = find(&mut self.slots, token) else { return };
        let is_worn_out = Some(connection.requests()) == self.config.policy.requests_per_connection;
        match step {
            Step::Wait => {}
            Step::ReadAgain => self.unread.push_back(token),
            // Finishing one upload before the next keeps other requests out of its TTFT.
            Step::WriteAgain => self.uploads.push_front(token),
            Step::Established if connection.job.is_some() => self.write(token),
            Step::Established => {
                let is_closing = connection.transport.queue.peer_closed;
                self.pending.retain(|pending| *pending != token);
                self.idle.push_back(token);
                if is_closing {
                    self.read(token);
                }
            }
            Step::Answered { reusable: true } if !is_worn_out => self.release(token),
            Step::Answered { .. } => self.close(token, None),
            Step::Lost(failure) => self.close(token, Some(failure)),
        }
    }

    /// Ends the request on a connection that looks fit for another.
    fn release(&mut self, token: Token) {
        let Some(connection) = find(&mut self.slots, token) else { return };
        // The reply ended exactly with the buffer, and events wait for the backlog to clear.
        if connection.transport.queue.has_backlog {
            self.unread.push_back(token);
        }
        let (job, nth) = (connection.take_job(&mut self.reading), connection.requests());
        let open_at = connection.transport.queue.empty_at;
        let fate = job.map(|job| self.conclude(job, None, open_at));
        // A 408 is a whole reply, but one that says that the connection was stale.
        if matches!(fate, Some(Fate::Again(_))) {
            self.reuse.handle_stale(nth);
            self.close(token, None);
        } else if self.reuse.handle_answer(nth) {
            self.idle.push_front(token);
        } else {
            self.close_distrusted(token);
        }
        fate.into_iter().for_each(|fate| self.settle(fate));
    }

    fn close_distrusted(&mut self, token: Token) {
        if !std::mem::replace(&mut self.reading.stats.gave_up_reuse, true) {
            log::debug!("giving up reuse: the server closes connections after one reply");
        }
        if let Some(connection) = find(&mut self.slots, token) {
            // Closing first would keep the local port from use for a minute.
            self.reading.host.reset_on_close(&connection.transport.socket);
        }
        self.close(token, None);
    }

    fn close(&mut self, token: Token, cut: Option<Failure>) {
        let Some((_, mut connection)) = self.slots[slot_of(token)].take() else { return };
        self.free_slots.push(slot_of(token));
        self.reading.forget(&connection.transport.queue);
        if let Some(job) = connection.take_job(&mut self.reading) {
            let (open_at, nth) = (connection.transport.queue.empty_at, connection.requests());
            drop(connection);
            self.reading.refresh_clock();
            let fate = self.conclude(job, cut, open_at);
            if matches!(fate, Fate::Again(_)) {
                self.reuse.handle_stale(nth);
            }
            return self.settle(fate);
        }
        let list = if connection.is_ready() { &mut self.idle } else { &mut self.pending };
        list.retain(|listed| *listed != token);
        if let Some(failure) = cut.filter(|_| connection.requests() == 0) {
            self.note_spare_failure(failure);
        }
    }

    fn conclude(&self, job: Job, cut: Option<Failure>, open_at: Instant) -> Fate {
        let now = Pair { instant: self.reading.now, wall: self.reading.host.wall_time() };
        job.conclude(cut, open_at, now, self.config.dialect, &self.config.policy)
    }

    /// Files the record, or sends the request out again.
    fn settle(&mut self, mut fate: Fate) {
        loop {
            fate = match fate {
                Fate::Done(finished) => return self.finished.push_back(finished),
                Fate::Later(job, at) => return self.start_at(job, at),
                Fate::Again(job) => match self.open() {
                    Ok(token) => {
                        self.attach(token, job);
                        return self.establish_early(token);
                    }
                    Err(failure) => self.conclude(job, Some(failure), self.reading.now),
                },
            };
        }
    }

    fn note_spare_failure(&mut self, failure: Failure) {
        log::debug!("a connection made ahead of need was lost: {}", failure.class);
        self.no_spares_until = self.reading.now + SPARE_BACKOFF;
        self.spare_failure = Some(failure);
    }
}

fn slot_of(token: Token) -> usize {
    token.0 & ((1 << SLOT_BITS) - 1)
}

#[inline]
fn find<H: Host>(slots: &mut [Slot<H>], token: Token) -> Option<&mut Connection<H>> {
    let (held, connection) = slots.get_mut(slot_of(token))?.as_mut()?;
    (*held == token).then_some(connection)
}
