//! Matches the captured segments of one connection to the bytes that are read from its socket, and
//! so gives each byte its arrival time. No I/O and no clock.
//!
//! A byte's time is the moment at which it and all bytes before it had arrived. Segments may be
//! captured out of order, twice or not at all, and only those of unread bytes are kept. The packet
//! ring sees a segment before TCP does, so TCP may still have dropped a copy that was captured.

use std::collections::VecDeque;

use crate::record::{Instant, Nanos, Stamp};

/// The longest time from a segment's stamp until its bytes can be read from the socket.
pub const MAX_DELIVERY_DELAY: Nanos = Nanos::from_millis(1);
/// The most spans that are kept. Further segments are treated as missed.
const MAX_SPANS: usize = 1 << 16;

/// The sequence number of the stream's first byte.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum FirstSequence {
    #[default]
    Unseen,
    Is(u32),
    /// Two SYN-ACKs gave different numbers, as when an earlier connect from this port was abandoned
    /// a moment before.
    Ambiguous,
}

/// A range of the stream's bytes that arrived together.
#[derive(Clone, Copy, Debug)]
struct Span {
    start: u64,
    end: u64,
    /// When the first copy of these bytes arrived, and when the last copy did.
    first: Instant,
    last: Instant,
}

/// What the socket knows about the bytes of one read. It helps to decide which copy of a duplicated
/// segment TCP used.
#[derive(Clone, Copy, Debug, Default)]
pub struct SocketEvidence {
    /// None of the bytes could be read yet at this instant.
    pub empty_at: Instant,
    /// The socket's stamp, which is that of the copy from which TCP took the last byte.
    pub stamp: Option<Instant>,
    /// TCP has had to wait for a missing segment.
    pub saw_out_of_order: bool,
    /// How many segments with data have reached TCP on this connection.
    pub received: Option<u32>,
}

#[derive(Debug, Default)]
pub struct Reassembler {
    first: FirstSequence,
    /// How many bytes of the stream have been read.
    taken: u64,
    /// The unread bytes that were captured, in the stream's order and without overlaps.
    spans: VecDeque<Span>,
    has_duplicates: bool,
    /// How many segments with data the ring has captured.
    captured: u32,
    /// By how much `captured` exceeded TCP's own count when TCP was last asked.
    surplus: u32,
    /// The surplus has changed since the last time that all captured bytes had been read, so TCP
    /// may have dropped a captured copy.
    may_have_dropped: bool,
    /// The earliest and the latest instant at which the last byte read can have become readable.
    ready: (Instant, Instant),
}

impl Reassembler {
    /// Notes the sequence number of the server's SYN-ACK. The stream's first byte has the next
    /// number.
    pub fn handle_syn_ack(&mut self, sequence: u32) {
        let named = FirstSequence::Is(sequence.wrapping_add(1));
        if self.first == FirstSequence::Unseen {
            self.first = named;
        } else if self.first != named && self.taken == 0 {
            *self = Self { first: FirstSequence::Ambiguous, ..Self::default() };
        }
    }

    /// Notes a captured segment. Any bytes in it that have already been read are ignored.
    #[inline]
    pub fn handle_segment(&mut self, sequence: u32, len: u32, at: Instant) {
        let FirstSequence::Is(first) = self.first else { return };
        self.captured = self.captured.wrapping_add((len > 0).into());
        let ahead = sequence.wrapping_sub(first).wrapping_sub(self.taken as u32).cast_signed();
        let place = |ahead: i64| self.taken + ahead.max(0).cast_unsigned();
        let (start, end) = (place(ahead.into()), place(i64::from(ahead) + i64::from(len)));
        if start == end || self.spans.len() >= MAX_SPANS {
            return;
        }
        let span = Span { start, end, first: at, last: at };
        match self.spans.back() {
            Some(last) if start < last.end => self.insert_out_of_order(span),
            _ => self.spans.push_back(span),
        }
    }

    /// Whether some unread bytes have arrived twice. Only then does [`Self::take`] need fresh
    /// counts from TCP.
    #[inline]
    pub fn has_duplicates(&self) -> bool {
        self.has_duplicates
    }

    /// Consumes the next `len` bytes. For each run of bytes that arrived together, `piece` is
    /// called with the run's end offset and its stamp. The calls stop at the first byte whose time
    /// is unknown.
    #[inline]
    pub fn take(
        &mut self,
        len: usize,
        evidence: SocketEvidence,
        mut piece: impl FnMut(usize, Stamp),
    ) {
        let (start, end) = (self.taken, self.taken + len as u64);
        if self.has_duplicates {
            let surplus = evidence.received.map(|received| self.captured.wrapping_sub(received));
            self.may_have_dropped |= surplus != Some(self.surplus);
            self.surplus = surplus.unwrap_or(self.surplus);
        }
        let mut known = start;
        while let Some(&span) = self.spans.front().filter(|span| span.start < end) {
            if let Some(stamp) = (span.start == known).then(|| self.stamp(span, evidence)).flatten()
            {
                known = span.end.min(end);
                piece((known - start) as usize, stamp);
            }
            match self.spans.front_mut() {
                Some(rest) if rest.end > end => rest.start = end,
                _ => drop(self.spans.pop_front()),
            }
        }
        self.taken = end;
        self.has_duplicates &= !self.spans.is_empty();
        self.may_have_dropped &= self.has_duplicates;
    }

    /// Returns the stamp of a span. If the span arrived twice and the evidence does not show which
    /// copy TCP used, the error bound covers both. Returns `None` if the socket was still empty
    /// after every captured copy, since TCP must then have used a copy that the ring missed.
    #[inline]
    fn stamp(&mut self, Span { first, last, .. }: Span, evidence: SocketEvidence) -> Option<Stamp> {
        let was_too_early = |at: Instant| at + MAX_DELIVERY_DELAY < evidence.empty_at;
        let took_first = evidence.stamp == Some(first) || !self.may_have_dropped;
        let (earliest, latest) = match was_too_early(first) {
            true if evidence.stamp == Some(last) => (last, last),
            false if took_first && !evidence.saw_out_of_order => (first, first),
            _ => (first, last),
        };
        let latest = latest.max(self.ready.1);
        if was_too_early(latest) {
            return None;
        }
        let earliest = earliest.max(self.ready.0).max(evidence.empty_at).min(latest);
        self.ready = (earliest, latest);
        Some(Stamp { at: latest, slack: latest - earliest })
    }

    /// Inserts bytes that fill a gap, or that have arrived before, or some of each.
    fn insert_out_of_order(&mut self, mut new: Span) {
        let mut nth = self.spans.partition_point(|span| span.end <= new.start);
        while new.start < new.end {
            match self.spans.get(nth).copied() {
                Some(old) if old.start < new.start => self.split(nth, new.start),
                Some(old) if old.start == new.start => {
                    if new.end < old.end {
                        self.split(nth, new.end);
                    }
                    let both = &mut self.spans[nth];
                    (both.first, both.last) = (old.first.min(new.first), old.last.max(new.last));
                    self.has_duplicates |= both.first < both.last;
                    new.start = both.end;
                }
                later => {
                    let end = later.map_or(new.end, |later| later.start.min(new.end));
                    self.spans.insert(nth, Span { end, ..new });
                    new.start = end;
                }
            }
            nth += 1;
        }
    }

    fn split(&mut self, nth: usize, place: u64) {
        let whole = self.spans[nth];
        self.spans[nth].end = place;
        self.spans.insert(nth + 1, Span { start: place, ..whole });
    }
}
