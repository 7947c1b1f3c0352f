//! The `sharegpt` dataset: the human's first turn is the prompt, and the reply to it sets the
//! output length. With `--multi-turn`, each of the human's turns is sent.

use std::convert::identity;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use serde_json::Map;

use crate::protocol::{Prompt, Text};
use crate::record::{Lengths, Tokens};
use crate::workload::error::DatasetError;
use crate::workload::files::{Order, Pool, Row, Source};
use crate::workload::hub::Repository;
use crate::workload::messages::{self, Converter, Shaper, Templating, has_media};
use crate::workload::note::WorkloadNote;
use crate::workload::tokenizer::Counter;
use crate::workload::{Demand, Sample, Turn, Workload};

pub const COLUMNS: &[&str] = &["conversations", "conversation", "messages"];
const HUB_NAME: &str = "anon8231489123/ShareGPT_Vicuna_unfiltered";
const HUB_FILE: &str = "ShareGPT_V3_unfiltered_cleaned_split.json";
const SHORTEST: Tokens = Tokens(4);
const SGLANG_SHORTEST: Tokens = Tokens(2);
const LONGEST_PROMPT: Tokens = Tokens(1024);
const LONGEST_TOTAL: Tokens = Tokens(2048);
pub const RULE: &str = "a row needs \"conversations\" with a human's prompt of 4 to 1,024 tokens, \
    a reply of at least 4, and at most 2,048 in all. --output-len replaces the reply's length";
const SGLANG_RULE: &str = "a row needs \"conversations\" with a human's prompt and a reply of at \
    least 2 tokens each, which fit any --sharegpt-context-len";
const MULTI_TURN_RULE: &str = "a row needs \"conversations\" with at least --multi-turn-min-turns \
    answered human turns, each of at most 1,024 tokens, and 2,048 with its reply, and no \
    speaker but the human, the assistant and the system";

#[derive(Clone, Debug)]
pub struct ShareGptSpec {
    /// Absent for the published file, from the hub.
    pub path: Option<PathBuf>,
    pub output: Option<Tokens>,
    pub order: Order,
    /// For single exchanges.
    pub filter: RowFilter,
    /// Absent when prompts are bare.
    pub templating: Option<Templating>,
    /// A conversation with fewer turns is left out, and one with more is cut.
    pub turns: Option<RangeInclusive<usize>>,
}

/// Whose rule says which rows are too short or too long.
#[derive(Clone, Copy, Debug)]
pub enum RowFilter {
    Vllm,
    /// With the most that a prompt and its reply may have together.
    Sglang {
        context: Option<Tokens>,
    },
}

impl RowFilter {
    fn passes(self, lengths: Lengths, is_output_fixed: bool) -> bool {
        let Lengths { input, output } = lengths;
        match self {
            Self::Vllm => passes(lengths, is_output_fixed),
            Self::Sglang { context } => {
                input >= SGLANG_SHORTEST
                    && (is_output_fixed || output >= SGLANG_SHORTEST)
                    && context.is_none_or(|context| input + output <= context)
            }
        }
    }
}

pub fn load(spec: &ShareGptSpec, demand: Demand<'_>) -> Result<Workload, DatasetError> {
    let (counter, mut notes, mut had_media) = (demand.counter(), Vec::new(), false);
    let shaper =
        messages::shaper(spec.templating.as_ref(), "--apply-chat-template", demand, &mut notes)?;
    let rule = match (&spec.turns, spec.filter) {
        (Some(_), _) => MULTI_TURN_RULE,
        (None, RowFilter::Vllm) => RULE,
        (None, RowFilter::Sglang { .. }) => SGLANG_RULE,
    };
    let path = spec.path.clone().map_or_else(published_file, Ok)?;
    let mut pool = Pool::draw(Source::file(&path, COLUMNS), spec.order, demand, rule, |row| {
        had_media |= has_media(row);
        match &spec.turns {
            Some(turns) => conversation(row, turns, spec.output, &counter),
            None => exchange(row, spec.output, spec.filter, shaper.as_ref(), &counter),
        }
    })?;
    notes.extend(had_media.then_some(WorkloadNote::MediaNotSent));
    pool.notes.extend(notes);
    Ok(pool.workload(spec.order, demand, identity))
}

fn published_file() -> Result<PathBuf, DatasetError> {
    let fetched = Repository::dataset(HUB_NAME).fetch(HUB_FILE);
    fetched.map_err(|cause| DatasetError::Hub { name: HUB_NAME.to_owned(), cause })
}

