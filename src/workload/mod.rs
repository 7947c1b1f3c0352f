//! What to send and when: datasets, the tokenizer and arrival times.

mod arrivals;
mod cancelling;
mod datasets;
mod error;
mod files;
mod hub;
mod memory_budget;
mod messages;
mod mix;
mod note;
mod ranges;
mod renderer;
mod request;
mod reuse;
mod salt;
pub mod sessions;
pub mod settings;
mod synthetic;
mod tokenizer;

use std::sync::Arc;

use rand::SeedableRng;
use serde_json::{Map, Value};

pub use self::arrivals::Arrivals;
pub use self::cancelling::Cancelling;
#[cfg(feature = "unstable")]
pub use self::datasets::read_every_way;
pub use self::datasets::{
    AgentX, AiperfSpec, BatchOpening, BatchSpec, Bucket, BurstGptSpec, CustomAudioSpec,
    CustomFormat, CustomSpec, Dataset, HfOutput, HfSpec, ImageSpec, Labels, Layout, MlperfSpec,
    PrefixRepetitionSpec, RandomAudioSpec, RandomSpec, RerankSpec, RowFilter, ShareGptSpec,
    SharedPrefixSpec, SonnetSpec, SpecBenchSpec, TimedTraceSpec, TurnSpec, WekaSpec, fillers,
    first_row_has, with_clips,
};
pub use self::error::DatasetError;
pub use self::files::{Order, TraceSpec};
pub use self::hub::Part;
pub use self::messages::{Api, Templating};
pub use self::mix::Mix;
pub use self::note::WorkloadNote;
use self::ranges::Ranges;
pub use self::ranges::Spread;
#[cfg(test)]
pub use self::renderer::Label;
pub use self::renderer::{Models, Renderer};
pub use self::request::Request;
use self::reuse::Reuse;
#[cfg(test)]
pub use self::reuse::{Caches, Destination};
use self::sessions::Script;
pub use self::synthetic::{LengthLaw, LengthPair, SequenceDistribution, Words, deviation, parse};
pub use self::tokenizer::{Tokenizer, TokenizerError};
use crate::protocol::{Input, Prompt, Text};
use crate::record::{Lengths, Nanos, PrefixUse, digest};

/// A generator whose output does not change between releases of `rand`.
type Rng = rand::rngs::Xoshiro256PlusPlus;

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
    ImageSizes,
    Pixels,
}

impl Seeds {
    /// Those of a mix's `nth` class, so that no two draw alike.
    pub fn of_class(self, nth: usize) -> Self {
        Self { shape: digest((self.shape, nth)), text: digest((self.text, nth)) }
    }

    fn rng(self, purpose: Purpose) -> Rng {
        let seed = if matches!(purpose, Purpose::Text | Purpose::Fillers | Purpose::Pixels) {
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
    pub reuse: Reuse,
    /// What the user says after each reply, in a conversation.
    pub later_turns: Vec<Turn>,
    /// A whole session, which stands in place of the prompt. The lengths are its first request's.
    pub script: Option<Box<Script>>,
    /// Its place among a mix's classes.
    pub class: u8,
}

impl Sample {
    pub fn new(prompt: Prompt, lengths: Lengths) -> Self {
        Self {
            prompt,
            lengths,
            fields: None,
            due_after: None,
            prefix: None,
            reuse: Reuse::Settled,
            later_turns: Vec::new(),
            script: None,
            class: 0,
        }
    }

    pub fn playing(script: Script) -> Self {
        let lengths = script.steps.first().map(|first| Lengths {
            input: first.overhead + first.parts.iter().map(sessions::Part::tokens).sum(),
            output: first.output,
        });
        let sample = Self::new(Prompt::Text(Text::default()), lengths.unwrap_or_default());
        Self { script: Some(Box::new(script)), ..sample }
    }

    /// A session whose messages may repeat those of earlier ones.
    pub fn replaying(script: Script) -> Self {
        Self { reuse: Reuse::Messages, ..Self::playing(script) }
    }

    fn request_count(&self) -> u64 {
        self.script.as_ref().map_or(1 + self.later_turns.len(), |script| script.steps.len()) as u64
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
    pub api: Api,
    /// Text from a file is to be made new to the server.
    pub fresh_text: bool,
}

pub struct Workload {
    /// Endless, unless the dataset may not repeat.
    pub samples: Box<dyn Iterator<Item = Sample> + Send>,
    /// How many samples there are before one repeats or they end, if the dataset is finite.
    pub distinct: Option<u64>,
    pub may_repeat: bool,
    /// A sample that comes again has other text.
    pub renews_text: bool,
    /// So many of the first samples may have primers.
    pub primed: u64,
    /// A trace's own times, in order.
    pub schedule: Vec<Nanos>,
    /// The most requests of one sample, and the most of them that are in flight at once.
    pub most_requests: u64,
    pub width: usize,
    pub notes: Vec<WorkloadNote>,
    ranges: Ranges,
}

impl Workload {
    fn endless(samples: impl Iterator<Item = Sample> + Send + 'static, ranges: Ranges) -> Self {
        Self {
            samples: Box::new(samples),
            distinct: None,
            may_repeat: false,
            renews_text: false,
            primed: 0,
            schedule: Vec::new(),
            most_requests: 1,
            width: 1,
            notes: Vec::new(),
            ranges,
        }
    }
}

impl Demand<'_> {
    fn counter(&self) -> tokenizer::Counter {
        tokenizer::Counter(self.tokenizer.cloned())
    }
}
