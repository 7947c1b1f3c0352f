//! The `random` dataset: synthetic prompts of exact lengths, after an optional shared prefix.

use std::ops::RangeInclusive;

use rand::RngExt;

use super::text::TextMaker;
use super::{DatasetError, Demand, Purpose, Sample, Seeds, Turn, Words, Workload};
use crate::api::Prompt;
use crate::record::{Lengths, PrefixUse};
use crate::units::Tokens;

/// How far lengths may lie from their means, as a share in [0, 1).
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Deserialize, serde::Serialize)]
#[serde(deny_unknown_fields)]
pub struct RangeRatio {
    pub input: f64,
    pub output: f64,
}

#[derive(Clone, Debug)]
pub struct RandomSpec {
    /// The input length includes the tokenizer's added special tokens, but not the prefix.
    pub mean: Lengths,
    pub prefix: Tokens,
    pub range_ratio: RangeRatio,
    /// How many inputs one request holds.
    pub batch: usize,
    pub turns: Option<TurnSpec>,
}

#[derive(Clone, Debug)]
pub struct TurnSpec {
    /// The first turn included.
    pub count: RangeInclusive<usize>,
    /// The mean length of each turn after the first.
    pub later_input: Tokens,
}

pub fn load(spec: &RandomSpec, demand: Demand<'_>) -> Result<Workload, DatasetError> {
    let (words, seeds, spec) = (Words::of(demand.tokenizer)?, demand.seeds, spec.clone());
    let (specials, ratio) = (words.added_specials, spec.range_ratio);
    let inputs = around(spec.mean.input - specials, ratio.input, (spec.prefix.0 == 0).into());
    let outputs = around(spec.mean.output, ratio.output, 1);
    let later_mean = spec.turns.as_ref().map_or(Tokens::ZERO, |turns| turns.later_input);
    let later_inputs = around(later_mean, ratio.input, 1);
    let mut lengths = seeds.rng(Purpose::Lengths);
    let longest = Tokens(*inputs.end().max(later_inputs.end()));
    let mut text = TextMaker::new(words, seeds.rng(Purpose::Text), longest);
    let prefix = text.fresh(spec.prefix);
    Ok(Workload::endless((0u64..).map(move |index| {
        let mut input = Tokens::ZERO;
        let mut next_text = || {
            let own = Tokens(lengths.random_range(inputs.clone()));
            input += specials + spec.prefix + own;
            text.after(&prefix, own)
        };
        let prompt = match spec.batch {
            1 => Prompt::Text(next_text()),
            count => Prompt::Batch(std::iter::repeat_with(next_text).take(count).collect()),
        };
        let output = Tokens(lengths.random_range(outputs.clone()));
        let mut sample = Sample::new(prompt, Lengths { input, output });
        let shared = Tokens(spec.prefix.0.saturating_mul(spec.batch as u64));
        sample.prefix = prefix_use(shared, index > 0);
        for _ in 1..spec.turns.as_ref().map_or(1, |t| lengths.random_range(t.count.clone())) {
            let [input, output] =
                [&later_inputs, &outputs].map(|range| Tokens(lengths.random_range(range.clone())));
            let turn = Turn { text: text.fresh(input), lengths: Lengths { input, output } };
            sample.later_turns.push(turn);
        }
        sample
    })))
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

pub fn around(mean: Tokens, ratio: f64, least: u64) -> RangeInclusive<u64> {
    let low = (mean.as_f64() * (1.0 - ratio)).floor() as u64;
    let high = (mean.as_f64() * (1.0 + ratio)).ceil() as u64;
    low.max(least)..=high.max(least)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Input;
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
            mean: Lengths { input: Tokens(input), output: Tokens(2) },
            prefix: Tokens(prefix),
            range_ratio: RangeRatio { input: ratio, output: ratio },
            batch: 1,
            turns: None,
        };
        let demand = Demand {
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
