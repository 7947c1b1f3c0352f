//! Ollama's own `/api/chat` and `/api/generate`, which answer in NDJSON.

use serde::Deserialize;
use serde_json::{Result, Value, json};

use super::chat_form::{self, Part};
use super::openai::ToolCall;
use crate::protocol::{
    ALL_SAMPLING, Channel, Delta, Dialect, FieldWriter, Format, Input, ListItem, Parameters, Raw,
    SmallList, conversation, error_in, json, timings,
};

pub static DIALECT: Dialect = Dialect {
    names: &["ollama"],
    endpoint: "/api/chat",
    path_suffix: "api/chat",
    input: Input::Messages,
    siblings: &[&GENERATE],
    parameters: Parameters {
        group: Some("options"),
        same: ALL_SAMPLING,
        renamed: &[("repetition_penalty", "repeat_penalty"), ("seed", "seed"), ("stop", "stop")],
        limit: Some("num_predict"),
        convert,
        ..Parameters::NONE
    },
    format: Format::Lines,
    ..Dialect::new(write_fields, decode)
};

static GENERATE: Dialect = Dialect {
    endpoint: "/api/generate",
    path_suffix: "api/generate",
    input: Input::Text,
    siblings: &[],
    write_fields: write_generate_fields,
    ..DIALECT
};

fn write_fields(fields: &mut FieldWriter<'_>) {
    let messages = conversation(fields.ask.prompt).into_iter().map(|item| match item {
        ListItem::Chat(message) => ListItem::Json(convert_message(message)),
        item => item,
    });
    fields.list("messages", messages);
    write_settings(fields);
}

fn write_generate_fields(fields: &mut FieldWriter<'_>) {
    fields.prompt("prompt");
    // Without `raw`, the server would apply the chat template and so lengthen the prompt.
    fields.value("raw", true);
    write_settings(fields);
}

fn write_settings(fields: &mut FieldWriter<'_>) {
    fields.model();
    fields.group("options", json!({"num_predict": fields.ask.optional_limit()}));
    fields.stream();
}

/// Converts one message. Ollama takes its content as one string, with the images in a separate
/// list.
fn convert_message(message: &Value) -> Value {
    let Some(mut converted) = message.as_object().cloned() else { return message.clone() };
    let (mut texts, mut images) = (Vec::new(), Vec::new());
    for part in chat_form::parts(message) {
        match part {
            Part::Text(text) => texts.push(text),
            Part::Image(url, _) => images.push(chat_form::inline_data(url).map_or(url, |it| it.1)),
            // The message goes unchanged, and the server will reject its list of parts. That is
            // better than measuring half a prompt.
            Part::Other(_) => return message.clone(),
        }
    }
    converted.insert("content".into(), texts.join("\n").into());
    if !images.is_empty() {
        converted.insert("images".into(), images.into());
    }
    if let calls @ [_, ..] = chat_form::tool_calls(message) {
        let call = |call: &Value| {
            let (name, arguments) = (&call["function"]["name"], chat_form::arguments(call));
            json!({"id": call["id"], "function": {"name": name, "arguments": arguments}})
        };
        converted.insert("tool_calls".into(), calls.iter().map(call).collect());
    }
    if message["role"] == "developer" {
        converted.insert("role".into(), "system".into());
    }
    for (usual, own) in
        [("reasoning_content", "thinking"), ("reasoning", "thinking"), ("name", "tool_name")]
    {
        if let Some(value) = converted.shift_remove(usual) {
            converted.insert(own.into(), value);
        }
    }
    Value::Object(converted)
}

fn convert(key: &str, value: &Value) -> Option<(&'static str, Value)> {
    match (key, value["type"].as_str()) {
        ("response_format", Some("json_object")) => Some(("format", "json".into())),
        ("response_format", _) => Some(("format", value["json_schema"].get("schema")?.clone())),
        ("reasoning_effort", _) if value == "none" => Some(("think", false.into())),
        ("reasoning_effort", _) => Some(("think", value.clone())),
        _ => None,
    }
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(borrow)]
    message: Option<Message<'a>>,
    response: Raw<'a>,
    thinking: Raw<'a>,
    done: Option<bool>,
    done_reason: Raw<'a>,
    error: Raw<'a>,
    prompt_eval_count: Option<f64>,
    prompt_eval_cached_count: Option<f64>,
    eval_count: Option<f64>,
    load_duration: Option<f64>,
    prompt_eval_duration: Option<f64>,
    total_duration: Option<f64>,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    content: Raw<'a>,
    thinking: Raw<'a>,
    tool_calls: Option<SmallList<ToolCall<'a>>>,
}

fn decode(data: &str) -> Result<Delta<'_>> {
    let line: Line<'_> = json::object(data)?;
    let mut delta = Delta { error: error_in(line.error), ..Delta::default() };
    // `/api/generate` has the texts at the top of the line, where `/api/chat` has a message.
    let bare = Message { content: line.response, thinking: line.thinking, tool_calls: None };
    let message = line.message.unwrap_or(bare);
    delta.add_text(Channel::Reasoning, json::text(message.thinking)?);
    delta.add_text(Channel::Answer, json::text(message.content)?);
    for call in message.tool_calls.iter().flat_map(SmallList::iter) {
        if let Some(function) = &call.function {
            delta.add_call(None, call.id, function.name, function.arguments);
        }
    }
    if line.done == Some(true) {
        let span = |nanos: Option<f64>| timings::seconds(nanos.map(|nanos| nanos / 1e9));
        delta.usage =
            json::usage(line.prompt_eval_count, line.eval_count, line.prompt_eval_cached_count);
        let load = span(line.load_duration.or(Some(0.0)));
        delta.timings.ttft = timings::sum(load, span(line.prompt_eval_duration));
        delta.timings.e2el = span(line.total_duration);
        delta.end(json::word(line.done_reason));
    }
    Ok(delta)
}
