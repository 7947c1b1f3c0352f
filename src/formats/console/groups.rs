//! Figures per target, per turn and per use of a prefix.

use super::{MISSING, Table};
use crate::formats::Report;
use crate::model::Nanos;

impl Report<'_> {
    pub(super) fn write_groups(&self, table: &mut Table) {
        let groups = &self.outcome.summary.groups;
        let names: Vec<_> = groups.keys().map(|key| self.group_name(*key)).collect();
        let Some(width) = names.iter().map(String::len).max() else { return };
        let mut line = |name: &str, cells: Vec<String>| {
            let cells: String = cells.iter().map(|cell| format!(" {cell:>9}")).collect();
            table.line(format_args!("{name:<width$}{cells}"));
        };
        let titles = [
            "Succeeded",
            "Failed",
            "Input",
            "Cached",
            "Output",
            "TTFT",
            "P99 TTFT",
            "TPOT",
            "E2EL",
        ];
        line("", titles.map(str::to_owned).into());
        for (name, group) in names.iter().zip(groups.values()) {
            let millis = |span: Option<Nanos>| {
                span.map_or(MISSING.to_owned(), |span| format!("{:.2}", span.as_millis_f64()))
            };
            let mut cells = vec![
                group.completed.to_string(),
                group.failed.to_string(),
                group.input_tokens.to_string(),
                group.cached_tokens.map_or(MISSING.to_owned(), |tokens| tokens.to_string()),
                group.output_tokens.to_string(),
            ];
            for (nth, (_, latency)) in group.latencies.iter().enumerate() {
                cells.push(millis(latency.median));
                cells.extend((nth == 0).then(|| millis(latency.p99)));
            }
            line(name, cells);
        }
        table.line("Tokens are totals; times are medians in ms.");
    }
}
