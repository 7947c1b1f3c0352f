//! OpenAI's chat completions.

use serde_json::{Value, json};

use super::{Api, ERROR_MESSAGE, ErrorForm, Event, MODEL, Part, Reader, text_of};

pub fn error() -> Value {
    json!({"error": {"message": ERROR_MESSAGE, "type": "server_error", "param": null, "code": null}})
}

/// A chunk that later parts may still add to, or any other event.
enum Draft {
    Chunk(Value),
    Done(Event),
}

pub fn events<'a>(parts: impl Iterator<Item = (&'a Part, bool)>) -> Vec<Vec<Event>> {
    let mut drafts = Vec::<Option<Draft>>::new();
    for (part, shares_event) in parts {
        let other = match part {
            Part::End => Some(Event::unnamed("[DONE]")),
            Part::Error(form) => {
                let name = (*form == ErrorForm::Other).then(|| "error".to_owned());
                Some(Event { name, ..Event::unnamed(error()) })
            }
            Part::Garbled => {
                Some(Event::unnamed(chunk_of(&Part::Text(" lost".to_owned()))).cut_short())
            }
            Part::Filler(event) => Some(event.clone()),
            _ => None,
        };
        let draft = match (other, drafts.iter_mut().rev().flatten().next()) {
            (Some(event), _) => Some(Draft::Done(event)),
            (None, Some(Draft::Chunk(chunk))) if shares_event => {
                add(chunk, part);
                None
            }
            (None, _) => Some(Draft::Chunk(chunk_of(part))),
        };
        drafts.push(draft);
    }
    let event = |draft| match draft {
        Draft::Chunk(chunk) => Event::unnamed(chunk),
        Draft::Done(event) => event,
    };
    drafts.into_iter().map(|draft| Vec::from_iter(draft.map(event))).collect()
}

fn chunk_of(part: &Part) -> Value {
    let mut chunk = json!({"id": "c", "object": "chat.completion.chunk", "created": 1, "model": MODEL, "choices": []});
    add(&mut chunk, part);
    chunk
}

fn add(chunk: &mut Value, part: &Part) {
    if let Part::Usage(usage) = part {
        let (input, output) = (usage.input_tokens, usage.output_tokens);
        chunk["usage"] = json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output});
        return;
    }
    if chunk["choices"][0].is_null() {
        chunk["choices"] = json!([{"index": 0, "delta": {}, "finish_reason": null}]);
    }
    let choice = &mut chunk["choices"][0];
    let append = |field: &mut Value, text: &str| *field = [text_of(field), text].concat().into();
    match part {
        Part::Opening => choice["delta"] = json!({"role": "assistant", "content": ""}),
        Part::Text(text) => append(&mut choice["delta"]["content"], text),
        Part::Reasoning(text) => append(&mut choice["delta"]["reasoning_content"], text),
        Part::Call { index, name } => {
            let function = json!({"name": name, "arguments": ""});
            let call = json!({"index": index, "id": format!("call_{index}"), "type": "function", "function": function});
            add_call(&mut choice["delta"]["tool_calls"], call);
        }
        Part::Arguments { index, text } => {
            let calls = &mut choice["delta"]["tool_calls"];
            match calls.as_array_mut().and_then(|calls| calls.last_mut()) {
                Some(call) if call["index"] == *index => {
                    append(&mut call["function"]["arguments"], text)
                }
                _ => add_call(calls, json!({"index": index, "function": {"arguments": text}})),
            }
        }
        Part::Finish(finish) => choice["finish_reason"] = Api::Chat.finish_reason(*finish).into(),
        Part::Usage(_) | Part::End | Part::Error(_) | Part::Garbled | Part::Filler(_) => {}
    }
}

fn add_call(calls: &mut Value, call: Value) {
    match calls {
        Value::Array(calls) => calls.push(call),
        _ => *calls = json!([call]),
    }
}

pub fn read(event: &Value, reader: &mut Reader) {
    let (choice, content) = (&event["choices"][0], reader.content());
    let delta = &choice["delta"];
    content.text += text_of(&delta["content"]);
    content.reasoning +=
        delta["reasoning_content"].as_str().unwrap_or(text_of(&delta["reasoning"]));
    content.usage = serde_json::from_value(event["usage"].clone()).ok().or(content.usage);
    match text_of(&choice["finish_reason"]) {
        "" => {}
        "error" => reader.answer.error = Some(event.to_string()),
        reason => content.finish = Some(reason.to_owned()),
    }
    for call in delta["tool_calls"].as_array().into_iter().flatten() {
        let function = &call["function"];
        reader.add_to_call(&call["index"], &call["id"], &function["name"], &function["arguments"]);
    }
}
