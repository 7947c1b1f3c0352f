//! Converts a conversation's messages from any vendor's form to OpenAI's chat form.
//!
//! Each recorded message is first read into [`Piece`]s. The pieces are then written out as chat
//! messages, in which every tool result is linked to its call by an id.

use std::collections::VecDeque;

use serde_json::{Map, Value, json};

use super::Api;
use super::chat_form::{text_of, tool_calls};
use super::parts::{self, Piece, ToolResult, given};
use crate::record::digest;

/// The fields of a chat message, besides its role and content, that survive a conversion.
const KEPT_FIELDS: [&str; 3] = ["name", "tool_call_id", "reasoning_content"];

/// Converts the messages of one conversation, in their order.
#[derive(Default)]
pub struct Converter {
    api: Api,
    /// The types of the parts that were left out, because the API cannot take them or the file has
    /// only a reference to them.
    pub omitted: Vec<String>,
    /// The id and the name of each tool call of the latest reply that has no result yet.
    unanswered: VecDeque<(Value, Value)>,
    calls_so_far: u64,
}

/// One recorded message, or several items of Responses that make one reply.
enum RecordedTurn {
    InChatForm(Value),
    /// A message that needs converting. `is_item` says whether its last piece was an item of
    /// Responses.
    Foreign {
        fields: Map<String, Value>,
        pieces: Vec<Piece>,
        is_item: bool,
    },
}

impl Converter {
    pub fn new(api: Api) -> Self {
        Self { api, ..Self::default() }
    }

    pub fn convert(&mut self, recorded: impl IntoIterator<Item = Value>) -> Vec<Value> {
        let mut turns = Vec::<RecordedTurn>::new();
        let (mut recorded, mut is_after_item) = (recorded.into_iter().peekable(), false);
        while let Some(message) = recorded.next() {
            let is_beside_item = is_after_item || recorded.peek().is_some_and(is_item);
            is_after_item = is_item(&message);
            let turn = self.read(message, is_beside_item);
            let unjoined = match turns.last_mut() {
                Some(last) => last.join(turn),
                None => Some(turn),
            };
            turns.extend(unjoined);
        }
        turns.into_iter().flat_map(|turn| self.write(turn)).collect()
    }

    /// Converts a system prompt, which may be text, a list of parts, or an object with `parts`.
    /// Returns `None` if it has no text.
    pub fn system_message(&mut self, prompt: &Value) -> Option<Value> {
        let message = match prompt {
            Value::String(_) => json!({ "role": "system", "content": prompt }),
            _ => json!({ "role": "system", "parts": given(prompt, &["parts"]).unwrap_or(prompt) }),
        };
        self.convert([message]).pop().filter(|message| !text_of(message).is_empty())
    }

    /// Parses one recorded message. `is_beside_item` says whether the message before or after it is
    /// an item of Responses, with which it may form one reply.
    fn read(&self, mut message: Value, is_beside_item: bool) -> RecordedTurn {
        if !message.is_object() {
            return RecordedTurn::InChatForm(message);
        }
        if is_item(&message) {
            let piece = Piece::of(&message, self.api);
            let role = if matches!(piece, Piece::Result(_)) { "user" } else { "assistant" };
            let fields = Map::from_iter([("role".to_owned(), role.into())]);
            return RecordedTurn::Foreign { fields, pieces: vec![piece], is_item: true };
        }
        match message["role"].as_str() {
            Some("human") => message["role"] = "user".into(),
            Some("model" | "ai") => message["role"] = "assistant".into(),
            _ => {}
        }
        let parts = given(&message, &["parts"]).filter(|parts| **parts != json!([]));
        let content = parts.unwrap_or(&message["content"]);
        let is_foreign = parts.is_some()
            || message["type"] == "message"
            || content.as_array().is_some_and(|all| !all.iter().all(parts::is_in_chat_form))
            || (is_beside_item && message["role"] == "assistant");
        if !is_foreign {
            return RecordedTurn::InChatForm(message);
        }
        let mut pieces = Piece::all_in(content, self.api);
        if parts.is_some() {
            // OpenTelemetry lets a tracer add parts of its own, which no server knows.
            pieces = pieces.into_iter().map(Piece::omitted_if_unknown).collect();
        }
        // LangChain records each call twice: as a block, and in `tool_calls`.
        if !pieces.iter().any(|piece| matches!(piece, Piece::Call(_))) {
            pieces.extend(tool_calls(&message).iter().cloned().map(Piece::Call));
        }
        let kept = ["role"].into_iter().chain(KEPT_FIELDS);
        let fields = kept.filter_map(|name| Some((name.into(), given(&message, &[name])?.clone())));
        RecordedTurn::Foreign { fields: fields.collect(), pieces, is_item: false }
    }

    /// Writes a turn as chat messages: one for each tool result, and then one for all the other
    /// pieces.
    fn write(&mut self, turn: RecordedTurn) -> Vec<Value> {
        let (fields, pieces) = match turn {
            RecordedTurn::InChatForm(message) => return vec![self.linked(message)],
            RecordedTurn::Foreign { fields, pieces, .. } => (fields, pieces),
        };
        let (mut messages, mut draft) = (Vec::new(), MessageDraft::default());
        for piece in pieces {
            self.place(piece, &mut draft, &mut messages);
        }
        let has_results = !messages.is_empty();
        let mut message = Value::Object(fields);
        if has_results {
            if draft.content.is_empty() && draft.calls.is_empty() {
                return messages;
            }
            // Only a user's message may hold the images that a tool returned.
            let is_reply = message["role"] == "assistant";
            message = json!({ "role": if is_reply { "assistant" } else { "user" } });
        }
        draft.fill(&mut message);
        messages.push(self.linked(message));
        messages
    }

