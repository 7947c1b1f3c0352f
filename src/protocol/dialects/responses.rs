//! OpenAI's `/v1/responses`.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Result, Value, json};

use super::chat_form::{self, Part};
use crate::protocol::{
    ALL_SAMPLING, CallPart, Channel, Delta, Dialect, FieldWriter, Input, ListItem, Parameters,
    Prompt, Raw, SmallList, UsageCounts, conversation, error_in, json, message_in, timings,
};

pub static DIALECT: Dialect = Dialect {
    names: &["openai-responses"],
    endpoint: "/v1/responses",
    path_suffix: "responses",
    input: Input::Messages,
    parameters: Parameters {
        same: ALL_SAMPLING,
        limit: Some("max_output_tokens"),
        convert,
        can_ignore_eos: true,
        ..Parameters::NONE
    },
    ..Dialect::new(write_fields, decode)
};

fn write_fields(fields: &mut FieldWriter<'_>) {
    fields.model();
    match fields.ask.prompt {
        Prompt::Text(_) => fields.prompt("input"),
        prompt => fields.list("input", conversation(prompt).into_iter().flat_map(convert_item)),
    }
    fields.limit("max_output_tokens");
    fields.stream();
    fields.value("store", false);
    fields.ignore_eos();
}

/// Converts one item of a conversation into this API's input items.
fn convert_item(item: ListItem<'_>) -> Vec<ListItem<'_>> {
    match item {
        // llama.cpp does not recognise an assistant's message unless it has a `type`.
        ListItem::Message("assistant", text) => {
            vec![ListItem::Text(r#"{"type":"message","role":"assistant","content":"#, text, "}")]
        }
        ListItem::Chat(message) => items(message).into_iter().map(ListItem::Json).collect(),
        item => vec![item],
    }
}

/// Converts one message into input items. In this API, each tool call and each tool result is an
/// item of its own.
fn items(message: &Value) -> Vec<Value> {
    let role = &message["role"];
    let text_kind = if role == "assistant" { "output_text" } else { "input_text" };
    let parts = chat_form::parts(message);
    let content = match parts[..] {
        [] => json!(""),
        [Part::Text(text)] => json!(text),
        _ => (parts.iter())
            .map(|part| match *part {
                Part::Text(text) => json!({"type": text_kind, "text": text}),
                Part::Image(url, detail) => {
                    json!({"type": "input_image", "image_url": url, "detail": detail.unwrap_or("auto")})
                }
                Part::Other(part) => part.clone(),
            })
            .collect(),
    };
    if role == "tool" {
        let id = &message["tool_call_id"];
        return vec![json!({"type": "function_call_output", "call_id": id, "output": content})];
    }
    let calls = chat_form::tool_calls(message);
    let text_item = (calls.is_empty() || content != "")
        .then(|| json!({"type": "message", "role": role, "content": content}));
    let call = |call: &Value| {
        let (name, given) = (&call["function"]["name"], &call["function"]["arguments"]);
        let arguments =
            given.as_str().map_or_else(|| chat_form::arguments(call).to_string(), str::to_owned);
        json!({"type": "function_call", "call_id": call["id"], "name": name, "arguments": arguments})
    };
    text_item.into_iter().chain(calls.iter().map(call)).collect()
}

fn convert(key: &str, value: &Value) -> Option<(&'static str, Value)> {
    // The chat format has `{"type": "function", "function": {"name": …}}` where this API has
    // `{"type": "function", "name": …}`.
    let flat = |kind: &str, inner: &Value| {
        let mut fields = Map::from_iter([("type".to_owned(), kind.into())]);
        fields.extend(inner.as_object().cloned().unwrap_or_default());
        Value::Object(fields)
    };
    Some(match key {
        "tools" => ("tools", chat_form::map_functions(value, |inner| flat("function", inner))?),
        "tool_choice" => ("tool_choice", flat("function", value.get("function")?)),
        "response_format" => {
            ("text", json!({"format": flat(value["type"].as_str()?, &value["json_schema"])}))
        }
        "reasoning_effort" => ("reasoning", json!({"effort": value})),
        _ => return None,
    })
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    r#type: Raw<'a>,
    delta: Raw<'a>,
    text: Raw<'a>,
    refusal: Raw<'a>,
    arguments: Raw<'a>,
    input: Raw<'a>,
    item: Raw<'a>,
    output_index: Raw<'a>,
    response: Raw<'a>,
    error: Raw<'a>,
    timings: Raw<'a>,
}

#[derive(Deserialize)]
struct Response<'a> {
    #[serde(borrow)]
    status: Raw<'a>,
    output: Raw<'a>,
    error: Raw<'a>,
    detail: Raw<'a>,
    incomplete_details: Option<Incomplete<'a>>,
    usage: Option<UsageCounts>,
}

#[derive(Deserialize)]
struct Incomplete<'a> {
    #[serde(borrow)]
    reason: Raw<'a>,
}

#[derive(Deserialize)]
struct OutputItem<'a> {
    #[serde(borrow)]
    r#type: Raw<'a>,
    content: Option<SmallList<OutputPart<'a>>>,
    summary: Option<SmallList<OutputPart<'a>>>,
    call_id: Raw<'a>,
    name: Raw<'a>,
    arguments: Raw<'a>,
    input: Raw<'a>,
}

