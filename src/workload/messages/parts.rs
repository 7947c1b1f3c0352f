//! Reads one part of a recorded message, in any vendor's form.

use serde_json::{Value, json};

use super::Api;
use super::chat_form::{audio_part, text_of, url_part};
use crate::workload::files::field;

/// What one part of a message means, whichever vendor's form it had.
#[derive(Clone)]
pub enum Piece {
    Text(String),
    Reasoning(String),
    /// A tool call in the chat form, perhaps without an id.
    Call(Value),
    Result(ToolResult),
    /// A part that can be sent as it is: it is in the chat form, or in the form of the run's own
    /// API.
    Part(Value),
    /// A part of no known vendor. Some servers have part types of their own, so it is passed on.
    Unknown(Value),
    /// A part that cannot be sent. The text is its type.
    Omitted(String),
}

#[derive(Clone)]
pub struct ToolResult {
    /// The id of the call that it answers. It may be null.
    pub id: Value,
    /// The tool's name. It may be null too.
    pub name: Value,
    pub pieces: Vec<Piece>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Text,
    Reasoning,
    Call,
    Result,
    /// A tool that the vendor ran itself, or that tool's result. The model read it as part of its
    /// own reply.
    ServerTool,
    Media,
    /// A hint for the vendor's prompt cache, which the model never reads.
    Marker,
}

/// Gemini's and Bedrock's parts have no `type`. One of these keys shows their kind.
const KEYS: [(&str, Kind); 15] = [
    ("function_call", Kind::Call),
    ("tool_use", Kind::Call),
    ("function_response", Kind::Result),
    ("tool_result", Kind::Result),
    ("reasoning_content", Kind::Reasoning),
    ("executable_code", Kind::ServerTool),
    ("code_execution_result", Kind::ServerTool),
    ("inline_data", Kind::Media),
    ("file_data", Kind::Media),
    ("image", Kind::Media),
    ("video", Kind::Media),
    ("audio", Kind::Media),
    ("document", Kind::Media),
    ("cache_point", Kind::Marker),
    ("json", Kind::Text),
];
const CALL_ID: &[&str] = &["call_id", "tool_use_id", "tool_call_id", "id"];
const TOOL_NAME: &[&str] = &["name", "tool_name"];
/// A note or an error shows at most this much of a part's type.
const MAX_KIND_CHARACTERS: usize = 40;

/// The first value that is not null under any of `names`, which match in snake case or in camel
/// case.
pub fn given<'a>(object: &'a Value, names: &[&str]) -> Option<&'a Value> {
    field(object.as_object()?, names)
}

fn text_in<'a>(object: &'a Value, names: &[&str]) -> Option<&'a str> {
    names.iter().find_map(|name| given(object, &[name])?.as_str()).filter(|text| !text.is_empty())
}

/// Returns a part's kind, the vendor's name for that kind, and the value that holds the part's
/// fields. Returns `None` for a part that is in the chat form or is unknown.
fn classify(part: &Value) -> Option<(Kind, &str, &Value)> {
    let Some(name) = part["type"].as_str() else {
        let keyed = KEYS.iter().find_map(|&(key, kind)| Some((kind, key, given(part, &[key])?)));
        let is_text = part["text"].is_string() || given(part, &["thought_signature"]).is_some();
        let kind = if part["thought"] == true { Kind::Reasoning } else { Kind::Text };
        return keyed.or(is_text.then_some((kind, "text", part)));
    };
    let kind = match name {
        "text" if part["text"].is_string() => return None,
        "file" if part["file"].is_object() => return None,
        "video" if part["video"].is_array() => return None,
        "input_audio" if part["input_audio"].is_object() => return None,
        "text" | "input_text" | "output_text" | "refusal" | "compaction" => Kind::Text,
        "thinking" | "redacted_thinking" | "reasoning" => Kind::Reasoning,
        "tool_use" | "tool_call" | "tool-call" | "function_call" | "custom_tool_call" => Kind::Call,
        "tool_result" | "tool-result" | "tool_call_response" => Kind::Result,
        "function_call_output" | "custom_tool_call_output" => Kind::Result,
        "image" | "audio" | "video" | "document" | "file" | "blob" | "uri" => Kind::Media,
        "input_image" | "input_audio" | "input_file" => Kind::Media,
        "container_upload" | "item_reference" => Kind::Media,
        "search_result" | "tool_reference" | "server_tool_call_response" => Kind::ServerTool,
        _ if ["_tool_use", "_tool_result", "_call", "_call_output"]
            .iter()
            .any(|ending| name.ends_with(ending)) =>
        {
            Kind::ServerTool
        }
        _ => return None,
    };
    Some((kind, name, part))
}

