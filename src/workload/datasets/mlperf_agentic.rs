//! The `mlperf_agentic` dataset: one row for each message of a tool-using conversation. Each prompt
//! holds the recorded replies, not the live ones.

use std::collections::HashSet;
use std::mem::take;
use std::path::Path;

use clap::Args;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{Dataset, FlagError, ImpliedBackend, Properties, Setup, inputs};
use crate::protocol::{Input, LimitField};
use crate::record::Tokens;
use crate::workload::files::{Row, Source};
use crate::workload::messages::{Converter, refuse_omissions, text_of};
use crate::workload::salt::prefix_message;
use crate::workload::sessions::{
    BodyFields, History, Part, PartBuilder, ReplaySpec, Script, SessionSource, Step,
};
use crate::workload::{DatasetError, Demand, Sample, Workload, WorkloadNote};

const ID: &[&str] = &["conversation_id"];
const LIMIT: &[&str] = &["max_new_tokens", "max_completion_tokens"];
const USUAL_LIMIT: Tokens = Tokens(1024);
/// The body fields that a row takes from its conversation's first, unless it has its own.
const INHERITED_FIELDS: [&str; 2] = ["tools", "model"];
/// The body fields that hold only for the row that has them.
const OWN_FIELDS: [&str; 11] = [
    "tool_choice",
    "temperature",
    "top_p",
    "top_k",
    "seed",
    "stop",
    "logit_bias",
    "repetition_penalty",
    "presence_penalty",
    "frequency_penalty",
    "chat_template_kwargs",
];

/// The flags of `mlperf_agentic`, besides those of all sessions.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Datasets of agent sessions")]
pub struct MlperfFlags {
    /// Send mlperf_agentic's system prompts as they are
    #[arg(long, hide = true)]
    pub disable_salt: bool,
}

#[derive(Clone, Debug)]
pub struct MlperfAgentic {
    replay: ReplaySpec,
    /// Whether system prompts get a salt, which limits what a prefix cache can reuse.
    is_salted: bool,
    /// Whether each row's own model is sent. False when the user has named the model.
    keeps_models: bool,
}

/// A conversation as far as it has been turned into steps.
struct Conversation<'a> {
    id: &'a str,
    spec: &'a MlperfAgentic,
    part_builder: &'a PartBuilder,
    converter: Converter,
    /// What a row sends unless it has fields or a limit of its own.
    extras: BodyFields,
    limit: Tokens,
    /// The messages since the latest request.
    unsent: Vec<Part>,
    steps: Vec<Step>,
}

/// What is kept of a conversation, so that each pass over the file can salt it anew.
struct Kept {
    script: Script,
    system: Option<String>,
}

impl Dataset for MlperfAgentic {
    fn names() -> &'static [&'static str] {
        &["mlperf_agentic"]
    }

    fn implied_backend(_: &str, _: Option<&Path>) -> Result<Option<ImpliedBackend>, DatasetError> {
        Ok(ImpliedBackend::named("openai-chat"))
    }

    fn new(setup: &mut Setup) -> Result<Self, FlagError> {
        Ok(Self {
            replay: setup.take_replay(None)?,
            is_salted: !take(&mut setup.flags.mlperf_agentic.disable_salt),
            keeps_models: !setup.names_model,
        })
    }

    fn properties(&self) -> Properties {
        // These are what MLPerf's own client sends.
        Properties {
            session_header: Some("X-Session-ID"),
            limit_field: Some(LimitField::MaxCompletionTokens),
            ..Properties::of_sessions()
        }
    }

    fn check_input(&self, input: Input) -> Result<(), DatasetError> {
        inputs::check_chat_sessions(input)
    }

    fn load(&self, demand: Demand<'_>) -> Result<Workload, DatasetError> {
        let (part_builder, mut sessions) =
            (PartBuilder::new(demand), SessionSource::new(&self.replay, demand));
        let mut without_system = 0;
        let mut keep = |sessions: &mut SessionSource<Kept>, (id, rows): (String, Vec<Row>)| {
            let Kept { script, system } = Conversation::read(&id, &rows, self, &part_builder)?;
            sessions.offer(script, rows.iter().map(Row::bytes).sum(), |script| {
                without_system += u64::from(system.is_none());
                Kept { script, system }
            })
        };
        let (mut ids, mut current) = (HashSet::new(), None::<(String, Vec<Row>)>);
        let notes = Source::file(&self.replay.path, ID).scan(&mut |build| {
            if sessions.is_full() {
                return Ok(());
            }
            let row = build()?;
            if row.columns.get("_type").is_some_and(|kind| kind == "dataset_metadata") {
                return Ok(());
            }
            let id = row.id(ID)?;
            if let Some(done) = current.take_if(|(current, _)| *current != id) {
                keep(&mut sessions, done)?;
            }
            match &mut current {
                Some((_, rows)) => rows.push(row),
                None if sessions.is_full() => {}
                None if !ids.insert(id.clone()) => {
                    return Err(row.place.error(format!(
                        "the conversation {id:?} has rows further up. Put each conversation's rows together"
                    )));
                }
                None => current = Some((id, vec![row])),
            }
            Ok(())
        })?;
        current.into_iter().try_for_each(|last| keep(&mut sessions, last))?;
        sessions.notes.extend(notes);
        let unsalted = WorkloadNote::NoSystemPromptToSalt { conversations: without_system };
        sessions.notes.extend((self.is_salted && without_system > 0).then_some(unsalted));

        let (is_salted, counter) = (self.is_salted, demand.counter());
        sessions.workload(move |Kept { script, system }, playing| {
            let mut script = script.clone();
            let (id, pass) = (script.name.as_deref().unwrap_or_default(), playing.pass + 1);
            let first = script.steps.first_mut().and_then(|step| step.parts.first_mut());
            match (first.filter(|_| is_salted), system) {
                // Counting cannot fail here, since this text was counted when the file was read.
                (Some(first), Some(system)) => {
                    *first = part_builder
                        .text("system", &salted(system, pass, id))
                        .unwrap_or(first.clone());
                }
                (Some(Part::Said(message, tokens)), None) if pass > 1 => {
                    let salts = format!("{}\n\n{}\n\n", salt(&pass.to_string()), salt(id));
                    prefix_message(message, &salts);
                    *tokens += counter.text(&salts).unwrap_or_default();
                }
                _ => {}
            }
            Sample::replaying(script)
        })
    }
}

