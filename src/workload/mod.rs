//! What to send and when: datasets, the tokenizer and arrival times.

mod aiperf;
mod arrivals;
mod azure_trace;
mod burstgpt;
mod cancelling;
mod chat_template;
mod custom;
mod custom_audio;
mod error;
mod files;
mod hash_list;
mod hf;
mod hf_files;
mod hub;
mod images;
mod length_draw;
mod messages;
mod mix;
mod mlperf_agentic;
mod openai_batch;
mod otel;
mod pool;
mod prefix_repetition;
#[cfg(feature = "unstable")]
mod probe;
mod prompts;
mod random;
mod random_audio;
mod ranges;
mod recorded;
mod render;
mod request;
mod rerank;
mod reuse;
mod room;
mod salt;
pub mod session;
mod shared_prefix;
mod sharegpt;
mod shelf;
mod sonnet;
mod spec_bench;
mod text;
mod timed_trace;
mod tokenizer;
mod trace;
mod wav;
mod weka;
mod words;
mod wrapping;

use std::sync::Arc;

use rand::SeedableRng;
use serde_json::{Map, Value};

pub use aiperf::{AiperfSpec, Layout, first_row_has};
pub use arrivals::Arrivals;
pub use burstgpt::BurstGptSpec;
pub use cancelling::Cancelling;
pub use custom::{CustomSpec, Flavour};
pub use custom_audio::CustomAudioSpec;
pub use error::DatasetError;
pub use hf::{HfOutput, HfSpec};
pub use hf_files::Part;
pub use images::ImageSpec;
pub use messages::Api;
pub use mix::Mix;
pub use mlperf_agentic::MlperfSpec;
pub use openai_batch::{BatchOpening, BatchSpec};
pub use pool::Order;
pub use prefix_repetition::PrefixRepetitionSpec;
#[cfg(feature = "unstable")]
pub use probe::read_every_way;
pub use prompts::Templating;
pub use random::{RandomSpec, TurnSpec, fillers};
pub use random_audio::{RandomAudioSpec, with_clips};
pub use ranges::Spread;
pub use render::{Label, Models, Renderer};
pub use request::Request;
pub use rerank::RerankSpec;
#[cfg(test)]
pub use reuse::{Caches, Destination};
pub use shared_prefix::SharedPrefixSpec;
pub use sharegpt::{RowFilter, ShareGptSpec};
pub use shelf::{Pauses, ReplaySpec};
pub use sonnet::SonnetSpec;
pub use spec_bench::SpecBenchSpec;
pub use timed_trace::{Labels, TimedTraceSpec};
pub use tokenizer::{Tokenizer, TokenizerError};
pub use trace::TraceSpec;
pub use weka::{AgentX, WekaSpec};
pub use words::Words;

use self::ranges::Ranges;
use self::reuse::Reuse;
use self::session::{Script, Session};
use crate::api::{Input, Prompt, Text};
use crate::model::{Lengths, Nanos, PrefixUse, SequenceDistribution, WorkloadNote, digest};

/// A generator whose output does not change between releases of `rand`.
type Rng = rand::rngs::Xoshiro256PlusPlus;

#[derive(Clone, Debug)]
pub enum Dataset {
    Random(RandomSpec),
    RandomImages(RandomSpec, ImageSpec),
    RandomAudio(RandomAudioSpec),
    CustomAudio(CustomAudioSpec),
    Rerank(RerankSpec),
    PrefixRepetition(PrefixRepetitionSpec),
    SharedPrefix(SharedPrefixSpec),
    Sonnet(SonnetSpec),
    ShareGpt(ShareGptSpec),
    Custom(CustomSpec),
    OpenAiBatch(BatchSpec),
    SpecBench(SpecBenchSpec),
    Hf(HfSpec),
    TimedTrace(TimedTraceSpec),
    AzureTrace(TraceSpec),
    BurstGpt(BurstGptSpec),
    Weka(WekaSpec),
    Mlperf(MlperfSpec),
    Otel(ReplaySpec),
    Aiperf(AiperfSpec),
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
            input: first.overhead + first.parts.iter().map(session::Part::tokens).sum(),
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

/// Where a dataset's text comes from. Only a file's is the same on every run.
#[derive(PartialEq)]
enum TextSource {
    Synthetic,
    File,
    /// Files without text, which nothing can make new.
    Audio,
}

type Loaded = Result<Workload, DatasetError>;
type Load<'a> = Box<dyn Fn(Demand<'_>) -> Loaded + 'a>;

