//! The `timed_trace` dataset, in Mooncake's form: each hash stands for one block of a prompt. A
//! block's text follows from its hash and the text seed, so no text is kept. AIPerf's rows may leave
//! out the hashes or the output length, or hold the prompt itself.

use clap::Args;
use rand::SeedableRng;
use serde::Serialize;
use serde_json::Value;

use super::{Dataset, FlagError, Properties, Setup, take_value};
use crate::protocol::{Prompt, Text};
use crate::record::values;
use crate::record::{Lengths, PrefixUse, Tokens};
use crate::workload::files::{Columns, REMOVE_LONGEST, Row, Trace, TraceSpec};
use crate::workload::memory_budget::{self, COPIES, PART_BYTES};
use crate::workload::salt::salt;
use crate::workload::synthetic::{HashList, TextMaker};
use crate::workload::{
    DatasetError, Demand, Purpose, Reuse, Rng, Sample, Words, Workload, WorkloadNote,
};

const USUAL_BLOCK: Tokens = Tokens(16);
/// The tokens of one hash in Mooncake's own traces.
pub const MOONCAKE_BLOCK: Tokens = Tokens(512);
/// The output limit of a row that has no output length.
const USUAL_OUTPUT: Tokens = Tokens(128);
const TEXT: &str = "text_input";
const RULE: &str = "a row needs a timestamp, and an input length or text";

/// The flags of `timed_trace`, besides those of all traces.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Datasets timed_trace, azure_trace and burstgpt")]
pub struct TimedTraceFlags {
    /// The seconds in one unit of a timestamp [default: 0.001 for Mooncake's traces, or 1]
    #[arg(long, value_name = "X", value_parser = values::factor)]
    pub timed_trace_sec_multiplier: Option<f64>,
    /// The field of the time
    #[arg(long, value_name = "NAME", default_value = "timestamp")]
    pub timed_trace_label_timestamp: Option<String>,
    /// The field of the input length
    #[arg(long, value_name = "NAME", default_value = "input_length")]
    pub timed_trace_label_input_length: Option<String>,
    /// The field of the output length
    #[arg(long, value_name = "NAME", default_value = "output_length")]
    pub timed_trace_label_output_length: Option<String>,
    /// The field of the hashes
    #[arg(long, value_name = "NAME", default_value = "hash_ids")]
    pub timed_trace_label_hash_ids: Option<String>,
}

/// The names of a row's fields.
#[derive(Clone, Debug)]
struct Labels {
    time: String,
    input: String,
    output: String,
    hashes: String,
}

#[derive(Clone, Debug)]
pub struct TimedTrace {
    trace: TraceSpec,
    labels: Labels,
    /// The tokens of one hash. `None` if that is to be inferred from the rows.
    block: Option<Tokens>,
    /// The seconds in one unit of a timestamp. `None` if that is to be inferred from the rows.
    unit: Option<f64>,
}

/// What a row says of its prompt, besides the length.
#[derive(Default)]
struct Content {
    /// The hashes of the prompt's blocks. Empty if the row has none.
    hashes: HashList,
    /// Whether the row has the field of hashes, if only as an empty list.
    is_hashed: bool,
    /// The prompt itself, in place of synthetic text.
    text: Option<Text>,
    /// The longest start of the prompt that another row has too.
    shared: Tokens,
}

