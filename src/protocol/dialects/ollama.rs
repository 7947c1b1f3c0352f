//! Ollama's own `/api/chat` and `/api/generate`, which answer in NDJSON.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::{Value, json};

use super::chat_form::{self, Part};
use crate::protocol::{
    ALL_SAMPLING, Ask, Channel, Delta, Dialect, FieldWriter, Format, Input, Parameters, Raw,
    SmallList, conversation, error_in, json, timings,
};
use crate::record::ServerTimings;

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

fn write_fields(fields: &mut FieldWriter<'_>, ask: &Ask<'_>) {
    fields.list(
        "messages",
        conversation(ask.prompt, |message| [Cow::Owned(convert_message(message))]),
    );
    write_settings(fields, ask);
}

fn write_generate_fields(fields: &mut FieldWriter<'_>, ask: &Ask<'_>) {
    fields.prompt("prompt", ask.prompt);
    // Without `raw`, the server would apply the chat template and so lengthen the prompt.
    fields.raw("raw", "true");
    write_settings(fields, ask);
}

fn write_settings(fields: &mut FieldWriter<'_>, ask: &Ask<'_>) {
    fields.value("model", &ask.model);
    fields.group("options", json!({"num_predict": ask.optional_limit()}));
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

#[derive(Deserialize)]
struct ToolCall<'a> {
    #[serde(borrow)]
    function: Option<Function<'a>>,
    id: Raw<'a>,
}

#[derive(Deserialize)]
struct Function<'a> {
    #[serde(borrow)]
    name: Raw<'a>,
    arguments: Raw<'a>,
}

fn decode(data: &str) -> Result<Delta<'_>, serde_json::Error> {
    let line: Line<'_> = json::object(data)?;
    let mut delta = Delta { error: error_in(line.error), ..Delta::default() };
    let message = line.message.as_ref();
    delta
        .add_text(Channel::Reasoning, json::text(message.map_or(line.thinking, |it| it.thinking))?);
    delta.add_text(Channel::Answer, json::text(message.map_or(line.response, |it| it.content))?);
    for call in message.iter().flat_map(|message| &message.tool_calls).flat_map(SmallList::iter) {
        if let Some(function) = &call.function {
            delta.add_call(None, call.id, function.name, function.arguments);
        }
    }
    if line.done == Some(true) {
        let span = |nanos: Option<f64>| timings::seconds(nanos.map(|nanos| nanos / 1e9));
        delta.usage =
            json::usage(line.prompt_eval_count, line.eval_count, line.prompt_eval_cached_count);
        delta.timings = ServerTimings {
            queue: None,
            ttft: timings::sum(
                span(line.load_duration.or(Some(0.0))),
                span(line.prompt_eval_duration),
            ),
            e2el: span(line.total_duration),
        };
        delta.end(json::word(line.done_reason));
    }
    Ok(delta)
}
