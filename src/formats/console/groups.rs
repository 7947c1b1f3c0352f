//! Figures for sessions, and for the parts of a run.

use super::{MISSING, Table};
use crate::formats::Report;
use crate::model::{Distribution, GroupKey, Nanos};

/// Of more turns than this, only those whose number is a power of two are shown.
const MOST_TURNS: usize = 16;

impl Report<'_> {
    pub(super) fn write_sessions(&self, table: &mut Table) {
        let Some(sessions) = &self.outcome.summary.sessions else { return };
        table.title("Sessions", '-');
        table.row(
            "Whole sessions:",
            format_args!("{} of {}", sessions.time.samples, sessions.begun),
        );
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

    pub(super) fn write_groups(&self, table: &mut Table) {
        let summary = &self.outcome.summary;
        let turns = summary.groups.keys().filter(|key| matches!(key, GroupKey::Turn(_))).count();
        let is_shown = |key: &GroupKey| match key {
            GroupKey::Turn(nth) => turns <= MOST_TURNS || (u16::from(*nth) + 1).is_power_of_two(),
            _ => true,
        };
        let groups = Vec::from_iter(summary.groups.iter().filter(|(key, _)| is_shown(key)));
        let names: Vec<_> = groups.iter().map(|(key, _)| self.group_name(**key)).collect();
        let Some(width) = names.iter().map(|name| name.chars().count()).max() else { return };
        let has_goodput = !self.facts().classes.is_empty() && summary.good_requests.is_some();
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
        line(
            "",
            titles.into_iter().chain(has_goodput.then_some("Goodput")).map(str::to_owned).collect(),
        );
        for (name, (_, group)) in names.iter().zip(groups) {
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
            let goodput = group.good.and_then(|good| summary.per_second(good as f64));
            cells.extend(
                has_goodput.then(|| goodput.map_or(MISSING.to_owned(), |it| format!("{it:.2}"))),
            );
            line(name, cells);
        }
        table.line("Tokens are totals; times are medians in ms.");
        if turns > MOST_TURNS {
            table.line("The saved result has every turn.");
        }
    }
}
