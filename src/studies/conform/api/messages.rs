//! Anthropic's Messages API.

use serde_json::{Value, json};

use super::{Api, ERROR_MESSAGE, Event, MODEL, Part, Reader, USAGE, text_of};

pub fn error() -> Value {
    json!({"type": "error", "error": {"type": "api_error", "message": ERROR_MESSAGE}})
}

/// Writes the events of one message, whose content comes in numbered blocks.
#[derive(Default)]
pub struct Writer {
    /// The number of blocks that have been closed, which is the index of the open one.
    index: usize,
    /// The open block, as its start event gave it.
    open: Option<Value>,
    events: Vec<Value>,
}

impl Writer {
    pub fn events(&mut self, part: &Part) -> Vec<Event> {
        match part {
            Part::Opening => {
                let usage = json!({"input_tokens": USAGE.input_tokens, "output_tokens": 1});
                let message = json!({
                    "id": "msg_1", "type": "message", "role": "assistant", "model": MODEL,
                    "content": [], "stop_reason": null, "stop_sequence": null, "usage": usage,
                });
                self.events.push(json!({"type": "message_start", "message": message}));
            }
            Part::Text(text) => {
                self.enter(json!({"type": "text", "text": ""}));
                self.add_delta(&json!({"type": "text_delta", "text": text}));
            }
            Part::Reasoning(text) => {
                self.enter(json!({"type": "thinking", "thinking": "", "signature": ""}));
                self.add_delta(&json!({"type": "thinking_delta", "thinking": text}));
            }
            Part::Call { index, name } => {
                self.enter(json!({"type": "tool_use", "id": format!("toolu_{index}"), "name": name, "input": {}}));
            }
            Part::Arguments { text, .. } => {
                self.add_delta(&json!({"type": "input_json_delta", "partial_json": text}));
            }
            Part::Finish(finish) => {
                self.close();
                let reason = Api::Messages.finish_reason(*finish);
                let delta = json!({"stop_reason": reason, "stop_sequence": null});
                let usage = json!({"output_tokens": USAGE.output_tokens});
                self.events.push(json!({"type": "message_delta", "delta": delta, "usage": usage}));
            }
            Part::Usage(_) => {}
            Part::End => self.events.push(json!({"type": "message_stop"})),
            Part::Error(_) => self.events.push(error()),
            Part::Garbled => {
                let mut events = self.events(&Part::Text(" lost".to_owned()));
                let last = events.pop().map(Event::cut_short);
                return events.into_iter().chain(last).collect();
            }
            Part::Filler(event) => return vec![event.clone()],
        }
        self.events.drain(..).map(|event| Event::typed(&event)).collect()
    }

    /// Starts `block`, unless it is the open one.
    fn enter(&mut self, block: Value) {
        if self.open.as_ref() != Some(&block) {
            self.close();
            let start =
                json!({"type": "content_block_start", "index": self.index, "content_block": block});
            self.events.push(start);
            self.open = Some(block);
        }
    }

    fn add_delta(&mut self, delta: &Value) {
        self.events
            .push(json!({"type": "content_block_delta", "index": self.index, "delta": delta}));
    }

    fn close(&mut self) {
        let Some(block) = self.open.take() else { return };
        if block["type"] == "thinking" {
            self.add_delta(&json!({"type": "signature_delta", "signature": "c2lnbmVk"}));
        }
        self.events.push(json!({"type": "content_block_stop", "index": self.index}));
        self.index += 1;
    }
}

pub fn read(event: &Value, reader: &mut Reader) {
    let (block, delta) = (&event["content_block"], &event["delta"]);
    if block["type"] == "tool_use" || delta["type"] == "input_json_delta" {
        reader.add_to_call(&event["index"], &block["id"], &block["name"], &delta["partial_json"]);
    }
    reader.has_end_marker = event["type"] == "message_stop";
    let content = reader.content();
    for piece in [block, delta] {
        content.text += text_of(&piece["text"]);
        content.reasoning += text_of(&piece["thinking"]);
    }
    content.finish = delta["stop_reason"].as_str().map(str::to_owned).or(content.finish.take());
    for counts in
        [&event["message"]["usage"], &event["usage"]].into_iter().filter(|it| it.is_object())
    {
        let usage = content.usage.get_or_insert_default();
        usage.input_tokens = counts["input_tokens"].as_u64().unwrap_or(usage.input_tokens);
        usage.output_tokens = counts["output_tokens"].as_u64().unwrap_or(usage.output_tokens);
    }
}
