//! What to send and when: datasets, the tokenizer and arrival times.

mod arrivals;
mod hub;
mod input;
mod random;
mod render;
mod rows;
mod sharegpt;
mod text;
mod tokenizer;
mod words;

use rand::SeedableRng;

pub use arrivals::{Arrivals, Rate};
pub use random::{RandomSpec, RangeRatio, fillers};
pub use render::Renderer;
pub use sharegpt::ShareGptSpec;
pub use tokenizer::{Tokenizer, TokenizerError};
pub use words::Words;

use crate::api::Prompt;
use crate::record::Lengths;
use crate::units::Tokens;

/// A generator whose output does not change between releases of `rand`.
type Rng = rand::rngs::Xoshiro256PlusPlus;

#[derive(Clone, Debug)]
pub enum Dataset {
    Random(RandomSpec),
    ShareGpt(ShareGptSpec),
}

#[derive(Clone, Copy, Debug)]
pub struct Seeds {
    /// For lengths, arrival times and the choice of rows.
    pub shape: u64,
    /// For synthetic text.
    pub text: u64,
}

/// Each use of randomness has a sequence of its own, so that none shifts another.
#[derive(Clone, Copy)]
enum Purpose {
    Lengths = 1,
    Arrivals,
    Rows,
    Repeats,
    Text,
    Fillers,
}

impl Seeds {
    fn rng(self, purpose: Purpose) -> Rng {
        let seed = if matches!(purpose, Purpose::Text | Purpose::Fillers) {
            self.text
        } else {
            self.shape
        };
        Rng::seed_from_u64(seed ^ (purpose as u64).wrapping_mul(0xD6E8_FEB8_6659_FD93))
    }
}

#[derive(Clone, Debug)]
pub struct Sample {
    pub prompt: Prompt,
    pub lengths: Lengths,
}

pub struct Workload {
    /// Endless, unless the dataset may not repeat.
    pub samples: Box<dyn Iterator<Item = Sample> + Send>,
    /// How many samples there are before one repeats or they end, if the dataset is finite.
    pub distinct: Option<u64>,
    pub may_repeat: bool,
    /// How many tokens every prompt shares with the others on purpose.
    pub shared_prefix: Tokens,
    pub notes: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum DatasetError {
    #[error("cannot read the dataset {path}: {cause}. Check --dataset-path")]
    Unreadable { path: String, cause: std::io::Error },
    #[error("{path} is not {format}: {cause}. {remedy}")]
    Invalid { path: String, format: &'static str, cause: String, remedy: &'static str },
    #[error("none of the {rows} rows of {path} is usable: {rule}")]
    NoRows { path: String, rows: u64, rule: &'static str },
    #[error(transparent)]
    Tokenizer(#[from] TokenizerError),
}

impl Dataset {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Random(_) => "random",
            Self::ShareGpt(_) => "sharegpt",
        }
    }

    /// Prepares `wanted` samples, or an open-ended supply.
    pub fn load(
        &self,
        wanted: Option<u64>,
        tokenizer: Option<&Tokenizer>,
        seeds: Seeds,
    ) -> Result<Workload, DatasetError> {
        match self {
            Self::Random(spec) => Ok(random::load(spec, Words::of(tokenizer)?, seeds)),
            Self::ShareGpt(spec) => sharegpt::load(spec, wanted, tokenizer, seeds),
        }
    }
}
