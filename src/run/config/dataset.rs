//! The settings that choose the dataset, the tokenizer and the seeds.

use std::path::PathBuf;

use strum::{Display, EnumString, VariantNames};

use super::parsers;
use super::table::{Place, settings};
use crate::record::values;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum DatasetName {
    #[strum(to_string = "random", serialize = "random-ids")]
    Random,
    #[strum(to_string = "random-mm", serialize = "random_mm")]
    RandomMm,
    #[strum(to_string = "random-rerank", serialize = "random_rerank")]
    RandomRerank,
    #[strum(to_string = "prefix_repetition", serialize = "prefix-repetition")]
    PrefixRepetition,
    #[strum(to_string = "generated-shared-prefix", serialize = "generated_shared_prefix")]
    GeneratedSharedPrefix,
    #[strum(to_string = "random-audio", serialize = "random_audio")]
    RandomAudio,
    #[strum(to_string = "custom_audio", serialize = "custom-audio")]
    CustomAudio,
    Sonnet,
    Sharegpt,
    Custom,
    #[strum(to_string = "EB")]
    Eb,
    #[strum(to_string = "EBChat")]
    EbChat,
    #[strum(to_string = "openai_batch", serialize = "openai-batch")]
    OpenAiBatch,
    #[strum(to_string = "spec_bench", serialize = "spec-bench")]
    SpecBench,
    SpeedBench,
    Hf,
    #[strum(to_string = "timed_trace", serialize = "timed-trace")]
    TimedTrace,
    #[strum(to_string = "azure_trace", serialize = "azure-trace")]
    AzureTrace,
    Burstgpt,
    #[strum(to_string = "weka_trace", serialize = "weka-trace")]
    WekaTrace,
    #[strum(to_string = "mlperf_agentic", serialize = "mlperf-agentic")]
    MlperfAgentic,
    #[strum(to_string = "otel_trace", serialize = "otel-trace")]
    OtelTrace,
    #[strum(to_string = "single_turn", serialize = "single-turn")]
    SingleTurn,
    #[strum(to_string = "multi_turn", serialize = "multi-turn")]
    MultiTurn,
    #[strum(to_string = "random_pool", serialize = "random-pool")]
    RandomPool,
    #[strum(to_string = "mooncake_trace", serialize = "mooncake-trace")]
    MooncakeTrace,
    #[strum(to_string = "dag_jsonl", serialize = "dag-jsonl")]
    DagJsonl,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Flavor {
    Sglang,
    Inferencex,
}

settings! {
    Source in source, "Dataset" {
        /// Where prompts come from [default: random]
        dataset_name: Option<DatasetName> = "NAME" parsers::dataset, choices(DatasetName::VARIANTS);
        /// The dataset's file; for hf, audio and speed_bench also a folder, and for hf a name on the hub
        dataset_path: Option<PathBuf> = "PATH" values::plain, place(Place::PathOrHubName);
        /// The old spelling of --dataset-name sharegpt --dataset-path FILE
        dataset: Option<PathBuf> = "FILE" values::plain, hidden();
        /// A hub name, a folder or a tokenizer.json [default: the model's, if it can be found]
        tokenizer: Option<String> = "NAME" values::plain, place(Place::PathOrHubName), rival("skip-tokenizer-init");
        /// Accepted for vLLM's sake; tokenizer.json is always used
        tokenizer_mode: Option<String> = "MODE" values::plain;
        /// Accepted for vLLM's sake; no downloaded code is ever run
        trust_remote_code: bool;
        /// Use no tokenizer
        skip_tokenizer_init: bool;
        /// Fixes lengths, arrivals and text [default: 0, with fresh random text]
        seed: Option<u64> = "N" values::whole;
        /// Repeats the random text of the run that recorded this text_seed
        text_seed: Option<u64> = "N" values::whole;
        /// Open each prompt from a file with the text seed, so that no earlier run has cached it
        fresh_text: bool;
    }

    Related in related, "Related tools" {
        /// Give all flags the meanings and defaults that they have in this tool's benchmark
        /// [default: vLLM's]
        flavor: Option<Flavor> = "TOOL" values::choice, choices(Flavor::VARIANTS);
        /// SGLang's way to write --metadata tag=TEXT
        tag: Option<String> = "TEXT" values::plain, hidden();
        /// Tells SGLang only where to profile, by flags that are refused
        pd_separated: bool, hidden();
        /// Accepted for SGLang's sake; prompts are made as the run goes
        gsp_fast_prepare: bool, hidden();
        /// Accepted for InferenceX's sake, likewise
        random_num_workers: Option<i64> = "N" values::whole, hidden();
    }
}
