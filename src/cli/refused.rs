//! Flags and backends of related tools that tokenwire does not have, each with the nearest thing.

use std::ffi::OsString;

use super::planning::UsageError;

const PLOT: &str = "--html FILE draws a timeline of the requests";
const EMBEDDINGS: &str = "Use --backend openai-embeddings, for text";

const FLAGS: [(&str, &str); 8] = [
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
];

/// The values with which a refused flag asks for nothing.
const HARMLESS: [&str; 5] = [
    "--probe-request-rate=0",
    "--probe-request-rate=0.0",
    "--drop-ratio=0",
    "--drop-ratio=0.0",
    "--best-of=1",
];

const BACKENDS: [(&str, &str); 7] = [
    (
        "openai-audio",
        "Transcription is not supported; --backend openai-audio-speech measures speech output",
    ),
    ("openai-embeddings-chat", EMBEDDINGS),
    ("openai-embeddings-clip", EMBEDDINGS),
    ("openai-embeddings-vlm2vec", EMBEDDINGS),
    ("infinity-embeddings", "Use --backend openai-embeddings --endpoint /embeddings"),
    ("infinity-embeddings-clip", EMBEDDINGS),
    ("vllm-pooling", EMBEDDINGS),
];

/// Refuses what tokenwire does not have, and drops those flags where they ask for nothing.
pub fn sift(arguments: Vec<OsString>) -> Result<Vec<OsString>, UsageError> {
    let (mut arguments, mut kept) = (arguments.into_iter().peekable(), Vec::new());
    while let Some(argument) = arguments.next() {
        let text = argument.to_str().unwrap_or_default();
        let (flag, attached) =
            text.split_once('=').map_or((text, None), |(flag, value)| (flag, Some(value)));
        let value = attached.or_else(|| arguments.peek()?.to_str()).unwrap_or_default();
        let refusal = match flag {
            "--backend" => BACKENDS
                .iter()
                .find(|(name, _)| *name == value)
                .map(|(_, instead)| (format!("{flag} {value}"), instead)),
            _ => FLAGS
                .iter()
                .find(|(name, _)| *name == flag)
                .map(|(_, instead)| (flag.to_owned(), instead)),
        };
        match refusal {
            None => kept.push(argument),
            Some(_) if HARMLESS.contains(&&*format!("{flag}={value}")) => {
                drop(arguments.next_if(|_| attached.is_none()))
            }
            Some((what, instead)) => return Err(UsageError::Refused { what, instead }),
        }
    }
    Ok(kept)
}
