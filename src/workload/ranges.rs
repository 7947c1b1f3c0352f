//! The ranges that lengths are drawn from, and the note that states them. Benchmark tools disagree
//! on what a range ratio means, so every run prints the range that it used.

use std::ops::RangeInclusive;

use super::Sample;
use super::note::WorkloadNote;
use super::synthetic::SequenceDistribution;
use crate::protocol::Input;
use crate::record::{Lengths, Tokens};

/// How a range ratio R turns a length L into a range of lengths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Spread {
    /// From (1 − R) × L to (1 + R) × L, as in today's vLLM.
    #[default]
    Around,
    /// From R × L to L, as in SGLang, InferenceX and older vLLM.
    UpTo,
}

impl Spread {
    /// The lengths that `ratio` allows for `length`. Neither end is below `least`.
    pub fn range(self, length: Tokens, ratio: f64, least: u64) -> RangeInclusive<u64> {
        let (low, high) = match self {
            Self::Around => (1.0 - ratio, 1.0 + ratio),
            Self::UpTo => (ratio, 1.0),
        };
        let (low, high) = ((length.as_f64() * low).floor(), (length.as_f64() * high).ceil());
        (low as u64).max(least)..=(high as u64).max(least)
    }
}

/// The shortest and the longest that a request, or a conversation's turn, can be.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ranges {
    pub least: Lengths,
    pub most: Lengths,
}

impl Ranges {
    pub fn fixed(lengths: Lengths) -> Self {
        Self { least: lengths, most: lengths }
    }

    pub fn new(inputs: &RangeInclusive<u64>, outputs: &RangeInclusive<u64>) -> Self {
        let lengths =
            |input: &u64, output: &u64| Lengths { input: Tokens(*input), output: Tokens(*output) };
        Self {
            least: lengths(inputs.start(), outputs.start()),
            most: lengths(inputs.end(), outputs.end()),
        }
    }

    /// The smallest ranges that cover all the given ones.
    pub fn spanning(all: impl IntoIterator<Item = Self>) -> Self {
        let pick = |a: Lengths, b: Lengths, one: fn(Tokens, Tokens) -> Tokens| Lengths {
            input: one(a.input, b.input),
            output: one(a.output, b.output),
        };
        let join = |a: Self, b: Self| Self {
            least: pick(a.least, b.least, Ord::min),
            most: pick(a.most, b.most, Ord::max),
        };
        all.into_iter().reduce(join).unwrap_or_default()
    }

    /// Applies `change` to both input lengths. It must not make the shorter one the longer.
    pub fn map_inputs(self, change: impl Fn(Tokens) -> Tokens) -> Self {
        let [least, most] =
            [self.least, self.most].map(|end| Lengths { input: change(end.input), ..end });
        Self { least, most }
    }

    pub fn note(
        self,
        input: Input,
        has_turns: bool,
        drawn_from: Option<SequenceDistribution>,
    ) -> WorkloadNote {
        let generates = matches!(input, Input::Text | Input::Messages | Input::Audio);
        WorkloadNote::Lengths {
            input: self.least.input..=self.most.input,
            output: generates.then_some(self.least.output..=self.most.output),
            has_turns,
            drawn_from,
        }
    }
}

impl From<&Lengths> for Ranges {
    fn from(lengths: &Lengths) -> Self {
        Self::fixed(*lengths)
    }
}

impl From<&Sample> for Ranges {
    fn from(sample: &Sample) -> Self {
        let later = sample.later_turns.iter().map(|turn| turn.lengths);
        Self::spanning(later.chain([sample.lengths]).map(Self::fixed))
    }
}
