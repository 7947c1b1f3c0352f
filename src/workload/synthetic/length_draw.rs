//! Draws lengths from a [`SequenceDistribution`].

use rand::RngExt;
use rand::distr::weighted::WeightedIndex;
use rand_distr::StandardNormal;

use super::sequence_distribution::{LengthDistribution, LengthPair, SequenceDistribution};
use crate::record::{Lengths, Tokens};
use crate::workload::{Ranges, Rng};

/// A draw is clamped to this many standard deviations from the mean, so that a run knows its
/// longest request in advance.
const MAX_DEVIATIONS: f64 = 3.0;

pub struct LengthDraw {
    pairs: Vec<LengthPair>,
    weights: WeightedIndex<f64>,
}

impl LengthDraw {
    /// Prepares to draw from a distribution. Returns `None` if no pair has any weight.
    pub fn new(SequenceDistribution(pairs): &SequenceDistribution) -> Option<Self> {
        let weights = WeightedIndex::new(pairs.iter().map(|pair| pair.weight)).ok()?;
        Some(Self { pairs: pairs.clone(), weights })
    }

    pub fn ranges(&self) -> Ranges {
        let ends = |pair| {
            [-MAX_DEVIATIONS, MAX_DEVIATIONS]
                .map(|score| Ranges::fixed(lengths_at(pair, [score; 2])))
        };
        Ranges::spanning(self.pairs.iter().flat_map(ends))
    }

    pub fn next(&self, rng: &mut Rng) -> Lengths {
        let pair = &self.pairs[rng.sample(&self.weights)];
        let scores: [f64; 2] = std::array::from_fn(|_| rng.sample(StandardNormal));
        lengths_at(pair, scores.map(|score| score.clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS)))
    }
}

fn lengths_at(pair: &LengthPair, [input, output]: [f64; 2]) -> Lengths {
    Lengths { input: length_at(pair.input, input), output: length_at(pair.output, output) }
}

/// The length at a z-score of `score`. For a log-normal length, the score applies to its logarithm.
fn length_at(law: LengthDistribution, score: f64) -> Tokens {
    let mean = law.mean.as_f64();
    let length = if law.is_log_normal {
        let variance = (law.deviation / mean).powi(2).ln_1p();
        mean * (score * variance.sqrt() - variance / 2.0).exp()
    } else {
        mean + score * law.deviation
    };
    Tokens((length.round() as u64).max(1))
}
