//! The datasets, and the table that lists them.

mod aiperf;
mod azure_trace;
mod burstgpt;
mod custom;
mod custom_audio;
#[cfg(feature = "unstable")]
mod fuzzing;
mod hf;
mod mlperf_agentic;
mod openai_batch;
mod otel;
mod prefix_repetition;
mod random;
mod random_audio;
mod random_mm;
mod random_rerank;
mod shared_prefix;
mod sharegpt;
mod sonnet;
mod spec_bench;
mod timed_trace;
mod weka;

pub use self::aiperf::{AiperfSpec, Layout, first_row_has};
pub use self::burstgpt::BurstGptSpec;
pub use self::custom::{CustomFormat, CustomSpec};
pub use self::custom_audio::CustomAudioSpec;
#[cfg(feature = "unstable")]
pub use self::fuzzing::read_every_way;
pub use self::hf::{HfOutput, HfSpec};
pub use self::mlperf_agentic::MlperfSpec;
pub use self::openai_batch::{BatchOpening, BatchSpec, repeated};
pub use self::prefix_repetition::PrefixRepetitionSpec;
#[cfg(test)]
pub use self::random::prefix_use;
pub use self::random::{RandomSpec, TurnSpec, fillers};
pub use self::random_audio::{RandomAudioSpec, with_clips};
pub use self::random_mm::{Bucket, ImageSpec};
pub use self::random_rerank::RerankSpec;
pub use self::shared_prefix::SharedPrefixSpec;
pub use self::sharegpt::{RowFilter, ShareGptSpec};
pub use self::sonnet::SonnetSpec;
pub use self::spec_bench::SpecBenchSpec;
pub use self::timed_trace::{Labels, SentBlocks, TimedTraceSpec};
pub use self::weka::{AgentX, WekaSpec};
use super::error::DatasetError;
use super::files::TraceSpec;
use super::sessions::ReplaySpec;
use super::synthetic::SequenceDistribution;
use super::{Demand, Wanted, Workload, salt};
use crate::protocol::Input;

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
                ("random-mm", Synthetic, Box::new(|demand| random_mm::load(text, spec, demand)))
            }
            Self::RandomAudio(spec) => ("random-audio", Synthetic, by(random_audio::load, spec)),
            Self::CustomAudio(spec) => ("custom_audio", Audio, by(custom_audio::load, spec)),
            Self::Rerank(spec) => ("random-rerank", Synthetic, by(random_rerank::load, spec)),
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
