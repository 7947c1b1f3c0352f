//! OpenAI's Responses API.

use serde_json::{Value, json};

use super::{Api, ERROR_MESSAGE, ErrorForm, Event, Finish, MODEL, Part, Reader, USAGE, text_of};

/// The kind of an output item, which decides the names of its events and fields.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Message,
    Reasoning,
    Call { index: usize, name: &'static str },
}

/// Writes the events of one response, whose output comes in numbered items.
#[derive(Default)]
pub struct Writer {
    /// The items that are complete.
    output: Vec<Value>,
    /// The open item, and its text so far.
    open: Option<(Kind, String)>,
    sequence_number: u64,
    events: Vec<Event>,
}

impl Kind {
    /// The stem of the events that carry the item's text.
    fn text_events(self) -> &'static str {
        match self {
            Self::Message => "output_text",
            Self::Reasoning => "reasoning_summary_text",
            Self::Call { .. } => "function_call_arguments",
        }
    }

    /// The stem of the events around the item's one part, and that part. A call has none.
    fn part(self, text: &str) -> Option<(&'static str, Value)> {
        match self {
            Self::Message => Some((
                "content_part",
                json!({"type": "output_text", "text": text, "annotations": []}),
            )),
            Self::Reasoning => {
                Some(("reasoning_summary_part", json!({"type": "summary_text", "text": text})))
            }
            Self::Call { .. } => None,
        }
    }

    /// `text` is `None` for an item that has only begun.
    fn item(self, id: &str, text: Option<&str>) -> Value {
        let status = if text.is_some() { "completed" } else { "in_progress" };
        let parts = Vec::from_iter(text.and_then(|text| Some(self.part(text)?.1)));
        match self {
            Self::Message => {
                json!({"id": id, "type": "message", "status": status, "role": "assistant", "content": parts})
            }
            Self::Reasoning => json!({"id": id, "type": "reasoning", "summary": parts}),
            Self::Call { index, name } => json!({
                "id": id, "type": "function_call", "status": status, "call_id": format!("call_{index}"),
                "name": name, "arguments": text.unwrap_or_default(),
            }),
        }
    }
}

impl Writer {
    pub fn events(&mut self, part: &Part) -> Vec<Event> {
        match part {
            Part::Opening => self.add_response("created", "in_progress", |_| {}),
            Part::Text(text) => self.add_text(Some(Kind::Message), text),
            Part::Reasoning(text) => self.add_text(Some(Kind::Reasoning), text),
            &Part::Call { index, name } => self.enter(Kind::Call { index, name }),
            Part::Arguments { text, .. } => self.add_text(None, text),
            Part::Finish(finish) => self.finish(*finish),
            Part::Usage(_) | Part::End => {}
            Part::Error(ErrorForm::Usual) => {
                self.add(
                    "error",
                    json!({"code": "server_error", "message": ERROR_MESSAGE, "param": null}),
                );
            }
            Part::Error(ErrorForm::Other) => self.add_response("failed", "failed", |response| {
                response["error"] = json!({"code": "server_error", "message": ERROR_MESSAGE});
            }),
            Part::Garbled => {
                self.add_text(Some(Kind::Message), " lost");
                let last = self.events.pop().map(Event::cut_short);
                self.events.extend(last);
            }
            Part::Filler(event) => self.events.push(event.clone()),
        }
        std::mem::take(&mut self.events)
    }

    fn add(&mut self, kind: &str, fields: Value) {
        let mut event = json!({"type": kind, "sequence_number": self.sequence_number});
        for (key, value) in fields.as_object().into_iter().flatten() {
            event[key] = value.clone();
        }
        self.sequence_number += 1;
        self.events.push(Event::typed(&event));
    }

    fn add_response(&mut self, event: &str, status: &str, adjust: impl FnOnce(&mut Value)) {
        let mut response = json!({
            "id": "resp_1", "object": "response", "created_at": 1, "model": MODEL, "status": status,
            "output": self.output, "parallel_tool_calls": true, "tool_choice": "auto", "tools": [],
        });
        adjust(&mut response);
        self.add(&format!("response.{event}"), json!({"response": response}));
    }

