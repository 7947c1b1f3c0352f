//! One recorded chat call. Each call repeats its history, so every message is kept only once.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::spans::Span;
use crate::api::Message;
use crate::model::{Nanos, Tokens, digest};
use crate::workload::DatasetError;
use crate::workload::prompts::text_of;
use crate::workload::recorded::{Extras, Scribe};
use crate::workload::session::Part;

const CHARACTERS_PER_TOKEN: usize = 4;
const MOST_TOKENS: f64 = 1e8;
/// A forced call must have room to end, or its arguments would be no JSON.
const CALL_ROOM: (u64, Tokens) = (4, Tokens(4096));

pub struct Call {
    pub id: Option<String>,
    pub start: Nanos,
    pub end: Nanos,
    /// Places in [`Messages::all`].
    pub messages: Vec<usize>,
    /// The recorded reply's text, and the ids of its tool calls.
    pub reply: String,
    pub call_ids: Vec<String>,
    pub limit: Tokens,
    pub extras: Extras,
}

pub struct Recorded {
    pub part: Part,
    pub role: Role,
}

pub enum Role {
    System,
    Assistant { text: String, call_ids: Vec<String> },
    Tool { call_id: String },
    Other,
}

pub struct Messages {
    pub all: Vec<Recorded>,
    scribe: Scribe,
    /// Both by the digest of their JSON.
    places: HashMap<u64, usize>,
    extras: HashMap<u64, Extras>,
    new_bytes: usize,
}

impl Messages {
    pub fn new(scribe: Scribe) -> Self {
        let (all, places, extras, new_bytes) = Default::default();
        Self { all, scribe, places, extras, new_bytes }
    }

    pub fn take_new_bytes(&mut self) -> usize {
        std::mem::take(&mut self.new_bytes)
    }

    fn place_of(&mut self, message: Value) -> Result<usize, DatasetError> {
        let json = message.to_string();
        if let Some(place) = self.places.get(&digest(&json)) {
            return Ok(*place);
        }
        let role = match (message["role"].as_str(), message["tool_call_id"].as_str()) {
            (Some("assistant"), _) => {
                Role::Assistant { text: text_of(&message), call_ids: call_ids(&message) }
            }
            (Some("tool"), Some(id)) => Role::Tool { call_id: id.to_owned() },
            (Some("system" | "developer"), _) => Role::System,
            _ => Role::Other,
        };
        self.new_bytes += 2 * json.len();
        self.places.insert(digest(&json), self.all.len());
        self.all.push(Recorded { part: self.scribe.message(message)?, role });
        Ok(self.all.len() - 1)
    }

    fn extras_of(&mut self, fields: Map<String, Value>) -> Result<Extras, DatasetError> {
        let key = digest(Value::from(fields.clone()).to_string());
        if let Some(known) = self.extras.get(&key) {
            return Ok(known.clone());
        }
        Ok(self.extras.entry(key).or_insert(self.scribe.extras(fields)?).clone())
    }
}

impl Recorded {
    pub fn json(&self) -> Option<&Arc<Value>> {
        if let Part::Said(Message::Json(message), _) = &self.part { Some(message) } else { None }
    }
}

impl Call {
    /// Absent if the span has no messages.
    pub fn of(span: &Span, known: &mut Messages) -> Result<Option<Self>, DatasetError> {
        let Some(input) = span.list("input.messages")?.filter(|list| !list.is_empty()) else {
            return Ok(None);
        };
        if !input.iter().all(|message| message["role"].is_string()) {
            return Err(span.error("a message has no role. Give each one"));
        }
        let has_system = input.iter().any(|message| message["role"] == "system");
        let system = span.get("system_instructions").filter(|_| !has_system).map(|given| {
            let parts = span.list("system_instructions").ok().flatten();
            parts.map_or(
                json!({ "role": "system", "content": given }),
                |it| json!({ "role": "system", "parts": it }),
            )
        });
        let messages = system.into_iter().chain(input).flat_map(in_chat_form);
        let messages = messages.map(|message| known.place_of(message)).collect::<Result<_, _>>()?;
        let (reply, [start, end]) = (reply_of(span), span.times()?);
        let (mut limit, mut fields) = (limit_of(span, &reply)?, Map::new());
        if let Some(tools) = span.list("tool.definitions")?.filter(|tools| !tools.is_empty()) {
            let tools = Vec::from_iter(tools.into_iter().map(tool_in_chat_form));
            if let Some(choice) = tool_choice(&reply, &tools) {
                limit = Tokens(limit.0 * CALL_ROOM.0).max(CALL_ROOM.1);
                fields.insert("tool_choice".to_owned(), choice);
                fields.insert("ignore_eos".to_owned(), false.into());
            }
            fields.insert("tools".to_owned(), tools.into());
        }
        let (id, extras) = (span.id.clone(), known.extras_of(fields)?);
        let (reply, call_ids) = (text_of(&reply), call_ids(&reply));
        Ok(Some(Self { id, start, end, messages, reply, call_ids, limit, extras }))
    }
}

