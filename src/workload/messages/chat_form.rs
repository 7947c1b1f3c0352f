//! Reads and builds the pieces of messages that are in OpenAI's chat form.

use serde_json::{Value, json};

/// A content part that refers to an "image", "audio" or "video" by its URL.
pub fn url_part(kind: &str, url: &str) -> Value {
    let key = format!("{kind}_url");
    json!({ "type": key, key: { "url": url } })
}

/// A content part that holds audio in base64.
pub fn audio_part(data: &str, format: &str) -> Value {
    json!({ "type": "input_audio", "input_audio": { "data": data, "format": format } })
}

pub fn content_parts(message: &Value) -> impl Iterator<Item = &Value> {
    message["content"].as_array().into_iter().flatten()
}

/// The text of a message's content. The texts of several parts are joined with line feeds.
pub fn text_of(message: &Value) -> String {
    let parts = content_parts(message).map(|part| &part["text"]);
    let texts = [&message["content"]].into_iter().chain(parts);
    texts.filter_map(Value::as_str).collect::<Vec<_>>().join("\n")
}

/// All the text that the model reads in a message: its content, its reasoning and its tool calls.
pub fn all_text_of(message: &Value) -> String {
    let calls = tool_calls(message).iter();
    let calls = calls.flat_map(|call| ["name", "arguments"].map(|key| &call["function"][key]));
    let others = [&message["reasoning_content"]].into_iter().chain(calls);
    text_of(message) + &String::from_iter(others.filter_map(Value::as_str))
}

pub fn tool_calls(message: &Value) -> &[Value] {
    message["tool_calls"].as_array().map_or(&[], Vec::as_slice)
}

/// Puts a system prompt before `messages`, unless one of their system messages already holds it.
pub fn prepend_system_message(system: Option<Value>, messages: &mut Vec<Value>) {
    let Some(system) = system else { return };
    let text = text_of(&system);
    let instructs =
        |message: &&Value| message["role"] == "system" || message["role"] == "developer";
    let held = Vec::from_iter(messages.iter().filter(instructs).map(text_of));
    if !held.join("\n").contains(&text) {
        messages.insert(0, system);
    }
}
