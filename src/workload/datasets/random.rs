//! The `random` dataset: synthetic prompts of exact lengths, after an optional shared prefix.

use std::ops::RangeInclusive;

use rand::RngExt;

use super::random_rerank::{self, RerankSpec};
use crate::protocol::{Input, Prompt};
use crate::record::values::RangeRatio;
use crate::record::{Lengths, PrefixUse, Tokens};
use crate::workload::error::DatasetError;
use crate::workload::memory_budget::Largest;
use crate::workload::messages::{self, Templating, Wrapping};
use crate::workload::ranges::{Ranges, Spread};
use crate::workload::reuse::Reuse;
use crate::workload::synthetic::{LengthDraw, SequenceDistribution, TextMaker, Words};
use crate::workload::{Demand, Purpose, Sample, Seeds, Turn, Workload};

#[derive(Clone, Debug)]
pub struct RandomSpec {
    /// The input length leaves out the prefix.
    pub length: Lengths,
    /// Whether it includes the special tokens that the tokenizer adds.
    pub counts_specials: bool,
    pub prefix: Tokens,
    pub range_ratio: RangeRatio,
    pub spread: Spread,
    /// Replaces the length and the ratio.
    pub distribution: Option<SequenceDistribution>,
    /// Absent when prompts are bare.
    pub templating: Option<Templating>,
    /// How many inputs one request holds.
    pub batch: usize,
    pub turns: Option<TurnSpec>,
}

#[derive(Clone, Debug)]
pub struct TurnSpec {
    /// The first turn included.
    pub count: RangeInclusive<usize>,
    /// The length of each turn after the first, unless it is as the first's.
    pub later_input: Option<Tokens>,
}

impl RandomSpec {
    /// The lengths of a prompt's own words. A template's tokens are taken off the input length.
    fn own_inputs(&self, specials: Tokens, template: Tokens) -> RangeInclusive<u64> {
        let (length, least) = (self.length.input - template, u64::from(self.prefix.0 == 0));
        let range = |length| self.spread.range(length, self.range_ratio.input, least);
        let counted = if self.counts_specials { specials } else { Tokens::ZERO };
        match self.spread {
            Spread::Around => range(length - counted),
            Spread::UpTo => {
                let (low, high) = range(length).into_inner();
                let own = |whole: u64| whole.saturating_sub(counted.0).max(least);
                own(low)..=own(high)
            }
        }
    }
}

pub fn load(spec: &RandomSpec, demand: Demand<'_>) -> Result<Workload, DatasetError> {
    if demand.input == Input::Ranking {
        return random_rerank::load(&RerankSpec { text: spec.clone(), is_reranker: true }, demand);
    }
    let (words, seeds, spec) = (Words::of(demand.tokenizer)?, demand.seeds, spec.clone());
    let (specials, ratio, mut notes) = (words.added_specials, spec.range_ratio, Vec::new());
    let shaper =
        messages::shaper(spec.templating.as_ref(), "--use-chat-template", demand, &mut notes)?;
    let word = words.openers.first().map_or("a", String::as_str);
    let wrapping = shaper.map(|shaper| Wrapping::of(&shaper, word)).transpose()?;
    let template = wrapping.as_ref().map_or(Tokens::ZERO, |wrapping| wrapping.tokens);
    let draw = spec.distribution.as_ref().and_then(LengthDraw::new);
    if wrapping.is_some() && draw.is_none() && spec.length.input <= template {
        let (flag, reason) = ("--random-input-len", "leaves a token beside the chat template");
        return Err(DatasetError::TooShort { flag, least: template + Tokens(1), reason });
    }
    let added = specials + template + spec.prefix;
    let counted = template + if spec.counts_specials { specials } else { Tokens::ZERO };
    let own_part = move |whole: Tokens| (whole - counted).max(Tokens(1));
    let drawn = draw.as_ref().map(LengthDraw::ranges);
    let (inputs, outputs) = match drawn {
        Some(Ranges { least, most }) => {
            (own_part(least.input).0..=own_part(most.input).0, least.output.0..=most.output.0)
        }
        None => (
            spec.own_inputs(specials, template),
            spec.spread.range(spec.length.output, ratio.output, 1),
        ),
    };
    let later_length = spec.turns.as_ref().map_or(Some(Tokens::ZERO), |turns| turns.later_input);
    let later_inputs = match (later_length, drawn) {
        (None, Some(Ranges { least, most })) => least.input.0..=most.input.0,
        _ => spec.spread.range(later_length.unwrap_or(spec.length.input), ratio.input, 1),
    };
    let in_batch = |tokens: Tokens| Tokens(tokens.0.saturating_mul(spec.batch as u64));
    let first = Ranges::new(&inputs, &outputs).map_inputs(|own| in_batch(added + own));
    let later = spec.turns.as_ref().map(|_| Ranges::new(&later_inputs, &outputs));
    let (ranges, shared) =
        (Ranges::spanning(later.into_iter().chain([first])), in_batch(spec.prefix));
    let mut lengths = seeds.rng(Purpose::Lengths);
    let longest = Tokens(*inputs.end().max(later_inputs.end()));
    let later_turns = spec.turns.as_ref().map_or(0, |turns| turns.count.end().saturating_sub(1));
    // A prefix that is longer than the shared run has words of its own for the rest.
    let own_prefix_bytes = (spec.prefix - longest).as_f64() * words.mean_bytes() * 2.0;
    Largest::of(&words)
        .with(spec.batch, spec.prefix)
        .with(spec.batch, Tokens(*inputs.end()))
        .with(later_turns, Tokens(*later_inputs.end()))
        .beside(own_prefix_bytes)
        .check(match (later_turns, spec.batch, spec.prefix > longest) {
            (1.., ..) => "Lower the input lengths or the number of turns",
            (_, 2.., _) => "Lower --random-input-len or --random-batch-size",
            (.., true) => "Lower --random-prefix-len",
            _ if draw.is_some() => "Lower the input lengths or their deviations",
            _ => "Lower --random-input-len",
        })?;
    let mut text = TextMaker::new(words, seeds.rng(Purpose::Text), longest);
    let prefix = text.fresh(spec.prefix);
    let samples = (0u64..).map(move |index| {
        let (mut input, mut paired_output) = (Tokens::ZERO, None);
        let mut next_text = || {
            let own = match draw.as_ref().map(|draw| draw.next(&mut lengths)) {
                Some(pair) => {
                    paired_output = Some(pair.output);
                    own_part(pair.input)
                }
                None => Tokens(lengths.random_range(inputs.clone())),
            };
            input += added + own;
            let bare = text.after(&prefix, own);
            wrapping.as_ref().map(|wrapping| wrapping.around(&bare)).unwrap_or(bare)
        };
        let prompt = match spec.batch {
            1 => Prompt::Text(next_text()),
            count => Prompt::Batch(std::iter::repeat_with(next_text).take(count).collect()),
        };
        let output = paired_output.unwrap_or_else(|| Tokens(lengths.random_range(outputs.clone())));
        let mut sample = Sample::new(prompt, Lengths { input, output });
        (sample.prefix, sample.reuse) = (prefix_use(shared, index > 0), Reuse::Prefix(0));
        for _ in 1..spec.turns.as_ref().map_or(1, |t| lengths.random_range(t.count.clone())) {
            let [input, output] = match draw.as_ref().map(|draw| draw.next(&mut lengths)) {
                Some(pair) => [later_length.unwrap_or(pair.input), pair.output],
                None => [&later_inputs, &outputs]
                    .map(|range| Tokens(lengths.random_range(range.clone()))),
            };
            let turn = Turn { text: text.fresh(input), lengths: Lengths { input, output } };
            sample.later_turns.push(turn);
        }
        sample
    });
    Ok(Workload { notes, ..Workload::endless(samples, ranges) })
}

