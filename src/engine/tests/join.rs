//! Tests the reassembler against a model that keeps the arrival time of every byte.

use proptest::collection::vec;
use proptest::prelude::*;

use super::bench::ms;
use crate::engine::stamps::{Reassembler, SocketEvidence};
use crate::record::{Instant, Nanos, Stamp};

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

fn take(reassembler: &mut Reassembler, len: usize, evidence: SocketEvidence) -> Vec<Option<Stamp>> {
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
                for stamp in
                    take(&mut reassembler, len.min(whole - read.len()), SocketEvidence::default())
                {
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

    /// Each byte is sent only once here, because a first copy that the ring missed cannot be told
    /// from one that was lost.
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
        reassembler
            .take(1 << 29, SocketEvidence::default(), |end, stamp| pieces.push((end, stamp.at)));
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
        [8, 901].into_iter().for_each(|sequence| reassembler.handle_segment(sequence, 1, at(5)));
        assert_eq!(
            take(&mut reassembler, 1, SocketEvidence::default())[0].is_some(),
            is_known,
            "{openings:?}"
        );
    }
}
