//! The `sharegpt` dataset: a conversation's first turn is the prompt, and its second sets the
//! output length. Only the rows that are drawn are tokenised.

use std::path::PathBuf;

use rand::seq::IndexedRandom;
use serde::{Deserialize, Deserializer};

use super::rows::Draw;
use super::{DatasetError, Purpose, Sample, Seeds, Tokenizer, TokenizerError, Workload};
use crate::api::Prompt;
use crate::record::{Lengths, LossyText};
use crate::units::Tokens;

const SHORTEST: Tokens = Tokens(4);
const LONGEST_PROMPT: Tokens = Tokens(1024);
const LONGEST_TOTAL: Tokens = Tokens(2048);
const RULE: &str = "a row needs \"conversations\" with two turns, a prompt of 4 to 1,024 tokens, \
    a reply of at least 4, and at most 2,048 in all. --sharegpt-output-len replaces the reply's length";
/// How many rows a run without a request count draws.
const OPEN_ENDED_ROWS: u64 = 5_000;
/// The estimate when there is no tokenizer.
const BYTES_PER_TOKEN: usize = 4;

#[derive(Clone, Debug)]
pub struct ShareGptSpec {
    pub path: PathBuf,
    pub output: Option<Tokens>,
    pub shuffle: bool,
    pub oversample: bool,
}

#[derive(Deserialize)]
#[serde(expecting = "a row such as {\"conversations\": […]}")]
struct Row {
    #[serde(default, alias = "conversation", alias = "messages", deserialize_with = "first_two")]
    conversations: Option<[String; 2]>,
}

#[derive(Deserialize)]
#[serde(expecting = "a turn such as {\"value\": \"…\"}")]
struct Turn {
    #[serde(alias = "content")]
    value: Option<Text>,
}

struct Text(String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(text: D) -> Result<Self, D::Error> {
        text.deserialize_bytes(LossyText).map(Self)
    }
}

fn first_two<'de, D: Deserializer<'de>>(turns: D) -> Result<Option<[String; 2]>, D::Error> {
    let mut turns = Option::<Vec<Turn>>::deserialize(turns)?.into_iter().flatten();
    let mut next = || Some(turns.next()?.value?.0);
    Ok(next().zip(next()).map(Into::into))
}

pub fn load(
    spec: &ShareGptSpec,
    wanted: Option<u64>,
    tokenizer: Option<&Tokenizer>,
    seeds: Seeds,
) -> Result<Workload, DatasetError> {
    let path = spec.path.display().to_string();
    let is_open_ended = wanted.is_none();
    let wanted = usize::try_from(wanted.unwrap_or(OPEN_ENDED_ROWS)).unwrap_or(usize::MAX);
    let mut draw = Draw::new(spec.shuffle.then(|| seeds.rng(Purpose::Rows)));
    let (mut samples, mut tried) = (Vec::new(), 0);
    // Enough that one pass over the real file suffices; each further pass draws more.
    let mut batch = wanted.saturating_mul(2).saturating_add(256);
    loop {
        let rows: Vec<Row> = draw.next_rows(&spec.path, batch).map_err(|e| read_error(&path, e))?;
        let was_the_last = rows.len() < batch;
        for row in rows {
            if samples.len() < wanted {
                tried += 1;
                samples.extend(sample(row, spec.output, tokenizer)?);
            }
        }
        if samples.len() == wanted || was_the_last {
            break;
        }
        batch = batch.saturating_mul(4);
    }
    if samples.is_empty() {
        return Err(DatasetError::NoRows { path, rows: draw.total, rule: RULE });
    }
    let skipped = tried - samples.len();
    let note = format!(
        "{skipped} of the {tried} rows drawn from {path} were filtered out, as too short or too long."
    );
    let capped = format!(
        "Only {OPEN_ENDED_ROWS} rows are drawn for --duration alone; --num-prompts draws more."
    );
    let notes = [(skipped > 0, note), (is_open_ended && (tried as u64) < draw.total, capped)];
    let distinct = samples.len() as u64;
    let (mut rng, pool) = (seeds.rng(Purpose::Repeats), samples.clone());
    let repeats =
        spec.oversample.then(|| std::iter::from_fn(move || pool.choose(&mut rng).cloned()));
    Ok(Workload {
        samples: Box::new(samples.into_iter().chain(repeats.into_iter().flatten())),
        distinct: Some(distinct),
        may_repeat: spec.oversample,
        notes: notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect(),
    })
}

fn sample(
    row: Row,
    fixed_output: Option<Tokens>,
    tokenizer: Option<&Tokenizer>,
) -> Result<Option<Sample>, TokenizerError> {
    let Some([prompt, reply]) = row.conversations else { return Ok(None) };
    let count = |text: &str| match tokenizer {
        Some(tokenizer) => Ok(tokenizer.count(text)? + tokenizer.added_specials()),
        None => Ok(Tokens::of(text.len().div_ceil(BYTES_PER_TOKEN))),
    };
    let input = count(&prompt)?;
    if !(SHORTEST..=LONGEST_PROMPT).contains(&input) {
        return Ok(None);
    }
    let output = fixed_output.map_or_else(|| count(&reply), Ok)?;
    let passes = (fixed_output.is_some() || output >= SHORTEST) && input + output <= LONGEST_TOTAL;
    Ok(passes.then(|| {
        Sample::new(Prompt::Text(crate::api::Text::new(&prompt)), Lengths { input, output })
    }))
}

fn read_error(path: &str, error: serde_json::Error) -> DatasetError {
    let path = path.to_owned();
    if error.is_io() {
        return DatasetError::Unreadable { path, cause: error.into() };
    }
    let remedy = "Give a JSON array, or JSON Lines, of {\"conversations\": [{\"value\": …}, …]}";
    DatasetError::Invalid { path, format: "a ShareGPT file", cause: error.to_string(), remedy }
}
