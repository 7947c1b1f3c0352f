//! Figures for sessions, and for the parts of a run.

use super::Report;
use crate::metrics::latency::Distribution;
use crate::record::Nanos;
use crate::render::Table;
use crate::render::html::PartTable;

impl Report<'_> {
    pub fn write_sessions(&self, table: &mut Table) {
        let Some(sessions) = &self.outcome.summary.sessions else { return };
        table.title("Sessions", '-');
        table.row("Whole sessions:", format_args!("{} of {}", sessions.completed, sessions.begun));
        let mut rows = |name: &str, time: &Distribution| {
            for (statistic, span) in
                [("Mean", time.mean), ("Median", time.median), ("P99", time.p99)]
            {
                table.number(&format!("{statistic} {name} (s):"), span.map(Nanos::as_secs_f64));
            }
        };
        rows("session time", &sessions.time);
        rows("time without pauses", &sessions.active_time);
    }

    pub fn write_groups(&self, table: &mut Table) {
        let Some(PartTable { rows, legend, .. }) = self.group_table() else { return };
        let names = rows.iter().filter_map(|row| row.first());
        let width = names.map(|name| name.chars().count()).max().unwrap_or_default();
        for (name, cells) in rows.iter().filter_map(|row| row.split_first()) {
            let cells: String = cells.iter().map(|cell| format!(" {cell:>9}")).collect();
            table.line(format_args!("{name:<width$}{cells}"));
        }
        table.line(legend);
    }
}
