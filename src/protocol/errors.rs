//! Extracts the server's message from an error reply or an error event.

use serde_json::Value;

use super::json::Raw;
use super::rejection::with_summary_first;
use crate::record::{Failure, FailureKind};

/// The most bytes of an error that are read.
pub const MAX_ERROR_BYTES: usize = 64 << 10;
/// The most entries of a list of errors that are kept.
const MAX_LISTED: usize = 32;

/// Builds the failure for a reply whose status is not 200.
pub fn status_failure(status: u16, body: &[u8]) -> Failure {
    let mut message = message_in(&String::from_utf8_lossy(body));
    if message.is_empty() {
        let known = http::StatusCode::from_u16(status).ok().and_then(|s| s.canonical_reason());
        message = known.unwrap_or("no reason given").to_owned();
    }
    if matches!(status, 400 | 422) {
        message = with_summary_first(message);
    }
    Failure::status(status, message)
}

/// Returns the message in a JSON error of any common shape, or else the text itself.
pub fn message_in(text: &str) -> String {
    let text = &text[..text.floor_char_boundary(MAX_ERROR_BYTES)];
    let value = serde_json::from_str::<Value>(text).ok();
    let message = value.as_ref().and_then(find_message);
    let message = message.as_deref().unwrap_or(text);
    validation_errors(message)
        .or_else(|| validation_errors(text))
        .unwrap_or_else(|| message.trim().to_owned())
}

/// Returns the message in an `error` field, unless the field is a placeholder such as `{}`.
#[inline]
pub fn error_in(field: Raw<'_>) -> Option<String> {
    let json = field?.get();
    (!matches!(json, "\"\"" | "{}" | "false")).then(|| message_in(json))
}

/// Looks for an error in an event that the dialect could not decode because of some other field.
pub fn error_in_event(json: &str) -> Option<Failure> {
    let json = Some(json).filter(|json| json.len() <= MAX_ERROR_BYTES)?;
    let event: Value = serde_json::from_str(json).ok()?;
    let places = ["/error", "/x_groq/error", "/response/error", "/choices/0/error"];
    let message = places.iter().find_map(|place| find_message(event.pointer(place)?))?;
    Some(Failure::new(FailureKind::ServerError, message))
}

/// Searches a JSON error for its messages, and joins them with semicolons.
fn find_message(value: &Value) -> Option<String> {
    let mut messages: Vec<_> = match value {
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().take(MAX_LISTED).filter_map(find_message).collect(),
        _ => {
            let keys = ["details", "errors", "issues", "violations", "fieldViolations"];
            let lists = keys.into_iter().chain(value["detail"].is_array().then_some("detail"));
            let listed = lists.filter_map(|key| find_message(value.get(key)?));
            own_message(value).into_iter().chain(listed).collect()
        }
    };
    messages.dedup();
    Some(messages.join("; ")).filter(|message| !message.is_empty())
}

/// Returns the message of an error object, without those of the further errors that it lists.
fn own_message(error: &Value) -> Option<String> {
    // `detail` is either the message itself or a list of further errors.
    let detail = (!error["detail"].is_array()).then_some("detail");
    let mut keys = ["message", "error", "msg", "description"].into_iter().chain(detail);
    let message = keys.find_map(|key| find_message(error.get(key)?))?;
    // The field's name is put in front unless the message names it. "stream" counts as named only
    // in quotes, because it is also an ordinary word.
    let is_named =
        |field: &str| message.contains(if field == "stream" { "'stream'" } else { field });
    match field_in(error) {
        Some(field) if !is_named(field) => Some(format!("{field}: {message}")),
        _ => Some(message),
    }
}

/// Returns the request field that an error refers to, which the error gives as a name or as a path.
fn field_in(error: &Value) -> Option<&str> {
    ["param", "field", "path"].iter().find_map(|key| match error.get(key)? {
        // Some frameworks give the URL's path under that name.
        Value::String(name) => Some(name.as_str()).filter(|name| !name.starts_with('/')),
        Value::Array(path) => path.first()?.as_str(),
        _ => None,
    })
}

/// Shortens Pydantic's validation errors, in JSON or as Python prints them, to
/// `field, field: complaint`. Each error repeats the input that it rejects, which would otherwise
/// push later fields out of a message of readable length.
fn validation_errors(text: &str) -> Option<String> {
    let split = |text, [json, python]: [&'static str; 2]| {
        str::split(text, json).flat_map(move |part| part.split(python))
    };
    let parts: Vec<_> = split(text, [r#""loc":"#, "'loc':"]).collect();
    let messages = |part| split(part, [r#""msg":"#, "'msg':"]).skip(1);
    // All entries list their keys in the same order, so the last one shows whether `msg` comes
    // before `loc`.
    let is_msg_first = parts.last().is_some_and(|last| messages(last).next().is_none());
    let entries = parts.array_windows().filter_map(|[before, entry]| {
        let quoted = if is_msg_first { messages(before).last() } else { messages(entry).next() };
        validation_error(entry, quoted?.trim_start())
    });
    let mut complaints = Vec::<(String, Vec<String>)>::new();
    for (path, complaint) in entries.take(MAX_LISTED) {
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

/// Returns the field path and the complaint of one error. `entry` begins with the value of `loc`,
/// and `quoted` with the value of `msg`.
fn validation_error(entry: &str, quoted: &str) -> Option<(String, String)> {
    let (place, _) = entry.trim_start().strip_prefix(['[', '('])?.split_once([']', ')'])?;
    let segments = place.split(',').map(|segment| segment.trim().trim_matches(['"', '\'']));
    let path = segments.filter(|segment| !segment.is_empty()).collect::<Vec<_>>().join(".");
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
            (r#"{"message":"Verify to stream","param":"stream"}"#, "stream: Verify to stream"),
            (r#"{"detail":[{"msg":"No","loc":["a"]},{"msg":"Bad","loc":["b"]}]}"#, "a: No; b: Bad"),
            (
                r#"{"error":{"message":"Invalid","details":[{"field":"top_k","message":"No"}]}}"#,
                "Invalid; top_k: No",
            ),
            (r#"{"error":{"issues":[{"path":["a",0],"message":"No"}]},"path":"/v1"}"#, "a: No"),
            (r#"{"error":"'loc': (cut"}"#, "'loc': (cut"),
        ] {
            assert_eq!(message_in(body), message);
        }
    }
}
