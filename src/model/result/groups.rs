//! The parts of a run: each target, each turn, and first and repeated uses of a prefix.

use super::Distribution;
use crate::model::{Facts, Metric, Tags, Tokens};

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
#[derive(Clone, Copy, Debug, Default)]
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

    pub fn keys(self, facts: &Facts) -> impl Iterator<Item = GroupKey> + use<> {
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
