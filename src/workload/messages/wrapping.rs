//! A chat template for datasets whose prompts are bare unless the user asks for it.

use serde_json::Map;

use super::prompts::{Shaper, Templating};
use crate::protocol::{Input, Text};
use crate::record::Tokens;
use crate::workload::Demand;
use crate::workload::error::DatasetError;
use crate::workload::note::WorkloadNote;

/// Stands for the user's message while the template is rendered.
const MARK: &str = "\u{e000}";

/// The shaper that `flag` asks for. There is none where the server applies the template.
pub fn shaper(
    templating: Option<&Templating>,
    flag: &'static str,
    demand: Demand<'_>,
    notes: &mut Vec<WorkloadNote>,
) -> Result<Option<Shaper>, DatasetError> {
    let Some(templating) = templating else { return Ok(None) };
    if demand.input != Input::Text {
        let server_applies_it = demand.input == Input::Messages;
        notes.push(WorkloadNote::TemplateFlagUnused { flag, server_applies_it });
        return Ok(None);
    }
    let shaper = Shaper::new(templating, demand)?;
    shaper.template.is_some().then_some(Some(shaper)).ok_or(DatasetError::NoTemplate(flag))
}

/// What a template puts around a lone message from the user.
pub struct Wrapping {
    head: Text,
    tail: Text,
    pub tokens: Tokens,
}

impl Wrapping {
    /// `word` is a message of one token.
    pub fn of(shaper: &Shaper, word: &str) -> Result<Self, DatasetError> {
        let wrapped = shaper.wrap(MARK, &Map::new())?;
        let dropped = || DatasetError::Template("it leaves the user's message out".to_owned());
        let (head, tail) = wrapped.split_once(MARK).ok_or_else(dropped)?;
        let tokens = shaper.counter.text(&[head, word, tail].concat())? - Tokens(1);
        Ok(Self { head: Text::new(head), tail: Text::new(tail), tokens })
    }

    pub fn around(&self, text: &Text) -> Text {
        Text { runs: [&self.head.runs[..], &text.runs, &self.tail.runs].concat() }
    }
}