/// A bare prompt, if the row passes vLLM's filter.
pub fn first_exchange(
    row: &Row,
    fixed_output: Option<Tokens>,
    counter: &Counter,
) -> Result<Option<Sample>, DatasetError> {
    exchange(row, fixed_output, RowFilter::Vllm, None, counter)
}

fn exchange(
    row: &Row,
    fixed_output: Option<Tokens>,
    filter: RowFilter,
    shaper: Option<&Shaper>,
    counter: &Counter,
) -> Result<Option<Sample>, DatasetError> {
    let turns = turns(row)?;
    let Some((prompt, reply)) = prompt_and_reply(&turns) else { return Ok(None) };
    let wrapped = shaper.map(|shaper| shaper.wrap(prompt, &Map::new())).transpose()?;
    let prompt = wrapped.as_deref().unwrap_or(prompt);
    let input = counter.prompt(prompt)?;
    let output = fixed_output.map_or_else(|| counter.prompt(reply), Ok)?;
    let lengths = Lengths { input, output };
    Ok(filter
        .passes(lengths, fixed_output.is_some())
        .then(|| Sample::new(Prompt::Text(Text::new(prompt)), lengths)))
}

/// The human's first turn, and the next by someone who can reply. Where speakers have names of their
/// own, the first of them is the human.
fn prompt_and_reply(turns: &[(String, String)]) -> Option<(&str, &str)> {
    let instructs = |role: &str| ["system", "developer"].contains(&role);
    let first = |is_human: &dyn Fn(&str) -> bool| turns.iter().position(|(role, _)| is_human(role));
    let asked = first(&|role| role == "user")
        .or_else(|| first(&|role| !instructs(role) && role != "assistant"))?;
    let ((_, prompt), later) = turns.get(asked..)?.split_first()?;
    let (_, reply) = later.iter().find(|(role, _)| role != "user" && !instructs(role))?;
    Some((prompt, reply))
}

/// vLLM's filter.
pub fn passes(lengths: Lengths, is_output_fixed: bool) -> bool {
    is_long_enough(lengths, is_output_fixed) && fits(lengths)
}

pub fn is_long_enough(lengths: Lengths, is_output_fixed: bool) -> bool {
    lengths.input >= SHORTEST && (is_output_fixed || lengths.output >= SHORTEST)
}

fn fits(Lengths { input, output }: Lengths) -> bool {
    input <= LONGEST_PROMPT && input + output <= LONGEST_TOTAL
}

/// Each turn's role, in OpenAI's terms, and its text.
fn turns(row: &Row) -> Result<Vec<(String, String)>, DatasetError> {
    if row.get(COLUMNS).is_none() {
        return Ok(Vec::new());
    }
    let messages = messages::convert_messages(row, COLUMNS, &mut Converter::default())?;
    let role =
        |message: &serde_json::Value| message["role"].as_str().unwrap_or_default().to_owned();
    Ok(messages.iter().map(|message| (role(message), messages::text_of(message))).collect())
}

fn conversation(
    row: &Row,
    count: &RangeInclusive<usize>,
    fixed_output: Option<Tokens>,
    counter: &Counter,
) -> Result<Option<Sample>, DatasetError> {
    let (turns, mut sent) = (turns(row)?, Vec::new());
    if turns.iter().any(|(role, _)| !["user", "assistant", "system"].contains(&role.as_str())) {
        return Ok(None);
    }
    for pair in turns.windows(2) {
        let [(asker, text), (answerer, reply)] = pair else { continue };
        if asker != "user" || answerer != "assistant" {
            continue;
        }
        let input = if sent.is_empty() { counter.prompt(text) } else { counter.text(text) }?;
        let output = fixed_output.map_or_else(|| counter.text(reply), Ok)?;
        let lengths = Lengths { input, output };
        if sent.len() == *count.end() || text.is_empty() || output.0 == 0 || !fits(lengths) {
            break;
        }
        sent.push(Turn { text: Text::new(text), lengths });
    }
    let has_enough = count.contains(&sent.len());
    let mut sent = sent.into_iter();
    Ok(sent.next().filter(|_| has_enough).map(|first| Sample {
        later_turns: sent.collect(),
        ..Sample::new(Prompt::Text(first.text), first.lengths)
    }))
}
