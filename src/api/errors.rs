//! Finds the server's own words in an error.

use serde_json::Value;

use super::json::Raw;
use crate::model::{Failure, FailureKind};

/// No more of an error is read.
pub(super) const MAX_ERROR_BYTES: usize = 64 << 10;
/// No more of a list of errors is kept.
const MAX_LISTED: usize = 32;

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
    let message = value.as_ref().and_then(find_message);
    let message = message.as_deref().unwrap_or(text);
    validation_errors(message)
        .or_else(|| validation_errors(text))
        .unwrap_or_else(|| message.trim().to_owned())
}

/// The message in an `error` field, unless it is a placeholder.
pub(super) fn error_in(field: Raw<'_>) -> Option<String> {
    let json = field?.get();
    (!matches!(json, "\"\"" | "{}" | "false")).then(|| message_in(json))
}

/// The error in an event that cannot be decoded for some other field's sake.
pub(super) fn stated_in(json: &str) -> Option<Failure> {
    let event: Value = serde_json::from_str(json).ok().filter(|_| json.len() <= MAX_ERROR_BYTES)?;
    let places = ["/error", "/x_groq/error", "/response/error", "/choices/0/error"];
    let message = places.iter().find_map(|place| find_message(event.pointer(place)?))?;
    Some(Failure::new(FailureKind::ServerError, message))
}

fn find_message(value: &Value) -> Option<String> {
    let message = match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => {
            let mut messages: Vec<_> =
                items.iter().take(MAX_LISTED).filter_map(find_message).collect();
            messages.dedup();
            messages.join("; ")
        }
        _ => {
            let keys = ["message", "error", "detail", "errors"];
            let message = keys.iter().find_map(|key| find_message(value.get(key)?))?;
            match ["param", "field"].iter().find_map(|key| value.get(key)?.as_str()) {
                Some(field) if !message.contains(field) => format!("{field}: {message}"),
                _ => message,
            }
        }
    };
    Some(message).filter(|message| !message.is_empty())
}

/// Pydantic's errors, in JSON or as Python prints them, as `field, field: complaint`. They repeat
/// their input, which would push later fields out of a message of readable length.
fn validation_errors(text: &str) -> Option<String> {
    let entries = text.split(r#""loc":"#).flat_map(|part| part.split("'loc':")).skip(1);
    let mut complaints = Vec::<(String, Vec<String>)>::new();
    for (path, complaint) in entries.filter_map(validation_error).take(MAX_LISTED) {
        match complaints.iter_mut().find(|(known, _)| *known == complaint) {
            Some((_, paths)) if paths.contains(&path) => {}
            Some((_, paths)) => paths.push(path),
            None => complaints.push((complaint, vec![path])),
        }
    }
    let lines =
        complaints.iter().map(|(complaint, paths)| format!("{}: {complaint}", paths.join(", ")));
    Some(lines.collect::<Vec<_>>().join("; ")).filter(|message| !message.is_empty())
}

/// `entry` begins with the value of `loc`.
fn validation_error(entry: &str) -> Option<(String, String)> {
    let (place, rest) = entry.trim_start().strip_prefix(['[', '('])?.split_once([']', ')'])?;
    let segments = place.split(',').map(|segment| segment.trim().trim_matches(['"', '\'']));
    let path = segments.filter(|segment| !segment.is_empty()).collect::<Vec<_>>().join(".");
    let quoted = rest.split_once(r#""msg":"#).or_else(|| rest.split_once("'msg':"))?.1.trim_start();
    let complaint = match quoted.strip_prefix('\'') {
        Some(rest) => rest.split_once('\'')?.0.to_owned(),
        None => serde_json::Deserializer::from_str(quoted).into_iter().next()?.ok()?,
    };
    Some((path.strip_prefix("body.").unwrap_or(&path).to_owned(), complaint))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_that_an_error_names_is_in_its_message() {
        for (body, message) in [
            (
                r#"{"detail":[{"loc":["body","a"],"msg":"No \"x\"","input":1},{"loc":["body","b",0],"msg":"No \"x\""},{"loc":["body"],"msg":"Bad"}]}"#,
                r#"a, b.0: No "x"; body: Bad"#,
            ),
            (r#"{"message":"Invalid","detail":[{"loc": ["body","a"], "msg": "No"}]}"#, "a: No"),
            (
                r#"{"message":"[{'loc': ('body', 'a'), 'msg': 'No'}, {'loc': ('b',), 'msg': \"It's\"}]"}"#,
                "a: No; b: It's",
            ),
            (r#"{"error":{"message":"Unknown","param":"a"}}"#, "a: Unknown"),
            (r#"{"errors":[{"message":"No a","param":"a"},"No b"]}"#, "No a; No b"),
            (r#"{"error":"'loc': (cut"}"#, "'loc': (cut"),
        ] {
            assert_eq!(message_in(body), message);
        }
    }
}
