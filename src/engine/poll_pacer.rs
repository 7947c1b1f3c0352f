//! Decides how often the loop looks at its sockets while they are silent. No I/O and no clock.
//!
//! A look proves the sockets empty, and so bounds the stamps of events that then come in one read.
//! An event that comes alone has its own stamp and needs no bound. So the loop rests while every
//! reply is in mid-stream and has long come an event at a time. Resting never makes a bound wrong,
//! only wider, and each time that it has, the calm must last far longer before the next rest.

use crate::protocol::Outlook;
use crate::record::{Instant, Nanos};

pub const HEARTBEAT: Nanos = Nanos::from_micros(500);
const RESTING_BEAT: Nanos = Nanos::from_millis(10);
/// After so many reads, one wide bound is less than a hundredth of the gaps.
const CALM_READS: u64 = 200;
const CAUTION: u64 = 8;
/// Waking costs more than a read, and packets keep the times of events that gather meanwhile.
pub const NAP: Nanos = Nanos::from_micros(200);
/// A nap may delay the end of a reply, and so the next request. With so many requests, and so long
/// since one ended, they last too long for that to count.
const NAP_REQUESTS: usize = 128;
const NAP_AFTER_END: Nanos = Nanos::from_millis(1);

pub struct PollPacer {
    /// How many replies are [`Outlook::Steady`].
    steady: usize,
    calm_reads: u64,
    needed_reads: u64,
    /// Packets give the events of a reply's two ends their own stamps too.
    has_packets: bool,
    is_resting: bool,
    /// The latest poll had news sooner than a nap would have ended.
    is_news_dense: bool,
    naps_from: Instant,
}

impl PollPacer {
    pub fn new(has_packets: bool) -> Self {
        let calm_reads = if has_packets { CALM_READS } else { 0 };
        Self {
            steady: 0,
            calm_reads,
            needed_reads: CALM_READS,
            has_packets,
            is_resting: false,
            is_news_dense: false,
            naps_from: Instant::default(),
        }
    }

    /// A read has changed a reply's outlook.
    #[inline]
    pub fn handle_read(&mut self, before: Outlook, after: Outlook) {
        self.handle_end(before);
        match after {
            Outlook::Steady => {
                self.steady += 1;
                self.calm_reads += 1;
            }
            Outlook::AtAnEnd if !self.has_packets => {}
            Outlook::AtAnEnd | Outlook::Unsteady => {
                if std::mem::take(&mut self.is_resting) {
                    self.needed_reads = self.needed_reads.saturating_mul(CAUTION);
                }
                self.calm_reads = 0;
            }
        }
    }

    #[inline]
    pub fn handle_end(&mut self, outlook: Outlook) {
        self.steady -= usize::from(outlook == Outlook::Steady);
    }

    /// How long the loop may sleep, with so many requests on its sockets. No packet tells when a
    /// blocked upload got room, so only a look bounds that.
    #[inline]
    pub fn beat(&mut self, requests: usize, awaits_room: bool) -> Nanos {
        debug_assert!(self.steady <= requests, "a reply has ended unnoticed");
        self.is_resting = !awaits_room
            && self.calm_reads >= self.needed_reads
            && (self.has_packets || self.steady == requests);
        if self.is_resting { RESTING_BEAT } else { HEARTBEAT }
    }

    #[inline]
    pub fn handle_poll(&mut self, has_news: bool, waited: Nanos) {
        self.is_news_dense = has_news && waited < NAP;
    }

    /// A request has ended or a phase begins, so more sends may follow.
    #[inline]
    pub fn put_off_naps(&mut self, from: Instant) {
        self.naps_from = from + NAP_AFTER_END;
    }

    /// Whether to let events gather for a [`NAP`].
    #[inline]
    pub fn may_nap(&self, now: Instant) -> bool {
        self.has_packets
            && self.is_resting
            && self.steady >= NAP_REQUESTS
            && self.is_news_dense
            && now >= self.naps_from
    }

    pub fn is_resting(&self) -> bool {
        self.is_resting
    }
}
