//! Finds the server's own words in an error.

use serde_json::Value;

use super::json::Raw;
use crate::failure::Failure;

/// No more of an error is read.
pub(super) const MAX_ERROR_BYTES: usize = 64 << 10;

/// The failure for a status other than 200.
pub fn status_failure(status: u16, body: &[u8]) -> Failure {
    let mut message = message_in(&String::from_utf8_lossy(body));
    if message.is_empty() {
        let known = http::StatusCode::from_u16(status).ok().and_then(|s| s.canonical_reason());
        message = known.unwrap_or("no reason given").to_owned();
    }
    Failure::status(status, message)
}

/// The message in a JSON error of any usual shape, or else the text itself.
pub(super) fn message_in(text: &str) -> String {
    let text = &text[..text.floor_char_boundary(MAX_ERROR_BYTES)];
    let value = serde_json::from_str::<Value>(text).ok();
    value.as_ref().and_then(find_message).unwrap_or(text).trim().to_owned()
}

/// The message in an `error` field, unless it is a placeholder.
pub(super) fn error_in(field: Raw<'_>) -> Option<String> {
    let json = field?.get();
    (!matches!(json, "\"\"" | "{}" | "false")).then(|| message_in(json))
}

fn find_message(value: &Value) -> Option<&str> {
    match value {
        Value::String(text) => Some(text.as_str()).filter(|text| !text.is_empty()),
        Value::Array(items) => items.first().and_then(find_message),
        _ => ["message", "error", "detail"].iter().find_map(|key| find_message(value.get(key)?)),
    }
}
