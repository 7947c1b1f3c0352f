//! The `mlperf_agentic` dataset: one row for each message of a tool-using conversation. Each prompt
//! holds the recorded replies, not the live ones.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::files::{Row, Source};
use super::recorded::{Extras, History, Scribe};
use super::session::{IdealCache, Part, Script, Step};
use super::shelf::{ReplaySpec, Shelf};
use super::{DatasetError, Demand, Sample, Workload};
use crate::model::Tokens;

const ID: &[&str] = &["conversation_id"];
const LIMIT: &[&str] = &["max_new_tokens", "max_completion_tokens"];
const USUAL_LIMIT: Tokens = Tokens(1024);

#[derive(Clone, Debug)]
pub struct MlperfSpec {
    pub replay: ReplaySpec,
    pub is_salted: bool,
    /// False when the user has named the model.
    pub keeps_models: bool,
}

/// A conversation as far as it has been read.
struct Conversation {
    id: String,
    rows: u64,
    bytes: usize,
    system: Option<String>,
    extras: Extras,
    limit: Tokens,
    /// The messages since the latest request.
    unsent: Vec<Part>,
    steps: Vec<Step>,
}

struct Kept {
    script: Script,
    /// Present if it is to be salted.
    system: Option<String>,
}

pub fn load(spec: &MlperfSpec, demand: Demand<'_>) -> Result<Workload, DatasetError> {
    let (scribe, mut shelf) = (Scribe::new(demand), Shelf::new(&spec.replay, demand));
    let shelve = |shelf: &mut Shelf<Kept>, done: Conversation| {
        let script = Script { name: Some(done.id), steps: done.steps, ..Script::default() };
        let system = done.system.filter(|_| spec.is_salted);
        shelf.offer(script, done.bytes, |script| Kept { script, system })
    };
    let (mut ids, mut current) = (HashSet::new(), None::<Conversation>);
    Source::file(&spec.replay.path, ID).scan(&mut |build| {
        if shelf.is_full() {
            return Ok(());
        }
        let row = build()?;
        if row.columns.get("_type").is_some_and(|kind| kind == "dataset_metadata") {
            return Ok(());
        }
        let id = row.name(ID)?;
        if let Some(done) = current.take_if(|current| current.id != id) {
            shelve(&mut shelf, done)?;
        }
        match &mut current {
            Some(current) => current.add(&row, spec, &scribe),
            None if shelf.is_full() => Ok(()),
            None if !ids.insert(id.clone()) => Err(row.place.error(format!(
                "the conversation {id:?} has rows further up. Put each conversation's rows together"
            ))),
            None => current
                .insert(Conversation::open(id, &row, spec, &scribe)?)
                .add(&row, spec, &scribe),
        }
    })?;
    current.into_iter().try_for_each(|last| shelve(&mut shelf, last))?;

    let mut cache = IdealCache::default();
    shelf.workload(move |Kept { script, system }, playing| {
        let mut script = script.clone();
        let id = script.name.as_deref().unwrap_or_default();
        let salted = system.as_ref().map(|system| salted(system, playing.pass + 1, id));
        let first = script.steps.first_mut().and_then(|step| step.parts.first_mut());
        // The same text has been counted before, so this cannot fail.
        if let (Some(first), Some(Ok(part))) = (first, salted.map(|it| scribe.text("system", &it)))
        {
            *first = part;
        }
        Sample::playing(cache.marked(script))
    })
}

/// Conversations of one pass share the system prompt, and nothing after it. Passes share nothing.
fn salted(system: &str, pass: u64, id: &str) -> String {
    let [of_pass, of_id] = [&pass.to_string(), id]
        .map(|text| blake2b_simd::Params::new().hash_length(2).hash(text.as_bytes()).to_hex());
    format!("[salt: {of_pass}]\n\n{system}\n\n[salt: {of_id}]")
}

