//! Turns a row's text or messages into the kind of prompt that the backend takes. A chat template
//! is applied here only if the server will not apply one.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::Api;
use super::chat_form::{all_text_of, content_parts, text_of};
use super::tools::convert_tool_fields;
use crate::protocol::{Input, Message, Prompt, Text};
use crate::record::{Lengths, Tokens};
use crate::workload::files::Row;
use crate::workload::tokenizer::{ChatTemplate, Counter, TokenizerError};
use crate::workload::{DatasetError, Demand, Sample, WorkloadNote};

const KWARGS: &str = "chat_template_kwargs";
/// Stands for the user's message while the template is rendered.
const MARK: &str = "\u{e000}";

/// The values of `--skip-chat-template` and `--chat-template-kwargs`.
#[derive(Clone, Debug, Default)]
pub struct Templating {
    pub skip: bool,
    pub variables: Map<String, Value>,
}

/// Makes samples from text or messages, and counts their tokens.
pub struct PromptFormatter {
    pub input: Input,
    pub api: Api,
    pub counter: Counter,
    /// The template to apply. It is `None` if the server applies it, the user skips it, or none was
    /// found.
    pub template: Option<ChatTemplate>,
    variables: Map<String, Value>,
    pub notes: Vec<WorkloadNote>,
}

impl PromptFormatter {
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

    /// The body fields to send: the row's `own`, and the template variables. Only a chat backend
    /// gets any.
    pub fn fields(&self, own: Map<String, Value>) -> Option<Arc<Map<String, Value>>> {
        let (variables, mut fields) = (self.variables_with(&own), own);
        if !variables.is_empty() {
            fields.insert(KWARGS.to_owned(), variables.into());
        }
        (self.input == Input::Messages && !fields.is_empty()).then(|| Arc::new(fields))
    }

    /// The run's template variables, overridden by those in a row's `fields`.
    fn variables_with(&self, fields: &Map<String, Value>) -> Map<String, Value> {
        let own = fields.get(KWARGS).and_then(Value::as_object).into_iter().flatten();
        self.variables.iter().chain(own).map(|(k, v)| (k.clone(), v.clone())).collect()
    }

    /// Applies the template to `text` as a single message from the user. Without a template, `text`
    /// is returned unchanged.
    pub fn wrap(&self, text: &str, fields: &Map<String, Value>) -> Result<String, DatasetError> {
        let Some(template) = &self.template else { return Ok(text.to_owned()) };
        let messages = [json!({"role": "user", "content": text})];
        Ok(template.render(&messages, fields.get("tools"), self.variables_with(fields))?)
    }

    /// Returns the text that the template puts before a single message from the user, and after it.
    pub fn head_and_tail(&self) -> Result<(String, String), DatasetError> {
        let wrapped = self.wrap(MARK, &Map::new())?;
        let dropped = || TokenizerError::Template("it leaves the user's message out".to_owned());
        let (head, tail) = wrapped.split_once(MARK).ok_or_else(dropped)?;
        Ok((head.to_owned(), tail.to_owned()))
    }

    /// Makes a sample from a single message of the user.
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

    /// Makes a sample that sends `text` unchanged.
    fn bare(&self, text: &str, output: Tokens) -> Result<Sample, DatasetError> {
        if self.input == Input::Ranking {
            let remedy = "Give \"prompt\" as a list of a query and its documents";
            return Err(DatasetError::NotCarried { what: "a prompt without documents", remedy });
        }
        let input = self.counter.prompt(text)?;
        Ok(Sample::new(Prompt::Text(Text::new(text)), Lengths { input, output }))
    }

    /// Makes a sample from messages in the chat form. For a backend that takes text, they are
    /// rendered into one prompt.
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
            if content_parts(message).any(|part| !part["text"].is_string()) {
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
