//! The datasets, and the table that lists them.
//!
//! A dataset is one file with a type that implements [`Dataset`], and one line in the table below.

mod aiperf;
mod azure_trace;
mod burstgpt;
mod custom;
mod custom_audio;
mod dataset;
#[cfg(feature = "unstable")]
mod fuzzing;
mod hf;
mod inputs;
mod kind;
mod mlperf_agentic;
mod openai_batch;
mod otel;
mod prefix_repetition;
mod random;
mod random_audio;
mod random_lengths;
mod random_mm;
mod random_rerank;
mod setup;
mod shared_flags;
mod shared_prefix;
mod sharegpt;
mod sonnet;
mod spec_bench;
mod timed_trace;
mod weka;

use clap::Args;
use serde::Serialize;

pub use self::dataset::ImpliedBackend;
use self::dataset::{Dataset, Properties};
#[cfg(feature = "unstable")]
pub use self::fuzzing::read_every_way;
pub use self::kind::{ChosenDataset, DatasetKind};
pub use self::random::fillers;
pub use self::random_audio::with_clips;
use self::setup::take_value;
pub use self::setup::{FlagError, Flavor, Setup};
pub use self::weka::Scenario;

/// Turns the table into the struct [`DatasetFlags`] and the list of all datasets.
macro_rules! table {
    ($($field:ident: $flags:ty $(=> $dataset:ty)?,)*) => {
        /// The flags of all datasets. Each line of the table is one field.
        #[derive(Clone, Default, Args, Serialize)]
        pub struct DatasetFlags {
            $(#[command(flatten)] #[serde(flatten)] pub $field: $flags,)*
        }

        fn all_kinds() -> Vec<DatasetKind> {
            [$($(DatasetKind::all_of::<$dataset>(),)?)*].concat()
        }
    };
}

// Each line is `field: its flags => its dataset`. A dataset without flags of its own has `()`, and
// a line without a dataset holds flags that several share. The help lists them in this order.
table! {
    common: shared_flags::CommonFlags,
    random: shared_flags::RandomFlags => random::Random,
    random_rerank: random_rerank::RerankFlags => random_rerank::RandomRerank,
    random_mm: random_mm::ImageFlags => random_mm::RandomImages,
    sonnet: sonnet::SonnetFlags => sonnet::Sonnet,
    prefix_repetition: prefix_repetition::RepetitionFlags => prefix_repetition::PrefixRepetition,
    shared_prefix: shared_prefix::SharedPrefixFlags => shared_prefix::SharedPrefix,
    sharegpt: sharegpt::ShareGptFlags => sharegpt::ShareGpt,
    rows: shared_flags::RowFlags,
    custom: () => custom::Custom,
    openai_batch: () => openai_batch::OpenAiBatch,
    spec_bench: spec_bench::SpecBenchFlags => spec_bench::SpecBench,
    random_audio: random_audio::RandomAudioFlags => random_audio::RandomAudio,
    custom_audio: custom_audio::CustomAudioFlags => custom_audio::CustomAudio,
    hub: shared_flags::HubFlags,
    hf: hf::HfFlags => hf::Hf,
    trace: shared_flags::TraceFlags,
    timed_trace: timed_trace::TimedTraceFlags => timed_trace::TimedTrace,
    azure_trace: () => azure_trace::AzureTrace,
    burstgpt: () => burstgpt::BurstGpt,
    turns: shared_flags::TurnFlags,
    sessions: shared_flags::SessionFlags,
    weka: weka::WekaFlags => weka::WekaTrace,
    mlperf_agentic: mlperf_agentic::MlperfFlags => mlperf_agentic::MlperfAgentic,
    otel: () => otel::OtelTrace,
    aiperf: () => aiperf::AiperfFile,
}
