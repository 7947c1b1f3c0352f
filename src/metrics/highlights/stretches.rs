//! Cuts a run of unknown length into a bounded number of equal stretches of time.

use crate::record::Nanos;

/// A stretch begins about a millisecond long, and doubles whenever the run outgrows this many.
const MAX_STRETCHES: usize = 256;
const FIRST_BITS: u32 = 20;

/// What is kept of one stretch.
pub trait Stretch: Default {
    /// Takes in the following stretch.
    fn absorb(&mut self, next: Self);
}

#[derive(Clone, Debug)]
pub struct Stretches<T> {
    all: Vec<T>,
    /// A stretch lasts two to this power in nanoseconds.
    bits: u32,
}

impl<T> Default for Stretches<T> {
    fn default() -> Self {
        Self { all: Vec::new(), bits: FIRST_BITS }
    }
}

impl<T: Stretch> Stretches<T> {
    /// The stretch that holds `at`, which counts from the start of the run.
    #[inline]
    pub fn at(&mut self, at: Nanos) -> &mut T {
        if at.0 >> self.bits >= self.all.len() as u64 {
            self.extend_to(at);
        }
        &mut self.all[(at.0 >> self.bits) as usize]
    }

    fn extend_to(&mut self, at: Nanos) {
        while at.0 >> self.bits >= MAX_STRETCHES as u64 {
            let mut old = std::mem::take(&mut self.all).into_iter();
            while let Some(mut first) = old.next() {
                first.absorb(old.next().unwrap_or_default());
                self.all.push(first);
            }
            self.bits += 1;
        }
        self.all.resize_with((at.0 >> self.bits) as usize + 1, T::default);
    }

    pub fn length(&self) -> Nanos {
        Nanos(1 << self.bits)
    }

    /// Each stretch with its middle.
    pub fn iter(&self) -> impl Iterator<Item = (Nanos, &T)> {
        let middle = |nth: u64| Nanos(nth << self.bits) + self.length() / 2;
        (0..).zip(&self.all).map(move |(nth, stretch)| (middle(nth), stretch))
    }
}
