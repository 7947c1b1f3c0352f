//! Rows that hold whole requests: vLLM's `custom`, and FastDeploy's `EB` and `EBChat`.

use std::collections::BTreeSet;
use std::convert::identity;
use std::path::PathBuf;

use serde_json::{Map, Value};
use strum::{EnumString, VariantNames};

use super::{Dataset, FlagError, Properties, Setup, inputs};
use crate::protocol::{Input, Prompt, Text};
use crate::record::values::OutputLength;
use crate::record::{Lengths, Tokens};
use crate::workload::files::{Order, Pool, Row, Source, same_name};
use crate::workload::memory_budget::RequestMemory;
use crate::workload::messages::{self, PromptFormatter, SYSTEM_FIELDS, Templating};
use crate::workload::{DatasetError, Demand, Sample, Words, Workload, WorkloadNote};

const COLUMNS: &[&str] = &["prompt", "text", "messages", "conversations"];
/// Gemini's name for messages. It is not used to find a table's header, since it is a common title.
const CONTENTS: &[&str] = &["contents"];
const TEXT: &[&str] = &["prompt", "text"];
const MESSAGES: &[&str] = &["messages", "conversations"];
const OUTPUT: &[&str] = &["output_tokens", "max_dec_len", "max_tokens", "max_completion_tokens"];
const EB_INPUT: &[&str] = &["input_token_num"];
/// The default of `--custom-output-len`, which EB and EBChat do not have.
const DEFAULT_OUTPUT: Tokens = Tokens(256);
/// The output limit of an EBChat row that has none.
const EB_CHAT_OUTPUT: Tokens = Tokens(12_288);
/// The body fields that a row may have. The first two also go to a chat template on the client.
const FIELDS: [&str; 6] = [
    "tools",
    "chat_template_kwargs",
    "tool_choice",
    "parallel_tool_calls",
    "response_format",
    "reasoning_effort",
];
const RULE: &str = "a row needs a prompt or messages that are not empty";

/// The form of the rows, which is also the dataset's name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, EnumString, VariantNames)]
enum CustomFormat {
    #[default]
    #[strum(serialize = "custom")]
    Custom,
    #[strum(serialize = "EB")]
    Eb,
    #[strum(serialize = "EBChat")]
    EbChat,
}

#[derive(Clone, Debug)]
pub struct Custom {
    format: CustomFormat,
    path: PathBuf,
    /// The output limit. `None` when each row has its own.
    output: Option<Tokens>,
    order: Order,
    templating: Templating,
}

impl Dataset for Custom {
    fn names() -> &'static [&'static str] {
        CustomFormat::VARIANTS
    }

    fn new(setup: &mut Setup) -> Result<Self, FlagError> {
        let format: CustomFormat = setup.name.parse().unwrap_or_default();
        let output = match setup.take_custom_output_len() {
            Some(OutputLength::Fixed(length)) => Some(length),
            None if format == CustomFormat::Custom => Some(DEFAULT_OUTPUT),
            Some(OutputLength::OfRow) | None => None,
        };
        let mut templating = setup.take_templating();
        // The text of an EB row is a finished prompt.
        templating.skip |= format == CustomFormat::Eb;
        // The other formats get the template by default, so this flag gets what it asks for.
        setup.flags.rows.apply_chat_template &= templating.skip;
        let order = setup.take_order(format == CustomFormat::Custom);
        Ok(Self { format, path: setup.take_path()?, output, order, templating })
    }

    fn properties(&self) -> Properties {
        // FastDeploy withholds the text of some tokens, and only running usage shows them.
        let wants_running_usage = self.format == CustomFormat::EbChat;
        Properties { wants_running_usage, ..Properties::default() }
    }

    fn check_input(&self, input: Input) -> Result<(), DatasetError> {
        if input == Input::Ranking { Ok(()) } else { inputs::check_text(input) }
    }

    fn load(&self, demand: Demand<'_>) -> Result<Workload, DatasetError> {
        let formatter = PromptFormatter::new(&self.templating, demand)?;
        let sent = match demand.input {
            Input::Messages => &FIELDS[..],
            _ if formatter.template.is_some() => &FIELDS[..2],
            _ => &[],
        };
        let known =
            [COLUMNS, CONTENTS, sent, EB_INPUT, if self.output.is_none() { OUTPUT } else { &[] }]
                .concat();
        let mut unused = BTreeSet::new();
        let mut pool =
            Pool::draw(Source::file(&self.path, COLUMNS), self.order, demand, RULE, |row| {
                let sends_system = !sent.is_empty() && message_columns(row).is_some();
                let system = if sends_system { &SYSTEM_FIELDS[..] } else { &[] };
                let is_unused = |name: &&String| {
                    !known.iter().chain(system).any(|known| same_name(name, known))
                };
                unused.extend(row.columns.keys().filter(is_unused).cloned());
                let fields =
                    sent.iter().filter_map(|&name| Some((name.to_owned(), row.json(name)?)));
                sample(row, fields.collect(), self, &formatter)
            })?;
        if demand.tokenizer.is_none() {
            // Warm-up prompts are generated at the lengths that the rows state, so those must fit in memory.
            let longest =
                pool.items.iter().map(|sample| sample.lengths.input).max().unwrap_or_default();
            RequestMemory::of(&Words::of(None)?)
                .with(1, longest)
                .check("Remove the longest rows")?;
        }
        pool.notes.extend(formatter.notes);
        if unused.iter().any(|name| OUTPUT.contains(&name.as_str()))
            && self.format == CustomFormat::Custom
        {
            pool.notes.push(WorkloadNote::RowOutputLengthsUnused);
        }
        pool.notes.extend(WorkloadNote::unused_fields(unused.into_iter().take(20)));
        Ok(pool.workload(self.order, demand, identity))
    }
}

