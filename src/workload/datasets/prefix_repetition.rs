//! The `prefix_repetition` dataset: a few prefixes, each used equally often, in random order.

use std::collections::HashMap;

use clap::Args;
use rand::seq::SliceRandom;
use serde::Serialize;

use super::{Dataset, DatasetFlags, FlagError, Properties, Setup, take_value};
use crate::protocol::Prompt;
use crate::record::values::{self, Tag};
use crate::record::{Lengths, Tokens};
use crate::workload::memory_budget::RequestMemory;
use crate::workload::synthetic::TextMaker;
use crate::workload::{DatasetError, Demand, Purpose, Ranges, Sample, Wanted, Words, Workload};

/// A long or open-ended run is shuffled in rounds, each with this many uses of every prefix.
const USES_AT_ONCE: u64 = 1000;
/// The most requests in one such round.
const MAX_AT_ONCE: u64 = 1 << 22;

/// The flags of `prefix_repetition`.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Dataset prefix_repetition")]
pub struct RepetitionFlags {
    /// The length of each prefix
    #[arg(long, value_name = "TOKENS", default_value = "256")]
    #[arg(value_parser = values::tokens_or_zero, group = Tag::SweepAxis)]
    pub prefix_repetition_prefix_len: Option<Tokens>,
    /// A prompt's own tokens, after its prefix
    #[arg(long, value_name = "TOKENS", default_value = "256")]
    #[arg(value_parser = values::tokens_or_zero, group = Tag::SweepAxis)]
    pub prefix_repetition_suffix_len: Option<Tokens>,
    /// How many prefixes there are
    #[arg(long, value_name = "N", default_value = "10", value_parser = values::size)]
    pub prefix_repetition_num_prefixes: Option<usize>,
    /// The output limit
    #[arg(long, value_name = "TOKENS", default_value = "128", value_parser = values::tokens)]
    #[arg(group = Tag::OutputLength)]
    pub prefix_repetition_output_len: Option<Tokens>,
}

#[derive(Clone, Debug)]
pub struct PrefixRepetition {
    prefix: Tokens,
    suffix: Tokens,
    prefixes: usize,
    output: Tokens,
}

impl Dataset for PrefixRepetition {
    fn names() -> &'static [&'static str] {
        &["prefix_repetition"]
    }

    fn new(setup: &mut Setup) -> Result<Self, FlagError> {
        let DatasetFlags { common, prefix_repetition: flags, .. } = &mut setup.flags;
        let prefix = take_value(&mut flags.prefix_repetition_prefix_len);
        let suffix = take_value(&mut flags.prefix_repetition_suffix_len);
        if prefix + suffix == Tokens::ZERO {
            return Err(FlagError::empty_prompt("--prefix-repetition-suffix-len"));
        }
        let prefixes = take_value(&mut flags.prefix_repetition_num_prefixes);
        let output = common.take_output_len_or(&mut flags.prefix_repetition_output_len);
        Ok(Self { prefix, suffix, prefixes, output: output.unwrap_or_default() })
    }

    fn properties(&self) -> Properties {
        Properties { ignores_fresh_text: true, ..Properties::default() }
    }

    fn load(&self, demand: Demand<'_>) -> Result<Workload, DatasetError> {
        let Self { prefix, suffix, prefixes, output } = *self;
        let requests = if let Wanted::Count(count) = demand.wanted { count } else { u64::MAX };
        if requests < prefixes as u64 {
            return Err(DatasetError::TooFewRequests { requests, prefixes });
        }
        let words = Words::of(demand.tokenizer)?;
        let lengths = Lengths { input: words.added_specials + prefix + suffix, output };
        RequestMemory::of(&words)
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
            let is_repeat = sent.contains_key(&choice);
            let start = sent.entry(choice).or_insert_with(|| text.fresh(prefix));
            let prompt = Prompt::Text(text.after(start, suffix));
            Sample::new(prompt, lengths).with_prefix(choice, prefix, is_repeat)
        });
        Ok(Workload::endless(samples, Ranges::fixed(lengths)))
    }
}
