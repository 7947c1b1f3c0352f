//! Lets a busy loop leave steady streams unread for many tokens, under the packet clock. No I/O and no clock.
//!
//! The ring already has each token's time, and waking up and reading are most of a token's cost. So a
//! *lazy* socket does not wake the poll. The ring says when to read it: when a batch is full, when a
//! segment does not look like one more token, or when the next token is overdue.
//!
//! Unread bytes are acknowledged late, which would hold back a server that uses Nagle's algorithm. So each
//! connection is on *trial* until its server has sent without waiting for an acknowledgement. Until the
//! first one has passed, only one is on trial at a time. `docs/timing.md` has the limits.

use super::ack_ramp::RAMP_BATCH;
use crate::record::{Instant, Nanos};
use crate::sys::TcpState;

/// The shortest and the longest time between two looks at the ring, while any socket is lazy.
const FAST_RING_POLL: Nanos = Nanos::from_millis(1);
const SLOW_RING_POLL: Nanos = Nanos::from_millis(4);
/// After a reply has ended before its output limit, the ring is polled fast for this long.
const FAST_POLL_SPAN: Nanos = Nanos::from_secs(60);
/// A loop is busy if its tokens lie closer together than this. Looking at the ring then costs less than
/// reading would.
pub const BUSY_SPACING: Nanos = Nanos::from_micros(200);

/// The most segments that wait in a socket. Even at a page each, they fit into the default receive buffer.
const BATCH: u64 = 24;
/// Batches have this many different sizes. TCP acknowledges every second or third segment of a batch. If
/// all streams did that in the same steps of a server on this machine, those steps would take longer.
const BATCH_SIZES: u64 = 6;
/// A trial fails after this many segments. Four can pass it, and the rest allow for stray acknowledgements.
const TRIAL_SEGMENTS: u64 = 10;
/// A loop gives up if this many of its first trials end in a silence. On a path with jitter, the token that
/// an acknowledgement releases may come too late to be recognised.
const MAX_SUSPICIONS: u32 = 8;
/// Any path carries a segment of this size whole, so Nagle's algorithm would hold it back.
pub const MAX_SEGMENT_BYTES: usize = 512;
/// The ring is polled too seldom for faster streams, and slower ones leave no room for patience.
const GAPS: std::ops::RangeInclusive<Nanos> = Nanos::from_millis(2)..=Nanos::from_millis(30);
/// Linux sends a delayed acknowledgement after this time.
const ACK_DELAY: Nanos = Nanos::from_millis(40);
/// A silent socket is read before that, so that the loop knows when the acknowledgement left.
const MAX_PATIENCE: Nanos = Nanos::from_millis(35);
/// The most segments that may await an acknowledgement. A sender's congestion window starts at ten.
const MAX_UNACKNOWLEDGED: u64 = 6;

/// How the segments of the latest read came. A read has one only if all were small and exactly stamped.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    pub segments: u64,
    pub mean_gap: Nanos,
    pub latest_len: u32,
}

/// Whether a server waits for acknowledgements before it sends more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AckNeed {
    #[default]
    Unknown,
    OnTrial {
        /// How many more segments TCP had received than sent when the trial began.
        surplus: u32,
        /// How many segments have been read since.
        segments: u64,
    },
    /// A token was overdue in a trial. The next read shows whether the acknowledgement released it.
    Suspected,
    SendsFreely,
    MayWait,
}

/// The state of lazy reading in one loop.
#[derive(Default)]
pub struct LazyReads {
    /// [`BUSY_SPACING`], or zero if no socket may be lazy.
    busy_spacing: Nanos,
    lazy_sockets: usize,
    /// How many connections are on trial or suspected.
    trials: usize,
    suspicions: u32,
    /// A token came just after an acknowledgement, in a trial before any had an outcome.
    server_seemed_to_wait: bool,
    /// The outcome of the first trial that had one.
    server: AckNeed,
    /// The mean gap of the stream that was last left unread.
    pub(super) latest_mean_gap: Nanos,
    batches: u64,
    /// The ring is polled fast until this instant.
    fast_poll_until: Instant,
}

impl LazyReads {
    pub fn new(busy_spacing: Nanos) -> Self {
        Self { busy_spacing, ..Self::default() }
    }

    pub fn has_lazy_sockets(&self) -> bool {
        self.lazy_sockets > 0
    }

    pub fn has_trials(&self) -> bool {
        self.trials > 0
    }

    /// The longest that the loop may go without a look at the ring.
    ///
    /// A reply's last event before its limit wakes the loop by itself. So only a reply that ends early
    /// waits for the next look, and while none does, looking a few times in each gap is enough. A
    /// trial needs fast polling too, to read a silent socket before TCP's own timer acknowledges.
    pub fn ring_poll(&self, now: Instant) -> Nanos {
        if !self.has_lazy_sockets() {
            Nanos::MAX
        } else if now < self.fast_poll_until || self.has_trials() {
            FAST_RING_POLL
        } else {
            (self.latest_mean_gap / 4).clamp(FAST_RING_POLL, SLOW_RING_POLL)
        }
    }

