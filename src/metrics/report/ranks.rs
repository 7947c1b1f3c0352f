//! The processes of a merged run.

use super::Report;
use crate::render::Table;

impl Report<'_> {
    pub fn write_ranks(&self, table: &mut Table) {
        let Some(ranks) = self.rank_table() else { return };
        table.title(ranks.title, '-');
        for row in &ranks.rows {
            if let [rank, completed, failed, skew, clock, verdict] = &row[..] {
                table.line(format_args!(
                    "{rank:>4} {completed:>9} {failed:>7} {skew:>11} {clock:>6}  {verdict}"
                ));
            }
        }
    }
}
