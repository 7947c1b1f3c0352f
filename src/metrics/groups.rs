//! Breaks a run's figures down by server, reply header, class, agent, turn, input length and prefix use.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::facts::Facts;
use super::header_values::HeaderGroup;
use super::latency::{Latencies, latency_keys};
use super::request::RequestFigures;
use crate::record::{Nanos, Outcome, Record, Tokens};

/// Names one group of requests. A request can be in one group of each kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GroupKey {
    /// The requests to the server with this index.
    Target(u8),
    /// The requests whose replies agree in the header that `--group-by-header` names.
    Header(HeaderGroup),
    /// The requests of the mix's class with this index.
    Class(u8),
    /// The requests of sub-agents, or of their parents.
    Agent { is_sub: bool },
    /// The requests of one turn, counted from zero. Turn 255 holds all later turns too.
    Turn(u8),
    /// The requests whose whole input has a length in this range.
    Context(LengthBucket),
    /// The requests whose input, less the prefix that was sent before, has a length in this range.
    NewInput(LengthBucket),
    /// The requests that use a shared prefix for the first time, or again.
    Prefix { is_repeat: bool },
}

/// A range of lengths that ends at a power of two: 0 to 256 tokens, 257 to 512, 513 to 1,024, and
/// so on. It holds the exponent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LengthBucket(u8);

impl LengthBucket {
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
    header: HeaderGroup,
    class: u8,
    turn: u8,
    /// `None` for a request outside a session.
    is_sub_agent: Option<bool>,
    context: LengthBucket,
    new_input: LengthBucket,
    /// `None` for a request without a shared prefix.
    is_repeat: Option<bool>,
    /// Whether this is the first request of its prompt or session.
    pub opens_sample: bool,
}

impl Membership {
    pub fn of(Record { tags, asked, .. }: &Record, header: HeaderGroup) -> Self {
        let repeated = tags.prefix.map_or(Tokens::ZERO, |prefix| prefix.repeated);
        Self {
            target: tags.target,
            header,
            class: tags.class,
            turn: u8::try_from(tags.turn).unwrap_or(u8::MAX),
            is_sub_agent: tags.session.map(|place| place.agent > 0),
            context: LengthBucket::of(asked.input),
            new_input: LengthBucket::of(asked.input - repeated),
            is_repeat: tags.prefix.map(|prefix| prefix.is_repeat()),
            opens_sample: tags.opens_sample(),
        }
    }

    pub fn is_in(self, group: GroupKey, facts: &Facts) -> bool {
        self.keys(facts).any(|own| own == group)
    }

    /// The request's groups, leaving out the kinds of group that do not apply to this run.
    pub fn keys(self, facts: &Facts) -> impl Iterator<Item = GroupKey> + use<> {
        let is_mixed = !facts.classes.is_empty();
        let has_turn = facts.is_multi_turn && (!is_mixed || self.is_sub_agent.is_some());
        let agent = self.is_sub_agent.filter(|_| facts.replays_sessions);
        [
            (facts.targets.len() > 1).then_some(GroupKey::Target(self.target)),
            facts.group_header.is_some().then_some(GroupKey::Header(self.header)),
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

/// The figures of one group of requests. They serialize as an entry of a result file's breakdown,
/// such as `per_turn`.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Group {
    pub completed: u64,
    pub failed: u64,
    pub cancelled: u64,
    /// The requests that met their goodput limits, or `None` if there are no limits.
    #[serde(skip)]
    pub good: Option<u64>,
    pub total_input_tokens: Tokens,
    pub total_output_tokens: Tokens,
    pub total_cached_tokens: Option<Tokens>,
    pub request_throughput: Option<f64>,
    pub request_goodput: Option<f64>,
    pub output_throughput: Option<f64>,
    #[serde(flatten, serialize_with = "latency_keys")]
    pub latencies: Latencies,
}

/// Counts the requests of each group while the run goes on.
#[derive(Default)]
pub struct Groups(BTreeMap<GroupKey, Group>);

impl Groups {
    /// `is_good` says whether the request met its goodput limits, if it has any.
    pub fn add(
        &mut self,
        record: &Record,
        figures: &RequestFigures,
        membership: Membership,
        is_good: Option<bool>,
        facts: &Facts,
    ) {
        for key in membership.keys(facts) {
            let group = self.0.entry(key).or_default();
            if let Some(is_good) = is_good {
                *group.good.get_or_insert(0) += u64::from(is_good);
            }
            if !record.outcome.is_success() {
                group.failed += u64::from(!record.outcome.was_given_up());
                group.cancelled += u64::from(record.outcome == Outcome::Cancelled);
                continue;
            }
            group.completed += 1;
            group.total_input_tokens += figures.input;
            group.total_output_tokens += figures.output;
            if let Some(cached) = record.reply.usage.cached {
                *group.total_cached_tokens.get_or_insert_default() += cached;
            }
        }
    }

    /// Finishes the groups. `latencies_of` gives the distributions of one group's requests.
    pub fn conclude(
        mut self,
        facts: &Facts,
        duration: Nanos,
        latencies_of: impl Fn(GroupKey) -> Latencies,
    ) -> BTreeMap<GroupKey, Group> {
        // Recorded prompts say only what they repeat. There is then no group of first uses to
        // compare the repeats with.
        if facts.shard.is_none() && !self.0.contains_key(&GroupKey::Prefix { is_repeat: false }) {
            self.0.remove(&GroupKey::Prefix { is_repeat: true });
        }
        // If no reply had the header, its one group would only repeat the whole run.
        if !self.0.contains_key(&GroupKey::Header(HeaderGroup::Value(0))) {
            self.0.remove(&GroupKey::Header(HeaderGroup::Absent));
        }
        // A class that was never drawn still has its row.
        for (nth, _) in (0..=u8::MAX).zip(&facts.classes) {
            self.0.entry(GroupKey::Class(nth)).or_default();
        }
        for (key, group) in &mut self.0 {
            group.request_throughput = duration.rate_of(group.completed as f64);
            group.request_goodput = group.good.and_then(|good| duration.rate_of(good as f64));
            group.output_throughput = duration.rate_of(group.total_output_tokens.as_f64());
            group.latencies = latencies_of(*key);
        }
        self.0
    }
}