pub fn prefix_use(tokens: Tokens, is_repeat: bool) -> Option<PrefixUse> {
    (tokens > Tokens::ZERO)
        .then_some(PrefixUse { tokens, repeated: if is_repeat { tokens } else { Tokens::ZERO } })
}

/// Prompts for requests that are not measured. They share no text with the measured ones.
pub fn fillers(
    words: Words,
    lengths: Lengths,
    seeds: Seeds,
) -> impl Iterator<Item = Sample> + Send {
    let own = (lengths.input - words.added_specials).max(Tokens(1));
    let mut text = TextMaker::new(words, seeds.rng(Purpose::Fillers), own);
    std::iter::repeat_with(move || Sample::new(Prompt::Text(text.fresh(own)), lengths))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::Wanted;

    fn text_of(sample: &Sample) -> String {
        let Prompt::Text(text) = &sample.prompt else { panic!("not text: {sample:?}") };
        String::from_utf8(text.runs.concat()).unwrap()
    }

    fn draw(
        input: u64,
        prefix: u64,
        ratio: f64,
        seeds: Seeds,
        count: usize,
    ) -> Vec<(String, Lengths)> {
        let spec = RandomSpec {
            counts_specials: true,
            spread: Spread::Around,
            distribution: None,
            templating: None,
            length: Lengths { input: Tokens(input), output: Tokens(2) },
            prefix: Tokens(prefix),
            range_ratio: RangeRatio { input: ratio, output: ratio },
            batch: 1,
            turns: None,
        };
        let demand = Demand {
            api: crate::workload::messages::Api::Chat,
            wanted: Wanted::OpenEnded,
            tokenizer: None,
            seeds,
            input: Input::Text,
            fresh_text: false,
        };
        let samples = load(&spec, demand).unwrap().samples.take(count);
        samples.map(|sample| (text_of(&sample), sample.lengths)).collect()
    }

    #[test]
    fn the_prefix_is_shared_and_additional_at_any_length() {
        for input in [0, 1, 30, 4096, 4097, 20_000] {
            let drawn = draw(input, 5, 0.0, Seeds { shape: 0, text: 1 }, 2);
            let words: Vec<Vec<_>> =
                drawn.iter().map(|(text, _)| text.split(' ').collect()).collect();
            assert_eq!(words[0][..5], words[1][..5]);
            assert_eq!(words[0] == words[1], input == 0);
            assert_eq!((words[0].len() as u64, drawn[0].1.input), (input + 5, Tokens(input + 5)));
        }
    }

    #[test]
    fn lengths_fill_their_range_and_do_not_depend_on_the_text_seed() {
        let [first, second] = [1, 2].map(|text| draw(10, 0, 0.75, Seeds { shape: 0, text }, 500));
        assert!(first.iter().zip(&second).all(|(a, b)| a.1 == b.1 && a.0 != b.0));
        let range = |length: fn(&Lengths) -> u64| {
            let lengths = first.iter().map(|(_, lengths)| length(lengths));
            (lengths.clone().min(), lengths.max())
        };
        assert_eq!(range(|lengths| lengths.input.0), (Some(2), Some(18)));
        assert_eq!(range(|lengths| lengths.output.0), (Some(1), Some(4)));
    }
}
