//! The `timed_trace` dataset, in Mooncake's form: each hash stands for one block of a prompt. A
//! block's text follows from its hash and the text seed, so no text is kept.

use std::collections::BTreeMap;

use rand::SeedableRng;
use serde_json::Value;

use super::files::Row;
use super::hash_list::HashList;
use super::text::TextMaker;
use super::trace::{Columns, Trace, TraceSpec};
use super::{DatasetError, Demand, Purpose, Rng, Sample, Words, Workload};
use crate::api::{Prompt, Text};
use crate::record::{Lengths, PrefixUse};
use crate::units::Tokens;

const USUAL_BLOCK: Tokens = Tokens(16);
const MOONCAKE_BLOCK: Tokens = Tokens(512);
const RULE: &str = "a row needs a timestamp, two lengths and hash ids";

#[derive(Clone, Debug)]
pub struct Labels {
    pub time: String,
    pub input: String,
    pub output: String,
    pub hashes: String,
}

#[derive(Clone, Debug)]
pub struct TimedTraceSpec {
    pub trace: TraceSpec,
    pub labels: Labels,
    /// The tokens of one hash. Absent when the rows are to show it.
    pub block: Option<Tokens>,
    /// The seconds in one of a timestamp, likewise.
    pub unit: Option<f64>,
}

pub fn load(spec: &TimedTraceSpec, demand: Demand<'_>) -> Result<Workload, DatasetError> {
    let Labels { time, input, output, hashes: label } = &spec.labels;
    let columns = Columns { time: &[time], input: &[input], output: &[output] };
    let read = |row: &Row| hashes(row, label).map(Some);
    let mut trace = Trace::read(&spec.trace, columns, demand.wanted, RULE, read)?;
    let block = block_size(spec.block, &mut trace);
    let is_whole = |number: f64| number.fract() == 0.0;
    let is_mooncake = block == MOONCAKE_BLOCK
        && !trace.moments.is_empty()
        && trace.moments.iter().all(|moment| moment.number.is_some_and(is_whole));
    let unit = spec.unit.or_else(|| {
        let note = "The trace looks like Mooncake's, so its timestamps are read as milliseconds; \
            --timed-trace-sec-multiplier 1 reads seconds.";
        trace.notes.extend(is_mooncake.then(|| note.to_owned()));
        is_mooncake.then_some(1e-3)
    });

    let words = Words::of(demand.tokenizer)?;
    let (specials, seed) = (words.added_specials, demand.seeds.text);
    let mut unshared = demand.seeds.rng(Purpose::Text);
    let (mut text, mut sent) = (TextMaker::new(words, unshared.clone(), Tokens::ZERO), Sent::new());
    let shared = shared_starts(&trace.rows, block, specials);
    trace.zip(shared).replay(&spec.trace, unit, move |lengths, (hashes, shared)| {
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
        let repeated = note_sent(&mut sent, hashes, own - left, block);
        let prefix = Some(PrefixUse { tokens: shared.max(repeated), repeated })
            .filter(|prefix| prefix.tokens > Tokens::ZERO);
        Sample { prefix, ..Sample::new(prompt, Lengths { input: specials + own, ..lengths }) }
    })
}

pub(super) fn hashes(row: &Row, label: &str) -> Result<HashList, DatasetError> {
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
    let hashes = row.list(&[label])?.iter().map(hash).collect::<Option<_>>();
    hashes.ok_or_else(|| row.wrong(&[label], "a list of numbers or texts"))
}

/// The size given, or else one at which every row has as many hashes as blocks.
fn block_size(given: Option<Tokens>, trace: &mut Trace<HashList>) -> Tokens {
    let misfits = |block: Tokens| {
        // A last block that is not full may have no hash.
        let fits = |(lengths, hashes): &&(Lengths, HashList)| {
            (lengths.input.0 / block.0..=lengths.input.0.div_ceil(block.0))
                .contains(&hashes.count())
        };
        trace.rows.iter().filter(|row| !fits(row)).count()
    };
    let sizes = [USUAL_BLOCK, MOONCAKE_BLOCK].into_iter().chain((0..=13).map(|n| Tokens(1 << n)));
    let block = given.or_else(|| sizes.min_by_key(|size| misfits(*size))).unwrap_or(USUAL_BLOCK);
    let misfits = misfits(block);
    if given.is_none() && block != USUAL_BLOCK {
        trace.notes.push(format!(
            "The trace has one hash for every {block} tokens, so that is taken as --timed-trace-chunk-hash-size."
        ));
    }
    if misfits > 0 {
        trace.notes.push(format!(
            "{misfits} rows do not have one hash for every {block} tokens. They keep their lengths, \
             but text without a hash is not shared. Check --timed-trace-chunk-hash-size."
        ));
    }
    block
}

fn common_start(a: &HashList, b: &HashList, block: Tokens) -> Tokens {
    let blocks = a.iter().zip(b.iter()).take_while(|(a, b)| a == b).count();
    Tokens(block.0.saturating_mul(blocks as u64))
}

/// Each row's longest start that another row has too, which is that of a neighbour in sorted order.
fn shared_starts(rows: &[(Lengths, HashList)], block: Tokens, specials: Tokens) -> Vec<Tokens> {
    let (mut order, mut shared): (Vec<_>, _) =
        ((0..rows.len()).collect(), vec![Tokens::ZERO; rows.len()]);
    order.sort_unstable_by_key(|nth| (&rows[*nth].1, rows[*nth].0.input));
    for &[a, b] in order.array_windows() {
        let common = common_start(&rows[a].1, &rows[b].1, block)
            .min(rows[a].0.input.min(rows[b].0.input) - specials);
        (shared[a], shared[b]) = (shared[a].max(common), common);
    }
    shared
}

/// The hashes of each prompt so far, and how many tokens they gave.
type Sent = BTreeMap<HashList, Tokens>;

/// Returns the longest start that an earlier prompt had.
fn note_sent(sent: &mut Sent, hashes: HashList, length: Tokens, block: Tokens) -> Tokens {
    let shared = |(earlier, tokens): (&HashList, &Tokens)| {
        common_start(earlier, &hashes, block).min(*tokens).min(length)
    };
    let before = sent.range::<HashList, _>(..&hashes).next_back();
    let neighbours = before.into_iter().chain(sent.range::<HashList, _>(&hashes..).take(2));
    let repeated = neighbours.map(shared).max().unwrap_or_default();
    let longest = sent.entry(hashes).or_default();
    *longest = length.max(*longest);
    repeated
}
