//! SGLang's `generated-shared-prefix` dataset: groups of prompts, each a group's system prompt and
//! then a question of its own.

use std::collections::HashMap;
use std::mem::take;

use clap::Args;
use rand::RngExt;
use rand::distr::weighted::WeightedIndex;
use rand::seq::SliceRandom;
use serde::Serialize;
use strum::{EnumString, VariantNames};

use super::{Dataset, DatasetFlags, FlagError, Properties, Setup, take_value};
use crate::protocol::Prompt;
use crate::record::values::{self, Tag};
use crate::record::{Lengths, Tokens};
use crate::workload::memory_budget::RequestMemory;
use crate::workload::ranges::{Ranges, Spread};
use crate::workload::synthetic::TextMaker;
use crate::workload::{DatasetError, Demand, Purpose, Rng, Sample, Turn, Words, Workload};

/// The most prompts. There is a limit because the order of all prompts is kept in memory.
const MAX_PROMPTS: u64 = 1 << 24;
/// The remedy for prompts that would not fit in memory.
const LOWER_LENGTHS: &str =
    "Lower --gsp-system-prompt-len, --gsp-question-len, --gsp-num-groups or --gsp-num-turns";

/// SGLang's flags for `generated-shared-prefix`.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Dataset")]
pub struct SharedPrefixFlags {
    /// The number of groups, each with its own system prompt
    #[arg(long, value_name = "N", default_value = "64", value_parser = values::at_least_one::<u32>)]
    #[arg(hide = true)]
    pub gsp_num_groups: Option<u32>,
    /// The number of prompts in each group
    #[arg(long, value_name = "N", default_value = "16", value_parser = values::at_least_one::<u32>)]
    #[arg(hide = true)]
    pub gsp_prompts_per_group: Option<u32>,
    /// The length of a group's system prompt
    #[arg(long, value_name = "TOKENS", default_value = "2048")]
    #[arg(value_parser = values::tokens_or_zero, hide = true, group = Tag::SweepAxis)]
    pub gsp_system_prompt_len: Option<Tokens>,
    /// The length of a prompt's own question
    #[arg(long, value_name = "TOKENS", default_value = "128")]
    #[arg(value_parser = values::tokens_or_zero, hide = true, group = Tag::SweepAxis)]
    pub gsp_question_len: Option<Tokens>,
    /// The output limit
    #[arg(long, value_name = "TOKENS", default_value = "256", value_parser = values::tokens)]
    #[arg(hide = true, group = Tag::OutputLength)]
    pub gsp_output_len: Option<Tokens>,
    /// Draws each length from this share of it up to its full value
    #[arg(long, value_name = "RATIO", default_value = "1", value_parser = values::share)]
    #[arg(hide = true)]
    pub gsp_range_ratio: Option<f64>,
    /// The turns of each conversation
    #[arg(long, value_name = "N", default_value = "1", value_parser = values::at_least_one::<u16>)]
    #[arg(hide = true)]
    pub gsp_num_turns: Option<u16>,
    /// Send one group after another, without shuffling
    #[arg(long, hide = true)]
    pub gsp_ordered: bool,
    /// How prompts are spread over the groups
    #[arg(long, value_name = "SHAPE", value_parser = values::choice::<GroupDistribution>())]
    #[arg(hide = true)]
    pub gsp_group_distribution: Option<GroupDistribution>,
    /// The exponent of the zipf distribution
    #[arg(long, value_name = "X", value_parser = values::factor, hide = true)]
    pub gsp_zipf_alpha: Option<f64>,
}

/// How prompts are spread over the groups.
#[derive(Clone, Copy, PartialEq, Eq, EnumString, VariantNames, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum GroupDistribution {
    Uniform,
    Zipf,
}

#[derive(Clone, Debug)]
pub struct SharedPrefix {
    groups: u32,
    prompts_per_group: u32,
    system_prompt: Tokens,
    question: Tokens,
    output: Tokens,
    /// Each of the three lengths is drawn between this share of it and its full value.
    range_ratio: f64,
    /// The turns of each conversation, including the first.
    turns: u16,
    is_ordered: bool,
    /// If present, each prompt draws its group, and the nth group has a weight of 1 / n^alpha.
    zipf_alpha: Option<f64>,
}

impl SharedPrefix {
    fn prompts(&self) -> u64 {
        u64::from(self.groups) * u64::from(self.prompts_per_group)
    }

    /// Returns each prompt's group, in the order of sending.
    fn order(&self, mut rng: Rng) -> Vec<usize> {
        let weights = |alpha: f64| (1..=self.groups).map(move |nth| f64::from(nth).powf(-alpha));
        // The first weight is 1, so the weights are always valid.
        let zipf = self.zipf_alpha.and_then(|alpha| WeightedIndex::new(weights(alpha)).ok());
        let in_turn = |nth: u64| (nth / u64::from(self.prompts_per_group)) as usize;
        let group = |nth| zipf.as_ref().map_or_else(|| in_turn(nth), |zipf| rng.sample(zipf));
        let mut order: Vec<_> = (0..self.prompts()).map(group).collect();
        if !self.is_ordered {
            order.shuffle(&mut rng);
        }
        order
    }
}