/// Whether a part needs no conversion. An unknown part counts as being in the chat form.
pub fn is_in_chat_form(part: &Value) -> bool {
    part.is_object() && classify(part).is_none()
}

/// Whether a part is text that a plain string could replace without loss.
pub fn is_bare_text(part: &Value) -> bool {
    part["type"] == "text" && part["text"].is_string() && part["cache_control"].is_null()
}

/// Whether a part should be sent unchanged, because it is in the form of the run's own API and
/// converting it would lose something.
fn is_native(part: &Value, kind: Kind, name: &str, api: Api) -> bool {
    match (api, kind) {
        _ if !part["type"].is_string() => false,
        (Api::Anthropic, Kind::Call | Kind::Result) => !part["cache_control"].is_null(),
        (Api::Anthropic, Kind::Reasoning) => {
            part["signature"].is_string() || name == "redacted_thinking"
        }
        (Api::Anthropic, Kind::Media) => part["source"].is_object() || name == "container_upload",
        (Api::Anthropic, Kind::ServerTool) => !name.contains("_call"),
        (Api::Responses, Kind::Media) => name == "input_file" || name == "input_image",
        _ => false,
    }
}

impl Piece {
    /// Reads a message's content, which is a list of parts or a single part.
    pub fn all_in(content: &Value, api: Api) -> Vec<Self> {
        match content {
            Value::Null => Vec::new(),
            Value::Array(parts) => parts.iter().map(|part| Self::of(part, api)).collect(),
            part => vec![Self::of(part, api)],
        }
    }

    pub fn of(part: &Value, api: Api) -> Self {
        let Some((kind, name, fields)) = classify(part) else {
            return match part["type"].as_str() {
                _ if !part.is_object() => Self::Text(as_text(part)),
                _ if is_bare_text(part) => Self::Text(as_text(&part["text"])),
                Some("text" | "image_url" | "input_audio" | "file") => Self::Part(part.clone()),
                _ => Self::Unknown(part.clone()),
            };
        };
        let omitted = || Self::Omitted(format!("{name:.MAX_KIND_CHARACTERS$}"));
        match kind {
            _ if is_native(part, kind, name, api) => Self::Part(part.clone()),
            Kind::Text if name == "json" => Self::Text(as_text(fields)),
            Kind::Text => match text_in(fields, &["text", "content", "refusal"]) {
                None if name == "compaction" => omitted(),
                text => Self::Text(text.unwrap_or_default().to_owned()),
            },
            Kind::Reasoning => Self::Reasoning(reasoning_in(fields)),
            Kind::Call => Self::Call(tool_call(fields)),
            Kind::Result => Self::Result(tool_result(fields, api)),
            Kind::ServerTool => Self::Text(readable(fields).to_string()),
            Kind::Media => media_piece(name, fields).unwrap_or_else(omitted),
            Kind::Marker => Self::Text(String::new()),
        }
    }

    pub fn omitted_if_unknown(self) -> Self {
        let Self::Unknown(part) = self else { return self };
        let kind = part["type"].as_str().unwrap_or("untyped");
        Self::Omitted(format!("{kind:.MAX_KIND_CHARACTERS$}"))
    }
}

fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

/// The text of a reasoning part. It is empty for encrypted reasoning, which only its own vendor can
/// read.
fn reasoning_in(fields: &Value) -> String {
    let fields = given(fields, &["reasoning_text"]).unwrap_or(fields);
    let texts = |name: &&str| match given(fields, &[name])? {
        Value::Array(parts) => {
            Some(Vec::from_iter(parts.iter().filter_map(|part| part["text"].as_str())).join("\n"))
        }
        text => text.as_str().map(str::to_owned),
    };
    let names = ["thinking", "text", "content", "summary"];
    names.iter().filter_map(texts).find(|text| !text.is_empty()).unwrap_or_default()
}

