//! Puts a row's text or messages into the form that the dialect takes. A chat template is applied
//! here only if the server will apply none.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::tools::convert_tool_fields;
use super::{Api, Converter, SYSTEM_FIELDS};
use crate::protocol::{Input, Message, Prompt, Text};
use crate::record::{Lengths, Tokens};
use crate::workload::error::DatasetError;
use crate::workload::files::{Row, field, same_name};
use crate::workload::note::WorkloadNote;
use crate::workload::tokenizer::{ChatTemplate, Counter};
use crate::workload::{Demand, Sample};

const KWARGS: &str = "chat_template_kwargs";
/// SPEED-Bench publishes this sentence in place of each question that it may not redistribute.
const PLACEHOLDER: &str = "FULL BENCHMARK DATA SHOULD BE FETCHED FROM THE SOURCE";

#[derive(Clone, Debug, Default)]
pub struct Templating {
    pub skip: bool,
    pub variables: Map<String, Value>,
}

pub struct Shaper {
    input: Input,
    pub api: Api,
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
        Ok(Self { input, api: demand.api, counter: demand.counter(), template, variables, notes })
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
        mut fields: Map<String, Value>,
        output: Tokens,
    ) -> Result<Sample, DatasetError> {
        convert_tool_fields(&mut fields, self.api);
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
        mut fields: Map<String, Value>,
        output: Tokens,
    ) -> Result<Sample, DatasetError> {
        convert_tool_fields(&mut fields, self.api);
        if self.input == Input::Messages {
            let mut input = self.counter.overhead(&fields)?;
            for message in &messages {
                input += self.counter.text(&all_text_of(message))?;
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

/// A row's messages in OpenAI's chat form. A part that `api` cannot take is an error.
pub fn messages(row: &Row, names: &[&str], api: Api) -> Result<Vec<Value>, DatasetError> {
    let mut converter = Converter::new(api);
    let messages = convert_messages(row, names, &mut converter)?;
    refuse_omissions(row, &converter).map(|()| messages)
}

/// The messages of a row that is a whole request, with any system prompt that stands beside them.
pub fn request_messages(row: &Row, names: &[&str], api: Api) -> Result<Vec<Value>, DatasetError> {
    let mut messages = messages(row, names, api)?;
    let system = row.get(&SYSTEM_FIELDS).filter(|_| !messages.is_empty());
    super::open_with(system.and_then(|it| Converter::new(api).system_message(it)), &mut messages);
    Ok(messages)
}

pub fn refuse_omissions(row: &Row, converter: &Converter) -> Result<(), DatasetError> {
    let Some(kind) = converter.omitted.first() else { return Ok(()) };
    Err(row.place.error(format!(
        "a message has a part of the type {kind:?}, which this backend cannot carry or whose content \
         is not in the file. Remove the part, or use the --backend that it was recorded for"
    )))
}

pub fn refuse_placeholder(row: &Row, question: &str) -> Result<(), DatasetError> {
    match question.trim_start().starts_with(PLACEHOLDER) {
        true => Err(row.place.error(
            "the row holds SPEED-Bench's placeholder, and not its question. Fetch the questions with \
             NVIDIA's specdec_bench, and give the file that it writes",
        )),
        false => Ok(()),
    }
}

/// A row's messages in OpenAI's chat form, from any vendor's or from ShareGPT's `from` and `value`.
/// The converter lists the parts that it left out.
pub fn convert_messages(
    row: &Row,
    names: &[&str],
    converter: &mut Converter,
) -> Result<Vec<Value>, DatasetError> {
    let convert = |(index, message): (usize, Value)| {
        if super::is_item(&message) && !message["content"].is_string() {
            return Some(message);
        }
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
    let messages: Option<Vec<_>> = row.list(names)?.into_iter().enumerate().map(convert).collect();
    let expected = r#"a list of {"role": …, "content": …}"#;
    let messages = converter.convert(messages.ok_or_else(|| row.wrong(names, expected))?);
    let mut texts = messages.iter().filter_map(|message| message["content"].as_str());
    texts.try_for_each(|text| refuse_placeholder(row, text))?;
    Ok(messages)
}

fn parts(message: &Value) -> impl Iterator<Item = &Value> {
    message["content"].as_array().into_iter().flatten()
}

pub fn text_of(message: &Value) -> String {
    let texts = [&message["content"]].into_iter().chain(parts(message).map(|part| &part["text"]));
    texts.filter_map(Value::as_str).collect::<Vec<_>>().join("\n")
}

/// All that the model reads of a message as text: its content, its reasoning and its tool calls.
pub fn all_text_of(message: &Value) -> String {
    let calls = super::tool_calls(message).iter();
    let calls = calls.flat_map(|call| ["name", "arguments"].map(|key| &call["function"][key]));
    let others = [&message["reasoning_content"]].into_iter().chain(calls);
    text_of(message) + &String::from_iter(others.filter_map(Value::as_str))
}

pub fn has_media(row: &Row) -> bool {
    ["image", "images", "video", "audio"].iter().any(|name| row.columns.contains_key(*name))
}