/// Returns the columns that may hold the row's messages, or `None` if its prompt is plain text.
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
    spec: &Custom,
    formatter: &PromptFormatter,
) -> Result<Option<Sample>, DatasetError> {
    let content = row.get(COLUMNS).or(row.get(CONTENTS)).ok_or_else(|| row.missing(COLUMNS))?;
    let output = match (spec.output, spec.format) {
        (Some(fixed), _) => fixed,
        (None, CustomFormat::EbChat) => row.optional_tokens(OUTPUT)?.unwrap_or(EB_CHAT_OUTPUT),
        (None, _) => row.tokens(OUTPUT)?,
    };
    if output == Tokens::ZERO {
        return Err(row.wrong(OUTPUT, "at least one token"));
    }
    if let Some(names) = message_columns(row) {
        let messages = match formatter.input == Input::Messages || formatter.template.is_some() {
            true => messages::request_messages(row, names, formatter.api)?,
            false => messages::messages(row, names, formatter.api)?,
        };
        if messages.iter().any(|m| m["content"].is_null() && m["role"] != "assistant") {
            return Err(row.wrong(names, "every message its \"content\""));
        }
        return (!messages.is_empty())
            .then(|| formatter.chat(row, messages, fields, output))
            .transpose();
    }
    if content.is_array() && matches!(formatter.input, Input::Batch | Input::Ranking) {
        return batch(row, formatter, output).map(Some);
    }
    let text = row.text(TEXT)?;
    if text.is_empty() {
        return Ok(None);
    }
    messages::refuse_placeholder(row, text)?;
    let mut sample = formatter.text(text, fields, output)?;
    if formatter.counter.0.is_none() {
        let recorded = row.optional_tokens(EB_INPUT)?.filter(|tokens| *tokens > Tokens::ZERO);
        sample.lengths.input = recorded.unwrap_or(sample.lengths.input);
    }
    Ok(Some(sample))
}

fn batch(row: &Row, formatter: &PromptFormatter, output: Tokens) -> Result<Sample, DatasetError> {
    let (list, has_query) = (row.list(TEXT)?, formatter.input == Input::Ranking);
    let texts = list.iter().map(Value::as_str).collect::<Option<Vec<_>>>();
    let texts = texts.filter(|texts| texts.len() > usize::from(has_query));
    let texts = texts.ok_or_else(|| row.wrong(TEXT, "a list of texts; to rerank, at least two"))?;
    let input = texts.iter().map(|text| formatter.counter.prompt(text)).sum::<Result<_, _>>()?;
    let prompt = Prompt::Batch(texts.into_iter().map(Text::new).collect());
    Ok(Sample::new(prompt, Lengths { input, output }))
}
