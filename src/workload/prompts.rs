//! Puts a row's text or messages into the form that the dialect takes. A chat template is applied
//! here only if the server will apply none.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::chat_template::ChatTemplate;
use super::files::{Row, field, same_name};
use super::tokenizer::Counter;
use super::{DatasetError, Demand, Sample};
use crate::api::{Input, Message, Prompt, Text};
use crate::model::{Lengths, Tokens, WorkloadNote};

const KWARGS: &str = "chat_template_kwargs";

#[derive(Clone, Debug, Default)]
pub struct Templating {
    pub skip: bool,
    pub variables: Map<String, Value>,
}

pub struct Shaper {
    input: Input,
    pub counter: Counter,
    pub template: Option<ChatTemplate>,
    variables: Map<String, Value>,
    pub notes: Vec<WorkloadNote>,
}

impl Shaper {
    pub fn new(templating: &Templating, demand: Demand<'_>) -> Result<Self, DatasetError> {
        let (input, variables) = (demand.input, templating.variables.clone());
        let is_needed = input == Input::Text && !templating.skip;
        let tokenizer = demand.tokenizer.filter(|_| is_needed);
        let template = tokenizer.map(ChatTemplate::of).transpose()?.flatten();
        let mut notes = Vec::new();
        if is_needed && template.is_none() {
            notes.push(WorkloadNote::NoChatTemplate);
        }
        if !variables.is_empty() && template.is_none() {
            notes.push(match input {
                Input::Messages => WorkloadNote::TemplateKwargsSentToServer,
                _ => WorkloadNote::TemplateKwargsUnused,
            });
        }
        Ok(Self { input, counter: demand.counter(), template, variables, notes })
    }

    /// The body fields of a request whose row has `own`.
    pub fn fields(&self, own: Map<String, Value>) -> Option<Arc<Map<String, Value>>> {
        let (variables, mut fields) = (self.variables_with(&own), own);
        if !variables.is_empty() {
            fields.insert(KWARGS.to_owned(), variables.into());
        }
        (self.input == Input::Messages && !fields.is_empty()).then(|| Arc::new(fields))
    }

    fn variables_with(&self, fields: &Map<String, Value>) -> Map<String, Value> {
        let own = fields.get(KWARGS).and_then(Value::as_object).into_iter().flatten();
        self.variables.iter().chain(own).map(|(k, v)| (k.clone(), v.clone())).collect()
    }

    /// What is sent as text for a lone message from the user.
    pub fn wrap(&self, text: &str, fields: &Map<String, Value>) -> Result<String, DatasetError> {
        let Some(template) = &self.template else { return Ok(text.to_owned()) };
        let messages = [json!({"role": "user", "content": text})];
        template.render(&messages, fields.get("tools"), self.variables_with(fields))
    }

    pub fn text(
        &self,
        text: &str,
        fields: Map<String, Value>,
        output: Tokens,
    ) -> Result<Sample, DatasetError> {
        let sample = self.bare(&self.wrap(text, &fields)?, output)?;
        Ok(Sample { fields: self.fields(fields), ..sample })
    }

    fn bare(&self, text: &str, output: Tokens) -> Result<Sample, DatasetError> {
        if self.input == Input::Ranking {
            let remedy = "Give \"prompt\" as a list of a query and its documents";
            return Err(DatasetError::NotCarried { what: "a prompt without documents", remedy });
        }
        let input = self.counter.prompt(text)?;
        Ok(Sample::new(Prompt::Text(Text::new(text)), Lengths { input, output }))
    }

    pub fn chat(
        &self,
        row: &Row,
        messages: Vec<Value>,
        fields: Map<String, Value>,
        output: Tokens,
    ) -> Result<Sample, DatasetError> {
        if self.input == Input::Messages {
            let mut input = self.counter.specials();
            for message in &messages {
                input += self.counter.text(&text_of(message))?;
            }
            let messages = messages.into_iter().map(|message| Message::Json(Arc::new(message)));
            let sample =
                Sample::new(Prompt::Messages(messages.collect()), Lengths { input, output });
            return Ok(Sample { fields: self.fields(fields), ..sample });
        }
        let mut flat = messages;
        for message in &mut flat {
            if parts(message).any(|part| !part["text"].is_string()) {
                return Err(row.place.error("a message holds more than text. Use a chat backend"));
            }
            if message["content"].is_array() {
                message["content"] = text_of(message).into();
            }
        }
        let text = match (&self.template, &flat[..]) {
            (Some(template), _) => template
                .render(&flat, fields.get("tools"), self.variables_with(&fields))
                .map_err(|error| row.place.error(error.to_string()))?,
            (None, [only]) => text_of(only),
            (None, _) => {
                return Err(row.place.error(
                    "several messages need a chat template to become one prompt. Use --backend \
                     openai-chat, or a --tokenizer that has one, without --skip-chat-template",
                ));
            }
        };
        self.bare(&text, output)
    }
}

/// A row's messages in OpenAI's form, whether it has `role` and `content` or `from` and `value`.
pub fn messages(row: &Row, names: &[&str]) -> Result<Vec<Value>, DatasetError> {
    let convert = |(index, message): (usize, Value)| {
        let Value::Object(message) = message else { return None };
        let given = field(&message, &["role", "from"]).and_then(Value::as_str);
        let role = given.map(|role| role.trim().to_lowercase());
        let role = match role.as_deref() {
            Some("human") => "user",
            Some("gpt" | "chatgpt" | "bing" | "bard" | "bot" | "model") => "assistant",
            Some(other) => other,
            None => ["user", "assistant"][index % 2],
        };
        let content = field(&message, &["content", "value"]).cloned().unwrap_or_default();
        let mut clean = json!({"role": role, "content": content});
        let is_read =
            |key: &str| ["role", "from", "content", "value"].iter().any(|n| same_name(n, key));
        // Parquet gives every message every key, as null, which servers refuse.
        for (key, value) in message.into_iter().filter(|(k, v)| !v.is_null() && !is_read(k)) {
            clean[key] = value;
        }
        Some(clean)
    };
    let messages = row.list(names)?.into_iter().enumerate().map(convert).collect::<Option<_>>();
    messages.ok_or_else(|| row.wrong(names, r#"a list of {"role": …, "content": …}"#))
}

fn parts(message: &Value) -> impl Iterator<Item = &Value> {
    message["content"].as_array().into_iter().flatten()
}

pub fn text_of(message: &Value) -> String {
    let texts = [&message["content"]].into_iter().chain(parts(message).map(|part| &part["text"]));
    texts.filter_map(Value::as_str).collect::<Vec<_>>().join("\n")
}

pub fn has_media(row: &Row) -> bool {
    ["image", "images", "video", "audio"].iter().any(|name| row.columns.contains_key(*name))
}
