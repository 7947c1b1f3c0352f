//! The sockets of one loop, and the requests on them.
//!
//! Every socket is watched, idle or not. A request holds its socket until the body ends. Reads come
//! first; uploads, handshakes and retries are chores, done a little at a time between polls.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use mio::Token;

use super::job::{Disposition, Finished, Job};
use super::reuse::ReuseDetector;
use super::socket::{Connection, NextAction};
use crate::engine::LoopConfig;
use crate::engine::schedule::is_warm_up;
use crate::engine::stamps::{ClockPair, SocketReader};
use crate::protocol::Stage;
use crate::record::{Failure, Instant, Nanos, Outcome};
use crate::sys::{Host, Readiness};

/// A token is a slot number under a serial number, so that none outlives its socket.
const INDEX_BITS: u32 = 22;
/// Deadlines are checked no more often than this.
const SWEEP_SPACING: Nanos = Nanos::from_millis(20);
/// After a spare socket was refused or dropped unused, no other is opened for this long.
const SPARE_BACKOFF: Nanos = Nanos::from_millis(100);

/// A socket, under the token of its news.
type Entry<H> = Option<(Token, Connection<H>)>;

pub struct Pool<H: Host> {
    pub config: LoopConfig,
    pub reader: SocketReader<H>,
    /// Some measured reply has held a token event.
    pub saw_token: bool,
    /// The loop's own figures count from here.
    pub measured_since: Instant,
    /// The time spent in the poll since then.
    pub waited: Nanos,
    /// Why the latest socket that had no request yet could not be set up.
    pub spare_failure: Option<Failure>,
    entries: Vec<Entry<H>>,
    free_entries: Vec<usize>,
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
    retries: BTreeMap<(Instant, u64), Job>,
    /// When the request on a socket is to be cancelled, if it is still there.
    cancellations: BTreeSet<(Instant, Token)>,
    reuse: ReuseDetector,
    next_sweep: Instant,
    no_spares_until: Instant,
}

impl<H: Host> Pool<H> {
    pub fn new(config: LoopConfig, host: H) -> Self {
        Self {
            reader: SocketReader::new(host, &config.policy),
            config,
            saw_token: false,
            measured_since: Instant::default(),
            waited: Nanos::ZERO,
            spare_failure: None,
            entries: Vec::new(),
            free_entries: Vec::new(),
            serial: 0,
            idle: VecDeque::new(),
            pending: VecDeque::new(),
            unread: VecDeque::new(),
            uploads: VecDeque::new(),
            blocked: BTreeSet::new(),
            handshakes: VecDeque::new(),
            peeked: VecDeque::new(),
            finished: VecDeque::new(),
            retries: BTreeMap::new(),
            cancellations: BTreeSet::new(),
            reuse: ReuseDetector::default(),
            next_sweep: Instant::NEVER,
            no_spares_until: Instant::default(),
        }
    }

    /// Forgets what the loop has observed so far, but for its connections.
    pub fn begin_measuring(&mut self) {
        self.reader.stats.begin_phase();
        (self.saw_token, self.measured_since, self.waited) =
            (false, self.reader.host.now(), Nanos::ZERO);
    }

    pub fn open_count(&self) -> usize {
        self.entries.len() - self.free_entries.len()
    }

    pub fn idle_count(&self) -> usize {
        self.idle.len()
    }

    pub fn pending_count(&self) -> usize {
        self.pending.len()
    }

    /// The requests that it holds. This looks at every socket, so it is only for assertions.
    pub fn count_requests(&self) -> usize {
        let busy = self.entries.iter().flatten().filter(|(_, held)| held.job.is_some()).count();
        let listed = self.idle.len() + self.pending.len();
        debug_assert_eq!(busy + listed, self.open_count(), "a socket is neither busy nor listed");
        busy + self.retries.len() + self.finished.len()
    }

    /// How long the loop may leave silent sockets unwatched.
    #[inline]
    pub fn poll_interval(&mut self) -> Nanos {
        while let Some(&token) = self.blocked.first()
            && !find(&mut self.entries, token).is_some_and(|held| held.is_uploading())
        {
            self.blocked.pop_first();
        }
        let requests = self.open_count() - self.idle.len() - self.pending.len();
        self.reader.poll_pacer.poll_interval(requests, !self.blocked.is_empty())
    }

