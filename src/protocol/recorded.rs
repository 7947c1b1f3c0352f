//! Replays a request body that another client wrote. The body is sent unchanged, except for what
//! measuring needs.

use serde_json::{Map, Value};

use super::Dialect;
use super::options::BodyOptions;
use super::prompt::BodyContent;
use crate::record::Tokens;

type Object = Map<String, Value>;

/// The fields that may hold a recorded body's output limit. If a body has several, the first in
/// this list counts.
pub const RECORDED_LIMITS: [&str; 3] = ["max_completion_tokens", "max_tokens", "max_output_tokens"];
/// The fields that a dialect may add to a recorded body, besides an output limit.
const MEASURING_FIELDS: [&str; 4] = ["model", "stream", "stream_options", "ignore_eos"];

/// Returns the output limit of a recorded body, or zero if it has none. llama.cpp's clients write
/// -1 for no limit.
pub fn recorded_limit(body: &Object) -> Tokens {
    let limit = RECORDED_LIMITS.iter().find_map(|name| body.get(*name)?.as_f64());
    Tokens(limit.unwrap_or_default() as u64)
}

/// Whether a dialect may add its default for `key` to the recorded `body`.
pub fn may_add(body: &Object, key: &str) -> bool {
    let has_limit_field = || RECORDED_LIMITS.iter().any(|name| body.contains_key(*name));
    MEASURING_FIELDS.contains(&key) || (RECORDED_LIMITS.contains(&key) && !has_limit_field())
}

/// Merges the recorded `body` into `user_fields`. The body's fields win, but the run decides on
/// streaming, a model that the user sets stays, and the request's output limit replaces the
/// recorded one.
pub fn merge_into(
    user_fields: &mut Object,
    body: &Object,
    dialect: &Dialect,
    options: &BodyOptions,
    ask: &BodyContent<'_>,
) {
    if let Some(count) = options.logprobs {
        user_fields.entry("logprobs").or_insert(count.into());
    }
    let new_limit = ask.optional_limit().filter(|limit| *limit != recorded_limit(body));
    for (key, value) in body {
        let value = match (key.as_str(), new_limit) {
            ("stream", _) => continue,
            ("stream_options", _) if options.whole_replies || !value.is_object() => continue,
            ("model", _) if user_fields.contains_key(key) => continue,
            (key, Some(limit)) if RECORDED_LIMITS.contains(&key) => limit.0.into(),
            _ => value.clone(),
        };
        user_fields.insert(key.clone(), value);
    }
    if let Some(Value::Object(streaming)) = user_fields.get_mut("stream_options")
        && dialect.path_suffix.ends_with("completions")
    {
        streaming.insert("include_usage".to_owned(), true.into());
    }
}
