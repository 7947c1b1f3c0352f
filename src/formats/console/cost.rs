//! Speed for each user, and what the tokens took.

use super::Table;
use crate::formats::Report;
use crate::formats::names::{COSTS, amount};

impl Report<'_> {
    /// Each that has a value, under its name.
    pub(in crate::formats) fn costs(&self) -> impl Iterator<Item = (&'static str, String)> {
        COSTS
            .into_iter()
            .filter_map(|(total, name, _)| Some((name, amount(self.outcome.total(total)?))))
    }

    pub(super) fn write_costs(&self, table: &mut Table) {
        self.costs().for_each(|(name, value)| table.row(&format!("{name}:"), value));
    }
}
