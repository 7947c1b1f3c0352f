//! The sockets of one event loop, and the requests on them.
//!
//! Every socket is polled, even an idle one. A request holds its socket until the reply's body
//! ends. Reads have priority. Uploads, TLS handshakes and retries are deferred, and done a little
//! at a time between polls.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use mio::Token;

use super::job::{Disposition, Finished, Job};
use super::reuse::ReuseDetector;
use super::socket::{Connection, NextAction};
use crate::engine::LoopConfig;
use crate::engine::stamps::{ClockPair, SocketReader};
use crate::engine::warm_up::is_warm_up;
use crate::protocol::Stage;
use crate::record::{Failure, Instant, Nanos, Outcome};
use crate::sys::{Host, Readiness};

/// A token has the index of its socket's entry in this many low bits, and a serial number above
/// them. So a late event for a closed socket never reaches the entry's next socket.
const INDEX_BITS: u32 = 22;
/// Timeouts are checked at most this often, because each check visits every socket.
const SWEEP_SPACING: Nanos = Nanos::from_millis(20);
/// After a spare socket was refused or closed unused, no further spare is opened for this long.
const SPARE_BACKOFF: Nanos = Nanos::from_millis(100);

/// A place in the table of sockets: a connection, and the token that its events carry.
type Entry<H> = Option<(Token, Connection<H>)>;

pub struct Pool<H: Host> {
    pub config: LoopConfig,
    pub reader: SocketReader<H>,
    /// Some measured reply has had a token event.
    pub saw_token: bool,
    /// When the loop's own statistics began to count.
    pub measured_since: Instant,
    /// The time spent waiting in the poll since `measured_since`.
    pub waited: Nanos,
    /// Why the latest spare socket failed. A spare is a socket that is opened before a request
    /// needs it.
    pub spare_failure: Option<Failure>,
    entries: Vec<Entry<H>>,
    free_entries: Vec<usize>,
    serial: usize,
    /// The sockets that are ready and have no request: first the most recently used, and last the
    /// unused ones, oldest first. A server with a thread for each connection serves them in that
    /// order.
    idle: VecDeque<Token>,
    /// The sockets that are still connecting and have no request.
    pending: VecDeque<Token>,
    /// The sockets that need another read, although no further event will announce it.
    unread: VecDeque<Token>,
    /// The sockets that can take more of their request.
    uploads: VecDeque<Token>,
    /// The sockets whose upload has met a full send buffer. Finished uploads are removed lazily.
    blocked: BTreeSet<Token>,
    /// The sockets whose TLS handshake can take another step.
    handshakes: VecDeque<Token>,
    /// The sockets that still hold bytes which were only peeked at.
    peeked: VecDeque<Token>,
    /// The requests that have ended, and whose records are still to be emitted.
    pub finished: VecDeque<Finished>,
    /// The requests that wait for a retry, by its time and their index. Each holds a slot but no
    /// socket.
    retries: BTreeMap<(Instant, u64), Box<Job>>,
    /// When to cancel the request on each socket, if that request is still there by then.
    cancellations: BTreeSet<(Instant, Token)>,
    reuse: ReuseDetector,
    /// When the timeouts are next checked.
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

    /// Resets the loop's statistics, except for the connect and handshake times.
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

    /// Counts the requests in the pool. This visits every socket, so it is meant only for
    /// assertions.
    pub fn count_requests(&self) -> usize {
        let busy = self.entries.iter().flatten().filter(|(_, held)| held.job.is_some()).count();
        let listed = self.idle.len() + self.pending.len();
        debug_assert_eq!(busy + listed, self.open_count(), "a socket is neither busy nor listed");
        busy + self.retries.len() + self.finished.len()
    }

