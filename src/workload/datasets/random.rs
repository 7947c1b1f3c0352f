//! The `random` dataset: synthetic prompts of exact lengths, after an optional shared prefix.

use std::mem::take;
use std::ops::RangeInclusive;

use rand::RngExt;

use super::random_lengths::RandomLengths;
use super::random_rerank::RandomRerank;
use super::{Dataset, FlagError, Properties, Setup, inputs, take_value};
use crate::protocol::{Input, Prompt};
use crate::record::{Lengths, Tokens};
use crate::workload::memory_budget::RequestMemory;
use crate::workload::messages::{self, Templating, Wrapping};
use crate::workload::synthetic::{LengthDraw, TextMaker};
use crate::workload::{
    DatasetError, Demand, Purpose, Ranges, Sample, Seeds, Turn, Words, Workload,
};

/// The turns of a conversation if no flag sets them.
const DEFAULT_TURNS: usize = 3;

#[derive(Clone, Debug)]
pub struct Random {
    lengths: RandomLengths,
    /// `None` when prompts are sent without the chat template.
    templating: Option<Templating>,
    /// How many inputs one request holds.
    batch: usize,
    turns: Option<Turns>,
}

/// The shape of generated conversations.
#[derive(Clone, Debug)]
struct Turns {
    /// How many turns a conversation has, including the first.
    count: RangeInclusive<usize>,
    /// The length of each turn after the first. `None` if it is drawn as the first turn's is.
    later_input: Option<Tokens>,
}

impl Random {
    /// Returns a dataset of single prompts without a chat template.
    pub fn plain(lengths: RandomLengths) -> Self {
        Self { lengths, templating: None, batch: 1, turns: None }
    }
}

