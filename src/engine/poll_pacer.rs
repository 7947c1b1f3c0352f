//! Decides how often the loop looks at its sockets while they are silent. No I/O and no clock.
//!
//! A look proves the sockets empty, and so bounds the stamps of events that then come in one read.
//! An event that comes alone has its own stamp and needs no bound. So the loop rests while every
//! reply is in mid-stream and has long come an event at a time. Resting never makes a bound wrong,
//! only wider, and each time that it has, the calm must last far longer before the next rest.

use crate::protocol::Cadence;
use crate::record::{Instant, Nanos};

pub const FAST_POLL: Nanos = Nanos::from_micros(500);
const SLOW_POLL: Nanos = Nanos::from_millis(10);
/// After so many reads, one wide bound is less than a hundredth of the gaps.
const STEADY_READS: u64 = 200;
const BACKOFF_FACTOR: u64 = 8;
/// Waking costs more than a read, and packets keep the times of events that gather meanwhile.
pub const BATCH_SLEEP: Nanos = Nanos::from_micros(200);
/// A nap may delay the end of a reply, and so the next request. With so many requests, and so long
/// since one ended, they last too long for that to count.
const MIN_STREAMS_TO_SLEEP: usize = 128;
const NO_SLEEP_AFTER_END: Nanos = Nanos::from_millis(1);

pub struct PollPacer {
    /// How many replies are [`Cadence::Steady`].
    steady: usize,
    steady_reads: u64,
    needed_reads: u64,
    /// Packets give the events of a reply's two ends their own stamps too.
    has_packets: bool,
    is_slow: bool,
    /// The latest poll had news sooner than a nap would have ended.
    are_events_dense: bool,
    may_sleep_from: Instant,
}

impl PollPacer {
    pub fn new(has_packets: bool) -> Self {
        let steady_reads = if has_packets { STEADY_READS } else { 0 };
        Self {
            steady: 0,
            steady_reads,
            needed_reads: STEADY_READS,
            has_packets,
            is_slow: false,
            are_events_dense: false,
            may_sleep_from: Instant::default(),
        }
    }

    /// A read has changed a reply's outlook.
    #[inline]
    pub fn handle_read(&mut self, before: Cadence, after: Cadence) {
        self.handle_end(before);
        match after {
            Cadence::Steady => {
                self.steady += 1;
                self.steady_reads += 1;
            }
            Cadence::StartOrEnd if !self.has_packets => {}
            Cadence::StartOrEnd | Cadence::Bursty => {
                if std::mem::take(&mut self.is_slow) {
                    self.needed_reads = self.needed_reads.saturating_mul(BACKOFF_FACTOR);
                }
                self.steady_reads = 0;
            }
        }
    }

    #[inline]
    pub fn handle_end(&mut self, cadence: Cadence) {
        self.steady -= usize::from(cadence == Cadence::Steady);
    }

    /// How long the loop may sleep, with so many requests on its sockets. No packet tells when a
    /// blocked upload got room, so only a look bounds that.
    #[inline]
    pub fn poll_interval(&mut self, requests: usize, has_blocked_upload: bool) -> Nanos {
        debug_assert!(self.steady <= requests, "a reply has ended unnoticed");
        self.is_slow = !has_blocked_upload
            && self.steady_reads >= self.needed_reads
            && (self.has_packets || self.steady == requests);
        if self.is_slow { SLOW_POLL } else { FAST_POLL }
    }

    #[inline]
    pub fn handle_poll(&mut self, has_events: bool, waited: Nanos) {
        self.are_events_dense = has_events && waited < BATCH_SLEEP;
    }

    /// A request has ended or a phase begins, so more sends may follow.
    #[inline]
    pub fn postpone_sleep(&mut self, from: Instant) {
        self.may_sleep_from = from + NO_SLEEP_AFTER_END;
    }

    /// Whether to let events gather for a [`BATCH_SLEEP`].
    #[inline]
    pub fn may_sleep(&self, now: Instant) -> bool {
        self.has_packets
            && self.is_slow
            && self.steady >= MIN_STREAMS_TO_SLEEP
            && self.are_events_dense
            && now >= self.may_sleep_from
    }

    pub fn is_slow(&self) -> bool {
        self.is_slow
    }
}
