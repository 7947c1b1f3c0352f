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

use std::sync::Arc;

use rand::SeedableRng;
use serde_json::{Map, Value};

pub use arrivals::{Arrivals, Rate};
pub use random::{RandomSpec, RangeRatio, fillers};
pub use render::Renderer;
pub use sharegpt::ShareGptSpec;
pub use tokenizer::{Tokenizer, TokenizerError};
pub use words::Words;

use crate::api::{Input, Prompt, Text};
use crate::record::{Lengths, PrefixUse};
use crate::units::Nanos;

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
    /// The row's own body fields, such as `tools`.
    pub fields: Option<Arc<Map<String, Value>>>,
    /// A trace's own time for it, from the start of the run. It never decreases.
    pub due_after: Option<Nanos>,
    pub prefix: Option<PrefixUse>,
    /// What the user says after each reply, in a conversation.
    pub later_turns: Vec<Turn>,
}

impl Sample {
    pub fn new(prompt: Prompt, lengths: Lengths) -> Self {
        Self {
            prompt,
            lengths,
            fields: None,
            due_after: None,
            prefix: None,
            later_turns: Vec::new(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Turn {
    pub text: Text,
    /// The input is this turn's own text, without the conversation before it.
    pub lengths: Lengths,
}

/// How many samples a run needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    Count(u64),
    /// Every row, once.
    All,
    /// As many as `--duration` will take.
    OpenEnded,
}

/// What a dataset is loaded for.
#[derive(Clone, Copy)]
pub struct Demand<'a> {
    pub wanted: Wanted,
    pub tokenizer: Option<&'a Tokenizer>,
    pub seeds: Seeds,
    /// What the dialect takes. A sample's prompt must be of a kind that it does.
    pub input: Input,
}

pub struct Workload {
    /// Endless, unless the dataset may not repeat.
    pub samples: Box<dyn Iterator<Item = Sample> + Send>,
    /// How many samples there are before one repeats or they end, if the dataset is finite.
    pub distinct: Option<u64>,
    pub may_repeat: bool,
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

    /// Whether its samples carry their own due times.
    pub fn is_timed(&self) -> bool {
        false
    }

    pub fn load(&self, demand: Demand<'_>) -> Result<Workload, DatasetError> {
        let Demand { wanted, tokenizer, seeds, .. } = demand;
        let wanted = match wanted {
            Wanted::Count(count) => Some(count),
            Wanted::All => Some(u64::MAX),
            Wanted::OpenEnded => None,
        };
        match self {
            Self::Random(spec) => Ok(random::load(spec, Words::of(tokenizer)?, seeds)),
            Self::ShareGpt(spec) => sharegpt::load(spec, wanted, tokenizer, seeds),
        }
    }
}
