//! Anthropic's `/v1/messages`.

use serde::Deserialize;
use serde_json::{Result, Value, json};

use super::chat_form::{self, Part};
use crate::protocol::{
    Channel, Delta, Dialect, FieldWriter, Input, ListItem, Parameters, Raw, SmallList, UsageCounts,
    conversation, error_in, json, message_in,
};

pub static DIALECT: Dialect = Dialect {
    names: &["anthropic"],
    endpoint: "/v1/messages",
    path_suffix: "messages",
    input: Input::Messages,
    key_header: Some("x-api-key"),
    headers: &[("anthropic-version", "2023-06-01")],
    parameters: Parameters {
        same: &["temperature", "top_p", "top_k"],
        renamed: &[("stop", "stop_sequences")],
        limit: Some("max_tokens"),
        convert,
        ..Parameters::NONE
    },
    ..Dialect::new(write_fields, decode)
};

fn write_fields(fields: &mut FieldWriter<'_>) {
    let is_system = |role: &str| matches!(role, "system" | "developer");
    let (mut system, mut messages) = (Vec::new(), Vec::new());
    for item in conversation(fields.ask.prompt) {
        match item {
            ListItem::Message(role, text) if is_system(role) => {
                system.push(ListItem::Text(r#"{"type":"text","text":"#, text, "}"));
            }
            ListItem::Chat(message) if message["role"].as_str().is_some_and(is_system) => {
                system.extend(blocks(message).into_iter().map(ListItem::Json));
            }
            ListItem::Chat(message) => messages.push(ListItem::Json(convert_message(message))),
            item => messages.push(item),
        }
    }
    fields.model();
    if !system.is_empty() {
        fields.list("system", system);
    }
    fields.list("messages", messages);
    fields.value("max_tokens", fields.ask.required_limit());
    fields.stream();
}

/// Converts one message. In this API, a tool's result is a block in a message from the user.
fn convert_message(message: &Value) -> Value {
    if message["role"] != "tool" {
        return json!({"role": message["role"], "content": blocks(message)});
    }
    let id = &message["tool_call_id"];
    let result = json!({"type": "tool_result", "tool_use_id": id, "content": blocks(message)});
    json!({"role": "user", "content": [result]})
}

/// Converts a message's content and tool calls into content blocks.
fn blocks(message: &Value) -> Vec<Value> {
    let block = |part| match part {
        // The API refuses an empty block.
        Part::Text("") => None,
        Part::Text(text) => Some(json!({"type": "text", "text": text})),
        Part::Image(url, _) => {
            let source = match chat_form::inline_data(url) {
                Some((kind, data)) => json!({"type": "base64", "media_type": kind, "data": data}),
                None => json!({"type": "url", "url": url}),
            };
            Some(json!({"type": "image", "source": source}))
        }
        Part::Other(part) => Some(part.clone()),
    };
    let call = |call: &Value| {
        let (name, input) = (&call["function"]["name"], chat_form::arguments(call));
        json!({"type": "tool_use", "id": call["id"], "name": name, "input": input})
    };
    let calls = chat_form::tool_calls(message).iter().map(call);
    // Anthropic caches a prompt only up to a block that has `cache_control`, so that key is kept.
    let marked = |(nth, part): (usize, _)| {
        let (mut block, mark) = (block(part)?, message["content"][nth].get("cache_control"));
        if let Some((fields, mark)) = block.as_object_mut().zip(mark) {
            fields.insert("cache_control".to_owned(), mark.clone());
        }
        Some(block)
    };
    chat_form::parts(message).into_iter().enumerate().filter_map(marked).chain(calls).collect()
}

fn convert(key: &str, value: &Value) -> Option<(&'static str, Value)> {
    let tool = |function: &Value| {
        let schema = function.get("parameters").cloned().unwrap_or(json!({"type": "object"}));
        let mut tool = json!({"name": function["name"], "input_schema": schema});
        for key in ["description", "strict"].into_iter().filter(|key| !function[key].is_null()) {
            tool[key] = function[key].clone();
        }
        tool
    };
    Some(match (key, value.as_str()) {
        ("tools", _) => ("tools", chat_form::map_functions(value, tool)?),
        ("tool_choice", Some("required")) => ("tool_choice", json!({"type": "any"})),
        ("tool_choice", Some(kind)) => ("tool_choice", json!({"type": kind})),
        ("tool_choice", None) => {
            ("tool_choice", json!({"type": "tool", "name": value.get("function")?["name"]}))
        }
        ("response_format", _) => {
            let schema = value["json_schema"].get("schema")?;
            ("output_config", json!({"format": {"type": "json_schema", "schema": schema}}))
        }
        _ => return None,
    })
}

/// One event of a stream, or a whole reply.
#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    r#type: Raw<'a>,
    index: Raw<'a>,
    message: Raw<'a>,
    content: Option<SmallList<Block<'a>>>,
    content_block: Option<Block<'a>>,
    delta: Option<Block<'a>>,
    stop_reason: Raw<'a>,
    usage: Option<UsageCounts>,
    error: Raw<'a>,
    detail: Raw<'a>,
}

/// A content block, or a delta to a block or to the message.
#[derive(Deserialize)]
struct Block<'a> {
    #[serde(borrow)]
    text: Raw<'a>,
    thinking: Raw<'a>,
    r#type: Raw<'a>,
    id: Raw<'a>,
    name: Raw<'a>,
    input: Raw<'a>,
    partial_json: Raw<'a>,
    stop_reason: Raw<'a>,
}

