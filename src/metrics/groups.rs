//! Figures for parts of a run: each target, each turn, and first and repeated uses of a prefix.

use std::collections::BTreeMap;

use super::Figures;
use crate::model::{
    Distribution, Facts, Group, GroupKey, Membership, Metric, Ordered, Record, Row,
};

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
