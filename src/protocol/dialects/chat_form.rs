//! Reads messages and tools in OpenAI's chat format, for the dialects that must convert them.

use serde_json::Value;

/// One part of a message's content.
pub enum Part<'a> {
    Text(&'a str),
    /// An image's URL, and its level of detail if the message gives one.
    Image(&'a str, Option<&'a str>),
    /// Any other part. It is sent unchanged, and the server may accept or reject it.
    Other(&'a Value),
}

pub fn parts(message: &Value) -> Vec<Part<'_>> {
    match &message["content"] {
        Value::Null => Vec::new(),
        Value::Array(parts) => parts.iter().map(part).collect(),
        content => vec![part(content)],
    }
}

fn part(part: &Value) -> Part<'_> {
    let image = &part["image_url"];
    if let Some(text) = part.as_str().or(part["text"].as_str().filter(|_| part["type"] == "text")) {
        Part::Text(text)
    } else if let Some(url) = image.as_str().or(image["url"].as_str()) {
        Part::Image(url, image["detail"].as_str())
    } else {
        Part::Other(part)
    }
}

/// Splits a `data:` URL into its media type and its base64 data.
pub fn inline_data(url: &str) -> Option<(&str, &str)> {
    url.strip_prefix("data:")?.split_once(";base64,")
}

pub fn tool_calls(message: &Value) -> &[Value] {
    message["tool_calls"].as_array().map_or(&[], Vec::as_slice)
}

/// Returns a tool call's arguments as a JSON value. OpenAI's format has them as JSON text inside a
/// string.
pub fn arguments(call: &Value) -> Value {
    match &call["function"]["arguments"] {
        Value::Null => Value::Object(Default::default()),
        Value::String(text) if text.is_empty() => Value::Object(Default::default()),
        Value::String(text) => serde_json::from_str(text).unwrap_or_else(|_| text.as_str().into()),
        arguments => arguments.clone(),
    }
}

/// Applies `convert` to each tool that is a function, and leaves other tools unchanged.
pub fn map_functions(tools: &Value, convert: impl Fn(&Value) -> Value) -> Option<Value> {
    let tool = |tool: &Value| tool.get("function").map_or_else(|| tool.clone(), &convert);
    Some(tools.as_array()?.iter().map(tool).collect())
}
