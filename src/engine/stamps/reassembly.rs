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
    /// The end of the last span so far. Looking that up in `spans` would miss the CPU's cache.
    captured_until: u64,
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
        if start < self.captured_until {
            self.insert_out_of_order(span);
        } else {
            self.spans.push_back(span);
        }
        self.captured_until = self.captured_until.max(end);
    }

    /// Whether any captured bytes are still unread.
    pub fn has_unread(&self) -> bool {
        !self.spans.is_empty()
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

#[cfg(test)]
mod tests {
    //! Tests the reassembler against a model that keeps the arrival time of every byte.

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::engine::tests::ms;

    const STREAM: usize = 60;

    #[derive(Clone, Copy, Debug)]
    enum Act {
        Segment {
            /// The segment's start, relative to the first byte that has not arrived.
            offset: isize,
            len: usize,
            is_shown: bool,
        },
        Read(usize),
    }

    fn acts(shown: f64) -> impl Strategy<Value = Vec<Act>> {
        let offset = prop_oneof![3 => Just(0), 2 => -8..12isize];
        let segment = (offset, 1..9usize, proptest::bool::weighted(shown))
            .prop_map(|(offset, len, is_shown)| Act::Segment { offset, len, is_shown });
        vec(prop_oneof![3 => segment, 1 => (1..30usize).prop_map(Act::Read)], 0..60)
    }

    fn openings() -> impl Strategy<Value = u32> {
        prop_oneof![any::<u32>(), u32::MAX - STREAM as u32..=u32::MAX, Just(i32::MAX as u32 - 9)]
    }

    fn at(millis: u64) -> Instant {
        Instant(ms(millis))
    }

    fn take(
        reassembler: &mut Reassembler,
        len: usize,
        evidence: SocketEvidence,
    ) -> Vec<Option<Stamp>> {
        let mut stamps = Vec::new();
        reassembler.take(len, evidence, |end, stamp| {
            assert!((stamps.len() + 1..=len).contains(&end));
            stamps.resize(end, Some(stamp));
        });
        stamps.resize(len, None);
        stamps
    }

    /// Returns, for each byte that is read, its true time and the reassembler's stamp. Also returns
    /// whether any byte arrived twice before it was read.
    fn play(opening: u32, acts: &[Act]) -> (Vec<(Instant, Option<Stamp>)>, bool) {
        let mut has_duplicates = false;
        let (mut reassembler, mut came, mut read) =
            (Reassembler::default(), [None; STREAM], Vec::new());
        reassembler.handle_syn_ack(opening);
        for (act, now) in acts.iter().zip((10..).step_by(10).map(at)) {
            let whole = came.iter().take_while(|at| at.is_some()).count();
            match *act {
                Act::Segment { offset, len, is_shown } => {
                    let start = whole.saturating_add_signed(offset).min(STREAM);
                    let bytes = &mut came[start..STREAM.min(start + len)];
                    has_duplicates |=
                        bytes.iter().skip(read.len().saturating_sub(start)).any(Option::is_some);
                    bytes.iter_mut().for_each(|at| *at = at.or(Some(now)));
                    if is_shown {
                        let sequence = opening.wrapping_add(1 + start as u32);
                        reassembler.handle_segment(sequence, bytes.len() as u32, now);
                    }
                }
                Act::Read(len) => {
                    for stamp in take(
                        &mut reassembler,
                        len.min(whole - read.len()),
                        SocketEvidence::default(),
                    ) {
                        read.push((
                            came[..=read.len()].iter().flatten().copied().max().unwrap(),
                            stamp,
                        ));
                    }
                }
            }
        }
        (read, has_duplicates)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn each_byte_has_the_time_when_it_and_all_before_it_had_come(opening in openings(), acts in acts(1.0)) {
            let (read, has_duplicates) = play(opening, &acts);
            for (came, stamp) in read {
                let Stamp { at, slack } = stamp.unwrap();
                prop_assert!(came <= at && at - came == slack);
                prop_assert!(has_duplicates || slack == Nanos::ZERO);
            }
        }

        /// Each byte is sent only once here, because a first copy that the ring missed cannot be
        /// told from one that was lost.
        #[test]
        fn a_byte_whose_segment_was_missed_gets_no_time_and_no_other_a_wrong_one(
            opening in openings(),
            mut acts in acts(0.8),
        ) {
            for act in &mut acts {
                if let Act::Segment { offset, .. } = act {
                    *offset = 0;
                }
            }
            for (came, stamp) in play(opening, &acts).0 {
                let is_shown = matches!(acts[came.0.0 as usize / 10_000_000 - 1], Act::Segment { is_shown: true, .. });
                prop_assert!(stamp.is_none_or(|stamp| stamp.at == came && is_shown));
            }
        }
    }

    fn opened(segments: &[(u32, u32, u64)]) -> Reassembler {
        let mut reassembler = Reassembler::default();
        reassembler.handle_syn_ack(u32::MAX);
        segments
            .iter()
            .for_each(|&(start, len, millis)| reassembler.handle_segment(start, len, at(millis)));
        reassembler
    }

    #[test]
    fn a_copy_that_this_machine_dropped_gives_way_to_the_one_that_the_socket_took() {
        let span = |earliest, latest| Some(Stamp { at: at(latest), slack: ms(latest - earliest) });
        let evidence = |empty, stamp, saw_out_of_order| SocketEvidence {
            empty_at: at(empty),
            stamp: Some(at(stamp)),
            saw_out_of_order,
            received: Some(1),
        };
        for (evidence, expected) in [
            (evidence(0, 10, false), span(10, 10)),
            (evidence(200, 210, false), span(210, 210)),
            // A stalled client cannot always tell which copy counted.
            (evidence(0, 210, false), span(10, 210)),
            (evidence(0, 300, true), span(10, 210)),
            (evidence(0, 300, false), span(10, 210)),
            (evidence(250, 300, false), None),
            // TCP has received both copies.
            (SocketEvidence { received: Some(2), ..evidence(0, 300, false) }, span(10, 10)),
            (SocketEvidence { received: None, ..evidence(0, 300, false) }, span(10, 210)),
        ] {
            let mut reassembler = opened(&[(0, 1, 10), (0, 1, 210)]);
            assert_eq!(take(&mut reassembler, 1, evidence), [expected], "{evidence:?}");
        }
    }

    #[test]
    fn a_stream_longer_than_the_sequence_space_keeps_its_times() {
        let mut reassembler = opened(&[]);
        for nth in 0..20_u32 {
            reassembler.handle_segment(nth.wrapping_mul(1 << 29), 1 << 29, at(nth.into()));
            let mut pieces = Vec::new();
            reassembler.take(1 << 29, SocketEvidence::default(), |end, stamp| {
                pieces.push((end, stamp.at))
            });
            assert_eq!(pieces, [(1 << 29, at(nth.into()))]);
        }
    }

    #[test]
    fn without_one_clear_opening_no_byte_gets_a_time() {
        for (openings, is_known) in
            [(&[][..], false), (&[7], true), (&[7, 7], true), (&[900, 7], false)]
        {
            let mut reassembler = Reassembler::default();
            openings.iter().for_each(|&sequence| reassembler.handle_syn_ack(sequence));
            [8, 901]
                .into_iter()
                .for_each(|sequence| reassembler.handle_segment(sequence, 1, at(5)));
            assert_eq!(
                take(&mut reassembler, 1, SocketEvidence::default())[0].is_some(),
                is_known,
                "{openings:?}"
            );
        }
    }
}
