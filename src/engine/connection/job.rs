//! One request across all of its attempts: its deadlines, and whether it is sent again. No I/O and
//! no clock.
//!
//! A request is sent again in two cases. A *replay* follows a stale connection, which the server
//! was already closing when the request was written. It needs no flag, and is not a failure. A
//! *retry* follows a failure, and happens only with `--retries`.
//!
//! Hundreds of replies can reach their output limit in one step of the server, and each holds up the
//! refills behind it. So the *ending* of such a reply, its last bytes, is kept unparsed until the
//! slots have been refilled.

use std::time::UNIX_EPOCH;

use crate::engine::stamps::ClockPair;
use crate::engine::warm_up::RequestName;
use crate::engine::{LoopConfig, Timeouts};
use crate::protocol::{Arrival, Cadence, ReplyReader, Stage};
use crate::record::{
    Failure, FailureKind, Instant, Nanos, Network, Outcome, Record, Sending, Tokens,
};
use crate::wire::head::RetryAfter;
use crate::workload::Request;

/// A request is replayed only if its connection ended within this time of the write. After that,
/// the server may have worked on it.
const REPLAY_WINDOW: Nanos = Nanos::from_secs(1);
const MAX_REPLAYS: u32 = 3;
/// How long a body may stay open once its outcome is known.
const DRAIN_GRACE: Nanos = Nanos::from_secs(2);
/// How long to wait for usage and the end marker after a finish reason.
const FINISH_GRACE: Nanos = Nanos::from_secs(10);
/// After a failed connect, the request's slot stays unused this long, so that a dead server does
/// not make the loop spin.
const CONNECT_BACKOFF: Nanos = Nanos::from_millis(10);
/// The pause before the first retry. It doubles with each further retry, up to 64 times this value.
const RETRY_PAUSE: Nanos = Nanos::from_millis(100);
/// The last bytes of a reply are kept unparsed only up to this size, which bounds their memory.
const MAX_ENDING_BYTES: usize = 4 * 1024;

/// A request that the pool has accepted, with the state of its current attempt.
pub struct Job {
    pub reply: ReplyReader,
    /// When bytes were last sent or received.
    pub active_at: Instant,
    /// The reply's cadence after the latest read, as the poll pacer has counted it.
    pub cadence: Cadence,
    /// How many bytes of the request have been written.
    pub written: usize,
    /// The earliest instant from which more of the request could have been written.
    pub writable_since: Instant,
    pub network: Network,
    /// The connection had been used before or had sat idle, so the server may have been closing it.
    pub may_be_stale: bool,
    pub sending: Sending,
    pub request: Request,
    /// The bytes that completed the response, if they are still to be parsed.
    ending: Option<(Vec<u8>, Arrival)>,
    /// When the first attempt began. The total timeout counts from here.
    admitted: Instant,
    /// When the current attempt began to wait for a connection.
    waiting_since: Instant,
}

/// A request that has ended for good.
pub enum Finished {
    Recorded {
        record: Box<Record>,
        /// When the request's slot may be used again.
        freed_at: Instant,
    },
    /// Its slot is free, and [`Job::into_record`] can make its record later.
    Unparsed(Box<Job>),
}

/// What happens next to a job that has no connection.
pub enum Disposition {
    Done(Finished),
    /// Send it now, on a new connection.
    SendNow(Box<Job>),
    /// Retry it at this instant.
    SendAt(Box<Job>, Instant),
}

impl Job {
    /// A job and its record are boxed, because each is large and changes hands many times.
    pub fn new(request: Request, sending: Sending, config: &LoopConfig, now: Instant) -> Box<Self> {
        let mut job = Box::new(Self {
            reply: ReplyReader::with_limits(
                config.dialect,
                request.asked.output,
                config.policy.limits,
            ),
            active_at: now,
            cadence: Cadence::default(),
            written: 0,
            writable_since: now,
            network: Network::default(),
            may_be_stale: false,
            sending,
            request,
            ending: None,
            admitted: now,
            waiting_since: now,
        });
        job.reply.expect_choices(job.request.choices);
        job.reply.time_answer(config.times_answer);
        job.reply.keep_header(config.group_header.clone());
        job
    }

    /// Splits the wait before the first write at `start` into socket wait and send lag. The
    /// connection has been ready since `ready_at`.
    pub fn handle_start(&mut self, ready_at: Instant, start: Instant) {
        self.sending.socket_wait += ready_at - self.waiting_since;
        self.sending.send_lag += start - ready_at.max(self.waiting_since);
    }

    /// Whether the reply is about to reach its output limit, and no later request depends on what it says.
    #[inline]
    pub fn expects_end(&self) -> bool {
        self.reply.events_left() <= 1
            && self.reply.has_tokens()
            && self.request.asked.output > Tokens::ZERO
            && self.request.tags.session.is_none()
    }

