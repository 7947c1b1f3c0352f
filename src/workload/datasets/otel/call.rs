//! Reads one recorded call to a model. Each call repeats its conversation's history, so equal
//! messages are stored only once.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::spans::{ResponseId, SessionKey, Span, SpanId};
use crate::protocol::Message;
use crate::record::{Nanos, Tokens, digest};
use crate::workload::files::MAX_TOKENS;
use crate::workload::messages::{self, Converter, text_of, tool_calls, tool_name};
use crate::workload::sessions::{BodyFields, Part, PartBuilder};
use crate::workload::{DatasetError, RowLocation};

const CHARACTERS_PER_TOKEN: usize = 4;
/// A forced tool call gets this many times its recorded length as its limit, and at least the number
/// of tokens below. If the limit cut the call short, its arguments would not be valid JSON.
const FORCED_CALL_FACTOR: u64 = 4;
const FORCED_CALL_MIN_LIMIT: Tokens = Tokens(4096);
/// Tokenizers and chat templates differ. So a span is taken to lack input only if its usage reports
/// more than this many times the tokens of its text, plus the margin below.
const MISSING_INPUT_FACTOR: u64 = 2;
const MISSING_INPUT_MARGIN: Tokens = Tokens(500);

/// A call to a model, as one span or several merged spans recorded it.
pub struct Call {
    pub place: RowLocation,
    pub session: SessionKey,
    pub trace: u64,
    pub id: Option<SpanId>,
    pub response_id: Option<ResponseId>,
    /// The digests of the libraries that recorded this call.
    pub tracers: Vec<u64>,
    pub start: Nanos,
    pub end: Nanos,
    /// The prompt, as indexes into [`Messages::all`].
    pub messages: Vec<usize>,
    /// The digest of the last message's text, or of that whole message if it has no text.
    pub last_message: u64,
    /// The recorded reply's text.
    pub reply: String,
    /// The ids of the recorded reply's tool calls.
    pub call_ids: Vec<String>,
    pub extras: BodyFields,
    /// The types of the parts and tools that cannot be sent.
    pub omitted: Vec<String>,
    /// The input tokens that the span's usage reports.
    pub recorded_input: Option<Tokens>,
    /// The input tokens of the text that the span holds.
    pub held_input: Tokens,
    /// The output tokens that the span's usage reports.
    pub recorded_output: Option<Tokens>,
    /// The output tokens, estimated from the length of the recorded reply.
    pub estimated_output: Tokens,
    has_media: bool,
    /// Whether `tool_choice` makes the live reply a tool call, because the recorded one was.
    forces_call: bool,
}

pub struct RecordedMessage {
    pub part: Part,
    pub role: Role,
}

/// A message's role, with what is needed to match it to an earlier call's reply.
pub enum Role {
    System,
    Assistant { text: String, call_ids: Vec<String> },
    Tool { call_id: String },
    Other,
}

/// The distinct messages and body fields of all calls.
#[derive(Default)]
pub struct Messages {
    pub all: Vec<RecordedMessage>,
    part_builder: PartBuilder,
    /// Each message's index in `all`, by the digest of its JSON.
    places: HashMap<u64, usize>,
    /// The body fields, by the digest of their JSON.
    extras: HashMap<u64, BodyFields>,
    new_bytes: usize,
}

impl Messages {
    pub fn new(part_builder: PartBuilder) -> Self {
        Self { part_builder, ..Self::default() }
    }

    /// Roughly how much memory the messages have added since the last call.
    pub fn take_new_bytes(&mut self) -> usize {
        std::mem::take(&mut self.new_bytes)
    }

    /// Returns a message's index in `all`, after adding the message if it is new.
    fn intern(&mut self, mut message: Value) -> Result<usize, DatasetError> {
        flatten_lone_text(&mut message);
        repair_arguments(&mut message);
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
        self.all.push(RecordedMessage { part: self.part_builder.message(message)?, role });
        Ok(self.all.len() - 1)
    }

    fn extras_of(&mut self, fields: Map<String, Value>) -> Result<BodyFields, DatasetError> {
        let key = digest(Value::from(fields.clone()).to_string());
        if let Some(known) = self.extras.get(&key) {
            return Ok(known.clone());
        }
        Ok(self.extras.entry(key).or_insert(self.part_builder.extras(fields)?).clone())
    }
}