/// A tool call's arguments as the text of a JSON object, since servers accept nothing else. Other
/// text is wrapped as `{"input": …}`.
pub fn arguments_as_object(arguments: &Value) -> String {
    let text = as_text(arguments);
    match serde_json::from_str(&text) {
        Ok(Value::Object(_)) => text,
        _ if text.trim().is_empty() => "{}".to_owned(),
        _ => json!({ "input": text }).to_string(),
    }
}

/// Converts a tool call to the chat form.
pub fn tool_call(fields: &Value) -> Value {
    let function = fields.get("function").filter(|it| it.is_object()).unwrap_or(fields);
    let arguments = given(function, &["arguments", "args", "input"]).unwrap_or(&Value::Null);
    let arguments = arguments_as_object(arguments);
    let function = json!({ "name": given(function, TOOL_NAME), "arguments": arguments });
    json!({ "id": given(fields, CALL_ID), "type": "function", "function": function })
}

fn tool_result(fields: &Value, api: Api) -> ToolResult {
    let output =
        given(fields, &["result", "response", "output", "content"]).unwrap_or(&Value::Null);
    // A tool may return any JSON, so a list is read as parts only if each entry clearly is one.
    let is_part = |part: &Value| match part["type"].as_str() {
        Some(kind) => kind == "text" || kind == "image_url" || classify(part).is_some(),
        None => part.as_object().is_some_and(|it| it.len() == 1) && classify(part).is_some(),
    };
    let pieces = match output.as_array().filter(|parts| parts.iter().all(is_part)) {
        Some(parts) if !parts.is_empty() => Piece::all_in(output, api),
        _ => vec![Piece::Text(as_text(output))],
    };
    // A `tool` message takes its text as a plain string.
    let plain = |piece| match piece {
        Piece::Part(part) if part["type"] == "text" => Piece::Text(as_text(&part["text"])),
        other => other,
    };
    let [id, name] = [CALL_ID, TOOL_NAME].map(|it| given(fields, it).cloned().unwrap_or_default());
    ToolResult { id, name, pieces: pieces.into_iter().map(plain).collect() }
}

/// Copies a value without its nulls and its encrypted fields, whose length says nothing about their
/// tokens.
fn readable(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(readable).collect(),
        Value::Object(fields) => (fields.iter())
            .filter(|(name, value)| !name.starts_with("encrypted") && !value.is_null())
            .map(|(name, value)| (name.clone(), readable(value)))
            .collect(),
        other => other.clone(),
    }
}

/// Converts an image, audio, video or plain-text document. Returns `None` for other documents, and
/// for files that only their vendor can fetch.
fn media_piece(name: &str, fields: &Value) -> Option<Piece> {
    let source = fields.get("source").filter(|source| source.is_object()).unwrap_or(fields);
    if source["type"] == "text" || source["type"] == "content" {
        let text = text_in(source, &["data"]).map(str::to_owned);
        return Some(Piece::Text(text.unwrap_or_else(|| text_of(source))));
    }
    let media_type = text_in(source, &["media_type", "mime_type"]);
    let family = media_type.and_then(|it| it.split('/').next()).or(text_in(fields, &["modality"]));
    let family = family.unwrap_or(name.trim_start_matches("input_"));
    let format = media_type.and_then(|it| it.split('/').nth(1)).or(text_in(fields, &["format"]));
    let places = ["url", "uri", "file_uri", "image_url", "data", "content", "bytes", family];
    let payload = text_in(source, &places)?;
    let is_url = ["http://", "https://", "data:"].iter().any(|it| payload.starts_with(it));
    let is_base64 =
        || payload.bytes().all(|b| b.is_ascii_alphanumeric() || b"+/=-_\n".contains(&b));
    let url = match family {
        "image" | "audio" | "video" if is_url => payload.to_owned(),
        _ if is_url || !is_base64() => return None,
        "audio" => {
            let format = match format?.trim_start_matches("x-") {
                "mpeg" => "mp3",
                other => other,
            };
            return Some(Piece::Part(audio_part(payload, format)));
        }
        "image" | "video" => format!("data:{family}/{};base64,{payload}", format?),
        _ => return None,
    };
    Some(Piece::Part(url_part(family, &url)))
}
