//! Weighted pairs of an input and an output length, each fixed or drawn around its mean.

use super::Tokens;

/// At least one pair has weight.
#[derive(Clone, Debug, PartialEq)]
pub struct SequenceDistribution(pub Vec<LengthPair>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LengthPair {
    pub input: LengthLaw,
    pub output: LengthLaw,
    pub weight: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LengthLaw {
    pub mean: Tokens,
    /// The standard deviation of the length itself, in tokens, also when it is log-normal.
    pub deviation: f64,
    pub is_log_normal: bool,
}

impl LengthLaw {
    pub fn normal(mean: Tokens, deviation: f64) -> Self {
        Self { mean, deviation, is_log_normal: false }
    }
}