fn read(spec: &TimedTrace, demand: Demand<'_>) -> Result<Trace<Content>, DatasetError> {
    let Labels { time, input, output, hashes: label } = &spec.labels;
    let columns = Columns { time: &[time], input: &[input, TEXT], output: &[output] };
    let salt = if demand.fresh_text { salt(demand.seeds) } else { String::new() };
    let (counter, mut unlimited, mut unhashed, mut in_sessions) = (demand.counter(), 0, 0, 0);
    let mut trace = Trace::read(&spec.trace, columns, demand.wanted, RULE, |row| {
        row.require(columns.input)?;
        let limit = row.optional_tokens(columns.output)?;
        unlimited += u64::from(limit.or(spec.trace.output).is_none());
        in_sessions += u64::from(row.get(&["session_id", "delay"]).is_some());
        let is_hashed = row.get(&[label]).is_some();
        let mut content = Content { is_hashed, ..Content::default() };
        let text = row.optional(&[TEXT], Row::text)?;
        let input = if let Some(text) = text.filter(|text| !text.is_empty()) {
            let text = [&salt, text].concat();
            content.text = Some(Text::new(&text));
            counter.prompt(&text)?
        } else {
            match is_hashed {
                true => content.hashes = hashes(row, &[label])?,
                false => unhashed += 1,
            }
            row.tokens(&[input])?
        };
        Ok(Some((Lengths { input, output: limit.unwrap_or(USUAL_OUTPUT) }, content)))
    })?;
    let notes = [
        (unlimited > 0).then(|| WorkloadNote::TraceWithoutOutputLengths {
            rows: unlimited,
            column: output.clone(),
            asked: USUAL_OUTPUT,
        }),
        (unhashed > 0)
            .then(|| WorkloadNote::TraceWithoutHashes { rows: unhashed, column: label.clone() }),
        (in_sessions > 0).then_some(WorkloadNote::TraceSessionsUnused { rows: in_sessions }),
    ];
    trace.notes.extend(notes.into_iter().flatten());
    Ok(trace)
}

/// vLLM's traces count seconds, and have hashes in every row. Mooncake's and AIPerf's count
/// milliseconds.
fn is_in_milliseconds(trace: &Trace<Content>, block: Tokens) -> bool {
    let contents = || trace.rows.iter().map(|(_, content)| content);
    let numbers = || trace.timestamps.iter().map(|timestamp| timestamp.number);
    let has_text = contents().any(|content| content.text.is_some());
    let is_mooncake = block == MOONCAKE_BLOCK || !contents().any(|content| content.is_hashed);
    let fits = |number: f64| has_text || (is_mooncake && number.fract() == 0.0);
    !trace.timestamps.is_empty() && numbers().all(|number| number.is_some_and(fits))
}

impl Dataset for TimedTrace {
    fn names() -> &'static [&'static str] {
        &["timed_trace"]
    }

    fn new(setup: &mut Setup) -> Result<Self, FlagError> {
        let (trace, flags) = (setup.take_trace(true)?, &mut setup.flags.timed_trace);
        Ok(Self {
            labels: Labels {
                time: take_value(&mut flags.timed_trace_label_timestamp),
                input: take_value(&mut flags.timed_trace_label_input_length),
                output: take_value(&mut flags.timed_trace_label_output_length),
                hashes: take_value(&mut flags.timed_trace_label_hash_ids),
            },
            unit: flags.timed_trace_sec_multiplier.take_if(|_| trace.speed.is_some()),
            block: setup.flags.trace.timed_trace_chunk_hash_size.take(),
            trace,
        })
    }

    fn properties(&self) -> Properties {
        Properties::of_trace(self.trace.speed.is_some())
    }

    fn load(&self, demand: Demand<'_>) -> Result<Workload, DatasetError> {
        let mut trace = read(self, demand)?;
        let block = block_size(self.block, &mut trace);
        let unit = self.unit.or_else(|| {
            is_in_milliseconds(&trace, block).then(|| {
                trace.notes.push(WorkloadNote::TraceInMilliseconds);
                1e-3
            })
        });

        let words = Words::of(demand.tokenizer)?;
        let (word_bytes, rows) = (words.mean_bytes(), trace.rows.iter());
        let needs = rows.filter(|(_, content)| content.text.is_none()).map(|(lengths, content)| {
            let tokens = lengths.input.as_f64();
            (tokens * word_bytes * COPIES + content.hashes.count() as f64 * PART_BYTES, tokens)
        });
        let (need, tokens) = needs.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default();
        memory_budget::check(need, memory_budget::prompts(tokens), REMOVE_LONGEST)?;
        let (specials, seed) = (words.added_specials, demand.seeds.text);
        let mut unshared = demand.seeds.rng(Purpose::Text);
        let mut text = TextMaker::new(words, unshared.clone(), Tokens::ZERO);
        mark_shared_starts(&mut trace.rows, block, specials);
        trace.replay(unit, move |lengths, Content { hashes, text: recorded, shared, .. }| {
            if let Some(recorded) = recorded {
                return Sample::new(Prompt::Text(recorded), lengths);
            }
            let own = (lengths.input - specials).max(Tokens(1));
            let (mut prompt, mut left) = (Text::default(), own);
            for hash in hashes.iter().take(own.0.div_ceil(block.0) as usize) {
                text.restart(Rng::seed_from_u64(hash ^ seed.wrapping_mul(0x9E37_79B9_7F4A_7C15)));
                text.extend(&mut prompt.runs, left.min(block));
                left = left - block;
            }
            text.restart(Rng::from_rng(&mut unshared));
            text.extend(&mut prompt.runs, left);
            let prompt = Prompt::Text(Text { runs: vec![prompt.runs.concat().into()] });
            let prefix = (shared > Tokens::ZERO)
                .then_some(PrefixUse { tokens: shared, repeated: Tokens::ZERO });
            let reuse = Reuse::Blocks { hashes, length: own - left, block };
            let lengths = Lengths { input: specials + own, ..lengths };
            Sample { prefix, reuse, ..Sample::new(prompt, lengths) }
        })
    }
}