    /// Passes bytes to the reply, unless they are the expected ending.
    #[inline]
    pub fn handle_bytes(&mut self, bytes: &[u8], arrival: Arrival) {
        // Any bytes after an ending are a surplus, and the reply must see them in order.
        self.parse_ending();
        self.active_at = arrival.stamp.at;
        if self.expects_end()
            && bytes.len() <= MAX_ENDING_BYTES
            && self.reply.is_completed_by(bytes)
        {
            self.ending = Some((bytes.to_vec(), arrival));
        } else {
            self.reply.handle_bytes(bytes, arrival);
        }
    }

    #[inline]
    fn parse_ending(&mut self) {
        if let Some((bytes, arrival)) = self.ending.take() {
            self.reply.handle_bytes(&bytes, arrival);
        }
    }

    /// How far the reply has progressed, with any unparsed ending.
    #[inline]
    pub fn stage(&self) -> Stage {
        if self.ending.is_some() { Stage::Over } else { self.reply.stage() }
    }

    /// How many more token events the output limit allows. An ending is taken to hold the last one.
    #[inline]
    pub fn events_left(&self) -> u64 {
        if self.ending.is_some() { 0 } else { self.reply.events_left() }
    }

    /// Whether the server will take another request on the connection.
    pub fn leaves_connection_usable(&self) -> bool {
        match self.ending {
            Some(_) => self.reply.head.is_some_and(|head| head.keep_alive),
            None => self.reply.leaves_connection_usable(),
        }
    }

    /// When the attempt times out, unless more bytes arrive first.
    pub fn deadline(&self, timeouts: &Timeouts) -> Instant {
        let grace = match self.reply.stage() {
            Stage::Finished(at) => at + FINISH_GRACE,
            Stage::Draining(since) => since + DRAIN_GRACE,
            Stage::Waiting | Stage::Generating | Stage::Over => Instant::NEVER,
        };
        grace.min(self.active_at + self.idle_limit(timeouts)).min(self.admitted + timeouts.total)
    }

    /// When the workload wants the request cancelled. This is known only once the request has been
    /// written.
    pub fn cancel_at(&self) -> Option<Instant> {
        Some(self.sending.start? + self.sending.upload? + self.request.cancel_after?)
    }

    /// Builds the failure for a job whose [`Job::deadline`] has passed.
    pub fn timeout(&self, timeouts: &Timeouts, now: Instant) -> Failure {
        let message = if now >= self.admitted + timeouts.total {
            format!("no end within {}; --timeout allows more", timeouts.total)
        } else if now >= self.active_at + self.idle_limit(timeouts) {
            format!("nothing came for {}; --idle-timeout allows more", self.idle_limit(timeouts))
        } else {
            "the reply finished, but generated nothing and did not end".to_owned()
        };
        Failure::new(FailureKind::Timeout, message)
    }

    fn idle_limit(&self, timeouts: &Timeouts) -> Nanos {
        match timeouts.idle {
            _ if self.sending.start.is_none() => Nanos::MAX,
            Some(limit) => limit,
            None if self.reply.has_tokens() => Timeouts::IDLE_WHILE_GENERATING,
            None => Nanos::MAX,
        }
    }