    /// The longest that the loop may wait between two polls.
    #[inline]
    pub fn poll_interval(&mut self) -> Nanos {
        while let Some(&token) = self.blocked.first()
            && !find(&mut self.entries, token).is_some_and(|held| held.is_uploading())
        {
            self.blocked.pop_first();
        }
        let requests = self.open_count() - self.idle.len() - self.pending.len();
        let interval = self.reader.poll_pacer.poll_interval(requests, !self.blocked.is_empty());
        interval.min(self.reader.lazy_reads.ring_poll(self.reader.now))
    }

    pub fn is_uploading(&self) -> bool {
        !self.uploads.is_empty()
    }

    pub fn wants_spares(&self) -> bool {
        self.reader.now >= self.no_spares_until
    }

    /// When the pool next has work to do, even if no socket has an event.
    pub fn poll_deadline(&self) -> Instant {
        let queues = [&self.unread, &self.uploads, &self.handshakes, &self.peeked];
        let has_work = !self.finished.is_empty()
            || self.reader.due_reads() > 0
            || queues.iter().any(|queue| !queue.is_empty());
        let next_retry = self.retries.keys().next().map_or(Instant::NEVER, |(at, _)| *at);
        let next_cancel = self.cancellations.first().map_or(Instant::NEVER, |(at, _)| *at);
        if has_work { Instant::default() } else { self.next_sweep.min(next_retry).min(next_cancel) }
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

    /// Puts a request on an idle socket, or else on one that is still connecting, or else on a new
    /// one.
    pub fn start(&mut self, job: Box<Job>) {
        match self.idle.pop_front().or_else(|| self.pending.pop_front()) {
            Some(token) => self.attach(token, job),
            None => self.dispose(Disposition::SendNow(job)),
        }
    }

    fn start_at(&mut self, job: Box<Job>, at: Instant) {
        let displaced = self.retries.insert((at, job.request.index), job);
        debug_assert!(displaced.is_none(), "two requests share an index");
    }

    /// Handles one readiness event. `quiet_at` is the time of the previous poll, when every socket
    /// was either empty or about to be read. So the bytes behind this event arrived after it.
    #[inline]
    pub fn handle_event(&mut self, event: Readiness, quiet_at: Instant) {
        let token = event.token;
        let Some(connection) = find(&mut self.entries, token) else { return };
        let queue = &mut connection.transport.queue;
        queue.peer_closed |= event.is_closed;
        let (has_backlog, needs_read) = (queue.has_backlog, event.is_readable || queue.peer_closed);
        if !has_backlog && !queue.is_lazy {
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

    /// Reads the next lazy socket that the ring shows to be due.
    pub fn read_due(&mut self) {
        let Some(due) = self.reader.take_due_read() else { return };
        if let Some(connection) = find(&mut self.entries, due.token) {
            let queue = &mut connection.transport.queue;
            queue.overdue_since = (due.is_overdue && queue.is_lazy).then_some(self.reader.now);
        }
        self.catch_up(due.token);
    }

    /// Reads a socket if it is lazy, so that its request has all that has arrived.
    fn catch_up(&mut self, token: Token) {
        if find(&mut self.entries, token).is_some_and(|held| held.transport.queue.is_lazy) {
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

    /// Takes one step of each kind of deferred work, and returns whether there was any.
    pub fn do_deferred_work(&mut self) -> bool {
        let due = self.retries.first_entry().filter(|first| first.key().0 <= self.reader.now);
        let retry = due.map(|entry| entry.remove()).map(|job| self.start(job));
        let upload = self.uploads.pop_front().inspect(|&token| self.write(token));
        let handshake = self.handshakes.pop_front().inspect(|&token| self.establish(token));
        let peeked = self.peeked.pop_front().inspect(|&token| self.consume_peeked(token));
        upload.or(handshake).or(peeked).is_some() || retry.is_some()
    }

    /// Cancels or fails the requests that were overdue at `handled_until`. All events up to that
    /// instant have been handled, so a stall of the client cannot time out a reply that arrived in
    /// time.
    pub fn handle_timeouts(&mut self, handled_until: Instant) {
        while let Some(&(at, token)) = self.cancellations.first().filter(|it| it.0 <= handled_until)
        {
            self.cancellations.pop_first();
            self.catch_up(token);
            self.cancel(token, at);
        }
        if handled_until < self.next_sweep {
            return;
        }
        self.next_sweep = Instant::NEVER;
        for index in 0..self.entries.len() {
            if let Some((token, connection)) = &self.entries[index]
                && connection.deadline(&self.config) <= handled_until
            {
                self.catch_up(*token);
            }
            let Some((token, connection)) = &self.entries[index] else { continue };
            let deadline = connection.deadline(&self.config);
            if deadline <= handled_until {
                self.close(*token, Some(connection.timeout(&self.config, handled_until)));
            } else {
                self.next_sweep = self.next_sweep.min(deadline.max(handled_until + SWEEP_SPACING));
            }
        }
    }

    /// Gives up every request in flight, and leaves the idle sockets empty.
    pub fn give_up(&mut self, why: &Outcome) {
        for token in std::mem::take(&mut self.peeked) {
            self.consume_peeked(token);
        }
        for token in Vec::from_iter(self.entries.iter().flatten().map(|(token, _)| *token)) {
            self.catch_up(token);
        }
        let now = self.reader.refresh_clock();
        let mut jobs = Vec::from_iter(std::mem::take(&mut self.retries).into_values());
        for (index, held) in self.entries.iter_mut().enumerate() {
            if let Some((_, mut busy)) = held.take_if(|(_, connection)| connection.job.is_some()) {
                self.free_entries.push(index);
                jobs.extend(busy.take_job(&mut self.reader));
                self.reader.forget(&busy.transport.socket, &busy.transport.queue);
            }
        }
        self.finished.extend(jobs.into_iter().map(|job| job.give_up(why.clone(), now)));
    }

    /// Cancels the request that was due for that `at` this instant. A reply that already has its
    /// finish reason is left to receive its last events.
    fn cancel(&mut self, token: Token, at: Instant) {
        let is_meant = |job: &Job| {
            job.cancel_at() == Some(at)
                && matches!(job.reply.stage(), Stage::Waiting | Stage::Generating)
        };
        let held =
            find(&mut self.entries, token).filter(|it| it.job.as_deref().is_some_and(is_meant));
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

    /// Gives a request to a socket, and starts writing if the socket is ready.
    fn attach(&mut self, token: Token, job: Box<Job>) {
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

    /// Checks at once whether a new socket has connected. A nearby server has accepted by the time
    /// `connect` returns, and waiting for the event would add a turn of the loop to the connect
    /// time.
    fn establish_early(&mut self, token: Token) {
        let Some(connection) = find(&mut self.entries, token) else { return };
        if matches!(self.reader.host.is_connected(&connection.transport.socket), Ok(true)) {
            self.establish(token);
        }
    }

    fn establish(&mut self, token: Token) {
        let Some(connection) = find(&mut self.entries, token) else { return };
        // The handshake was queued twice, and the first step completed it.
        if connection.is_ready() {
            return self.read(token);
        }
        let action = connection.establish(&self.config, &mut self.reader);
        self.apply(token, action.unwrap_or_else(NextAction::Lost));
    }

    fn write(&mut self, token: Token) {
        let Some(connection) = find(&mut self.entries, token) else { return };
        let action = connection.write(&mut self.reader);
        if let Some(at) = connection.job.as_deref().and_then(Job::cancel_at) {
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
        let had_peeked = connection.transport.queue.peeked > 0;
        let action = connection.read(&mut self.reader);
        if !had_peeked && connection.transport.queue.peeked > 0 {
            self.peeked.push_back(token);
        }
        // While tokens flow, the first has been seen and the deadline only moves later.
        if matches!(action, NextAction::WaitForToken) {
            return;
        }
        let is_measured_token =
            |job: &Job| job.reply.has_tokens() && !is_warm_up(job.request.index);
        self.saw_token |= connection.job.as_deref().is_some_and(is_measured_token);
        if matches!(action, NextAction::Wait | NextAction::ReadAgain) {
            self.next_sweep = self.next_sweep.min(connection.deadline(&self.config));
        }
        self.apply(token, action);
    }

    /// Removes from a socket the bytes that were only peeked at, which lets TCP acknowledge them.
    fn consume_peeked(&mut self, token: Token) {
        let Some(connection) = find(&mut self.entries, token) else { return };
        let queue = &mut connection.transport.queue;
        if queue.peeked > 0 && !queue.has_backlog {
            // With no delay on record, the reader really reads instead of peeking again.
            self.reader.delay = Nanos::ZERO;
            self.read(token);
        }
    }

    /// Does what a connection has asked for.
    fn apply(&mut self, token: Token, action: NextAction) {
        let Some(connection) = find(&mut self.entries, token) else { return };
        let is_used_up = Some(connection.requests) == self.config.policy.requests_per_connection;
        match action {
            NextAction::Wait | NextAction::WaitForToken => {}
            NextAction::ReadAgain => self.unread.push_back(token),
            // An upload is finished before the next one starts, so that writing other requests does
            // not add to its TTFT.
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

    /// Ends the request on a connection that looks reusable.
    fn release(&mut self, token: Token) {
        let Some(connection) = find(&mut self.entries, token) else { return };
        // The reply ended exactly at the end of the read buffer. Events are ignored for a socket
        // with a backlog, so one more read must clear that flag.
        if connection.transport.queue.has_backlog {
            self.unread.push_back(token);
        }
        let (job, nth) = (connection.take_job(&mut self.reader), connection.requests);
        let open_at = connection.transport.queue.empty_at;
        let next = job.map(|job| self.conclude(job, None, open_at));
        // Status 408 is a complete reply, but it means that the connection was stale.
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

    /// Closes a connection that the server is expected to close anyway.
    fn close_single_use(&mut self, token: Token) {
        if !std::mem::replace(&mut self.reader.stats.gave_up_reuse, true) {
            log::debug!("giving up reuse: the server closes connections after one reply");
        }
        if let Some(connection) = find(&mut self.entries, token) {
            // The side that closes first keeps its port in TIME_WAIT for a minute. A reset avoids
            // that.
            self.reader.host.reset_on_close(&connection.transport.socket);
        }
        self.close(token, None);
    }

    /// Closes a socket, and ends the attempt of any request on it. `cut` says why its reply is
    /// incomplete.
    fn close(&mut self, token: Token, cut: Option<Failure>) {
        let Some((_, mut connection)) = self.entries[index_of(token)].take() else { return };
        self.free_entries.push(index_of(token));
        self.reader.forget(&connection.transport.socket, &connection.transport.queue);
        if let Some(job) = connection.take_job(&mut self.reader) {
            let (open_at, nth) = (connection.transport.queue.empty_at, connection.requests);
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
        if let Some(failure) = cut.filter(|_| connection.requests == 0) {
            self.note_spare_failure(failure);
        }
    }

    fn conclude(&self, job: Box<Job>, cut: Option<Failure>, open_at: Instant) -> Disposition {
        let now = ClockPair { instant: self.reader.now, wall: self.reader.host.wall_time() };
        job.conclude(cut, open_at, now, &self.config)
    }

    /// Queues the finished record, or sends the request again.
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

#[inline]
fn index_of(token: Token) -> usize {
    token.0 & ((1 << INDEX_BITS) - 1)
}

#[inline]
fn find<H: Host>(entries: &mut [Entry<H>], token: Token) -> Option<&mut Connection<H>> {
    let (held, connection) = entries.get_mut(index_of(token))?.as_mut()?;
    (*held == token).then_some(connection)
}