fn decode(data: &str) -> Result<Delta<'_>> {
    let mut delta = Delta::default();
    // Some servers add OpenAI's end marker, even after an error, so it proves nothing here.
    if data == "[DONE]" {
        return Ok(delta);
    }
    let event: Event<'_> = json::object(data)?;
    delta.error = error_in(event.error.or(event.detail));
    add_counts(&mut delta, event.usage.as_ref());
    let index = json::index(event.index);
    match json::word(event.r#type) {
        "message_start" => {
            let message: Event<'_> = json::object(event.message.map_or("{}", |inner| inner.get()))?;
            add_counts(&mut delta, message.usage.as_ref());
            // The output count at the start of a message is a placeholder, and often not zero.
            delta.usage.output = None;
        }
        "content_block_start" => {
            event.content_block.iter().try_for_each(|block| add_block(&mut delta, block, index))?;
            delta.has_empty_text = false;
        }
        "content_block_delta" => {
            event.delta.iter().try_for_each(|block| add_block(&mut delta, block, index))?;
        }
        "message_delta" => delta.finish(json::word(event.delta.and_then(|new| new.stop_reason))),
        "message_stop" => delta.is_end = true,
        "message" => {
            delta.has_choice = true;
            let mut blocks = event.content.iter().flat_map(SmallList::iter);
            blocks.try_for_each(|block| add_block(&mut delta, block, index))?;
            delta.is_snapshot = true;
            delta.finish(json::word(event.stop_reason));
        }
        "error" => delta.error = Some(message_in(data)),
        _ => {}
    }
    Ok(delta)
}

fn add_block<'a>(delta: &mut Delta<'a>, block: &Block<'a>, index: Option<u32>) -> Result<()> {
    delta.add_text(Channel::Reasoning, json::text(block.thinking)?);
    delta.add_text(Channel::Answer, json::text(block.text)?);
    delta.shows_reasoning |= matches!(json::word(block.r#type), "thinking" | "redacted_thinking");
    // A call's arguments open with an empty piece, which is not a token. So `partial_json` is only
    // checked for its type here, and `add_call` skips it when it is empty.
    json::text(block.partial_json)?;
    delta.add_call(index, block.name.and(block.id), block.name, block.partial_json.or(block.input));
    Ok(())
}

fn add_counts(delta: &mut Delta<'_>, counts: Option<&UsageCounts>) {
    let Some(counts) = counts else { return };
    (delta.usage, delta.input_parts) = (counts.output(), Some(counts.input_parts()));
}