/// Reads a row's list of block hashes, which may be numbers or any text.
pub fn hashes(row: &Row, names: &[&str]) -> Result<HashList, DatasetError> {
    // FNV-1a, since the standard hasher may change between releases.
    let digest = |text: &str| {
        let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
        text.parse().unwrap_or_else(|_| text.bytes().fold(0xCBF2_9CE4_8422_2325, mix))
    };
    let hash = |id: &Value| match id {
        Value::String(text) => Some(digest(text)),
        Value::Number(n) => {
            Some(n.as_u64().unwrap_or_else(|| digest(n.to_string().trim_end_matches(".0"))))
        }
        _ => None,
    };
    let hashes = row.list(names)?.iter().map(hash).collect::<Option<_>>();
    hashes.ok_or_else(|| row.wrong(names, "a list of numbers or texts"))
}

/// Returns the block size that was given, or else the one at which the most rows have as many hashes
/// as blocks.
fn block_size(given: Option<Tokens>, trace: &mut Trace<Content>) -> Tokens {
    let misfits = |block: Tokens| {
        // A last block that is not full may have no hash.
        let fits = |(lengths, content): &&(Lengths, Content)| {
            let blocks = lengths.input.0 / block.0..=lengths.input.0.div_ceil(block.0);
            let count = content.hashes.count();
            count == 0 || blocks.contains(&count)
        };
        trace.rows.iter().filter(|row| !fits(row)).count()
    };
    let sizes = [USUAL_BLOCK, MOONCAKE_BLOCK].into_iter().chain((0..=13).map(|n| Tokens(1 << n)));
    let block = given.or_else(|| sizes.min_by_key(|size| misfits(*size))).unwrap_or(USUAL_BLOCK);
    let misfits = misfits(block);
    if given.is_none() && block != USUAL_BLOCK {
        trace.notes.push(WorkloadNote::TraceBlockSize { block });
    }
    if misfits > 0 {
        trace.notes.push(WorkloadNote::TraceHashesMisfit { rows: misfits, block });
    }
    block
}

/// Finds each row's longest prefix that another row has too. In sorted order, that other row is
/// always a neighbour.
fn mark_shared_starts(rows: &mut [(Lengths, Content)], block: Tokens, specials: Tokens) {
    let mut order = Vec::from_iter(0..rows.len());
    order.sort_unstable_by_key(|nth| (&rows[*nth].1.hashes, rows[*nth].0.input));
    for &[a, b] in order.array_windows() {
        let shorter = rows[a].0.input.min(rows[b].0.input) - specials;
        let common = rows[a].1.hashes.common_tokens(&rows[b].1.hashes, block).min(shorter);
        rows[a].1.shared = rows[a].1.shared.max(common);
        rows[b].1.shared = common;
    }
}