impl Dataset {
    /// The table of datasets.
    fn entry(&self) -> (&'static str, TextSource, Load<'_>) {
        use TextSource::{Audio, File, Synthetic};
        fn by<S>(load: fn(&S, Demand<'_>) -> Loaded, spec: &S) -> Load<'_> {
            Box::new(move |demand| load(spec, demand))
        }
        match self {
            Self::Random(spec) => ("random", Synthetic, by(random::load, spec)),
            Self::RandomImages(text, spec) => {
                ("random-mm", Synthetic, Box::new(|demand| images::load(text, spec, demand)))
            }
            Self::RandomAudio(spec) => ("random-audio", Synthetic, by(random_audio::load, spec)),
            Self::CustomAudio(spec) => ("custom_audio", Audio, by(custom_audio::load, spec)),
            Self::Rerank(spec) => ("random-rerank", Synthetic, by(rerank::load, spec)),
            Self::PrefixRepetition(spec) => {
                ("prefix_repetition", Synthetic, by(prefix_repetition::load, spec))
            }
            Self::SharedPrefix(spec) => {
                ("generated-shared-prefix", Synthetic, by(shared_prefix::load, spec))
            }
            Self::Sonnet(spec) => ("sonnet", File, by(sonnet::load, spec)),
            Self::ShareGpt(spec) => ("sharegpt", File, by(sharegpt::load, spec)),
            Self::Custom(spec) => (spec.flavour.name(), File, by(custom::load, spec)),
            Self::OpenAiBatch(spec) => ("openai_batch", File, by(openai_batch::load, spec)),
            Self::SpecBench(spec) => (spec.name, File, by(spec_bench::load, spec)),
            Self::Hf(spec) => ("hf", File, by(hf::load, spec)),
            Self::TimedTrace(spec) => ("timed_trace", Synthetic, by(timed_trace::load, spec)),
            Self::AzureTrace(spec) => ("azure_trace", Synthetic, by(azure_trace::load, spec)),
            Self::BurstGpt(spec) => ("burstgpt", Synthetic, by(burstgpt::load, spec)),
            Self::Weka(spec) => ("weka_trace", Synthetic, by(weka::load, spec)),
            Self::Mlperf(spec) => ("mlperf_agentic", File, by(mlperf_agentic::load, spec)),
            Self::Otel(spec) => ("otel_trace", File, by(otel::load, spec)),
            Self::Aiperf(spec) => (spec.layout.name(), File, by(aiperf::load, spec)),
        }
    }

    pub fn name(&self) -> &'static str {
        self.entry().0
    }

    /// Whether its samples carry their own due times.
    pub fn is_timed(&self) -> bool {
        match self {
            Self::TimedTrace(TimedTraceSpec { trace, .. })
            | Self::BurstGpt(BurstGptSpec { trace, .. })
            | Self::AzureTrace(trace) => trace.speed.is_some(),
            Self::Aiperf(spec) => spec.is_timed,
            _ => false,
        }
    }

    /// Whether its samples are scripts from a file.
    pub fn replays_sessions(&self) -> bool {
        matches!(self, Self::Weka(_) | Self::Mlperf(_) | Self::Otel(_) | Self::Aiperf(_))
    }

    pub fn knows_repeats(&self) -> bool {
        self.replays_sessions() || matches!(self, Self::OpenAiBatch(_))
    }

    /// Whether a run without a count sends each of its samples once.
    pub fn plays_once(&self) -> bool {
        matches!(self, Self::OpenAiBatch(_))
            || (self.replays_sessions() && self.layout() != Some(Layout::RandomPool))
    }

    fn layout(&self) -> Option<Layout> {
        if let Self::Aiperf(spec) = self { Some(spec.layout) } else { None }
    }

    /// The header that its own tool sends each session's id in.
    pub fn usual_session_header(&self) -> Option<&'static str> {
        matches!(self, Self::Mlperf(_)).then_some("X-Session-ID")
    }