    pub fn is_uploading(&self) -> bool {
        !self.uploads.is_empty()
    }

    pub fn wants_spares(&self) -> bool {
        self.reader.now >= self.no_spares_until
    }

    /// When the pool next needs a turn, events aside.
    pub fn poll_deadline(&self) -> Instant {
        let queues = [&self.unread, &self.uploads, &self.handshakes, &self.peeked];
        let has_work = !self.finished.is_empty() || queues.iter().any(|queue| !queue.is_empty());
        let next_retry = self.retries.keys().next().map_or(Instant::NEVER, |(at, _)| *at);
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
            None => self.dispose(Disposition::SendNow(job)),
        }
    }

    fn start_at(&mut self, job: Job, at: Instant) {
        let displaced = self.retries.insert((at, job.request.index), job);
        debug_assert!(displaced.is_none(), "two requests share an index");
    }

    /// `quiet_at` is an instant at which every socket was empty or was about to be drained.
    #[inline]
    pub fn handle_event(&mut self, event: Readiness, quiet_at: Instant) {
        let token = event.token;
        let Some(connection) = find(&mut self.entries, token) else { return };
        let queue = &mut connection.transport.queue;
        queue.peer_closed |= event.is_closed;
        let (has_backlog, needs_read) = (queue.has_backlog, event.is_readable || queue.peer_closed);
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
            connection.handle_writable(quiet_at);
            self.uploads.push_back(token);
        }
        // A socket with a backlog is already waiting in `unread`.
        if needs_read && !has_backlog {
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
    pub fn do_deferred_work(&mut self) -> bool {
        let due = self.retries.first_entry().filter(|first| first.key().0 <= self.reader.now);
        let retry = due.map(|entry| entry.remove()).map(|job| self.start(job));
        let upload = self.uploads.pop_front().inspect(|&token| self.write(token));
        let handshake = self.handshakes.pop_front().inspect(|&token| self.establish(token));
        let peeked = self.peeked.pop_front().inspect(|&token| self.consume_peeked(token));
        upload.or(handshake).or(peeked).is_some() || retry.is_some()
    }

    /// Ends what was overdue at `handled_until`, the last instant whose events have been handled.
    pub fn handle_timeouts(&mut self, handled_until: Instant) {
        while let Some(&(at, token)) = self.cancellations.first().filter(|it| it.0 <= handled_until)
        {
            self.cancellations.pop_first();
            self.cancel(token, at);
        }
        if handled_until < self.next_sweep {
            return;
        }
        self.next_sweep = Instant::NEVER;
        for index in 0..self.entries.len() {
            let Some((token, connection)) = &self.entries[index] else { continue };
            let deadline = connection.deadline(&self.config);
            if deadline <= handled_until {
                self.close(*token, Some(connection.timeout(&self.config, handled_until)));
            } else {
                self.next_sweep = self.next_sweep.min(deadline.max(handled_until + SWEEP_SPACING));
            }
        }
    }

    /// Gives up every request in flight.
    pub fn give_up(&mut self, why: &Outcome) {
        let now = self.reader.refresh_clock();
        let mut jobs = Vec::from_iter(std::mem::take(&mut self.retries).into_values());
        for (index, held) in self.entries.iter_mut().enumerate() {
            if let Some((_, mut busy)) = held.take_if(|(_, connection)| connection.job.is_some()) {
                self.free_entries.push(index);
                jobs.extend(busy.take_job(&mut self.reader));
                self.reader.forget(&busy.transport.queue);
            }
        }
        self.finished.extend(jobs.into_iter().map(|job| job.give_up(why.clone(), now)));
    }

    /// A reply that has finished keeps its socket for its last events.
    fn cancel(&mut self, token: Token, at: Instant) {
        let is_meant = |job: &Job| {
            job.cancel_at() == Some(at)
                && matches!(job.reply.stage(), Stage::Waiting | Stage::Generating)
        };
        let held =
            find(&mut self.entries, token).filter(|it| it.job.as_ref().is_some_and(is_meant));
        let Some(job) = held.and_then(|held| held.take_job(&mut self.reader)) else { return };
        self.close(token, None);
        self.finished.push_back(job.give_up(Outcome::Cancelled, self.reader.refresh_clock()));
    }

    fn open(&mut self) -> Result<Token, Failure> {
        let now = self.reader.refresh_clock();
        let index = self.free_entries.last().copied().unwrap_or(self.entries.len());
        self.serial = self.serial.wrapping_add(1);
        let token = Token(self.serial << INDEX_BITS | index);
        let connection = Connection::open(&self.config, &mut self.reader, token, now)?;
        self.next_sweep = self.next_sweep.min(connection.deadline(&self.config));
        match self.free_entries.pop() {
            Some(index) => self.entries[index] = Some((token, connection)),
            None => self.entries.push(Some((token, connection))),
        }
        Ok(token)
    }

    fn attach(&mut self, token: Token, job: Job) {
        let Some(connection) = find(&mut self.entries, token) else {
            return self.dispose(Disposition::SendNow(job));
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
        let Some(connection) = find(&mut self.entries, token) else { return };
        if matches!(self.reader.host.is_connected(&connection.transport.socket), Ok(true)) {
            self.establish(token);
        }
    }

    fn establish(&mut self, token: Token) {
        let Some(connection) = find(&mut self.entries, token) else { return };
        // A second event for a handshake that the first one completed.
        if connection.is_ready() {
            return self.read(token);
        }
        let action = connection.establish(&mut self.reader);
        self.apply(token, action);
    }

    fn write(&mut self, token: Token) {
        let Some(connection) = find(&mut self.entries, token) else { return };
        let action = connection.write(&mut self.reader);
        if let Some(at) = connection.job.as_ref().and_then(Job::cancel_at) {
            self.cancellations.insert((at, token));
        }
        if matches!(action, NextAction::Wait) && connection.is_uploading() {
            self.blocked.insert(token);
        }
        self.next_sweep = self.next_sweep.min(connection.deadline(&self.config));
        self.apply(token, action);
    }

    #[inline]
    fn read(&mut self, token: Token) {
        let Some(connection) = find(&mut self.entries, token) else { return };
        let stage =
            |connection: &Connection<H>| connection.job.as_ref().map(|job| job.reply.stage());
        let was_generating = stage(connection) == Some(Stage::Generating);
        let queue = &mut connection.transport.queue;
        queue.token_gap = queue.token_gap.filter(|_| was_generating);
        let had_peeked = queue.peeked > 0;
        let action = connection.read(&mut self.reader);
        if !had_peeked && connection.transport.queue.peeked > 0 {
            self.peeked.push_back(token);
        }
        // While tokens flow, a deadline only moves later.
        if !(was_generating && stage(connection) == Some(Stage::Generating)) {
            self.saw_token |= connection
                .job
                .as_ref()
                .is_some_and(|job| job.reply.has_tokens() && !is_warm_up(job.request.index));
            if matches!(action, NextAction::Wait | NextAction::ReadAgain) {
                self.next_sweep = self.next_sweep.min(connection.deadline(&self.config));
            }
        }
        if !matches!(action, NextAction::Wait) {
            self.apply(token, action);
        }
    }

    fn consume_peeked(&mut self, token: Token) {
        let Some(connection) = find(&mut self.entries, token) else { return };
        let queue = &mut connection.transport.queue;
        if queue.peeked > 0 && !queue.has_backlog {
            self.reader.delay = Nanos::ZERO;
            self.read(token);
        }
    }

    fn apply(&mut self, token: Token, action: NextAction) {
        let Some(connection) = find(&mut self.entries, token) else { return };
        let is_used_up = Some(connection.requests()) == self.config.policy.requests_per_connection;
        match action {
            NextAction::Wait => {}
            NextAction::ReadAgain => self.unread.push_back(token),
            // Finishing one upload before the next keeps other requests out of its TTFT.
            NextAction::WriteAgain => self.uploads.push_front(token),
            NextAction::Established if connection.job.is_some() => self.write(token),
            NextAction::Established => {
                let is_closing = connection.transport.queue.peer_closed;
                self.pending.retain(|pending| *pending != token);
                self.idle.push_back(token);
                if is_closing {
                    self.read(token);
                }
            }
            NextAction::Answered { reusable: true } if !is_used_up => self.release(token),
            NextAction::Answered { .. } => self.close(token, None),
            NextAction::Lost(failure) => self.close(token, Some(failure)),
        }
    }

    /// Ends the request on a connection that looks fit for another.
    fn release(&mut self, token: Token) {
        let Some(connection) = find(&mut self.entries, token) else { return };
        // The reply ended exactly with the buffer, and events wait for the backlog to clear.
        if connection.transport.queue.has_backlog {
            self.unread.push_back(token);
        }
        let (job, nth) = (connection.take_job(&mut self.reader), connection.requests());
        let open_at = connection.transport.queue.empty_at;
        let next = job.map(|job| self.conclude(job, None, open_at));
        // A 408 is a whole reply, but one that says that the connection was stale.
        if matches!(next, Some(Disposition::SendNow(_))) {
            self.reuse.handle_stale(nth);
            self.close(token, None);
        } else if self.reuse.handle_answer(nth) {
            self.idle.push_front(token);
        } else {
            self.close_single_use(token);
        }
        next.into_iter().for_each(|next| self.dispose(next));
    }

    fn close_single_use(&mut self, token: Token) {
        if !std::mem::replace(&mut self.reader.stats.gave_up_reuse, true) {
            log::debug!("giving up reuse: the server closes connections after one reply");
        }
        if let Some(connection) = find(&mut self.entries, token) {
            // Closing first would keep the local port from use for a minute.
            self.reader.host.reset_on_close(&connection.transport.socket);
        }
        self.close(token, None);
    }

    fn close(&mut self, token: Token, cut: Option<Failure>) {
        let Some((_, mut connection)) = self.entries[index_of(token)].take() else { return };
        self.free_entries.push(index_of(token));
        self.reader.forget(&connection.transport.queue);
        if let Some(job) = connection.take_job(&mut self.reader) {
            let (open_at, nth) = (connection.transport.queue.empty_at, connection.requests());
            drop(connection);
            self.reader.refresh_clock();
            let next = self.conclude(job, cut, open_at);
            if matches!(next, Disposition::SendNow(_)) {
                self.reuse.handle_stale(nth);
            }
            return self.dispose(next);
        }
        let list = if connection.is_ready() { &mut self.idle } else { &mut self.pending };
        list.retain(|listed| *listed != token);
        if let Some(failure) = cut.filter(|_| connection.requests() == 0) {
            self.note_spare_failure(failure);
        }
    }

    fn conclude(&self, job: Job, cut: Option<Failure>, open_at: Instant) -> Disposition {
        let now = ClockPair { instant: self.reader.now, wall: self.reader.host.wall_time() };
        job.conclude(cut, open_at, now, self.config.dialect, &self.config.policy)
    }

    /// Files the record, or sends the request out again.
    fn dispose(&mut self, mut next: Disposition) {
        loop {
            next = match next {
                Disposition::Done(finished) => return self.finished.push_back(finished),
                Disposition::SendAt(job, at) => return self.start_at(job, at),
                Disposition::SendNow(job) => match self.open() {
                    Ok(token) => {
                        self.attach(token, job);
                        return self.establish_early(token);
                    }
                    Err(failure) => self.conclude(job, Some(failure), self.reader.now),
                },
            };
        }
    }

    fn note_spare_failure(&mut self, failure: Failure) {
        log::debug!("a connection made ahead of need was lost: {}", failure.class);
        self.no_spares_until = self.reader.now + SPARE_BACKOFF;
        self.spare_failure = Some(failure);
    }
}

fn index_of(token: Token) -> usize {
    token.0 & ((1 << INDEX_BITS) - 1)
}

#[inline]
fn find<H: Host>(entries: &mut [Entry<H>], token: Token) -> Option<&mut Connection<H>> {
    let (held, connection) = entries.get_mut(index_of(token))?.as_mut()?;
    (*held == token).then_some(connection)
}
