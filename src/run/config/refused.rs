//! Flags, backends and datasets of related tools that tokenwire lacks, each with what to use instead.

use std::ffi::OsStr;

use super::error::ConfigError;
use super::schema::Setting;

const PLOT: &str = "--html FILE draws a timeline of the requests";
const EMBEDDINGS: &str = "Use --backend openai-embeddings, for text";
const LOGPROBS: &str = "Use --logprobs for completions, or the server's own field in --extra-body";
const LORA: &str = "--lora-modules sends each adapter's name as the model, by --lora-assignment";
const IMAGES: &str = "--dataset-name random-mm sends images, as --random-mm-bucket-config says";
const TRACE: &str = "--dataset-name timed_trace --dataset-path FILE replays Mooncake's traces";
const ROWS: &str =
    "Write the rows as prompts or messages, for --dataset-name custom without --flavor";
const OWN_IMAGES: &str =
    "Put image_url parts in \"messages\" for --dataset-name custom, or use random-mm";
const AGENTS: &str =
    "--dataset-name weka_trace, mlperf_agentic or dag_jsonl replays agents' sessions";
const OTHER_API: &str = "Use --backend openai, if the server has that API too";

/// A name that ends in a dash stands for every flag that starts with it.
const FLAGS: &[(&str, &str)] = &[
    (
        "--probe-request-rate",
        "Start a second tokenwire beside this one, with --request-rate and --output-len 1",
    ),
    ("--use-beam-search", "Put the server's own field in --extra-body"),
    ("--plot-timeline", PLOT),
    ("--timeline-itl-thresholds", PLOT),
    ("--plot-dataset-stats", "--dry-run shows the length distributions"),
    ("--drop-ratio", "Every summary has a steady-state window, which leaves out both ends"),
    ("--pd-metrics", "The server's own timings are reported whenever replies hold them"),
    ("--best-of", "Use --extra-body '{\"best_of\": N}'"),
    ("--custom-ensure-client-side-data", OWN_IMAGES),
    ("--blazedit-", "Write the rows that you want as prompts, for --dataset-name custom"),
    ("--bfcl-", "Write the rows that you want with messages and tools, for --dataset-name custom"),
    ("--multi-turn-prefix-", "--random-prefix-len gives all conversations a shared start"),
    ("--agentic-max-turns", AGENTS),
    (
        "--warmup-requests-per-lane",
        "--scenario agentx primes each lane with its last earlier request",
    ),
    ("--cache-report", "Cached tokens are reported whenever replies count them"),
    ("--dataset-offset", "Another --seed draws other rows"),
    ("--dsv4", "Use --backend openai-chat, so that the server applies its own template"),
    ("--fake-prefill", "Put bootstrap_host and bootstrap_room in --extra-body"),
    ("--gsp-send-routing-key", "--session-header sends a key for each conversation"),
    ("--image-", IMAGES),
    ("--logprob-start-len", LOGPROBS),
    ("--lora-name", LORA),
    ("--lora-request-distribution", LORA),
    ("--lora-zipf-alpha", LORA),
    ("--mooncake-", TRACE),
    ("--plot-throughput", PLOT),
    ("--print-requests", "--dry-run shows the first request, and --records logs each"),
    ("--profile-", "--profile alone starts and stops the profiler, with the server's settings"),
    ("--prompt-suffix", "Add the text to the file's prompts"),
    ("--random-image-", IMAGES),
    ("--return-logprob", LOGPROBS),
    ("--return-routed-experts", "Put return_routed_experts in --extra-body"),
    ("--token-ids-logprob", LOGPROBS),
    ("--tokenize-prompt", "Remove it: prompts go as text, and their lengths are exact"),
    ("--top-logprobs-num", LOGPROBS),
    ("--use-trace-timestamps", TRACE),
];

/// Refused flags with the values at which they have no effect. These are dropped silently.
const HARMLESS: [&str; 5] = [
    "--probe-request-rate=0",
    "--probe-request-rate=0.0",
    "--drop-ratio=0",
    "--drop-ratio=0.0",
    "--best-of=1",
];

const BACKENDS: &[(&str, &str)] = &[
    ("openai-embeddings-chat", EMBEDDINGS),
    ("openai-embeddings-clip", EMBEDDINGS),
    ("openai-embeddings-vlm2vec", EMBEDDINGS),
    ("infinity-embeddings", "Use --backend openai-embeddings --endpoint /embeddings"),
    ("infinity-embeddings-clip", EMBEDDINGS),
    ("vllm-pooling", EMBEDDINGS),
    ("sglang-embedding", EMBEDDINGS),
    ("vllm-embedding", EMBEDDINGS),
    ("lmdeploy-chat", "Use --backend openai-chat"),
    ("trt", "Use --backend tensorrt-llm"),
    ("gserver", OTHER_API),
    ("truss", OTHER_API),
];

const DATASETS: &[(&str, &str)] = &[
    ("agentic-trace", AGENTS),
    ("custom_image", OWN_IMAGES),
    ("image", IMAGES),
    ("longbench_v2", ROWS),
    ("mmmu", IMAGES),
    ("mooncake", TRACE),
    ("openai", ROWS),
    ("random-image", IMAGES),
    ("speed-bench", "--dataset-name speed_bench reads the same rows, by vLLM's rules"),
];

/// Fails on a related tool's flag that tokenwire lacks. Returns `true` if that flag has a harmless
/// value such as `--best-of 1`, and `false` for any flag that is not listed here.
pub fn can_be_dropped(flag: &str, value: &str) -> Result<bool, ConfigError> {
    let is_named = |name: &str| name == flag || (name.ends_with('-') && flag.starts_with(name));
    match FLAGS.iter().find(|(name, _)| is_named(name)) {
        None => Ok(false),
        Some(_) if HARMLESS.contains(&&*format!("{flag}={value}")) => Ok(true),
        Some((_, instead)) => Err(ConfigError::Refused { what: flag.to_owned(), instead }),
    }
}

/// Fails on a related tool's backend or dataset that tokenwire lacks.
pub fn check_value(setting: &Setting, value: &OsStr) -> Result<(), ConfigError> {
    let table = match setting.name.as_str() {
        "backend" | "endpoint-type" => BACKENDS,
        "dataset-name" => DATASETS,
        _ => &[],
    };
    let Some((name, instead)) = table.iter().find(|(name, _)| value.eq_ignore_ascii_case(name))
    else {
        return Ok(());
    };
    Err(setting.refusal(Some((*name).to_owned()), format!("{name} is not supported. {instead}")))
}