impl Dataset for Random {
    fn names() -> &'static [&'static str] {
        &["random"]
    }

    fn new(setup: &mut Setup) -> Result<Self, FlagError> {
        // Scripts for SGLang and InferenceX pass a path, whatever the dataset.
        setup.tolerates_path = setup.flavor.is_some();
        let lengths = RandomLengths::new(setup)?;
        let turns = setup.take_turns(DEFAULT_TURNS..=DEFAULT_TURNS)?.map(|count| Turns {
            count,
            later_input: setup.flags.turns.per_turn_input_len.take().filter(|length| length.0 > 0),
        });
        let batch = take_value(&mut setup.flags.random.random_batch_size).into();
        let templating =
            take(&mut setup.flags.random.use_chat_template).then(|| setup.take_templating());
        Ok(Self { lengths, templating, batch, turns })
    }

    fn properties(&self) -> Properties {
        Properties {
            ignores_fresh_text: true,
            wants_full_length: true,
            most_turns: self.turns.as_ref().map(|turns| *turns.count.end() as u64),
            distribution: self.lengths.distribution.clone(),
            ..Properties::default()
        }
    }

    fn check_input(&self, input: Input) -> Result<(), DatasetError> {
        match input {
            Input::Text | Input::Messages if self.batch > 1 => inputs::refuse(
                "several inputs in one request",
                "Use --backend openai-embeddings, or remove --random-batch-size",
            ),
            Input::Ranking if self.lengths.distribution.is_some() => {
                inputs::refuse("lengths from a distribution", "Use --random-range-ratio")
            }
            Input::Ranking => Ok(()),
            _ => inputs::check_text(input),
        }
    }

    fn load(&self, demand: Demand<'_>) -> Result<Workload, DatasetError> {
        if demand.input == Input::Ranking {
            let (lengths, batch) = (self.lengths.clone(), self.batch);
            return RandomRerank { lengths, batch, is_reranker: true }.load(demand);
        }
        let Self { lengths: shape, templating, batch, turns } = self.clone();
        let (words, seeds) = (Words::of(demand.tokenizer)?, demand.seeds);
        let (specials, ratio, mut notes) = (words.added_specials, shape.range_ratio, Vec::new());
        let formatter = messages::formatter_for_flag(
            templating.as_ref(),
            "--use-chat-template",
            demand,
            &mut notes,
        )?;
        let word = words.openers.first().map_or("a", String::as_str);
        let wrapping = formatter.map(|formatter| Wrapping::of(&formatter, word)).transpose()?;
        let template = wrapping.as_ref().map_or(Tokens::ZERO, |wrapping| wrapping.tokens);
        let draw = shape.distribution.as_ref().and_then(LengthDraw::new);
        if wrapping.is_some() && draw.is_none() && shape.length.input <= template {
            let (flag, reason) = ("--random-input-len", "leaves a token beside the chat template");
            return Err(DatasetError::TooShort { flag, least: template + Tokens(1), reason });
        }
        // `added` is what a prompt holds besides its own words. `counted` is the part of that which
        // the requested input length includes; the prefix always comes on top.
        let added = specials + template + shape.prefix;
        let counted = template + if shape.counts_specials { specials } else { Tokens::ZERO };
        let own_part = move |whole: Tokens| (whole - counted).max(Tokens(1));
        let drawn = draw.as_ref().map(LengthDraw::ranges);
        let (inputs, outputs) = match drawn {
            Some(Ranges { least, most }) => {
                (own_part(least.input).0..=own_part(most.input).0, least.output.0..=most.output.0)
            }
            None => (
                shape.own_inputs(specials, template),
                shape.spread.range(shape.length.output, ratio.output, 1),
            ),
        };
        // `inputs` and `outputs` are for a first turn, and `later_inputs` for the turns after it.
        let later_length = turns.as_ref().map_or(Some(Tokens::ZERO), |turns| turns.later_input);
        let later_inputs = match (later_length, drawn) {
            (None, Some(Ranges { least, most })) => least.input.0..=most.input.0,
            _ => shape.spread.range(later_length.unwrap_or(shape.length.input), ratio.input, 1),
        };
        let in_batch = |tokens: Tokens| Tokens(tokens.0.saturating_mul(batch as u64));
        let first = Ranges::new(&inputs, &outputs).map_inputs(|own| in_batch(added + own));
        let later = turns.as_ref().map(|_| Ranges::new(&later_inputs, &outputs));
        let (ranges, shared) =
            (Ranges::spanning(later.into_iter().chain([first])), in_batch(shape.prefix));
        let mut lengths = seeds.rng(Purpose::Lengths);
        let longest = Tokens(*inputs.end().max(later_inputs.end()));
        let later_turns = turns.as_ref().map_or(0, |turns| turns.count.end().saturating_sub(1));
        // Prompts share one stock of words as long as the longest prompt. A prefix that is longer
        // than that needs further memory.
        let own_prefix_bytes = (shape.prefix - longest).as_f64() * words.mean_bytes() * 2.0;
        RequestMemory::of(&words)
            .with(batch, shape.prefix)
            .with(batch, Tokens(*inputs.end()))
            .with(later_turns, Tokens(*later_inputs.end()))
            .beside(own_prefix_bytes)
            .check(match (later_turns, batch, shape.prefix > longest) {
                (1.., ..) => "Lower the input lengths or the number of turns",
                (_, 2.., _) => "Lower --random-input-len or --random-batch-size",
                (.., true) => "Lower --random-prefix-len",
                _ if draw.is_some() => "Lower the input lengths or their deviations",
                _ => "Lower --random-input-len",
            })?;
        let mut text = TextMaker::new(words, seeds.rng(Purpose::Text), longest);
        let prefix = text.fresh(shape.prefix);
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
            let prompt = match batch {
                1 => Prompt::Text(next_text()),
                count => Prompt::Batch(std::iter::repeat_with(next_text).take(count).collect()),
            };
            let output =
                paired_output.unwrap_or_else(|| Tokens(lengths.random_range(outputs.clone())));
            let mut sample =
                Sample::new(prompt, Lengths { input, output }).with_prefix(0, shared, index > 0);
            for _ in 1..turns.as_ref().map_or(1, |t| lengths.random_range(t.count.clone())) {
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
}

/// Generates prompts for unmeasured requests, such as warm-ups. They share no text with measured ones.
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
    use crate::record::values::RangeRatio;
    use crate::workload::Wanted;
    use crate::workload::ranges::Spread;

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
        let lengths = RandomLengths {
            counts_specials: true,
            spread: Spread::Around,
            distribution: None,
            length: Lengths { input: Tokens(input), output: Tokens(2) },
            prefix: Tokens(prefix),
            range_ratio: RangeRatio { input: ratio, output: ratio },
        };
        let demand = Demand {
            api: crate::workload::messages::Api::Chat,
            wanted: Wanted::OpenEnded,
            tokenizer: None,
            seeds,
            input: Input::Text,
            fresh_text: false,
        };
        let samples = Random::plain(lengths).load(demand).unwrap().samples.take(count);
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
