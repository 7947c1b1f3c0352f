//! Applies a chat template for datasets that send bare prompts unless a flag asks for the template.

use super::prompts::{PromptFormatter, Templating};
use crate::protocol::{Input, Text};
use crate::record::Tokens;
use crate::workload::{DatasetError, Demand, WorkloadNote};

/// Returns a [`PromptFormatter`] with the chat template, if the user has asked for it by `flag`. If the
/// backend does not take text, it returns `None` and adds a note. A missing template is an error.
pub fn formatter_for_flag(
    templating: Option<&Templating>,
    flag: &'static str,
    demand: Demand<'_>,
    notes: &mut Vec<WorkloadNote>,
) -> Result<Option<PromptFormatter>, DatasetError> {
    let Some(templating) = templating else { return Ok(None) };
    if demand.input != Input::Text {
        let server_applies_it = demand.input == Input::Messages;
        notes.push(WorkloadNote::TemplateFlagUnused { flag, server_applies_it });
        return Ok(None);
    }
    let formatter = PromptFormatter::new(templating, demand)?;
    formatter.template.is_some().then_some(Some(formatter)).ok_or(DatasetError::NoTemplate(flag))
}

/// The text that a template puts before and after a single message from the user.
pub struct Wrapping {
    head: Text,
    tail: Text,
    /// How many tokens the template adds.
    pub tokens: Tokens,
}

impl Wrapping {
    /// `word` is any message of one token. The template's tokens are counted around it.
    pub fn of(formatter: &PromptFormatter, word: &str) -> Result<Self, DatasetError> {
        let (head, tail) = formatter.head_and_tail()?;
        let tokens = formatter.counter.text(&format!("{head}{word}{tail}"))? - Tokens(1);
        Ok(Self { head: Text::new(&head), tail: Text::new(&tail), tokens })
    }

    pub fn around(&self, text: &Text) -> Text {
        Text { runs: [&self.head.runs[..], &text.runs, &self.tail.runs].concat() }
    }
}
