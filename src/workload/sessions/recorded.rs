//! Turns recorded messages into the parts of a script.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::script::{BodyFields, Part};
use crate::protocol::{Message, Text};
use crate::workload::messages::{Api, all_text_of, convert_tool_fields};
use crate::workload::tokenizer::Counter;
use crate::workload::{DatasetError, Demand};

const ROLES: [&str; 4] = ["system", "developer", "user", "assistant"];

/// Makes the parts of a script, and counts their tokens. The counts leave out the chat template's
/// own tokens, which are not known here.
#[derive(Clone, Default)]
pub struct PartBuilder {
    counter: Counter,
    pub api: Api,
}

impl PartBuilder {
    pub fn new(demand: Demand<'_>) -> Self {
        Self { counter: demand.counter(), api: demand.api }
    }

    pub fn text(&self, role: &'static str, text: &str) -> Result<Part, DatasetError> {
        Ok(Part::Said(Message::Text { role, text: Text::new(text) }, self.counter.text(text)?))
    }

    /// Makes a part from a message in OpenAI's chat form.
    pub fn message(&self, message: Value) -> Result<Part, DatasetError> {
        let role = ROLES.into_iter().find(|role| message["role"] == *role);
        let is_plain = message.as_object().is_some_and(|fields| fields.len() == 2);
        match role.zip(message["content"].as_str()).filter(|_| is_plain) {
            Some((role, text)) => self.text(role, text),
            None => {
                let tokens = self.counter.text(&all_text_of(&message))?;
                Ok(Part::Said(Message::Json(Arc::new(message)), tokens))
            }
        }
    }

    /// Makes one part from each message, as [`Self::message`] does.
    pub fn messages(&self, messages: Vec<Value>) -> Result<Vec<Part>, DatasetError> {
        messages.into_iter().map(|message| self.message(message)).collect()
    }

    /// Prepares a request's body fields. Tools in any vendor's form are converted and counted.
    pub fn extras(&self, mut fields: Map<String, Value>) -> Result<BodyFields, DatasetError> {
        convert_tool_fields(&mut fields, self.api);
        let overhead = self.counter.overhead(&fields)?;
        Ok(BodyFields { fields: (!fields.is_empty()).then(|| Arc::new(fields)), overhead })
    }
}
