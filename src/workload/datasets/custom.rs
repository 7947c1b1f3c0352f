//! Rows that hold whole requests: vLLM's `custom`, and FastDeploy's `EB` and `EBChat`.

use std::collections::BTreeSet;
use std::convert::identity;
use std::path::PathBuf;

use serde_json::{Map, Value};

use crate::protocol::{Input, Prompt, Text};
use crate::record::{Lengths, Tokens};
use crate::workload::error::DatasetError;
use crate::workload::files::{Order, Pool, Row, Source, same_name};
use crate::workload::memory_budget::Largest;
use crate::workload::messages::{self, SYSTEM_FIELDS, Shaper, Templating};
use crate::workload::note::WorkloadNote;
use crate::workload::synthetic::Words;
use crate::workload::{Demand, Sample, Workload};

const COLUMNS: &[&str] = &["prompt", "text", "messages", "conversations"];
/// Gemini's name for messages. A table's header is not looked for by it, since it is a common title.
const CONTENTS: &[&str] = &["contents"];
const TEXT: &[&str] = &["prompt", "text"];
const MESSAGES: &[&str] = &["messages", "conversations"];
const OUTPUT: &[&str] = &["output_tokens", "max_dec_len", "max_tokens", "max_completion_tokens"];
const EB_INPUT: &[&str] = &["input_token_num"];
const EB_CHAT_OUTPUT: Tokens = Tokens(12_288);
/// The first two also reach a template on the client.
const FIELDS: [&str; 6] = [
    "tools",
    "chat_template_kwargs",
    "tool_choice",
    "parallel_tool_calls",
    "response_format",
    "reasoning_effort",
];
const RULE: &str = "a row needs a prompt or messages that are not empty";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CustomFormat {
    Custom,
    Eb,
    EbChat,
}

impl CustomFormat {
    pub fn name(self) -> &'static str {
        match self {
            Self::Custom => "custom",
            Self::Eb => "EB",
            Self::EbChat => "EBChat",
        }
    }
}

#[derive(Clone, Debug)]
pub struct CustomSpec {
    pub flavour: CustomFormat,
    pub path: PathBuf,
    /// Absent when each row has its own.
    pub output: Option<Tokens>,
    pub order: Order,
    pub templating: Templating,
}

pub fn load(spec: &CustomSpec, demand: Demand<'_>) -> Result<Workload, DatasetError> {
    let shaper = Shaper::new(&spec.templating, demand)?;
    let sent = match demand.input {
        Input::Messages => &FIELDS[..],
        _ if shaper.template.is_some() => &FIELDS[..2],
        _ => &[],
    };
    let known =
        [COLUMNS, CONTENTS, sent, EB_INPUT, if spec.output.is_none() { OUTPUT } else { &[] }]
            .concat();
    let mut unused = BTreeSet::new();
    let mut pool =
        Pool::draw(Source::file(&spec.path, COLUMNS), spec.order, demand, RULE, |row| {
            let sends_system = !sent.is_empty() && message_columns(row).is_some();
            let system = if sends_system { &SYSTEM_FIELDS[..] } else { &[] };
            let is_unused =
                |name: &&String| !known.iter().chain(system).any(|known| same_name(name, known));
            unused.extend(row.columns.keys().filter(is_unused).cloned());
            let fields = sent.iter().filter_map(|&name| Some((name.to_owned(), row.json(name)?)));
            sample(row, fields.collect(), spec, &shaper, demand.input)
        })?;
    if demand.tokenizer.is_none() {
        // A warm-up is as long as a row says that it is.
        let longest =
            pool.items.iter().map(|sample| sample.lengths.input).max().unwrap_or_default();
        Largest::of(&Words::of(None)?).with(1, longest).check("Remove the longest rows")?;
    }
    pool.notes.extend(shaper.notes);
    if unused.iter().any(|name| OUTPUT.contains(&name.as_str()))
        && spec.flavour == CustomFormat::Custom
    {
        pool.notes.push(WorkloadNote::RowOutputLengthsUnused);
    }
    if !unused.is_empty() {
        let names = unused.into_iter().take(20).collect();
        pool.notes.push(WorkloadNote::RowFieldsUnused { names });
    }
    Ok(pool.workload(spec.order, demand, identity))
}

/// The columns to look for a row's messages in. Absent if its prompt is text.
fn message_columns(row: &Row) -> Option<&'static [&'static str]> {
    if row.get(MESSAGES).is_some() {
        return Some(MESSAGES);
    }
    match row.get(TEXT) {
        Some(prompt) => prompt[0].is_object().then_some(TEXT),
        None => row.get(CONTENTS).map(|_| CONTENTS),
    }
}

fn sample(
    row: &Row,
    fields: Map<String, Value>,
    spec: &CustomSpec,
    shaper: &Shaper,
    input: Input,
) -> Result<Option<Sample>, DatasetError> {
    let content = row.get(COLUMNS).or(row.get(CONTENTS)).ok_or_else(|| row.missing(COLUMNS))?;
    let output = match (spec.output, spec.flavour) {
        (Some(fixed), _) => fixed,
        (None, CustomFormat::EbChat) => row.optional_tokens(OUTPUT)?.unwrap_or(EB_CHAT_OUTPUT),
        (None, _) => row.tokens(OUTPUT)?,
    };
    if output == Tokens::ZERO {
        return Err(row.wrong(OUTPUT, "at least one token"));
    }
    if let Some(names) = message_columns(row) {
        let messages = match input == Input::Messages || shaper.template.is_some() {
            true => messages::request_messages(row, names, shaper.api)?,
            false => messages::messages(row, names, shaper.api)?,
        };
        if messages.iter().any(|m| m["content"].is_null() && m["role"] != "assistant") {
            return Err(row.wrong(names, "every message its \"content\""));
        }
        return (!messages.is_empty())
            .then(|| shaper.chat(row, messages, fields, output))
            .transpose();
    }
    if content.is_array() && matches!(input, Input::Batch | Input::Ranking) {
        return batch(row, shaper, input == Input::Ranking, output).map(Some);
    }
    let text = row.text(TEXT)?;
    if text.is_empty() {
        return Ok(None);
    }
    messages::refuse_placeholder(row, text)?;
    let mut sample = shaper.text(text, fields, output)?;
    if shaper.counter.0.is_none() {
        let recorded = row.optional_tokens(EB_INPUT)?.filter(|tokens| *tokens > Tokens::ZERO);
        sample.lengths.input = recorded.unwrap_or(sample.lengths.input);
    }
    Ok(Some(sample))
}

fn batch(
    row: &Row,
    shaper: &Shaper,
    has_query: bool,
    output: Tokens,
) -> Result<Sample, DatasetError> {
    let list = row.list(TEXT)?;
    let texts = list.iter().map(Value::as_str).collect::<Option<Vec<_>>>();
    let texts = texts.filter(|texts| texts.len() > usize::from(has_query));
    let texts = texts.ok_or_else(|| row.wrong(TEXT, "a list of texts; to rerank, at least two"))?;
    let input = texts.iter().map(|text| shaper.counter.prompt(text)).sum::<Result<_, _>>()?;
    Ok(Sample::new(
        Prompt::Batch(texts.into_iter().map(Text::new).collect()),
        Lengths { input, output },
    ))
}