fn salt(text: &str) -> String {
    let digest = blake2b_simd::Params::new().hash_length(2).hash(text.as_bytes());
    format!("[salt: {}]", digest.to_hex())
}

/// Surrounds the system prompt with salts. Conversations in one pass over the file then share the
/// system prompt and nothing after it, and different passes share nothing.
fn salted(system: &str, pass: u64, id: &str) -> String {
    format!("{}\n\n{system}\n\n{}", salt(&pass.to_string()), salt(id))
}

impl<'a> Conversation<'a> {
    fn read(
        id: &'a str,
        rows: &[Row],
        spec: &'a MlperfAgentic,
        part_builder: &'a PartBuilder,
    ) -> Result<Kept, DatasetError> {
        let mut converter = Converter::new(part_builder.api);
        let mut prompts = rows.iter().filter_map(|row| row.get(&["system"]));
        let system = prompts.find_map(|it| converter.system_message(it)).map(|it| text_of(&it));
        let shown = |text| if spec.is_salted { salted(text, 1, id) } else { text.to_owned() };
        let opening = system.as_deref().map(|text| part_builder.text("system", &shown(text)));
        let (unsent, steps) = (opening.transpose()?.into_iter().collect(), Vec::new());
        let (extras, limit) = (BodyFields::default(), USUAL_LIMIT);
        let mut read = Self { id, spec, part_builder, converter, extras, limit, unsent, steps };
        if let Some(first) = rows.first() {
            read.extras = part_builder.extras(read.fields_of(first, &INHERITED_FIELDS)?)?;
            read.limit = limit_of(first)?.unwrap_or(USUAL_LIMIT);
        }
        rows.iter().zip(1..).try_for_each(|(row, turn)| read.add(row, turn))?;
        let script = Script { name: Some(id.to_owned()), steps: read.steps, ..Script::default() };
        Ok(Kept { script, system })
    }

    fn add(&mut self, row: &Row, turn: u64) -> Result<(), DatasetError> {
        if row.tokens(&["turn"]).ok() != Some(Tokens(turn)) {
            let expected = format!("{turn}: the turns of {:?} count from 1, without gaps", self.id);
            return row.require(&["turn"]).and(Err(row.wrong(&["turn"], &expected)));
        }
        let role = row.text(&["role"])?.trim().to_lowercase();
        let messages = match role.as_str() {
            "user" => vec![json!({ "role": "user", "content": row.require(&["content"])? })],
            _ if self.steps.is_empty() => {
                return Err(row.wrong(&["role"], "\"user\" in a conversation's first row"));
            }
            "tool" => tool_messages(row)?,
            "assistant" => vec![assistant_message(row)?],
            _ => return Err(row.wrong(&["role"], "\"user\", \"assistant\" or \"tool\"")),
        };
        self.unsent.extend(self.part_builder.messages(self.converter.convert(messages))?);
        refuse_omissions(row, &self.converter)?;
        if role == "assistant" {
            return Ok(());
        }
        let limit = self.spec.replay.output.or(limit_of(row)?).unwrap_or(self.limit);
        let mut step = Step::new(take(&mut self.unsent), limit, self.extras_of(row)?);
        let delay =
            self.spec.replay.pauses.of(row.duration("delay_seconds", 1.0)?.unwrap_or_default());
        match self.steps.len().checked_sub(1) {
            Some(before) => step = step.following(&self.steps, before, delay, History::Recorded),
            None => step.gate.delay = delay,
        }
        self.steps.push(step);
        Ok(())
    }

    /// Returns the body fields among `names` that the row has.
    fn fields_of(&self, row: &Row, names: &[&str]) -> Result<Map<String, Value>, DatasetError> {
        let mut fields = Map::new();
        for name in names.iter().copied().filter(|name| row.get(&[name]).is_some()) {
            let value = match name {
                "tools" => Some(row.list(&[name])?.into()),
                "model" => row.get(&[name]).filter(|_| self.spec.keeps_models).cloned(),
                _ if row.is_from_table => row.json(name),
                _ => row.get(&[name]).cloned(),
            };
            fields.extend(value.map(|value| (name.to_owned(), value)));
        }
        // OpenAI's API refuses an empty list of tools.
        fields.retain(|name, value| name != "tools" || !value[0].is_null());
        Ok(fields)
    }

    fn extras_of(&self, row: &Row) -> Result<BodyFields, DatasetError> {
        let replaced = if self.steps.is_empty() { &[][..] } else { &INHERITED_FIELDS };
        let names = [replaced, &OWN_FIELDS].concat();
        if row.get(&names).is_none() {
            return Ok(self.extras.clone());
        }
        let mut fields = self.extras.fields.as_deref().cloned().unwrap_or_default();
        fields.retain(|name, _| !names.contains(&name.as_str()) || row.get(&[name]).is_none());
        fields.extend(self.fields_of(row, &names)?);
        self.part_builder.extras(fields)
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
    let calls = row.list_or_empty("tool_calls")?;
    if !calls.is_empty() {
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