    /// Notes that the reply on a lazy socket has ended before its output limit.
    pub fn handle_early_end(&mut self, now: Instant) {
        self.fast_poll_until = now + FAST_POLL_SPAN;
    }

    /// Sets whether one socket is lazy, and counts it.
    pub fn set_lazy(&mut self, is_lazy: &mut bool, new: bool) {
        self.lazy_sockets += usize::from(new);
        self.lazy_sockets -= usize::from(std::mem::replace(is_lazy, new));
    }

    /// Stops counting a socket that has been closed.
    pub fn forget(&mut self, is_lazy: bool, need: AckNeed) {
        self.lazy_sockets -= usize::from(is_lazy);
        self.trials -= usize::from(need.is_pending());
    }

    /// Sets what is known of one connection's server, and learns from it.
    pub fn set_need(&mut self, need: &mut AckNeed, new: AckNeed) {
        self.trials += usize::from(new.is_pending());
        self.trials -= usize::from(std::mem::replace(need, new).is_pending());
        self.suspicions = self.suspicions.saturating_add((new == AckNeed::Suspected).into());
        if self.server == AckNeed::Unknown && !new.is_pending() {
            self.server = new;
        }
    }

    /// Notes that an overdue token came just after an acknowledgement, and returns whether that has happened
    /// before. A slow step does it by chance. Once the server is known, each connection has its `own` flag.
    pub fn has_seemed_to_wait_before(&mut self, own: &mut bool) -> bool {
        let flag =
            if self.server == AckNeed::Unknown { &mut self.server_seemed_to_wait } else { own };
        std::mem::replace(flag, true)
    }

    /// How many segments may wait in the next socket that is left unread.
    pub fn next_batch(&mut self) -> u64 {
        self.batches = self.batches.wrapping_add(1);
        BATCH - self.batches % BATCH_SIZES
    }

    /// Whether a stream of this `pace` may be left unread, in a loop with this many steady `streams`.
    pub fn allows(
        &self,
        need: AckNeed,
        state: Option<&TcpState>,
        pace: Pace,
        streams: usize,
    ) -> bool {
        let is_trusted = match (self.server, need) {
            (AckNeed::MayWait, _) | (_, AckNeed::MayWait) => false,
            (AckNeed::Unknown, AckNeed::Unknown) => {
                self.trials == 0 && self.suspicions < MAX_SUSPICIONS
            }
            _ => true,
        };
        is_trusted
            && GAPS.contains(&pace.mean_gap)
            && pace.mean_gap / (streams.max(1) as u64) < self.busy_spacing
            && state.is_some_and(|state| has_room_in_window(state, pace))
    }
}

impl Pace {
    /// The longest silence that is still usual for the stream.
    pub fn patience(self) -> Nanos {
        (self.mean_gap + self.mean_gap / 2).min(MAX_PATIENCE)
    }
}

impl AckNeed {
    /// A trial that begins while TCP has this `state`.
    pub fn on_trial(state: Option<&TcpState>) -> Self {
        Self::OnTrial { surplus: state.map_or(0, surplus_of), segments: 0 }
    }

    fn is_pending(self) -> bool {
        matches!(self, Self::OnTrial { .. } | Self::Suspected)
    }

    /// What is known after one more read.
    pub fn after(self, pace: Option<Pace>, state: Option<&TcpState>) -> Self {
        match (self, pace, state) {
            // Under Nagle's algorithm, every small segment but the last has been acknowledged.
            (Self::OnTrial { surplus, .. }, Some(_), Some(state))
                if surplus_of(state).wrapping_sub(surplus).cast_signed() > 1 =>
            {
                Self::SendsFreely
            }
            (Self::OnTrial { surplus, segments }, Some(pace), _) if pace.segments >= RAMP_BATCH => {
                match segments + pace.segments {
                    TRIAL_SEGMENTS.. => Self::MayWait,
                    segments => Self::OnTrial { surplus, segments },
                }
            }
            (Self::Suspected, None, _) => Self::MayWait,
            (Self::OnTrial { .. } | Self::Suspected, ..) => Self::Unknown,
            (known, ..) => known,
        }
    }
}

fn surplus_of(state: &TcpState) -> u32 {
    state.received.wrapping_sub(state.sent)
}

/// Whether the server's congestion window surely has room for the segments that await an acknowledgement.
/// A loss may have shrunk that window, and a long round trip fills it.
fn has_room_in_window(state: &TcpState, pace: Pace) -> bool {
    let by_time = ACK_DELAY.0 / pace.mean_gap.0.max(1);
    let by_bytes = u64::from(state.acknowledged_after / pace.latest_len.max(1));
    by_time.min(by_bytes) < MAX_UNACKNOWLEDGED
        && state.out_of_order == 0
        && state.round_trip.is_some_and(|round_trip| round_trip <= pace.mean_gap)
}
