//! Output tokens by when they arrived.

use std::ops::Range;

use crate::record::Burst;
use crate::units::{Instant, Nanos, Tokens};

const SECOND: Nanos = Nanos::from_secs(1);
/// A slice begins about a millisecond wide, and doubles whenever the run outgrows this many.
const MAX_SLICES: usize = 8192;
const FIRST_SLICE_BITS: u32 = 20;

#[derive(Debug)]
pub struct Timeline {
    origin: Instant,
    /// Seconds count from here.
    first_due: Instant,
    seconds: Vec<Tokens>,
    slices: Vec<Tokens>,
    slice_bits: u32,
}

impl Timeline {
    pub fn new(origin: Instant, first_due: Nanos) -> Self {
        let (seconds, slices) = Default::default();
        Self {
            origin,
            first_due: origin + first_due,
            seconds,
            slices,
            slice_bits: FIRST_SLICE_BITS,
        }
    }

    pub fn add(&mut self, bursts: &[Burst], events: u64, output: Tokens) {
        let Some(last) = bursts.last() else { return };
        while (last.stamp.at - self.origin).0 >> self.slice_bits >= MAX_SLICES as u64 {
            self.slices = self.slices.chunks(2).map(|pair| pair.iter().copied().sum()).collect();
            self.slice_bits += 1;
        }
        let Self { origin, first_due, slice_bits, .. } = *self;
        spread(bursts, events, output, &mut self.seconds, |at| (at - first_due).0 / SECOND.0);
        spread(bursts, events, output, &mut self.slices, |at| (at - origin).0 >> slice_bits);
    }

    pub fn peak(&self) -> Option<Tokens> {
        self.seconds.iter().copied().max()
    }

    pub fn slice(&self) -> Nanos {
        Nanos(1 << self.slice_bits)
    }

    /// The tokens that arrived in `span`, whose ends lie between slices.
    pub fn tokens_in(&self, span: &Range<Nanos>) -> Tokens {
        let slice = |at: Nanos| (at.0 >> self.slice_bits) as usize;
        self.slices.iter().take(slice(span.end)).skip(slice(span.start)).copied().sum()
    }
}

/// Spreads a reply's tokens over its events: by its running usage if it has one, else evenly.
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
        events_so_far += group.iter().map(|burst| u64::from(burst.events)).sum::<u64>();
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
