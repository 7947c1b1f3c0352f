//! A body that some other client wrote. It is sent as it stands, but for what measuring needs.

use serde_json::{Map, Value};

use super::Dialect;
use super::body::BodyOptions;
use super::prompt::{Ask, Input};
use crate::record::Tokens;

type Object = Map<String, Value>;

/// Of several in one body, the first counts.
pub const RECORDED_LIMITS: [&str; 3] = ["max_completion_tokens", "max_tokens", "max_output_tokens"];
/// What a dialect may add to such a body, besides a limit.
const MEASURING_FIELDS: [&str; 4] = ["model", "stream", "stream_options", "ignore_eos"];

/// Zero if it sets none, which llama.cpp's clients write as -1.
pub fn recorded_limit(body: &Object) -> Tokens {
    let limit = RECORDED_LIMITS.iter().find_map(|name| body.get(*name)?.as_f64());
    Tokens(limit.unwrap_or_default() as u64)
}

/// How many prompts or texts `field` holds. A list of numbers is the token ids of one.
pub fn recorded_inputs(field: &Value) -> &[Value] {
    match field {
        Value::Array(list) if !list.iter().any(Value::is_number) => list,
        one => std::slice::from_ref(one),
    }
}

/// How many prompts a completion has, or how many texts there are to embed.
pub fn sequences(body: &Object, input: Input) -> usize {
    let field = match input {
        Input::Text => body.get("prompt"),
        Input::Batch => body.get("input"),
        _ => None,
    };
    field.map_or(1, |field| recorded_inputs(field).len())
}

pub fn may_add(body: &Object, key: &str) -> bool {
    let has_limit_field = || RECORDED_LIMITS.iter().any(|name| body.contains_key(*name));
    MEASURING_FIELDS.contains(&key) || (RECORDED_LIMITS.contains(&key) && !has_limit_field())
}

/// Lays `body` over the user's `user_fields` fields.
pub fn merge_into(
    user_fields: &mut Object,
    body: &Object,
    dialect: &Dialect,
    options: &BodyOptions,
    ask: &Ask<'_>,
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
