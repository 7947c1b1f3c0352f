//! The tables that break a run down by group or by rank, for the console and for the page.

use crate::metrics::facts::Facts;
use crate::metrics::groups::{Group, GroupKey};
use crate::metrics::header_values::{HeaderGroup, HeaderValues};
use crate::metrics::result::{Rank, RunResult};
use crate::record::Nanos;
use crate::render::{Grid, GridRow, MISSING, Statement, Table, Title, Tone, two_decimals};

/// A run with more turns than this shows only turns 1, 2, 4, 8 and so on.
const MOST_TURNS: usize = 16;
/// Each column's title on the console, and on a page.
const GROUP_TITLES: [(&str, &str); 10] = [
    ("", "Part"),
    ("Succeeded", "Succeeded"),
    ("Failed", "Failed"),
    ("Input", "Input tokens"),
    ("Cached", "Cached tokens"),
    ("Output", "Output tokens"),
    ("TTFT", "Median TTFT (ms)"),
    ("P99 TTFT", "P99 TTFT (ms)"),
    ("TPOT", "Median TPOT (ms)"),
    ("E2EL", "Median E2EL (ms)"),
];

/// A row for each server, class, turn or other group of requests. `None` if the run has no groups.
pub fn group_table(RunResult { facts, summary, .. }: &RunResult) -> Option<Grid> {
    let turns = summary.groups.keys().filter(|key| matches!(key, GroupKey::Turn(_))).count();
    let is_shown = |key: &GroupKey| match key {
        GroupKey::Turn(nth) => turns <= MOST_TURNS || (u16::from(*nth) + 1).is_power_of_two(),
        _ => true,
    };
    let has_goodput = !facts.classes.is_empty() && summary.good_requests.is_some();
    let titles =
        GROUP_TITLES.into_iter().chain(has_goodput.then_some(("Goodput", "Good requests/s")));
    let mut rows = Vec::new();
    for (key, group) in summary.sorted_groups().into_iter().filter(|(key, _)| is_shown(key)) {
        let mut row = group_row(group_name(key, facts, &summary.header_values), group);
        row.extend(has_goodput.then(|| two_decimals(group.request_goodput)));
        let tone = if group.failed > 0 { Tone::Bad } else { Tone::Plain };
        rows.push(GridRow { tone, ..row.into() });
    }
    let legend = match turns {
        0..=MOST_TURNS => "Tokens are totals; times are medians in ms.",
        _ => "Tokens are totals; times are medians in ms. The saved result has every turn.",
    };
    let table = Grid::new(titles.map(|(short, full)| Title::new(short, full)), rows);
    (!table.rows.is_empty()).then(|| table.titled("Parts of the run", legend))
}

fn group_name(key: GroupKey, facts: &Facts, values: &HeaderValues) -> String {
    let header = facts.group_header.as_deref().unwrap_or_default();
    match key {
        GroupKey::Target(nth) => facts.targets.get(usize::from(nth)).cloned().unwrap_or_default(),
        GroupKey::Header(HeaderGroup::Absent) => format!("Without {header}"),
        GroupKey::Header(HeaderGroup::FurtherValues) => format!("Any other {header}"),
        GroupKey::Header(own) => format!("{header}: {}", values.value_of(own).unwrap_or_default()),
        GroupKey::Class(nth) => {
            facts.classes.get(usize::from(nth)).cloned().unwrap_or_default().name
        }
        GroupKey::Agent { is_sub: false } => "Parents".to_owned(),
        GroupKey::Agent { is_sub: true } => "Sub-agents".to_owned(),
        GroupKey::Context(bucket) => format!("Input up to {}", bucket.lengths().end()),
        GroupKey::NewInput(bucket) => format!("New input up to {}", bucket.lengths().end()),
        GroupKey::Turn(nth) => format!("Turn {}", u16::from(nth) + 1),
        GroupKey::Prefix { is_repeat: false } => "First use of a prefix".to_owned(),
        GroupKey::Prefix { is_repeat: true } => "Repeated prefix".to_owned(),
    }
}

/// The cells under [`GROUP_TITLES`].
fn group_row(name: String, group: &Group) -> Vec<String> {
    let millis = |span: Option<Nanos>| two_decimals(span.map(Nanos::as_millis_f64));
    let mut cells = vec![
        name,
        group.completed.to_string(),
        group.failed.to_string(),
        group.total_input_tokens.to_string(),
        group.total_cached_tokens.map_or(MISSING.to_owned(), |tokens| tokens.to_string()),
        group.total_output_tokens.to_string(),
    ];
    // TTFT comes first, and is the only latency whose P99 is shown.
    for (nth, (_, latency)) in group.latencies.iter().enumerate() {
        cells.push(millis(latency.median));
        cells.extend((nth == 0).then(|| millis(latency.p99)));
    }
    cells
}

/// A row for each process of a merged run. `None` for the run of a single process.
pub fn rank_table(result: &RunResult) -> Option<Grid> {
    let titles = ["Rank", "Succeeded", "Failed", "Start skew", "Clock", "Verdict"];
    let row = |rank: &Rank| {
        let verdict = Statement::from(&rank.verdict());
        let cells = vec![
            rank.rank.to_string(),
            rank.counts.completed.to_string(),
            rank.counts.failed.to_string(),
            rank.start_skew.map_or(MISSING.to_owned(), |skew| skew.to_string()),
            rank.audit.clock.to_string(),
            verdict.text,
        ];
        GridRow { tone: verdict.tone, ..cells.into() }
    };
    let legend = "Start skew is how late a rank's first request started.";
    let table = Grid::new(titles, result.ranks.iter().map(row)).titled("Ranks", legend);
    (!table.rows.is_empty()).then_some(table)
}

/// Lays out [`group_table`] for the console.
pub fn write_groups(table: &mut Table, result: &RunResult) {
    let Some(groups) = group_table(result) else { return };
    let rows = groups.console_lines();
    let names = rows.iter().filter_map(|row| row.first());
    let width = names.map(|name| name.chars().count()).max().unwrap_or_default();
    for (name, cells) in rows.iter().filter_map(|row| row.split_first()) {
        let cells: String = cells.iter().map(|cell| format!(" {cell:>9}")).collect();
        table.line(format_args!("{name:<width$}{cells}"));
    }
    table.line(groups.legend);
}

/// Lays out [`rank_table`] for the console.
pub fn write_ranks(table: &mut Table, result: &RunResult) {
    let Some(ranks) = rank_table(result) else { return };
    table.title(&ranks.title, '-');
    for row in ranks.console_lines() {
        if let [rank, completed, failed, skew, clock, verdict] = &row[..] {
            table.line(format_args!(
                "{rank:>4} {completed:>9} {failed:>7} {skew:>11} {clock:>6}  {verdict}"
            ));
        }
    }
}