/// As a message in OpenAI's chat form; null if there is none.
fn reply_of(span: &Span) -> Value {
    let names = ["output.text", "completion", "output", "output.messages"];
    let Some((name, given)) = names.into_iter().find_map(|name| Some((name, span.get(name)?)))
    else {
        return Value::Null;
    };
    let may_be_messages = name == "output.messages" || given.is_array();
    let messages = may_be_messages.then(|| span.list(name).ok()).flatten().flatten();
    match messages {
        Some(messages) => messages.into_iter().flat_map(in_chat_form).next().unwrap_or_default(),
        None => json!({ "role": "assistant", "content": given }),
    }
}

fn limit_of(span: &Span, reply: &Value) -> Result<Tokens, DatasetError> {
    let Some(given) = span.get("usage.completion_tokens").or(span.get("usage.output_tokens"))
    else {
        let arguments = calls(reply).filter_map(|call| call["function"]["arguments"].as_str());
        let characters = text_of(reply).chars().chain(arguments.flat_map(str::chars)).count();
        return Ok(Tokens::of((characters / CHARACTERS_PER_TOKEN).max(1)));
    };
    let count = given.as_f64().or_else(|| given.as_str()?.trim().parse().ok());
    let count = count.filter(|count| (0.0..=MOST_TOKENS).contains(count));
    let wrong = || {
        span.error(&format!("the output tokens are no number from 0 to {MOST_TOKENS}. Mend them"))
    };
    Ok(Tokens((count.ok_or_else(wrong)? as u64).max(1)))
}

/// What makes the live reply a call as well.
fn tool_choice(reply: &Value, tools: &[Value]) -> Option<Value> {
    let names = Vec::from_iter(calls(reply).map(|call| &call["function"]["name"]));
    match names[..] {
        [] => None,
        [name] if tools.iter().any(|tool| tool["function"]["name"] == *name) => {
            Some(json!({ "type": "function", "function": { "name": name } }))
        }
        _ => Some("required".into()),
    }
}

fn calls(message: &Value) -> impl Iterator<Item = &Value> {
    message["tool_calls"].as_array().into_iter().flatten()
}

fn call_ids(message: &Value) -> Vec<String> {
    calls(message).filter_map(|call| call["id"].as_str()).map(str::to_owned).collect()
}

fn tool_in_chat_form(mut tool: Value) -> Value {
    match tool.as_object_mut().filter(|it| !it.contains_key("function") && it.contains_key("name"))
    {
        Some(function) => {
            function.shift_remove("type");
            json!({ "type": "function", "function": function })
        }
        None => tool,
    }
}

/// A message of `parts` gives one for each tool's result, and one for the rest.
fn in_chat_form(message: Value) -> Vec<Value> {
    let Some(parts) = message["parts"].as_array() else { return vec![message] };
    let of_kind = |kind: &'static str| parts.iter().filter(move |part| part["type"] == kind);
    let as_text = |value: &Value| match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    };
    let results = of_kind("tool_call_response").map(|part| {
        let content = as_text(part.get("result").unwrap_or(&part["response"]));
        json!({ "role": "tool", "tool_call_id": part["id"], "content": content })
    });
    let calls = Vec::from_iter(of_kind("tool_call").map(|part| {
        let arguments = Some(as_text(&part["arguments"])).filter(|it| !it.is_empty());
        let function =
            json!({ "name": part["name"], "arguments": arguments.unwrap_or("{}".into()) });
        json!({ "id": part["id"], "type": "function", "function": function })
    }));
    let text = Vec::from_iter(of_kind("text").map(|part| as_text(&part["content"]))).join("\n");
    let mut messages = Vec::from_iter(results);
    if !calls.is_empty() {
        let content = Some(text).filter(|text| !text.is_empty());
        messages.push(json!({ "role": message["role"], "content": content, "tool_calls": calls }));
    } else if !text.is_empty() || messages.is_empty() {
        messages.push(json!({ "role": message["role"], "content": text }));
    }
    messages
}
