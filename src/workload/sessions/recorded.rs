//! Turns recorded messages into the parts and steps of a script.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::script::{Context, Gate, Part, Quote, Script, Step};
use super::source::SessionSource;
use crate::protocol::{Message, Text};
use crate::record::{Nanos, Tokens};
use crate::workload::error::DatasetError;
use crate::workload::files::Row;
use crate::workload::messages::{Api, all_text_of, convert_tool_fields};
use crate::workload::tokenizer::Counter;
use crate::workload::{Demand, Sample, Workload};

const ROLES: [&str; 4] = ["system", "developer", "user", "assistant"];
/// Some 300 years, as far as a span reaches.
const MOST_SECONDS: f64 = 1e10;

/// Counts what it is given. A chat template's own tokens are not known here.
#[derive(Clone)]
pub struct Scribe {
    counter: Counter,
    pub api: Api,
}

/// A request's own body fields, and the tokens of its input that are in no message.
#[derive(Clone, Default)]
pub struct Extras {
    pub fields: Option<Arc<Map<String, Value>>>,
    pub overhead: Tokens,
}

/// What a turn's prompt holds of the turn before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum History {
    None,
    /// Its messages. The file has the replies among them.
    Recorded,
    /// Its messages, and the server's reply.
    Live,
}

impl Scribe {
    pub fn new(demand: Demand<'_>) -> Self {
        Self { counter: demand.counter(), api: demand.api }
    }

    pub fn text(&self, role: &'static str, text: &str) -> Result<Part, DatasetError> {
        Ok(Part::Said(Message::Text { role, text: Text::new(text) }, self.counter.text(text)?))
    }

    /// `message` is in OpenAI's chat form.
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

    /// `fields` may have tools in any vendor's form.
    pub fn extras(&self, mut fields: Map<String, Value>) -> Result<Extras, DatasetError> {
        convert_tool_fields(&mut fields, self.api);
        let overhead = self.counter.overhead(&fields)?;
        Ok(Extras { fields: (!fields.is_empty()).then(|| Arc::new(fields)), overhead })
    }
}

impl Step {
    pub fn saying(parts: Vec<Part>, output: Tokens, extras: Extras) -> Self {
        Self { parts, output, fields: extras.fields, overhead: extras.overhead, ..Self::default() }
    }

    /// Makes it the next turn of the agent whose latest is `steps[before]`.
    pub fn following(self, steps: &[Self], before: usize, delay: Nanos, history: History) -> Self {
        let earlier = &steps[before];
        Self {
            gate: Gate { not_before: self.gate.not_before, ..Gate::after(before, delay) },
            agent: earlier.agent,
            turn: earlier.turn.saturating_add(1),
            parent: earlier.parent,
            ..self.inheriting(steps, before, history)
        }
    }

    /// Opens its prompt with the `history` of `steps[step]`.
    pub fn inheriting(mut self, steps: &[Self], step: usize, history: History) -> Self {
        let (parts, tokens) = (steps[step].part_count(), steps[step].output);
        if history == History::Live {
            self.parts.insert(0, Part::Reply(Quote { step, tokens, calls: None }));
        }
        self.context = (history != History::None && parts > 0).then_some(Context { step, parts });
        self
    }
}

impl SessionSource<Script> {
    /// Plays each script as it is.
    pub fn replayed(self) -> Result<Workload, DatasetError> {
        self.workload(|script, _| Sample::replaying(script.clone()))
    }
}

impl Row {
    /// An id, which a file may have as a number.
    pub fn name(&self, names: &[&str]) -> Result<String, DatasetError> {
        match self.require(names)? {
            Value::String(name) if !name.is_empty() => Ok(name.clone()),
            Value::Number(number) => Ok(number.to_string().trim_end_matches(".0").to_owned()),
            _ => Err(self.wrong(names, "a name")),
        }
    }

    /// A span that the row has in a `unit` of so many seconds, if it has it.
    pub fn span(&self, name: &str, unit: f64) -> Result<Option<Nanos>, DatasetError> {
        let span = |value: &Value| {
            let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
            let seconds = number.map(|it| it * unit).filter(|it| (0.0..=MOST_SECONDS).contains(it));
            let expected = "a number from zero up, without separators";
            seconds.map(Nanos::from_secs_f64).ok_or_else(|| self.wrong(&[name], expected))
        };
        self.get(&[name]).map(span).transpose()
    }

    /// An object inside it, whose errors name the same place.
    pub fn inner(&self, name: &str, value: Value) -> Result<Self, DatasetError> {
        let Value::Object(columns) = value else {
            return Err(self.wrong(&[name], "a list of objects"));
        };
        Ok(Self { place: self.place.clone(), columns, is_from_table: false })
    }

    /// The objects of a list, which may be absent.
    pub fn inner_rows(&self, name: &str) -> Result<Vec<Self>, DatasetError> {
        let items = self.get(&[name]).map(|_| self.list(&[name])).transpose()?;
        items.into_iter().flatten().map(|item| self.inner(name, item)).collect()
    }
}