impl Conversation {
    fn open(
        id: String,
        row: &Row,
        spec: &MlperfSpec,
        scribe: &Scribe,
    ) -> Result<Self, DatasetError> {
        let system = row.get(&["system"]).map(|_| row.text(&["system"])).transpose()?;
        let system = system.filter(|text| !text.is_empty());
        let shown = |text| if spec.is_salted { salted(text, 1, &id) } else { text.to_owned() };
        let unsent = system.map(|text| scribe.text("system", &shown(text))).transpose()?;
        let mut fields = Map::new();
        if let Some(tools) = row.get(&["tools"]).map(|_| row.list(&["tools"])).transpose()? {
            fields.extend((!tools.is_empty()).then(|| ("tools".to_owned(), tools.into())));
        }
        fields.extend(
            row.get(&["model"])
                .filter(|_| spec.keeps_models)
                .map(|model| ("model".to_owned(), model.clone())),
        );
        Ok(Self {
            rows: 0,
            bytes: 0,
            system: system.map(str::to_owned),
            extras: scribe.extras(fields)?,
            limit: limit_of(row)?.unwrap_or(USUAL_LIMIT),
            unsent: unsent.into_iter().collect(),
            steps: Vec::new(),
            id,
        })
    }

    fn add(&mut self, row: &Row, spec: &MlperfSpec, scribe: &Scribe) -> Result<(), DatasetError> {
        (self.rows, self.bytes) = (self.rows + 1, self.bytes + row.bytes());
        if row.tokens(&["turn"]).ok() != Some(Tokens(self.rows)) {
            let expected =
                format!("{}: the turns of {:?} count from 1, without gaps", self.rows, self.id);
            return row.require(&["turn"]).and(Err(row.wrong(&["turn"], &expected)));
        }
        let messages = match row.text(&["role"])?.trim().to_lowercase().as_str() {
            "user" => vec![json!({ "role": "user", "content": row.require(&["content"])? })],
            _ if self.steps.is_empty() => {
                return Err(row.wrong(&["role"], "\"user\" in a conversation's first row"));
            }
            "tool" => tool_messages(row)?,
            "assistant" => {
                self.unsent.push(scribe.message(assistant_message(row)?)?);
                return Ok(());
            }
            _ => return Err(row.wrong(&["role"], "\"user\", \"assistant\" or \"tool\"")),
        };
        for message in messages {
            self.unsent.push(scribe.message(message)?);
        }
        let limit = spec.replay.output.or(limit_of(row)?).unwrap_or(self.limit);
        let step = Step::saying(std::mem::take(&mut self.unsent), limit, self.extras.clone());
        let delay = spec.replay.pauses.of(row.span("delay_seconds", 1.0)?.unwrap_or_default());
        self.steps.push(match self.steps.len().checked_sub(1) {
            Some(before) => step.following(&self.steps, before, delay, History::Recorded),
            None => step,
        });
        Ok(())
    }
}

fn limit_of(row: &Row) -> Result<Option<Tokens>, DatasetError> {
    match row.optional_tokens(LIMIT)? {
        Some(Tokens::ZERO) => Err(row.wrong(LIMIT, "at least one token")),
        limit => Ok(limit),
    }
}

fn assistant_message(row: &Row) -> Result<Value, DatasetError> {
    let mut message = json!({ "role": "assistant", "content": row.get(&["content"]) });
    if let Some(reasoning) = row.get(&["reasoning_content"]) {
        message["reasoning_content"] = reasoning.clone();
    }
    let calls = row.get(&["tool_calls"]).map(|_| row.list(&["tool_calls"])).transpose()?;
    if let Some(calls) = calls.filter(|calls| !calls.is_empty()) {
        message["tool_calls"] = calls.into();
    }
    Ok(message)
}

fn tool_messages(row: &Row) -> Result<Vec<Value>, DatasetError> {
    let message = |result: Row| {
        let (id, content) = (result.require(&["tool_call_id"])?, result.get(&["content"]));
        Ok(json!({ "role": "tool", "tool_call_id": id, "content": content.unwrap_or(&"".into()) }))
    };
    match row.require(&["tool_results"]).and_then(|_| row.inner_rows("tool_results"))? {
        results if results.is_empty() => Err(row.wrong(&["tool_results"], "at least one result")),
        results => results.into_iter().map(message).collect(),
    }
}
