//! The `prefix_repetition` dataset: a few prefixes, each used equally often, in random order.

use std::collections::HashMap;

use rand::seq::SliceRandom;

use super::random::prefix_use;
use crate::protocol::Prompt;
use crate::record::{Lengths, Tokens};
use crate::workload::error::DatasetError;
use crate::workload::memory_budget::Largest;
use crate::workload::ranges::Ranges;
use crate::workload::reuse::Reuse;
use crate::workload::synthetic::{TextMaker, Words};
use crate::workload::{Demand, Purpose, Sample, Wanted, Workload};

/// Uses of each prefix that are shuffled together, in a longer run or one of unknown length.
const USES_AT_ONCE: u64 = 1000;
const MAX_AT_ONCE: u64 = 1 << 22;

#[derive(Clone, Debug)]
pub struct PrefixRepetitionSpec {
    pub prefix: Tokens,
    pub suffix: Tokens,
    pub prefixes: usize,
    pub output: Tokens,
}

pub fn load(spec: &PrefixRepetitionSpec, demand: Demand<'_>) -> Result<Workload, DatasetError> {
    let PrefixRepetitionSpec { prefix, suffix, prefixes, output } = *spec;
    let requests = if let Wanted::Count(count) = demand.wanted { count } else { u64::MAX };
    if requests < prefixes as u64 {
        return Err(DatasetError::TooFewRequests { requests, prefixes });
    }
    let words = Words::of(demand.tokenizer)?;
    let lengths = Lengths { input: words.added_specials + prefix + suffix, output };
    Largest::of(&words)
        .with(1, prefix)
        .with(1, suffix)
        .keeping(prefixes, prefix)
        .check("Lower --prefix-repetition-prefix-len, -suffix-len or -num-prefixes")?;
    let mut text = TextMaker::new(words, demand.seeds.rng(Purpose::Text), prefix.max(suffix));
    let at_once = USES_AT_ONCE.saturating_mul(prefixes as u64).min(MAX_AT_ONCE);
    let mut rng = demand.seeds.rng(Purpose::Rows);
    let choices = (0..requests).step_by(at_once as usize).flat_map(move |first| {
        let indices = first..first.saturating_add(at_once).min(requests);
        let mut choices: Vec<_> = indices.map(|index| index % prefixes as u64).collect();
        choices.shuffle(&mut rng);
        choices
    });
    let mut sent = HashMap::new();
    let samples = choices.map(move |choice| {
        let shared = prefix_use(prefix, sent.contains_key(&choice));
        let start = sent.entry(choice).or_insert_with(|| text.fresh(prefix));
        Sample {
            prefix: shared,
            reuse: Reuse::Prefix(choice),
            ..Sample::new(Prompt::Text(text.after(start, suffix)), lengths)
        }
    });
    Ok(Workload::endless(samples, Ranges::fixed(lengths)))
}