    pub fn load(&self, demand: Demand<'_>) -> Result<Workload, DatasetError> {
        let (name, text, load) = self.entry();
        log::debug!("loading the {name} dataset for {:?}", demand.wanted);
        self.check_carried(demand.input)?;
        let mut workload = load(demand)?;
        if demand.wanted == Wanted::All && workload.distinct.is_none() {
            return Err(DatasetError::Endless(name));
        }
        if demand.fresh_text && text == TextSource::File {
            workload = salt::salted(workload, demand)?;
        }
        workload.most_requests = self.most_turns().unwrap_or(workload.most_requests);
        workload.notes.push(workload.ranges.note(
            demand.input,
            self.has_turns(),
            self.distribution(),
        ));
        Ok(workload)
    }

    /// No conversation is longer. Absent for single requests.
    fn most_turns(&self) -> Option<u64> {
        match self {
            Self::Random(spec) => Some(*spec.turns.as_ref()?.count.end() as u64),
            Self::SharedPrefix(SharedPrefixSpec { turns: turns @ 2.., .. }) => {
                Some((*turns).into())
            }
            Self::ShareGpt(spec) => Some(*spec.turns.as_ref()?.end() as u64),
            _ => None,
        }
    }

    fn distribution(&self) -> Option<SequenceDistribution> {
        match self {
            Self::Random(spec) | Self::RandomImages(spec, _) => spec.distribution.clone(),
            _ => None,
        }
    }

    fn has_turns(&self) -> bool {
        self.most_turns().is_some()
    }

    fn check_carried(&self, input: Input) -> Result<(), DatasetError> {
        use Layout::{Dag, MultiTurn, RandomPool, SingleTurn};
        let (what, remedy) = match (self, input) {
            (Self::RandomAudio(_) | Self::CustomAudio(_), Input::Audio) => return Ok(()),
            (Self::RandomAudio(_) | Self::CustomAudio(_), _) => {
                ("audio files", "Use --backend openai-audio")
            }
            (_, Input::Audio) => ("text", "Use --dataset-name random-audio or custom_audio"),
            (_, Input::Batch | Input::Ranking) if self.has_turns() => {
                ("conversations", "Use --backend openai-chat, or remove --multi-turn")
            }
            (_, Input::Batch) if matches!(self.layout(), Some(SingleTurn | RandomPool)) => {
                return Ok(());
            }
            (
                Self::Mlperf(_)
                | Self::Otel(_)
                | Self::Aiperf(AiperfSpec { layout: MultiTurn | Dag, .. }),
                Input::Text,
            ) => ("sessions of messages", "Use --backend openai-chat"),
            (_, Input::Batch | Input::Ranking) if self.replays_sessions() => {
                ("sessions", "Use --backend openai-chat")
            }
            (Self::Random(spec), Input::Text | Input::Messages) if spec.batch > 1 => (
                "several inputs in one request",
                "Use --backend openai-embeddings, or remove --random-batch-size",
            ),
            (Self::Random(spec), Input::Ranking) if spec.distribution.is_some() => {
                ("lengths from a distribution", "Use --random-range-ratio")
            }
            (Self::RandomImages(..), Input::Text | Input::Batch | Input::Ranking) => {
                ("the images of random-mm", "Use --backend openai-chat")
            }
            (Self::Rerank(_), Input::Text | Input::Messages | Input::Batch) => {
                ("the query and documents of random-rerank", "Use --backend vllm-rerank")
            }
            (Self::Random(_) | Self::Rerank(_) | Self::Custom(_), _) => return Ok(()),
            (_, Input::Ranking) => {
                ("a prompt without documents", "Use --dataset-name random-rerank")
            }
            _ => return Ok(()),
        };
        Err(DatasetError::NotCarried { what, remedy })
    }
}
