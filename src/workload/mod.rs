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
pub use self::cancelling::Cancellation;
#[cfg(feature = "unstable")]
pub use self::datasets::read_every_way;
pub use self::datasets::{
    ChosenDataset, DatasetFlags, DatasetKind, FlagError, Flavor, ImpliedBackend, Scenario, Setup,
    fillers, with_clips,
};
pub use self::error::DatasetError;
use self::error::RowLocation;
pub use self::messages::Api;
pub use self::mix::Mix;
pub use self::note::WorkloadNote;
use self::ranges::Ranges;
#[cfg(test)]
pub use self::renderer::Label;
pub use self::renderer::{Models, Renderer};
pub use self::request::Request;
use self::reuse::Reuse;
#[cfg(test)]
pub use self::reuse::{Caches, Destination};
use self::sessions::Script;
pub use self::sessions::{Cue, Gate};
pub use self::tokenizer::{Tokenizer, TokenizerError, Words};
use crate::protocol::{Input, Prompt, Text};
use crate::record::{Lengths, Nanos, PrefixUse, Tokens, digest};

/// A generator whose output does not change between releases of `rand`.
type Rng = rand::rngs::Xoshiro256PlusPlus;

/// The seeds of all randomness in a workload.
#[derive(Clone, Copy, Debug)]
pub struct Seeds {
    /// The seed of lengths, arrival times and the choice of rows.
    pub shape: u64,
    /// The seed of generated text, images and audio.
    pub text: u64,
}

/// A use of randomness. Each has its own sequence, so that drawing more for one changes no other.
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
    /// Derives the seeds of the `nth` class of a mix or pass through a dataset, so that no two draw the
    /// same values.
    pub fn of_part(self, nth: usize) -> Self {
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

/// One item of a dataset: a single request, a conversation or a recorded session.
#[derive(Clone, Debug)]
pub struct Sample {
    pub prompt: Prompt,
    pub lengths: Lengths,
    /// The row's own body fields, such as `tools`.
    pub fields: Option<Arc<Map<String, Value>>>,
    /// When a trace wants it sent, from the start of the run. It never decreases from sample to sample.
    pub due_after: Option<Nanos>,
    /// The start of the prompt that other samples have too.
    pub prefix: Option<PrefixUse>,
    /// How to find out what earlier samples have left in a prefix cache.
    pub reuse: Reuse,
    /// What the user says after each reply, in a conversation.
    pub later_turns: Vec<Turn>,
    /// A whole session, which replaces `prompt`. `lengths` are then those of its first request.
    pub script: Option<Box<Script>>,
    /// The index of its class in a mix.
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

    /// Marks the prompt as starting with the dataset's fixed prefix number `id`, which has `tokens`.
    /// `is_repeat` says whether an earlier sample had that prefix.
    fn with_prefix(self, id: u64, tokens: Tokens, is_repeat: bool) -> Self {
        let repeated = if is_repeat { tokens } else { Tokens::ZERO };
        let prefix = (tokens > Tokens::ZERO).then_some(PrefixUse { tokens, repeated });
        Self { prefix, reuse: Reuse::Prefix(id), ..self }
    }

    /// Returns a sample that is a whole session.
    pub fn playing(script: Script) -> Self {
        let lengths = script.steps.first().map(|first| Lengths {
            input: first.overhead + first.parts.iter().map(sessions::Part::tokens).sum(),
            output: first.output,
        });
        let sample = Self::new(Prompt::Text(Text::default()), lengths.unwrap_or_default());
        Self { script: Some(Box::new(script)), ..sample }
    }

    /// Returns a sample that is a whole session, whose messages may repeat those of earlier sessions.
    pub fn replaying(script: Script) -> Self {
        Self { reuse: Reuse::Messages, ..Self::playing(script) }
    }

    fn request_count(&self) -> u64 {
        self.script.as_ref().map_or(1 + self.later_turns.len(), |script| script.steps.len()) as u64
    }
}

/// What the user says in one later turn of a conversation.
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

/// What a run asks of a dataset when it loads it.
#[derive(Clone, Copy)]
pub struct Demand<'a> {
    pub wanted: Wanted,
    pub tokenizer: Option<&'a Tokenizer>,
    pub seeds: Seeds,
    /// The kind of prompt that the backend takes.
    pub input: Input,
    pub api: Api,
    /// Text from a file is to be changed so that no server has cached it, for `--fresh-text`.
    pub fresh_text: bool,
}

/// A loaded dataset: its samples, and what is known of them before they are sent.
pub struct Workload {
    /// The samples in the order of sending. They never end, unless the dataset may not repeat.
    pub samples: Box<dyn Iterator<Item = Sample> + Send>,
    /// How many samples there are before one repeats or they end, if the dataset is finite.
    pub distinct: Option<u64>,
    pub may_repeat: bool,
    /// Whether a sample has new text each time that it repeats.
    pub renews_text: bool,
    /// How many of the first samples may have primers: unmeasured requests that fill the cache.
    pub primed: u64,
    /// A trace's own times, in order.
    pub schedule: Vec<Nanos>,
    /// The most requests that one sample has.
    pub most_requests: u64,
    /// The most requests of one sample that are in flight at once.
    pub width: usize,
    pub notes: Vec<WorkloadNote>,
    /// The shortest and longest lengths of the samples.
    ranges: Ranges,
}

impl Workload {
    /// Returns a workload of generated single requests whose lengths lie within `ranges`.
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

    /// Ends the samples before any prompt comes for a second time.
    #[must_use]
    pub fn without_repeats(self) -> Self {
        let most = self.distinct.filter(|_| !self.renews_text).unwrap_or(u64::MAX);
        let samples = (0..most).zip(self.samples).map(|(_, sample)| sample);
        Self { samples: Box::new(samples), may_repeat: false, ..self }
    }

    /// Returns a copy of this workload that holds only `samples`.
    pub fn with_samples(&self, samples: Vec<Sample>) -> Self {
        Self {
            most_requests: self.most_requests,
            width: self.width,
            notes: self.notes.clone(),
            ..Self::endless(samples.into_iter(), self.ranges)
        }
    }
}

impl Demand<'_> {
    /// Returns the token counter, which estimates if there is no tokenizer.
    fn counter(&self) -> tokenizer::Counter {
        tokenizer::Counter(self.tokenizer.cloned())
    }
}
