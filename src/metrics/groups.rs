//! Figures for parts of a run: each target, each turn, and first and repeated uses of a prefix.

use std::collections::BTreeMap;

use super::rows::{Ordered, Row};
use super::{Distribution, Figures};
use crate::model::{Facts, Metric, Record, Tags, Tokens};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GroupKey {
    Target(u8),
    /// From zero; the last group holds all later turns too.
    Turn(u8),
    Prefix {
        is_repeat: bool,
    },
}

/// The groups that a request belongs to.
#[derive(Clone, Copy, Debug)]
pub struct Membership {
    target: u8,
    turn: u8,
    is_repeat: Option<bool>,
}

impl Membership {
    pub fn of(tags: Tags) -> Self {
        let turn = u8::try_from(tags.turn).unwrap_or(u8::MAX);
        Self { target: tags.target, turn, is_repeat: tags.prefix.map(|prefix| prefix.is_repeat()) }
    }

    pub fn is_first_turn(self) -> bool {
        self.turn == 0
    }

    pub fn is_in(self, group: GroupKey, facts: &Facts) -> bool {
        self.keys(facts).any(|own| own == group)
    }

    fn keys(self, facts: &Facts) -> impl Iterator<Item = GroupKey> + use<> {
        let prefix = self.is_repeat.map(|is_repeat| GroupKey::Prefix { is_repeat });
        let by_content = if facts.is_multi_turn { Some(GroupKey::Turn(self.turn)) } else { prefix };
        (facts.targets.len() > 1)
            .then_some(GroupKey::Target(self.target))
            .into_iter()
            .chain(by_content)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Group {
    pub completed: u64,
    pub failed: u64,
    pub input_tokens: Tokens,
    pub output_tokens: Tokens,
    pub cached_tokens: Option<Tokens>,
    pub latencies: Vec<(Metric, Distribution)>,
}

#[derive(Default)]
pub struct Groups(BTreeMap<GroupKey, Group>);

impl Groups {
    pub fn add(&mut self, record: &Record, figures: &Figures, facts: &Facts) {
        for key in Membership::of(record.tags).keys(facts) {
            let group = self.0.entry(key).or_default();
            if !record.outcome.is_success() {
                group.failed += u64::from(!record.outcome.was_given_up());
                continue;
            }
            group.completed += 1;
            group.input_tokens += figures.input;
            group.output_tokens += figures.output;
            if let Some(cached) = record.reply.usage.cached {
                *group.cached_tokens.get_or_insert_default() += cached;
            }
        }
    }

    pub fn conclude(mut self, rows: &Ordered<Row>, facts: &Facts) -> BTreeMap<GroupKey, Group> {
        for (key, group) in &mut self.0 {
            let members = || rows.iter().filter(|row| row.membership.is_in(*key, facts));
            let distribution = |metric| {
                let samples = members().filter_map(|row| row.sample(metric));
                (metric, Distribution::exact(samples, &facts.selection.percentiles))
            };
            group.latencies = [Metric::Ttft, Metric::Tpot, Metric::E2el].map(distribution).into();
        }
        self.0
    }
}
