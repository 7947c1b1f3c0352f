//! Parsers for the settings that name a backend, a dataset or a body field.

use super::dataset::DatasetName;
use super::refused;
use crate::protocol::{DIALECTS, Dialect, LimitField};
use crate::record::values::{Parsed, choice};
/// Other tools' names for backends that are listed already.
const UNLISTED_BACKENDS: [&str; 5] =
    ["openai-comp", "sglang-native", "sglang-oai", "sglang-oai-chat", "vllm-chat"];

pub fn dataset(text: &str) -> Parsed<DatasetName> {
    choice(text).map_err(|expected| refused::dataset(text).unwrap_or(expected))
}

pub fn listed_backends() -> Vec<&'static str> {
    let names = DIALECTS.iter().flat_map(|dialect| dialect.names).copied();
    let mut names: Vec<_> = names.filter(|name| !UNLISTED_BACKENDS.contains(name)).collect();
    names.sort_unstable();
    names
}

pub fn backend(text: &str) -> Parsed<String> {
    let expected = || format!("give one of {}", listed_backends().join(", "));
    let found = Dialect::named(text).map(|_| text.to_owned());
    found.ok_or_else(|| refused::backend(text).unwrap_or_else(expected))
}

pub fn limit_field(text: &str) -> Parsed<LimitField> {
    let fields = [LimitField::MaxTokens, LimitField::MaxCompletionTokens];
    let found = fields.into_iter().find(|field| field.name() == text.replace('-', "_"));
    found.ok_or("give max_tokens or max_completion_tokens".to_owned())
}
