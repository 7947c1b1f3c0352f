//! SGLang's `generated-shared-prefix` dataset: groups of prompts, each a group's system prompt and
//! then a question of its own.

use std::collections::HashMap;

use rand::RngExt;
use rand::distr::weighted::WeightedIndex;
use rand::seq::SliceRandom;

use super::random::prefix_use;
use crate::protocol::Prompt;
use crate::record::{Lengths, Tokens};
use crate::workload::error::DatasetError;
use crate::workload::memory_budget::Largest;
use crate::workload::ranges::{Ranges, Spread};
use crate::workload::reuse::Reuse;
use crate::workload::synthetic::{TextMaker, Words};
use crate::workload::{Demand, Purpose, Rng, Sample, Turn, Workload};

#[derive(Clone, Debug)]
pub struct SharedPrefixSpec {
    pub groups: u32,
    pub prompts_per_group: u32,
    pub system_prompt: Tokens,
    pub question: Tokens,
    pub output: Tokens,
    /// Each of the three lengths is drawn from this share of it upwards.
    pub range_ratio: f64,
    /// The first included.
    pub turns: u16,
    pub is_ordered: bool,
    /// With it, each prompt draws its group, the nth with a weight of 1 / n^alpha.
    pub zipf_alpha: Option<f64>,
}

impl SharedPrefixSpec {
    /// The order of all prompts is kept in memory.
    pub const MAX_PROMPTS: u64 = 1 << 24;

    pub fn prompts(&self) -> u64 {
        u64::from(self.groups) * u64::from(self.prompts_per_group)
    }

    /// Each prompt's group, in the order of sending.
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

pub fn load(spec: &SharedPrefixSpec, demand: Demand<'_>) -> Result<Workload, DatasetError> {
    let words = Words::of(demand.tokenizer)?;
    let (specials, turns) = (words.added_specials, spec.turns);
    let [systems, questions, outputs] = [spec.system_prompt, spec.question, spec.output]
        .map(|length| Spread::UpTo.range(length, spec.range_ratio, length.0.min(1)));
    let whole = systems.start() + questions.start()..=systems.end() + questions.end();
    let first = Ranges::new(&whole, &outputs).map_inputs(|input| input + specials);
    let later = (turns > 1).then(|| Ranges::new(&questions, &outputs));
    let longest = spec.system_prompt.max(spec.question);
    Largest::of(&words).with(1, spec.system_prompt).with(turns.into(), spec.question).keeping(spec.groups as usize, spec.system_prompt)
        .beside(spec.prompts() as f64 * size_of::<usize>() as f64)
        .check("Lower --gsp-system-prompt-len, --gsp-question-len, --gsp-num-groups or --gsp-num-turns")?;
    let mut text = TextMaker::new(words, demand.seeds.rng(Purpose::Text), longest);
    let (mut rng, mut sent) = (demand.seeds.rng(Purpose::Lengths), HashMap::new());
    let samples = spec.order(demand.seeds.rng(Purpose::Rows)).into_iter().map(move |group| {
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
        Sample {
            prefix: prefix_use(*shared, is_repeat),
            reuse: Reuse::Prefix(group as u64),
            later_turns: (1..turns).map(later_turn).collect(),
            ..Sample::new(prompt, Lengths { input: specials + *shared + question, output })
        }
    });
    let ranges = Ranges::spanning(later.into_iter().chain([first]));
    Ok(Workload { distinct: Some(spec.prompts()), ..Workload::endless(samples, ranges) })
}