    /// Adds an event about the inside of the open item.
    fn add_within(&mut self, kind: Kind, event: &str, key: &str, value: impl Into<Value>) {
        let mut fields = json!({"item_id": self.item_id(), "output_index": self.output.len()});
        match kind {
            Kind::Message => fields["content_index"] = 0.into(),
            Kind::Reasoning => fields["summary_index"] = 0.into(),
            Kind::Call { .. } => {}
        }
        if event.starts_with("output_text") {
            fields["logprobs"] = json!([]);
        }
        fields[key] = value.into();
        self.add(&format!("response.{event}"), fields);
    }

    fn item_id(&self) -> String {
        format!("item_{}", self.output.len())
    }

    /// Begins an item of this kind, unless one is open.
    fn enter(&mut self, kind: Kind) {
        if self.open.as_ref().is_some_and(|(open, _)| *open == kind) {
            return;
        }
        self.close();
        let item = kind.item(&self.item_id(), None);
        self.add(
            "response.output_item.added",
            json!({"output_index": self.output.len(), "item": item}),
        );
        if let Some((stem, part)) = kind.part("") {
            self.add_within(kind, &format!("{stem}.added"), "part", part);
        }
        self.open = Some((kind, String::new()));
    }

    /// Adds text to an item of `kind`, or else to whichever item is open.
    fn add_text(&mut self, kind: Option<Kind>, text: &str) {
        kind.into_iter().for_each(|kind| self.enter(kind));
        let Some((kind, so_far)) = &mut self.open else { return };
        *so_far += text;
        let kind = *kind;
        self.add_within(kind, &format!("{}.delta", kind.text_events()), "delta", text);
    }

    fn close(&mut self) {
        let Some((kind, text)) = self.open.take() else { return };
        let key = if matches!(kind, Kind::Call { .. }) { "arguments" } else { "text" };
        self.add_within(kind, &format!("{}.done", kind.text_events()), key, text.as_str());
        if let Some((stem, part)) = kind.part(&text) {
            self.add_within(kind, &format!("{stem}.done"), "part", part);
        }
        let item = kind.item(&self.item_id(), Some(&text));
        self.add(
            "response.output_item.done",
            json!({"output_index": self.output.len(), "item": item}),
        );
        self.output.push(item);
    }

    fn finish(&mut self, finish: Finish) {
        self.close();
        let status = Api::Responses.finish_reason(finish);
        self.add_response(status, status, |response| {
            let (input, output) = (USAGE.input_tokens, USAGE.output_tokens);
            response["usage"] = json!({
                "input_tokens": input, "input_tokens_details": {"cached_tokens": 0},
                "output_tokens": output, "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": input + output,
            });
            if finish == Finish::Length {
                response["incomplete_details"] = json!({"reason": "max_output_tokens"});
            }
        });
    }
}

pub fn read(event: &Value, reader: &mut Reader) {
    let (index, item, delta) = (&event["output_index"], &event["item"], &event["delta"]);
    match text_of(&event["type"]).strip_prefix("response.").unwrap_or_default() {
        "output_text.delta" => reader.content().text += text_of(delta),
        "reasoning_summary_text.delta" | "reasoning_text.delta" => {
            reader.content().reasoning += text_of(delta);
        }
        "output_item.added" if item["type"] == "function_call" => {
            reader.add_to_call(index, &item["call_id"], &item["name"], &item["arguments"]);
        }
        "function_call_arguments.delta" => {
            reader.add_to_call(index, &Value::Null, &Value::Null, delta)
        }
        "failed" => reader.answer.error = Some(event["response"]["error"].to_string()),
        status @ ("completed" | "incomplete") => {
            reader.has_end_marker = true;
            reader.content().finish = Some(status.to_owned());
            reader.content().usage =
                serde_json::from_value(event["response"]["usage"].clone()).ok();
        }
        _ => {}
    }
}