impl RecordedMessage {
    pub fn json(&self) -> Option<&Arc<Value>> {
        if let Part::Said(Message::Json(message), _) = &self.part { Some(message) } else { None }
    }
}

impl Call {
    /// Reads the call in `span`, and adds its messages to `known`. Returns `None` if the span has
    /// no messages.
    pub fn of(span: &Span, known: &mut Messages) -> Result<Option<Self>, DatasetError> {
        let Some(mut input) = span.list("input.messages")?.filter(|list| !list.is_empty()) else {
            return Ok(None);
        };
        if !input.iter().all(|message| message["role"].is_string() || messages::is_item(message)) {
            return Err(span.error("a message has no role. Give each one"));
        }
        input.iter_mut().for_each(remove_cache_marks);
        let mut converter = Converter::new(known.part_builder.api);
        let system = system_prompt(span).and_then(|prompt| converter.system_message(&prompt));
        let mut input = converter.convert(input);
        messages::prepend_system_message(system, &mut input);
        let mut omitted = std::mem::take(&mut converter.omitted);
        let (reply, [start, end]) = (reply_of(span, &mut converter), span.times()?);
        let fields = tool_fields(span, &reply, known.part_builder.api, &mut omitted)?;
        omitted.sort_unstable();
        omitted.dedup();

        let text_or_all = |last: &Value| match text_of(last) {
            text if text.is_empty() => last.to_string(),
            text => text,
        };
        let last_message = digest(input.last().map(text_or_all));
        let parts = input.iter().filter_map(|message| message["content"].as_array());
        let has_media = parts.flatten().any(|part| part["type"] != "text");
        let messages = input.into_iter().map(|message| known.intern(message));
        let messages = messages.collect::<Result<Vec<_>, _>>()?;
        let (forces_call, extras) = (fields.contains_key("tool_choice"), known.extras_of(fields)?);
        let held: Tokens = messages.iter().map(|place| known.all[*place].part.tokens()).sum();
        Ok(Some(Self {
            place: span.place.clone(),
            session: span.session.clone(),
            trace: span.trace,
            id: span.id,
            response_id: span.response_id(),
            tracers: Vec::from_iter(span.tracer),
            start,
            end,
            messages,
            last_message,
            reply: text_of(&reply),
            call_ids: call_ids(&reply),
            omitted,
            // Only a note depends on this count, so a malformed one is not an error.
            recorded_input: usage(span, ["input_tokens", "prompt_tokens"]).unwrap_or_default(),
            held_input: held + extras.overhead,
            recorded_output: usage(span, ["completion_tokens", "output_tokens"])?,
            estimated_output: estimated_tokens(&reply),
            extras,
            has_media,
            forces_call,
        }))
    }

    /// The output limit to send.
    pub fn limit(&self) -> Tokens {
        let limit = self.recorded_output.unwrap_or(self.estimated_output).max(Tokens(1));
        let generous = Tokens(limit.0 * FORCED_CALL_FACTOR).max(FORCED_CALL_MIN_LIMIT);
        if self.forces_call { generous } else { limit }
    }

    /// Whether the recorded request was far longer than the text that the span holds. A call with
    /// media never counts, since only the server can count their tokens.
    pub fn lacks_input(&self) -> bool {
        let most = Tokens(self.held_input.0.saturating_mul(MISSING_INPUT_FACTOR));
        !self.has_media && self.recorded_input > Some(most + MISSING_INPUT_MARGIN)
    }

    /// A key that all exported copies of the span share. The id alone is not enough, since some
    /// files reuse ids. An exporter always writes ids, so a span without one is not a copy, and has
    /// no key.
    pub fn identity(&self) -> Option<u64> {
        self.id.map(|id| digest((id, self.start.0, self.last_message)))
    }
}

/// Removes Anthropic's `cache_control`. Clients move it forward with each turn, which would make an
/// old message look like a new one.
fn remove_cache_marks(message: &mut Value) {
    let content = if message.is_array() { Some(message) } else { message.get_mut("content") };
    let parts = content.and_then(Value::as_array_mut).into_iter().flatten();
    for part in parts.filter_map(Value::as_object_mut) {
        part.shift_remove("cache_control");
    }
}

/// Turns content that is a single text part into a string. Clients use both forms for the same
/// message.
fn flatten_lone_text(message: &mut Value) {
    if let Some([only]) = message["content"].as_array().map(Vec::as_slice)
        && only["type"] == "text"
    {
        message["content"] = text_of(message).into();
    }
}

