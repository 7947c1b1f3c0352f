//! The processes of a merged run, on the console and in JSON.

use serde_json::{Value, json};

use super::console::{MISSING, Table};
use super::json::audit;
use super::{Report, client_block};
use crate::metrics::Rank;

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
            let verdict = client_block::verdict(audit, facts)
                + if *is_partial { " It ended early." } else { "" };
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

    pub(super) fn ranks_json(&self) -> Value {
        let of = |rank: &Rank| {
            json!({
                "rank": rank.rank,
                "file": rank.file.to_string_lossy(),
                "completed": rank.counts.completed,
                "failed": rank.counts.failed,
                "start_skew_ns": rank.start_skew,
                "partial": rank.is_partial,
                "clock": rank.audit.clock,
                "client_limited": rank.audit.is_client_limited(),
                "verdict": client_block::verdict(&rank.audit, &rank.facts),
                "audit": audit(&rank.audit),
            })
        };
        self.outcome.ranks.iter().map(of).collect()
    }
}
