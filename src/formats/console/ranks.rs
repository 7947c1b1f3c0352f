//! The processes of a merged run.

use super::{MISSING, Table};
use crate::formats::{Report, verdict};
use crate::model::Rank;

impl Report<'_> {
    pub(super) fn write_ranks(&self, table: &mut Table) {
        if self.outcome.ranks.is_empty() {
            return;
        }
        table.title("Ranks", '-');
        let mut line = |[rank, completed, failed, skew, clock, verdict]: [&str; 6]| {
            table.line(format_args!(
                "{rank:>4} {completed:>9} {failed:>7} {skew:>11} {clock:>6}  {verdict}"
            ));
        };
        line(["Rank", "Succeeded", "Failed", "Start skew", "Clock", "Self-audit"]);
        for Rank { rank, facts, counts, audit, start_skew, is_partial, .. } in &self.outcome.ranks {
            let skew = start_skew.map_or(MISSING.to_owned(), |skew| skew.to_string());
            let verdict =
                verdict::verdict(audit, facts) + if *is_partial { " It ended early." } else { "" };
            line([
                &rank.to_string(),
                &counts.completed.to_string(),
                &counts.failed.to_string(),
                &skew,
                &audit.clock.to_string(),
                &verdict,
            ]);
        }
    }
}