    /// Adds a piece to `draft`, or, if it is a tool's result, adds a message for it to `results`.
    fn place(&mut self, piece: Piece, draft: &mut MessageDraft, results: &mut Vec<Value>) {
        match piece {
            Piece::Text(text) if text.is_empty() => {}
            Piece::Text(text) => draft.content.push(json!({ "type": "text", "text": text })),
            Piece::Part(part) | Piece::Unknown(part) => draft.content.push(part),
            Piece::Reasoning(text) => draft.reasoning.push(text),
            Piece::Call(call) => draft.calls.push(call),
            Piece::Omitted(kind) => {
                draft.omitted.get_or_insert_with(|| kind.clone());
                self.omitted.push(kind);
            }
            Piece::Result(ToolResult { id, name, pieces }) => {
                let mut texts = Vec::new();
                for piece in pieces {
                    match piece {
                        Piece::Text(text) => texts.push(text),
                        other => self.place(other, draft, results),
                    }
                }
                let content = texts.join("\n");
                results.push(match self.answered_call(&id, &name) {
                    Some(id) => json!({ "role": "tool", "tool_call_id": id, "content": content }),
                    None => json!({ "role": "user", "content": content }),
                });
            }
        }
    }

    /// Fills in the ids that link a chat message's tool calls to their results.
    fn linked(&mut self, mut message: Value) -> Value {
        self.register_calls(&mut message);
        if message["role"] == "tool"
            && let Some(id) = self.answered_call(&message["tool_call_id"], &message["name"])
        {
            message["tool_call_id"] = id;
        }
        message
    }

    /// Gives each of a message's tool calls an id, and its arguments as text, as the chat form needs.
    fn register_calls(&mut self, message: &mut Value) {
        let Some(calls) = message.get_mut("tool_calls").and_then(Value::as_array_mut) else {
            return;
        };
        self.unanswered.clear();
        for call in calls.iter_mut().filter(|call| call.is_object()) {
            self.calls_so_far += 1;
            if !call["function"].is_object() && call["name"].is_string() {
                *call = parts::tool_call(call);
            }
            if let Some(arguments @ Value::Object(_)) = call.pointer_mut("/function/arguments") {
                *arguments = arguments.to_string().into();
            }
            if call["id"].is_null() || call["id"] == "" {
                // The id is a digest, so every later prompt that holds this call gives it the same
                // id. Mistral's models accept only ids of nine letters or digits.
                let key = digest((self.calls_so_far, call["function"].to_string()));
                call["id"] = format!("{:09x}", key >> 28).into();
            }
            self.unanswered.push_back((call["id"].clone(), call["function"]["name"].clone()));
        }
    }

    /// Finds the id of the call that a result answers. Gemini's results have no id, and are matched
    /// by the tool's name.
    fn answered_call(&mut self, id: &Value, name: &Value) -> Option<Value> {
        let has_id = !id.is_null() && id != "";
        let place = match has_id {
            true => self.unanswered.iter().position(|(own, _)| own == id),
            false => self.unanswered.iter().position(|(_, own)| own == name).or(Some(0)),
        };
        let call = place.and_then(|place| self.unanswered.remove(place));
        call.map(|(id, _)| id).or_else(|| has_id.then(|| id.clone()))
    }
}

impl RecordedTurn {
    /// Appends `next` to this turn if both belong to one reply. Otherwise it returns `next`.
    fn join(&mut self, next: Self) -> Option<Self> {
        let Self::Foreign { fields: next_fields, pieces: more, is_item: is_next_item } = &next
        else {
            return Some(next);
        };
        if next_fields.get("role").is_none_or(|role| role != "assistant") {
            return Some(next);
        }
        match self {
            Self::Foreign { fields, pieces, is_item }
                if fields.get("role") == next_fields.get("role") && (*is_item || *is_next_item) =>
            {
                pieces.extend(more.iter().cloned());
                *is_item = *is_next_item;
                None
            }
            _ => Some(next),
        }
    }
}

/// The pieces of one message, grouped by the field of the chat form that takes them.
#[derive(Default)]
struct MessageDraft {
    content: Vec<Value>,
    reasoning: Vec<String>,
    calls: Vec<Value>,
    /// The type of the first part that was left out.
    omitted: Option<String>,
}

impl MessageDraft {
    fn fill(self, message: &mut Value) {
        let Self { content, mut reasoning, calls, omitted } = self;
        reasoning.retain(|text| !text.is_empty());
        // Some APIs refuse an empty message. So a message without content takes its reasoning as
        // its text, or else the type of a part that was left out.
        message["content"] = match (&content[..], omitted) {
            ([], _) if !calls.is_empty() => Value::Null,
            ([], Some(kind)) if reasoning.is_empty() => format!("[{kind}]").into(),
            ([], _) => std::mem::take(&mut reasoning).join("\n").into(),
            _ if content.iter().all(parts::is_bare_text) => {
                text_of(&json!({ "content": content })).into()
            }
            _ => content.into(),
        };
        if !reasoning.is_empty() {
            message["reasoning_content"] = reasoning.join("\n").into();
        }
        if !calls.is_empty() {
            message["tool_calls"] = calls.into();
        }
    }
}

/// Whether an entry of a conversation is a lone part and not a message. Tool calls and their
/// results are such items in OpenAI's Responses.
pub fn is_item(message: &Value) -> bool {
    let is_known = || parts::is_bare_text(message) || !parts::is_in_chat_form(message);
    let has_speaker = !message["role"].is_null() || !message["from"].is_null();
    !has_speaker && message["type"].is_string() && is_known()
}
