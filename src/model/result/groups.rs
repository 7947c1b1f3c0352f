//! The parts of a run: each target, class and turn, parents and sub-agents, prompts of like length,
//! and first and repeated uses of a prefix.

use std::ops::RangeInclusive;

use super::Distribution;
use crate::model::{Facts, Metric, Record, Tokens};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GroupKey {
    Target(u8),
    Class(u8),
    Agent {
        is_sub: bool,
    },
    /// From zero; the last group holds all later turns too.
    Turn(u8),
    /// By the length of the whole input.
    Context(Band),
    /// By the input that no earlier prompt began with.
    NewInput(Band),
    Prefix {
        is_repeat: bool,
    },
}

/// Lengths up to 256 tokens, and then up to each further power of two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Band(u8);

impl Band {
    const FIRST: u8 = 8;

    fn of(length: Tokens) -> Self {
        let bits = u64::BITS - length.0.saturating_sub(1).leading_zeros();
        Self((bits as u8).clamp(Self::FIRST, 63))
    }

    pub fn lengths(self) -> RangeInclusive<Tokens> {
        let most = 1 << self.0;
        Tokens(if self.0 > Self::FIRST { most / 2 + 1 } else { 0 })..=Tokens(most)
    }
}

/// The groups that a request belongs to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Membership {
    target: u8,
    class: u8,
    turn: u8,
    /// Absent outside a session.
    is_sub_agent: Option<bool>,
    context: Band,
    new_input: Band,
    is_repeat: Option<bool>,
    pub opens_sample: bool,
}

impl Membership {
    pub fn of(Record { tags, asked, .. }: &Record) -> Self {
        let repeated = tags.prefix.map_or(Tokens::ZERO, |prefix| prefix.repeated);
        Self {
            target: tags.target,
            class: tags.class,
            turn: u8::try_from(tags.turn).unwrap_or(u8::MAX),
            is_sub_agent: tags.session.map(|place| place.agent > 0),
            context: Band::of(asked.input),
            new_input: Band::of(asked.input - repeated),
            is_repeat: tags.prefix.map(|prefix| prefix.is_repeat()),
            opens_sample: tags.opens_sample(),
        }
    }

    pub fn is_in(self, group: GroupKey, facts: &Facts) -> bool {
        self.keys(facts).any(|own| own == group)
    }

    pub fn keys(self, facts: &Facts) -> impl Iterator<Item = GroupKey> + use<> {
        let is_mixed = !facts.classes.is_empty();
        let has_turn = facts.is_multi_turn && (!is_mixed || self.is_sub_agent.is_some());
        let agent = self.is_sub_agent.filter(|_| facts.replays_sessions);
        [
            (facts.targets.len() > 1).then_some(GroupKey::Target(self.target)),
            is_mixed.then_some(GroupKey::Class(self.class)),
            agent.map(|is_sub| GroupKey::Agent { is_sub }),
            has_turn.then_some(GroupKey::Turn(self.turn)),
            agent.map(|_| GroupKey::Context(self.context)),
            agent.map(|_| GroupKey::NewInput(self.new_input)),
            self.is_repeat.filter(|_| !has_turn).map(|is_repeat| GroupKey::Prefix { is_repeat }),
        ]
        .into_iter()
        .flatten()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Group {
    pub completed: u64,
    pub failed: u64,
    pub cancelled: u64,
    /// Those that met their goodput limits, if any of them has some.
    pub good: Option<u64>,
    pub input_tokens: Tokens,
    pub output_tokens: Tokens,
    pub cached_tokens: Option<Tokens>,
    pub latencies: Vec<(Metric, Distribution)>,
}

/// The times allow for sessions that were cut. A statistic that those leave unknown is absent.
#[derive(Clone, Debug, Default)]
pub struct SessionFigures {
    pub begun: u64,
    /// The sessions whose requests all succeeded.
    pub completed: u64,
    /// From its first request's start to its last one's end.
    pub time: Distribution,
    /// The part of that with some request in flight.
    pub active_time: Distribution,
}