/// Makes each tool call's arguments a JSON object. The recorded model may have written something
/// else, and servers refuse a history with that.
fn repair_arguments(message: &mut Value) {
    let calls = message.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten();
    for arguments in calls.filter_map(|call| call.pointer_mut("/function/arguments")) {
        *arguments = messages::arguments_as_object(arguments).into();
    }
}

/// Reads `gen_ai.system_instructions`, which is plain text, a list of parts, or JSON text of parts.
fn system_prompt(span: &Span) -> Option<Value> {
    let given = span.get("system_instructions")?;
    let parsed = given.as_str().and_then(|json| serde_json::from_str::<Value>(json).ok());
    let parts = parsed.filter(|it| it.is_array() || it["parts"].is_array());
    let mut prompt = parts.unwrap_or_else(|| given.clone());
    remove_cache_marks(&mut prompt);
    Some(prompt)
}

/// The recorded reply as a message in OpenAI's chat form, or null if the span has none.
fn reply_of(span: &Span, converter: &mut Converter) -> Value {
    let names = ["output.text", "completion", "output", "output.messages"];
    let Some((name, given)) = names.into_iter().find_map(|name| Some((name, span.get(name)?)))
    else {
        return Value::Null;
    };
    let may_be_messages = name == "output.messages" || given.is_array();
    let messages = may_be_messages.then(|| span.list(name).ok()).flatten().flatten();
    let messages =
        messages.unwrap_or_else(|| vec![json!({ "role": "assistant", "content": given })]);
    converter.convert(messages).into_iter().next().unwrap_or_default()
}

/// The count under the first of `names` that the span's usage has.
fn usage(span: &Span, names: [&str; 2]) -> Result<Option<Tokens>, DatasetError> {
    let tokens = |(name, given): (&str, &Value)| {
        let count = given.as_f64().or_else(|| given.as_str()?.trim().parse().ok());
        let count = count.filter(|count| (0.0..=MAX_TOKENS).contains(count));
        let cause = || format!("gen_ai.usage.{name} is no number from 0 to {MAX_TOKENS}. Mend it");
        count.map(|count| Tokens(count as u64)).ok_or_else(|| span.error(&cause()))
    };
    let given =
        names.into_iter().find_map(|name| Some((name, span.get(&format!("usage.{name}"))?)));
    given.map(tokens).transpose()
}

fn estimated_tokens(reply: &Value) -> Tokens {
    let arguments = tool_calls(reply).iter().map(|call| &call["function"]["arguments"]);
    let others = arguments.chain([&reply["reasoning_content"]]).filter_map(Value::as_str);
    let characters = text_of(reply).chars().chain(others.flat_map(str::chars)).count();
    Tokens::of(characters / CHARACTERS_PER_TOKEN)
}

/// The body fields for the span's tools. If the recorded reply called a tool, they force the live
/// reply to call one too. Tools that only the recorded vendor can run are added to `omitted`.
fn tool_fields(
    span: &Span,
    reply: &Value,
    api: messages::Api,
    omitted: &mut Vec<String>,
) -> Result<Map<String, Value>, DatasetError> {
    let recorded = span.list("tool.definitions")?.unwrap_or_default();
    let (tools, hosted): (Vec<_>, Vec<_>) = (messages::convert_tools(&recorded, api).into_iter())
        .partition(|tool| tool_name(tool).is_some());
    omitted.extend(hosted.iter().map(|_| "hosted tool".to_owned()));
    let mut fields = Map::new();
    if tools.is_empty() {
        return Ok(fields);
    }
    let is_defined = |name: &Value| tools.iter().any(|tool| tool_name(tool) == name.as_str());
    let names = Vec::from_iter(tool_calls(reply).iter().map(|call| &call["function"]["name"]));
    let choice = match names[..] {
        [] => None,
        [name] if is_defined(name) => {
            Some(json!({ "type": "function", "function": { "name": name } }))
        }
        _ => Some("required".into()),
    };
    if let Some(choice) = choice {
        fields.insert("tool_choice".to_owned(), choice);
        fields.insert("ignore_eos".to_owned(), false.into());
    }
    fields.insert("tools".to_owned(), tools.into());
    Ok(fields)
}

fn call_ids(message: &Value) -> Vec<String> {
    tool_calls(message).iter().filter_map(|call| call["id"].as_str()).map(str::to_owned).collect()
}
