//! The `sharegpt` dataset: a conversation's first turn is the prompt, and its second sets the
//! output length. With `--multi-turn`, each of the human's turns is sent.

use std::convert::identity;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use super::files::{Row, Source};
use super::pool::{Order, Pool};
use super::prompts::{self, has_media};
use super::tokenizer::Counter;
use super::{DatasetError, Demand, Sample, Turn, Workload};
use crate::api::{Prompt, Text};
use crate::record::Lengths;
use crate::units::Tokens;

pub const COLUMNS: &[&str] = &["conversations", "conversation", "messages"];
const SHORTEST: Tokens = Tokens(4);
const LONGEST_PROMPT: Tokens = Tokens(1024);
const LONGEST_TOTAL: Tokens = Tokens(2048);
pub const RULE: &str = "a row needs \"conversations\" with two turns, a prompt of 4 to 1,024 tokens, \
    a reply of at least 4, and at most 2,048 in all. --output-len replaces the reply's length";
const MULTI_TURN_RULE: &str = "a row needs \"conversations\" with at least --multi-turn-min-turns \
    answered human turns, each of at most 1,024 tokens, and 2,048 with its reply, and no \
    speaker but the human, the assistant and the system";

#[derive(Clone, Debug)]
pub struct ShareGptSpec {
    pub path: PathBuf,
    pub output: Option<Tokens>,
    pub order: Order,
    /// A conversation with fewer turns is left out, and one with more is cut.
    pub turns: Option<RangeInclusive<usize>>,
}

pub fn load(spec: &ShareGptSpec, demand: Demand<'_>) -> Result<Workload, DatasetError> {
    let (source, counter) = (Source::file(&spec.path, COLUMNS), demand.counter());
    let rule = if spec.turns.is_some() { MULTI_TURN_RULE } else { RULE };
    let mut had_media = false;
    let mut pool = Pool::draw(source, spec.order, demand, rule, |row| {
        had_media |= has_media(row);
        match &spec.turns {
            Some(turns) => conversation(row, turns, spec.output, &counter),
            None => first_exchange(row, spec.output, &counter),
        }
    })?;
    pool.notes.extend(had_media.then(|| prompts::MEDIA_NOTE.to_owned()));
    Ok(pool.workload(spec.order, demand, identity))
}

pub fn first_exchange(
    row: &Row,
    fixed_output: Option<Tokens>,
    counter: &Counter,
) -> Result<Option<Sample>, DatasetError> {
    let [(_, prompt), (_, reply), ..] = &turns(row)?[..] else { return Ok(None) };
    let input = counter.prompt(prompt)?;
    let output = fixed_output.map_or_else(|| counter.prompt(reply), Ok)?;
    let lengths = Lengths { input, output };
    Ok(passes(lengths, fixed_output.is_some())
        .then(|| Sample::new(Prompt::Text(Text::new(prompt)), lengths)))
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
    let messages = prompts::messages(row, COLUMNS)?;
    let role =
        |message: &serde_json::Value| message["role"].as_str().unwrap_or_default().to_owned();
    Ok(messages.iter().map(|message| (role(message), prompts::text_of(message))).collect())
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
