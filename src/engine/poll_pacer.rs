//! Decides how often the loop polls its sockets while they are silent. No I/O and no clock.
//!
//! A poll without events proves that the sockets were empty at that time. If several events later
//! arrive in one read, that time bounds the error of their stamps. An event that arrives alone has
//! an exact stamp and needs no bound. So the loop polls slowly, which saves CPU time, while every
//! reply is in mid-stream and events have long been arriving one at a time.
//!
//! Polling slowly can widen a stamp's error bound, but the bound stays correct. Each time that
//! happens, the loop waits eight times as long before it slows down again.

use crate::protocol::Cadence;
use crate::record::{Instant, Nanos};

/// The time between polls while error bounds must be kept small.
pub const FAST_POLL: Nanos = Nanos::from_micros(500);
/// The time between polls while events arrive one at a time.
const SLOW_POLL: Nanos = Nanos::from_millis(10);
/// How many reads in a row must have held one event each before polling slows down. One wide error
/// bound then affects less than 1% of the gaps between tokens.
const STEADY_READS: u64 = 200;
/// The factor by which that number grows each time that slow polling has widened a bound.
const BACKOFF_FACTOR: u64 = 8;
/// How long a busy loop sleeps to let events accumulate. Waking up costs more than a read does, and
/// the packet clock keeps the events' arrival times meanwhile.
pub const BATCH_SLEEP: Nanos = Nanos::from_micros(200);
/// The loop sleeps only while this many replies are in mid-stream, and not within
/// [`NO_SLEEP_AFTER_END`] of a request's end. A sleep may delay the end of a reply, and so the next
/// request. Under these two conditions, requests last too long for that to matter.
const MIN_STREAMS_TO_SLEEP: usize = 128;
const NO_SLEEP_AFTER_END: Nanos = Nanos::from_millis(1);

#[derive(Default)]
pub struct PollPacer {
    /// How many replies are [`Cadence::Steady`].
    steady: usize,
    /// The steady reads since the last bursty one, and how many are needed for slow polling.
    steady_reads: u64,
    needed_reads: u64,
    /// The packet clock is in use. It gives exact stamps even at the start and the end of a reply.
    has_packets: bool,
    /// The latest poll interval was [`SLOW_POLL`].
    pub is_slow: bool,
    /// The latest poll had events sooner than a [`BATCH_SLEEP`] would have ended.
    are_events_dense: bool,
    may_sleep_from: Instant,
}

impl PollPacer {
    pub fn new(has_packets: bool) -> Self {
        let steady_reads = if has_packets { STEADY_READS } else { 0 };
        Self { steady_reads, needed_reads: STEADY_READS, has_packets, ..Self::default() }
    }

    /// Notes a read, with the reply's cadence before it and after it.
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

    /// Stops counting a reply that had this `cadence`.
    #[inline]
    pub fn handle_end(&mut self, cadence: Cadence) {
        self.steady -= usize::from(cadence == Cadence::Steady);
    }

    #[inline]
    pub fn steady_streams(&self) -> usize {
        self.steady
    }

    /// Returns how long the loop may wait between polls, with this many `requests` on its sockets.
    /// A blocked upload needs fast polling: no packet shows when its socket became writable, so
    /// only a poll bounds that time.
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

    /// Keeps the loop awake for a while after `from`, when a request ended or a phase begins, since
    /// more sends may follow.
    #[inline]
    pub fn postpone_sleep(&mut self, from: Instant) {
        self.may_sleep_from = from + NO_SLEEP_AFTER_END;
    }

    /// Whether the loop may let events accumulate for one [`BATCH_SLEEP`].
    #[inline]
    pub fn may_sleep(&self, now: Instant) -> bool {
        self.has_packets
            && self.is_slow
            && self.steady >= MIN_STREAMS_TO_SLEEP
            && self.are_events_dense
            && now >= self.may_sleep_from
    }
}