impl Dataset for SharedPrefix {
    fn names() -> &'static [&'static str] {
        &["generated-shared-prefix"]
    }

    fn new(setup: &mut Setup) -> Result<Self, FlagError> {
        // Scripts for SGLang pass a path, whatever the dataset.
        setup.tolerates_path = true;
        let DatasetFlags { common, shared_prefix: flags, .. } = &mut setup.flags;
        let is_zipf = flags.gsp_group_distribution.take() == Some(GroupDistribution::Zipf);
        let dataset = Self {
            groups: take_value(&mut flags.gsp_num_groups),
            prompts_per_group: take_value(&mut flags.gsp_prompts_per_group),
            system_prompt: take_value(&mut flags.gsp_system_prompt_len),
            question: take_value(&mut flags.gsp_question_len),
            output: common.take_output_len_or(&mut flags.gsp_output_len).unwrap_or_default(),
            range_ratio: take_value(&mut flags.gsp_range_ratio),
            turns: take_value(&mut flags.gsp_num_turns),
            is_ordered: take(&mut flags.gsp_ordered),
            zipf_alpha: flags.gsp_zipf_alpha.take(),
        };
        let needs_question = dataset.system_prompt == Tokens::ZERO || dataset.turns > 1;
        if needs_question && dataset.question == Tokens::ZERO {
            Err(FlagError::empty_prompt("--gsp-question-len"))
        } else if is_zipf != dataset.zipf_alpha.is_some() {
            Err(FlagError::new(
                "--gsp-group-distribution zipf and --gsp-zipf-alpha need each other. Give both or neither",
            ))
        } else if dataset.prompts() > MAX_PROMPTS {
            Err(FlagError::new(format!(
                "there would be more than {MAX_PROMPTS} prompts. Lower --gsp-num-groups or --gsp-prompts-per-group"
            )))
        } else {
            Ok(dataset)
        }
    }

    fn properties(&self) -> Properties {
        Properties {
            ignores_fresh_text: true,
            wants_full_length: true,
            most_turns: (self.turns > 1).then_some(self.turns.into()),
            fixed_count: Some(self.prompts().cast_signed()),
            ..Properties::default()
        }
    }

    fn load(&self, demand: Demand<'_>) -> Result<Workload, DatasetError> {
        let words = Words::of(demand.tokenizer)?;
        let (specials, turns) = (words.added_specials, self.turns);
        let [systems, questions, outputs] = [self.system_prompt, self.question, self.output]
            .map(|length| Spread::UpTo.range(length, self.range_ratio, length.0.min(1)));
        let whole = systems.start() + questions.start()..=systems.end() + questions.end();
        let first = Ranges::new(&whole, &outputs).map_inputs(|input| input + specials);
        let later = (turns > 1).then(|| Ranges::new(&questions, &outputs));
        let longest = self.system_prompt.max(self.question);
        RequestMemory::of(&words)
            .with(1, self.system_prompt)
            .with(turns.into(), self.question)
            .keeping(self.groups as usize, self.system_prompt)
            .beside(self.prompts() as f64 * size_of::<usize>() as f64)
            .check(LOWER_LENGTHS)?;
        let mut text = TextMaker::new(words, demand.seeds.rng(Purpose::Text), longest);
        let (mut rng, mut sent) = (demand.seeds.rng(Purpose::Lengths), HashMap::new());
        let samples = self.order(demand.seeds.rng(Purpose::Rows)).into_iter().map(move |group| {
            let mut draw = |range| Tokens(rng.random_range(Clone::clone(range)));
            let is_repeat = sent.contains_key(&group);
            let (shared, start) = sent.entry(group).or_insert_with(|| {
                let length = draw(&systems);
                (length, text.fresh(length))
            });
            let (question, output) = (draw(&questions), draw(&outputs));
            let prompt = Prompt::Text(text.after(start, question));
            let later_turn = |_| {
                let input = draw(&questions);
                Turn { text: text.fresh(input), lengths: Lengths { input, output } }
            };
            let later_turns = (1..turns).map(later_turn).collect();
            let first =
                Sample::new(prompt, Lengths { input: specials + *shared + question, output });
            Sample { later_turns, ..first.with_prefix(group as u64, *shared, is_repeat) }
        });
        let ranges = Ranges::spanning(later.into_iter().chain([first]));
        Ok(Workload { distinct: Some(self.prompts()), ..Workload::endless(samples, ranges) })
    }
}
