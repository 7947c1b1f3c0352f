//! The `random` dataset: synthetic prompts of exact lengths, after an optional shared prefix.

use std::ops::RangeInclusive;

use rand::RngExt;

use super::text::TextMaker;
use super::{Purpose, Sample, Seeds, Words, Workload};
use crate::api::{Prompt, Text};
use crate::record::Lengths;
use crate::units::Tokens;

/// How far lengths may lie from their means, as a share in [0, 1).
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Deserialize)]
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
}

pub fn load(spec: &RandomSpec, words: Words, seeds: Seeds) -> Workload {
    let (specials, prefix_length) = (words.added_specials, spec.prefix);
    let least_input = u64::from(prefix_length == Tokens::ZERO);
    let inputs = around(spec.mean.input - specials, spec.range_ratio.input, least_input);
    let outputs = around(spec.mean.output, spec.range_ratio.output, 1);
    let mut lengths = seeds.rng(Purpose::Lengths);
    let mut text = TextMaker::new(words, seeds.rng(Purpose::Text), Tokens(*inputs.end()));
    let mut prefix = Text::default();
    text.extend(&mut prefix.runs, prefix_length);
    let samples = std::iter::repeat_with(move || {
        let own = Tokens(lengths.random_range(inputs.clone()));
        let output = Tokens(lengths.random_range(outputs.clone()));
        let mut prompt = prefix.clone();
        text.extend(&mut prompt.runs, own);
        Sample::new(Prompt::Text(prompt), Lengths { input: specials + prefix_length + own, output })
    });
    Workload { samples: Box::new(samples), distinct: None, may_repeat: false, notes: Vec::new() }
}

/// Prompts for requests that are not measured. They share no text with the measured ones.
pub fn fillers(
    words: Words,
    lengths: Lengths,
    seeds: Seeds,
) -> impl Iterator<Item = Sample> + Send {
    let own = (lengths.input - words.added_specials).max(Tokens(1));
    let mut text = TextMaker::new(words, seeds.rng(Purpose::Fillers), own);
    std::iter::repeat_with(move || {
        let mut prompt = Text::default();
        text.extend(&mut prompt.runs, own);
        Sample::new(Prompt::Text(prompt), lengths)
    })
}

fn around(mean: Tokens, ratio: f64, least: u64) -> RangeInclusive<u64> {
    let low = (mean.as_f64() * (1.0 - ratio)).floor() as u64;
    let high = (mean.as_f64() * (1.0 + ratio)).ceil() as u64;
    low.max(least)..=high.max(least)
}

#[cfg(test)]
mod tests {
    use super::*;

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
        };
        let samples = load(&spec, Words::of(None).unwrap(), seeds).samples.take(count);
        samples
            .map(|s| {
                (
                    String::from_utf8(match s.prompt {
                        Prompt::Text(text) => text.runs.concat(),
                        _ => Vec::new(),
                    })
                    .unwrap(),
                    s.lengths,
                )
            })
            .collect()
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