    /// Ends the attempt, and decides whether the request is done, replayed or retried. `cut` says
    /// why the reply is incomplete, and `open_at` is the last instant at which the connection is
    /// known to have been open.
    pub fn conclude(
        self: Box<Self>,
        cut: Option<Failure>,
        open_at: Instant,
        ClockPair { instant: now, wall }: ClockPair,
        config: &LoopConfig,
    ) -> Disposition {
        // A complete response with tokens is neither replayed nor retried, whatever its ending says.
        if self.ending.is_some() {
            return Disposition::Done(Finished::Unparsed(self));
        }
        let mut record = self.begin_record(now);
        let is_replay = self.was_stale(cut.as_ref(), open_at);
        let cut_by = cut.as_ref().map(Failure::kind);
        let left_at =
            if cut.is_some() || self.reply.ends_at_close() { now } else { self.active_at };
        let pause = match self.reply.head.and_then(|head| head.retry_after) {
            Some(RetryAfter::Delay(delay)) => delay.into(),
            Some(RetryAfter::At(at)) => {
                Nanos::from(at.duration_since(UNIX_EPOCH).unwrap_or_default()) - wall.0
            }
            None => Nanos(RETRY_PAUSE.0 << self.sending.retries.min(6)),
        };
        let (reply, failure) = self.reply.conclude(cut);
        let kind = failure.as_ref().map(Failure::kind);
        let never_connected = matches!(kind, Some(FailureKind::Connect | FailureKind::Client));
        let was_lost =
            cut_by.is_some() && (never_connected || kind == Some(FailureKind::Truncated));
        let was_throttled = failure.as_ref().is_some_and(|failure| failure.class.is_throttling());
        record.sending.throttled += u32::from(was_throttled);
        let may_retry = record.sending.retries < config.policy.retries
            && now + pause < self.admitted + config.policy.timeouts.total;
        let is_retry = (was_lost || was_throttled) && may_retry;
        let name = RequestName(record.index);
        if !is_replay && !is_retry {
            if let Some(failure) = failure.as_ref().filter(|_| never_connected) {
                log::debug!("{name} got no connection: {}", failure.class);
            }
            record.end = if failure.is_some() { left_at } else { self.active_at };
            record.lingered = cut_by == Some(FailureKind::Timeout) && failure.is_none();
            (record.reply, record.outcome) = (reply, failure.into());
            let backoff = if never_connected { CONNECT_BACKOFF } else { Nanos::ZERO };
            return Disposition::Done(Finished::Recorded { record, freed_at: left_at + backoff });
        }
        let mut sending = Sending { start: None, upload: None, setup: None, ..record.sending };
        sending.upload_lag = Nanos::ZERO;
        let (admitted, request) = (self.admitted, self.request);
        let again = |sending, at| {
            let mut job = Self::new(request, sending, config, at);
            job.admitted = admitted;
            job
        };
        if is_replay {
            log::debug!("{name} met a stale connection, and goes out again");
            sending.replays += 1;
            return Disposition::SendNow(again(sending, now));
        }
        if let Some(failure) = failure {
            log::debug!("{name} is retried in {pause}, after: {}", failure.class);
        }
        sending.retries += 1;
        Disposition::SendAt(again(sending, now + pause), now + pause)
    }

    /// Ends the request without a further attempt, because the run is stopping or the request is
    /// cancelled.
    pub fn give_up(self: Box<Self>, why: Outcome, now: Instant) -> Finished {
        let mut record = self.begin_record(now);
        (record.reply, record.outcome) = self.reply.give_up(why);
        record.end = if record.outcome.is_success() { self.active_at } else { now };
        Finished::Recorded { record, freed_at: now }
    }

    /// Parses the ending of a [`Finished::Unparsed`] request, and returns its record.
    pub fn into_record(mut self: Box<Self>) -> Box<Record> {
        self.parse_ending();
        let mut record = self.begin_record(self.active_at);
        let (reply, failure) = self.reply.conclude(None);
        (record.reply, record.outcome, record.end) = (reply, failure.into(), self.active_at);
        record
    }

    /// Builds the record of an attempt that ends `now`. The caller adds the reply, its outcome and
    /// its end.
    fn begin_record(&self, now: Instant) -> Box<Record> {
        let Self { request: Request { index, asked, tags, .. }, mut sending, network, .. } = *self;
        if sending.start.is_none() {
            sending.socket_wait += now - self.waiting_since;
        }
        let (session_id, group) = (self.request.session_id.clone(), self.reply.kept_header());
        Box::new(Record {
            index,
            asked,
            tags,
            session_id,
            group,
            sending,
            network,
            ..Record::default()
        })
    }

