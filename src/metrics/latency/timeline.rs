//! Counts output tokens by their time of arrival, for the peak throughput and the steady state.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::record::{Burst, Instant, Nanos, Tokens, event_count, sequences};

const SECOND: Nanos = Nanos::from_secs(1);
/// A slice begins about a millisecond wide, and doubles in width whenever the run outgrows this
/// many.
const MAX_SLICES: usize = 8192;
const FIRST_SLICE_BITS: u32 = 20;
/// If a burst's slack reaches less than this into the previous second, it moves too few tokens to
/// matter.
const NOTABLY_LATE: Nanos = Nanos::from_millis(10);

/// The output tokens of a run by second, and by *slice*: a finer bin whose width is a power of two
/// in nanoseconds.
#[derive(Debug, Default)]
pub struct Timeline {
    origin: Instant,
    /// The instant from which seconds count. Slices count from `origin`.
    first_due: Instant,
    seconds: Vec<Tokens>,
    /// For each second, how many of its tokens may really have arrived in an earlier one.
    late: BTreeMap<usize, Tokens>,
    slices: Vec<Tokens>,
    slice_bits: u32,
}

impl Timeline {
    pub fn new(origin: Instant, first_due: Nanos) -> Self {
        Self {
            origin,
            first_due: origin + first_due,
            slice_bits: FIRST_SLICE_BITS,
            ..Self::default()
        }
    }

    /// Adds a reply of `events` token events. Its `output` is divided among its sequences in
    /// proportion to their events.
    pub fn add(&mut self, bursts: &[Burst], events: u64, output: Tokens) {
        let (mut events_left, mut left) = (events, output);
        for sequence in sequences(bursts) {
            let own = event_count(sequence);
            let share = Tokens(left.0.saturating_mul(own) / events_left.max(1));
            self.add_sequence(sequence, own, share);
            (events_left, left) = (events_left.saturating_sub(own), left - share);
        }
    }

    fn add_sequence(&mut self, bursts: &[Burst], events: u64, output: Tokens) {
        let Some(last) = bursts.last() else { return };
        while (last.stamp.at - self.origin).0 >> self.slice_bits >= MAX_SLICES as u64 {
            self.slices = self.slices.chunks(2).map(|pair| pair.iter().copied().sum()).collect();
            self.slice_bits += 1;
        }
        let Self { origin, first_due, slice_bits, .. } = *self;
        spread(bursts, events, output, &mut self.seconds, |at| (at - first_due).0 / SECOND.0);
        spread(bursts, events, output, &mut self.slices, |at| (at - origin).0 >> slice_bits);
        for burst in bursts.iter().filter(|burst| burst.stamp.slack > NOTABLY_LATE) {
            let at = burst.stamp.at - first_due;
            if at >= SECOND && Nanos(at.0 % SECOND.0) + NOTABLY_LATE < burst.stamp.slack {
                let tokens =
                    output.0.saturating_mul(burst.uncertain_events().into()) / events.max(1);
                *self.late.entry((at.0 / SECOND.0) as usize).or_default() += Tokens(tokens);
            }
        }
    }

    pub fn by_second(&self) -> &[Tokens] {
        &self.seconds
    }

    /// The most tokens that arrived in one second.
    pub fn peak(&self) -> Option<Tokens> {
        self.seconds.iter().copied().max()
    }

    /// A lower bound on the true peak, which leaves out the tokens that may belong to an earlier
    /// second.
    pub fn least_peak(&self) -> Option<Tokens> {
        let late = |second| self.late.get(&second).copied().unwrap_or_default();
        self.seconds.iter().enumerate().map(|(second, tokens)| *tokens - late(second)).max()
    }

    /// The present width of a slice.
    pub fn slice(&self) -> Nanos {
        Nanos(1 << self.slice_bits)
    }

    /// The tokens that arrived in `span`, whose ends must lie on the borders of slices.
    pub fn tokens_in(&self, span: &Range<Nanos>) -> Tokens {
        let slice = |at: Nanos| (at.0 >> self.slice_bits) as usize;
        self.slices.iter().take(slice(span.end)).skip(slice(span.start)).copied().sum()
    }

    /// The most tokens that arrived in any stretch of `length`, which is a whole number of slices.
    pub fn most_tokens_in(&self, length: Nanos) -> Tokens {
        let (width, mut sum) = ((length.0 >> self.slice_bits) as usize, Tokens::ZERO);
        let up_to = |(nth, tokens): (usize, &Tokens)| {
            sum = sum + *tokens - nth.checked_sub(width).map_or(Tokens::ZERO, |it| self.slices[it]);
            sum
        };
        self.slices.iter().enumerate().map(up_to).max().unwrap_or_default()
    }
}

/// Adds a sequence's tokens to `bins`. They are spread over its events by the running usage if
/// there is one, or else evenly.
#[inline]
fn spread(
    bursts: &[Burst],
    events: u64,
    output: Tokens,
    bins: &mut Vec<Tokens>,
    bin_of: impl Fn(Instant) -> u64,
) {
    let is_running = bursts.iter().all(|burst| burst.tokens_so_far > Tokens::ZERO);
    let (mut events_so_far, mut placed) = (0, Tokens::ZERO);
    for group in bursts.chunk_by(|a, b| bin_of(a.stamp.at) == bin_of(b.stamp.at)) {
        let Some(last) = group.last() else { continue };
        events_so_far += event_count(group);
        let so_far = match is_running && events_so_far < events {
            true => last.tokens_so_far.min(output),
            false if output.0 == events => Tokens(events_so_far),
            false => Tokens(output.0.saturating_mul(events_so_far) / events.max(1)),
        };
        let bin = bin_of(last.stamp.at) as usize;
        if bins.len() <= bin {
            bins.resize(bin + 1, Tokens::ZERO);
        }
        bins[bin] += so_far - placed;
        placed = placed.max(so_far);
    }
}
