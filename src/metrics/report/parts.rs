//! Tables of the parts of a run, for the console, Markdown and the page alike.

use super::Report;
use crate::metrics::groups::{Group, GroupKey};
use crate::metrics::result::Rank;
use crate::record::Nanos;
use crate::render::html::PartTable;
use crate::render::{MISSING, two_decimals};

/// A run with more turns than this shows only turns 1, 2, 4, 8 and so on.
const MOST_TURNS: usize = 16;

impl Report<'_> {
    /// A row for each server, class, turn and so on, if the run has any.
    pub fn group_table(&self) -> Option<PartTable> {
        let summary = &self.outcome.summary;
        let turns = summary.groups.keys().filter(|key| matches!(key, GroupKey::Turn(_))).count();
        let is_shown = |key: &GroupKey| match key {
            GroupKey::Turn(nth) => turns <= MOST_TURNS || (u16::from(*nth) + 1).is_power_of_two(),
            _ => true,
        };
        let has_goodput = !self.facts().classes.is_empty() && summary.good_requests.is_some();
        let titles = [
            "",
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
        let titles = titles.into_iter().chain(has_goodput.then_some("Goodput"));
        let mut rows = vec![titles.map(str::to_owned).collect()];
        for (key, group) in summary.groups.iter().filter(|(key, _)| is_shown(key)) {
            let goodput = group.good.and_then(|good| summary.per_second(good as f64));
            let mut row = vec![self.group_name(*key)];
            row.extend(group_cells(group));
            row.extend(has_goodput.then(|| two_decimals(goodput)));
            rows.push(row);
        }
        let legend = match turns {
            0..=MOST_TURNS => "Tokens are totals; times are medians in ms.",
            _ => "Tokens are totals; times are medians in ms. The saved result has every turn.",
        };
        (rows.len() > 1).then_some(PartTable { title: "Parts of the run", rows, legend })
    }

    /// A row for each process of a merged run.
    pub fn rank_table(&self) -> Option<PartTable> {
        let titles = ["Rank", "Succeeded", "Failed", "Start skew", "Clock", "Verdict"];
        let row = |rank: &Rank| {
            vec![
                rank.rank.to_string(),
                rank.counts.completed.to_string(),
                rank.counts.failed.to_string(),
                rank.start_skew.map_or(MISSING.to_owned(), |skew| skew.to_string()),
                rank.audit.clock.to_string(),
                rank.verdict().to_string(),
            ]
        };
        let mut rows = vec![titles.map(str::to_owned).into()];
        rows.extend(self.outcome.ranks.iter().map(row));
        let legend = "Start skew is how late a rank's first request started.";
        (rows.len() > 1).then_some(PartTable { title: "Ranks", rows, legend })
    }
}

fn group_cells(group: &Group) -> Vec<String> {
    let millis = |span: Option<Nanos>| two_decimals(span.map(Nanos::as_millis_f64));
    let mut cells = vec![
        group.completed.to_string(),
        group.failed.to_string(),
        group.input_tokens.to_string(),
        group.cached_tokens.map_or(MISSING.to_owned(), |tokens| tokens.to_string()),
        group.output_tokens.to_string(),
    ];
    // TTFT comes first, and is the only latency with its P99.
    for (nth, (_, latency)) in group.latencies.iter().enumerate() {
        cells.push(millis(latency.median));
        cells.extend((nth == 0).then(|| millis(latency.p99)));
    }
    cells
}