#[derive(Deserialize)]
struct OutputPart<'a> {
    #[serde(borrow)]
    text: Raw<'a>,
    refusal: Raw<'a>,
}

fn decode(data: &str) -> Result<Delta<'_>> {
    let mut delta = Delta::default();
    // Proxies add this marker, but only a closing event such as `response.completed` shows that the
    // reply is complete.
    if data == "[DONE]" {
        return Ok(delta);
    }
    let event: Event<'_> = json::object(data)?;
    delta.error = error_in(event.error);
    let (kind, index) = (json::word(event.r#type), json::index(event.output_index));
    // The type of an event with output has the form `response.PART.delta` or `response.PART.done`.
    let channel_of = |part| match part {
        "output_text" | "refusal" => Some(Channel::Answer),
        "reasoning_text" | "reasoning" => Some(Channel::Reasoning),
        "reasoning_summary_text" => Some(Channel::Summary),
        "function_call_arguments" | "custom_tool_call_input" | "mcp_call_arguments" => {
            Some(Channel::Call(CallPart::Arguments, index))
        }
        _ => None,
    };
    match kind.strip_prefix("response.").unwrap_or(kind) {
        kind if let Some(channel) = kind.strip_suffix(".delta").and_then(channel_of) => {
            delta.add_text(channel, json::text(event.delta)?);
        }
        "output_item.added" => {
            if let Some(item) = json::extension::<OutputItem<'_>>(event.item) {
                delta.shows_reasoning = json::word(item.r#type) == "reasoning";
                // Any arguments in this event are skipped, because they come again in deltas or in
                // a `done` event.
                delta.add_call(index, item.name.and(item.call_id), item.name, None);
            }
        }
        // Some servers send a text or a call only in its `done` event.
        kind if let Some(part) = kind.strip_suffix(".done") => {
            let text = event.text.or(event.refusal).and_then(json::inside_quotes);
            let arguments = event.arguments.or(event.input);
            match channel_of(part) {
                Some(Channel::Call(..)) => delta.add_call(index, None, None, arguments),
                Some(channel) => delta.add_text(channel, text),
                None if part == "output_item"
                    && let Some(item) = json::extension(event.item) =>
                {
                    let _ = add_item(&mut delta, &item, index);
                }
                None => {}
            }
            (delta.is_snapshot, delta.has_empty_text) = (true, false);
        }
        status @ ("completed" | "incomplete" | "failed" | "cancelled") => {
            let response: Response<'_> =
                json::object(event.response.map_or("{}", |inner| inner.get()))?;
            // Some servers send the text only here. Others have already streamed it, so an `output`
            // that cannot be decoded is not an error.
            delta.is_snapshot = true;
            let _ = response.output.map(|output| add_output(&mut delta, output));
            add_closing_fields(&mut delta, &response, status);
        }
        "error" => delta.error = Some(message_in(data)),
        "" => add_whole(&mut delta, &json::object(data)?)?,
        _ => {}
    }
    timings::add_llama_cpp(&mut delta, event.timings);
    Ok(delta)
}

/// Adds a reply that was not streamed.
fn add_whole<'a>(delta: &mut Delta<'a>, response: &Response<'a>) -> Result<()> {
    let Some(output) = response.output else {
        delta.error = delta.error.take().or_else(|| error_in(response.detail));
        return Ok(());
    };
    delta.has_choice = true;
    add_output(delta, output)?;
    add_closing_fields(delta, response, "completed");
    Ok(())
}

fn add_output<'a>(delta: &mut Delta<'a>, output: &'a RawValue) -> Result<()> {
    let items = serde_json::from_str::<SmallList<OutputItem<'_>>>(output.get())?;
    items.iter().try_for_each(|item| add_item(delta, item, None))
}

fn add_item<'a>(delta: &mut Delta<'a>, item: &OutputItem<'a>, index: Option<u32>) -> Result<()> {
    let is_reasoning = json::word(item.r#type) == "reasoning";
    let channel = if is_reasoning { Channel::Reasoning } else { Channel::Answer };
    delta.shows_reasoning |= is_reasoning;
    for (channel, parts) in [(Channel::Summary, &item.summary), (channel, &item.content)] {
        for part in parts.iter().flat_map(SmallList::iter) {
            delta.add_text(channel, json::text(part.text.or(part.refusal))?);
        }
    }
    delta.add_call(index, item.name.and(item.call_id), item.name, item.arguments.or(item.input));
    Ok(())
}

/// Adds the status, error and usage of a finished response. `announced` is the status that the
/// event's type implies.
fn add_closing_fields(delta: &mut Delta<'_>, response: &Response<'_>, announced: &str) {
    let status = match json::word(response.status) {
        status if status.is_empty() || announced != "completed" => announced,
        status => status,
    };
    delta.error = delta.error.take().or_else(|| error_in(response.error));
    if !matches!(status, "completed" | "incomplete") {
        delta.error.get_or_insert_with(|| format!("the response's status is \"{status}\""));
    }
    if let Some(counts) = &response.usage {
        delta.usage = counts.usage();
    }
    let reason =
        json::word(response.incomplete_details.as_ref().and_then(|details| details.reason));
    delta.end(if reason.is_empty() { status } else { reason });
}
