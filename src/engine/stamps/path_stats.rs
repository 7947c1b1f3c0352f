//! Counts what the network does to one connection: round trips, retransmissions, reordering and
//! held acknowledgements. It is handed the time and TCP's own counts.
//!
//! A read triggers the acknowledgement of its bytes, and some servers wait for that before they
//! send more. So a segment that arrives one round trip after a late read may have been held back by
//! it, and is counted as an *echo* of that read. Some segments arrive at that time by chance. To
//! estimate how many, the segments in an equally long period just afterwards are counted too.

use super::reassembly::MAX_DELIVERY_DELAY;
use crate::record::{Instant, Nanos, Network};
use crate::sys::TcpState;

/// How far from exactly one round trip an echo may arrive, on a path without jitter.
const ECHO_SPREAD: Nanos = Nanos::from_micros(100);

#[derive(Clone, Copy, Debug, Default)]
pub struct PathStats {
    /// The counts for the current request.
    pub counts: Network,
    /// TCP's latest state, whose counts cover the whole connection.
    state: Option<TcpState>,
    /// When that state was read.
    pub state_at: Instant,
    /// The latest instant at which TCP's count of out-of-order segments was found to have risen.
    gap_seen_at: Option<Instant>,
    /// When a late read was made, and how many segments it is known to have held.
    late_read: Option<(Instant, u32)>,
}

impl PathStats {
    /// Adds the changes in TCP's counts to those of the current request.
    pub fn handle_state(&mut self, state: Option<TcpState>, now: Instant) {
        let Some(state) = state else { return };
        self.state_at = now;
        let before = self.state.replace(state).unwrap_or_default();
        let Network { round_trip, resent, out_of_order, .. } = &mut self.counts;
        *round_trip = state.round_trip;
        *resent = resent.saturating_add(state.resent.wrapping_sub(before.resent));
        if state.out_of_order != before.out_of_order {
            let more = state.out_of_order.wrapping_sub(before.out_of_order);
            (*out_of_order, self.gap_seen_at) = (out_of_order.saturating_add(more), Some(now));
        }
    }

    /// Starts counting from TCP's `state` once the connection is ready, so that its setup counts
    /// for no request.
    pub fn handle_established(&mut self, state: Option<TcpState>) {
        *self = Self { state, ..Self::default() };
    }

    #[inline]
    pub fn state(&self) -> Option<&TcpState> {
        self.state.as_ref()
    }

    /// Whether bytes that arrived `at` this instant may have waited for an earlier, missing
    /// segment. [`Self::handle_state`] must have been called just before. If TCP's state is not
    /// available, the only sign is that the socket was seen empty after the bytes arrived.
    pub fn may_have_waited(&self, at: Instant, empty_at: Instant) -> bool {
        match self.state {
            Some(_) => self.gap_seen_at.is_some_and(|seen_at| at <= seen_at),
            None => at + MAX_DELIVERY_DELAY < empty_at,
        }
    }

    /// Notes a read of bytes that had long been waiting in the socket.
    pub fn handle_late_read(&mut self, now: Instant, segments: usize) {
        self.late_read = Some((now, segments.max(1).try_into().unwrap_or(u32::MAX)));
    }

    /// Counts a read whose first bytes arrived `at` this instant, and checks whether it is an echo.
    #[inline]
    pub fn handle_arrival(&mut self, at: Instant) {
        self.counts.reads = self.counts.reads.saturating_add(1);
        let Some((read_at, segments)) = self.late_read.take() else { return };
        let round_trip = self.state.and_then(|state| state.round_trip).unwrap_or_default();
        let (opens_at, width) = (read_at + round_trip, ECHO_SPREAD + ECHO_SPREAD + round_trip / 8);
        match (at + ECHO_SPREAD).0.0.checked_sub(opens_at.0.0).map(|after| after / width.0) {
            Some(0) => {
                let Network { echoes, echoed_segments, .. } = &mut self.counts;
                *echoes = echoes.saturating_add(1);
                *echoed_segments = echoed_segments.saturating_add(segments);
            }
            Some(1) => self.counts.chance_echoes = self.counts.chance_echoes.saturating_add(1),
            _ => {}
        }
    }

    /// Notes that a request was sent. The next bytes answer it, and so are not an echo.
    pub fn handle_request(&mut self) {
        self.late_read = None;
    }

    /// Ends a request, and returns its counts.
    pub fn conclude(&mut self) -> Network {
        std::mem::take(&mut self.counts)
    }
}