    /// Whether the attempt met a stale connection and may be replayed. The signs are a close before
    /// any byte of the reply, or status 408, soon after the write.
    fn was_stale(&self, cut: Option<&Failure>, open_at: Instant) -> bool {
        let ended_at = match cut.map(Failure::kind) {
            _ if self.reply.status() == Some(408) => self.active_at,
            Some(FailureKind::Truncated) if !self.reply.has_begun() => open_at,
            _ => return false,
        };
        let Sending { start, upload, replays, .. } = self.sending;
        let written_at = start.zip(upload).map_or(self.active_at, |(start, upload)| start + upload);
        self.may_be_stale && ended_at <= written_at + REPLAY_WINDOW && replays < MAX_REPLAYS
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Policy;
    use crate::engine::tests::config;
    use crate::record::Stamp;

    const POLICY: Policy = Policy {
        timeouts: Timeouts { connect: Nanos::MAX, idle: None, total: Nanos::from_secs(3600) },
        ..crate::engine::tests::POLICY
    };
    const TOKEN: &str = "HTTP/1.1 200 OK\r\n\r\ndata: {\"choices\":[{\"text\":\"a\"}]}\n\n";
    const IDLE_408: &str = "HTTP/1.1 408 Request Timeout\r\n\r\n";

    fn at(millis: u64) -> Instant {
        Instant(Nanos::from_millis(millis))
    }

    fn pair(millis: u64) -> ClockPair {
        ClockPair { instant: at(millis), wall: crate::record::WallTime(Nanos::from_millis(millis)) }
    }

    /// Returns a job that was written at time zero, and received `bytes` at `millis`.
    fn job(may_be_stale: bool, bytes: &str, millis: u64) -> Box<Job> {
        let request = Request::default();
        let sending =
            Sending { start: Some(at(0)), upload: Some(Nanos::ZERO), ..Default::default() };
        let mut job = Job::new(request, sending, &config(POLICY), at(0));
        job.may_be_stale = may_be_stale;
        if !bytes.is_empty() {
            let stamp = Stamp { at: at(millis), slack: Nanos::ZERO };
            job.reply.handle_bytes(bytes.as_bytes(), Arrival { stamp, is_exact: true });
            job.active_at = at(millis);
        }
        job
    }

    fn lose(job: Box<Job>, millis: u64, policy: &Policy) -> Disposition {
        let cut = Failure::new(FailureKind::Truncated, "closed");
        job.conclude(Some(cut), at(millis), pair(millis), &config(*policy))
    }

    #[test]
    fn only_a_prompt_and_silent_loss_of_a_stale_connection_is_replayed() {
        for (may_be_stale, bytes, millis, is_replayed) in [
            (true, "", 5, true),
            (true, IDLE_408, 5, true),
            (false, "", 5, false),
            (false, IDLE_408, 5, false),
            (true, "", 1500, false),
            (true, IDLE_408, 1500, false),
            (true, "H", 5, false),
        ] {
            let next = lose(job(may_be_stale, bytes, millis), millis, &POLICY);
            let replayed = matches!(next, Disposition::SendNow(job) if job.sending.replays == 1);
            assert_eq!(replayed, is_replayed, "{may_be_stale} {bytes:?} {millis}");
        }
    }

    #[test]
    fn retries_are_opt_in_and_bounded() {
        let policy = Policy { retries: 1, ..POLICY };
        let Disposition::SendAt(again, when) = lose(job(false, TOKEN, 5), 9, &policy) else {
            panic!("no retry")
        };
        assert!(!again.reply.has_begun() && when == at(109));
        let Disposition::Done(Finished::Recorded { record, .. }) = lose(again, 120, &policy) else {
            panic!("a second retry")
        };
        assert_eq!((record.sending.retries, record.sending.replays, record.end), (1, 0, at(120)));
    }

    #[test]
    fn a_busy_server_is_asked_again_when_it_says_unless_that_is_past_the_timeout() {
        for (status, header, retries, expected) in [
            (429, "retry-after: 2", 1, Some(2005)),
            (503, "retry-after: Thu, 01 Jan 1970 00:00:07 GMT", 1, Some(7000)),
            (503, "a: b", 1, Some(105)),
            (429, "retry-after: 3600", 1, None),
            (429, "retry-after: 2", 0, None),
            (500, "retry-after: 2", 1, None),
        ] {
            let job = job(
                false,
                &format!("HTTP/1.1 {status} No\r\n{header}\r\ncontent-length: 0\r\n\r\n"),
                5,
            );
            let again =
                match job.conclude(None, at(5), pair(5), &config(Policy { retries, ..POLICY })) {
                    Disposition::SendAt(job, when) => {
                        Some((when, job.sending.due, job.sending.throttled))
                    }
                    _ => None,
                };
            assert_eq!(again, expected.map(|millis| (at(millis), at(0), 1)), "{status} {header}");
        }
    }

    #[test]
    fn a_body_that_ends_by_closing_holds_its_slot_until_the_close() {
        let job = job(false, &format!("{TOKEN}data: [DONE]\n\n"), 5);
        let next = job.conclude(None, at(55), pair(55), &config(POLICY));
        assert!(
            matches!(next, Disposition::Done(Finished::Recorded { record, freed_at }) if (record.end, freed_at) == (at(5), at(55)))
        );
    }

    #[test]
    fn the_deadline_follows_the_stage() {
        let finished = format!("{TOKEN}data: {{\"choices\":[{{\"finish_reason\":\"stop\"}}]}}\n\n");
        let done = format!("{TOKEN}data: [DONE]\n\n");
        for (bytes, deadline) in
            [("", 3_600_000), (TOKEN, 600_050), (&finished, 10_050), (&done, 2_050)]
        {
            assert_eq!(job(false, bytes, 50).deadline(&POLICY.timeouts), at(deadline));
        }
        let strict = Timeouts { idle: Some(Nanos::from_secs(1)), ..POLICY.timeouts };
        assert_eq!(job(false, "", 0).deadline(&strict), at(1000));
    }
}
