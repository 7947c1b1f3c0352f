//! The lengths of generated prompts, which `random`, `random-mm` and `random-rerank` share.

use std::ops::RangeInclusive;

use super::DatasetFlags;
use super::setup::{FlagError, Flavor, Setup, take_value};
use crate::record::values::RangeRatio;
use crate::record::{Lengths, Tokens};
use crate::workload::ranges::Spread;
use crate::workload::synthetic::{LengthDistribution, LengthPair, SequenceDistribution};

/// The default of `--random-output-len`, and the one that SGLang has.
pub const DEFAULT_OUTPUT: Tokens = Tokens(128);
const SGLANG_OUTPUT: Tokens = Tokens(1024);

/// How the input and output length of each generated prompt are drawn.
#[derive(Clone, Debug)]
pub struct RandomLengths {
    /// The lengths that were asked for. The input length leaves out the prefix.
    pub length: Lengths,
    /// Whether the input length includes the special tokens that the tokenizer adds.
    pub counts_specials: bool,
    /// The tokens that every prompt starts with.
    pub prefix: Tokens,
    pub range_ratio: RangeRatio,
    pub spread: Spread,
    /// If present, it replaces `length` and `range_ratio`.
    pub distribution: Option<SequenceDistribution>,
}

impl RandomLengths {
    /// Takes the lengths and `--random-range-ratio`.
    pub fn uniform(setup: &mut Setup) -> Result<Self, FlagError> {
        let lengths = Self::fixed(setup)?;
        // In SGLang the ratio is 0 by default, as in vLLM, but there 0 means any length up to the given one.
        let ratio = if setup.flavor == Some(Flavor::Inferencex) { 1.0 } else { 0.0 };
        let range_ratio = setup.flags.random.random_range_ratio.take();
        let range_ratio = range_ratio.unwrap_or(RangeRatio { input: ratio, output: ratio });
        if lengths.spread == Spread::Around && range_ratio.input == 1.0 {
            return Err(FlagError::new(
                "--random-range-ratio must be below 1, and 0 means fixed lengths. For a command \
                 in which 1 means that, add --flavor sglang or --flavor inferencex",
            ));
        }
        Ok(Self { range_ratio, ..lengths })
    }

    /// Takes `--sequence-distribution` or the standard deviations if they were given, and otherwise
    /// the flags of [`Self::uniform`]. The flags that a distribution replaces count as unused.
    pub fn new(setup: &mut Setup) -> Result<Self, FlagError> {
        let flags = &mut setup.flags.random;
        if let distribution @ Some(_) = flags.sequence_distribution.take() {
            return Ok(Self { distribution, ..Self::around(Lengths::default(), setup) });
        }
        let deviations = [flags.isl_stddev.take(), flags.osl_stddev.take()];
        if deviations == [None; 2] {
            return Self::uniform(setup);
        }
        let (lengths, [input, output]) =
            (Self::fixed(setup)?, deviations.map(Option::unwrap_or_default));
        let pair = LengthPair {
            input: LengthDistribution::normal(lengths.length.input, input),
            output: LengthDistribution::normal(lengths.length.output, output),
            weight: 1.0,
        };
        Ok(Self { distribution: Some(SequenceDistribution(vec![pair])), ..lengths })
    }

    /// Takes the lengths, and lets them not vary.
    fn fixed(setup: &mut Setup) -> Result<Self, FlagError> {
        let default_output =
            if setup.flavor == Some(Flavor::Sglang) { SGLANG_OUTPUT } else { DEFAULT_OUTPUT };
        let DatasetFlags { common, random, .. } = &mut setup.flags;
        let input = common.take_input_len_or(&mut random.random_input_len).unwrap_or_default();
        let output =
            common.take_output_len_or(&mut random.random_output_len).unwrap_or(default_output);
        let lengths = Self::around(Lengths { input, output }, setup);
        if input + lengths.prefix == Tokens::ZERO {
            return Err(FlagError::empty_prompt("--random-input-len or --random-prefix-len"));
        }
        Ok(lengths)
    }

    /// Takes the prefix, and sets the ratio that leaves `length` as it is in the run's flavor.
    fn around(length: Lengths, setup: &mut Setup) -> Self {
        let (spread, ratio) =
            if setup.flavor.is_some() { (Spread::UpTo, 1.0) } else { (Spread::Around, 0.0) };
        Self {
            length,
            counts_specials: setup.flavor != Some(Flavor::Inferencex),
            prefix: take_value(&mut setup.flags.random.random_prefix_len),
            range_ratio: RangeRatio { input: ratio, output: ratio },
            spread,
            distribution: None,
        }
    }

    /// Returns the range of a prompt's generated words: the input length, less the chat template's
    /// tokens and any special tokens that count.
    pub fn own_inputs(&self, specials: Tokens, template: Tokens) -> RangeInclusive<u64> {
        let (length, least) = (self.length.input - template, u64::from(self.prefix.0 == 0));
        let range = |length| self.spread.range(length, self.range_ratio.input, least);
        let counted = if self.counts_specials { specials } else { Tokens::ZERO };
        match self.spread {
            Spread::Around => range(length - counted),
            Spread::UpTo => {
                let (low, high) = range(length).into_inner();
                let own = |whole: u64| whole.saturating_sub(counted.0).max(least);
                own(low)..=own(high)
            }
        }
    }
}
