//! Figures for the parts of a run.

use std::collections::BTreeMap;

use super::Figures;
use crate::model::{
    Distribution, Facts, Group, GroupKey, Membership, Metric, Ordered, Outcome, Record, Row,
};

#[derive(Default)]
pub struct Groups(BTreeMap<GroupKey, Group>);

impl Groups {
    /// `is_good` says whether it met its limits, if it has any.
    pub fn add(
        &mut self,
        record: &Record,
        figures: &Figures,
        is_good: Option<bool>,
        facts: &Facts,
    ) {
        for key in Membership::of(record).keys(facts) {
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
            group.input_tokens += figures.input;
            group.output_tokens += figures.output;
            if let Some(cached) = record.reply.usage.cached {
                *group.cached_tokens.get_or_insert_default() += cached;
            }
        }
    }

    pub fn conclude(mut self, rows: &Ordered<Row>, facts: &Facts) -> BTreeMap<GroupKey, Group> {
        // Recorded prompts say only what they repeat, so there is no first use to set that beside.
        if facts.shard.is_none() && !self.0.contains_key(&GroupKey::Prefix { is_repeat: false }) {
            self.0.remove(&GroupKey::Prefix { is_repeat: true });
        }
        // A class that was never drawn still has its row.
        (0..)
            .zip(&facts.classes)
            .for_each(|(nth, _)| _ = self.0.entry(GroupKey::Class(nth)).or_default());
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
