//! The page of one run, for `--html` and `--markdown`. Its size does not grow with the number of requests.

mod answer;
mod over_time;
mod percentiles;
mod requests;

use self::requests::WorstWait;
use super::breakdowns::{group_table, rank_table};
use super::console;
use crate::metrics::counts::FailureGroup;
use crate::metrics::metric::Metric;
use crate::metrics::names::{costs, label_ending, names};
use crate::metrics::result::RunResult;
use crate::metrics::summary::Summary;
use crate::protocol::hint_for;
use crate::record::{FailureClass, Nanos, WallTime};
use crate::render::{
    Card, Document, Grid, GridRow, Statement, Tone, percent, two_decimals, utc_time,
};

/// `finding` is what `explain` makes of the run, if anything.
pub fn page(result: &RunResult, finding: Option<Card>) -> Document {
    let (facts, summary) = (&result.facts, &result.summary);
    let label = facts.label.as_ref().unwrap_or(&facts.backend);
    let (verdict, worst) = (result.verdict(), WorstWait::of(summary));
    let tables = [
        Some(metric_table(summary, &facts.selection.percentiles)),
        group_table(result),
        rank_table(result),
        requests::slowest_table(result),
    ];
    Document {
        title: format!("{label}: {}, {}", facts.model_id, utc_time(result.started)),
        answer: answer::answer(result, &verdict, worst),
        verdict: (&verdict).into(),
        cards: failure_card(result).into_iter().chain(finding).collect(),
        headlines: headlines(result),
        lead_charts: over_time::charts(result, worst),
        tables: tables.into_iter().flatten().collect(),
        sections: vec![("Latency by percentile", percentiles::charts(summary))],
        notes: result.all_notes().iter().map(ToString::to_string).collect(),
        command: facts.command.clone(),
        console: console::text(result, true),
        ..Document::default()
    }
}

fn failure_card(RunResult { facts, summary, started, .. }: &RunResult) -> Option<Card> {
    let (counts, mut failures) = (&summary.counts, Vec::from_iter(&summary.counts.failures));
    failures.sort_by_key(|(_, group)| std::cmp::Reverse(group.count));
    let row = |(class, group): &(&FailureClass, &FailureGroup)| {
        let examples = summary.highlights.failures().filter(|it| it.failure == Some(**class));
        let example = examples.min_by_key(|request| request.start);
        let cells = vec![
            class.to_string(),
            group.count.to_string(),
            percent(group.count as f64 / counts.requests() as f64),
            example.map(|it| facts.request_id(it.index)).unwrap_or_default(),
            example.map(|it| utc_time(WallTime(started.0 + it.end))).unwrap_or_default(),
            group.messages.join(" | "),
        ];
        let moment = example.map(|it| it.start.as_secs_f64()..it.end.as_secs_f64());
        GridRow { moment, ..cells.into() }
    };
    let hints = failures.iter().filter_map(|(class, group)| {
        let hint = group.messages.iter().find_map(|message| hint_for(**class, message))?;
        Some(("Advice", format!("{hint} ({class}).")))
    });
    let example = format!("{} of one", facts.request_id_title());
    let titles = ["Cause", "Requests", "Share of all", &example, "It failed at (UTC)", "Messages"];
    (!failures.is_empty()).then(|| Card {
        title: Statement::new(Tone::Bad, "Failures, by cause"),
        lines: hints.collect(),
        table: Some(Grid::new(titles, failures.iter().map(row))),
    })
}

/// The few figures at the top of the page, each with its name.
fn headlines(result: &RunResult) -> Vec<(String, String)> {
    let summary = &result.summary;
    let ended = format!("{} / {}", summary.counts.completed, summary.counts.failed);
    let mut headlines = vec![("Succeeded / failed".to_owned(), ended)];
    let peak = summary.peak_output.map(|tokens| tokens.as_f64());
    let rates = [
        ("Requests/s", summary.request_throughput()),
        ("Good requests/s", summary.request_goodput()),
        ("Output tokens/s", summary.output_throughput().filter(|rate| *rate > 0.0)),
        // The peak is a count in one whole second, which a shorter run does not have.
        ("Peak output tokens/s", peak.filter(|_| summary.duration >= Nanos::from_secs(1))),
    ];
    let rates = rates.into_iter().filter(|(_, rate)| rate.is_some());
    headlines.extend(rates.map(|(name, rate)| (name.to_owned(), two_decimals(rate))));
    for metric in [Metric::Ttft, Metric::Tpot, Metric::E2el] {
        let latency = summary.samples(metric).distribution(&[]).in_millis();
        let both =
            latency.median.zip(latency.p99).map(|(median, p99)| format!("{median:.1} / {p99:.1}"));
        headlines.extend(both.map(|both| (format!("{} P50 / P99 (ms)", names(metric).1), both)));
    }
    headlines.extend(costs(result).map(|(name, value)| (name.to_owned(), value)));
    headlines
}

/// A row of statistics for each reported metric.
fn metric_table(summary: &Summary, percents: &[f64]) -> Grid {
    let titles = ["Metric", "Samples", "Mean", "Median"].map(str::to_owned).into_iter();
    let rows = summary.distributions().map(|(metric, distribution)| {
        let name = format!("{}{}", names(metric).1, label_ending(metric.unit()));
        let mut row = vec![name, distribution.samples.to_string()];
        row.extend([distribution.mean, distribution.median].map(two_decimals));
        row.extend(distribution.percentiles.iter().map(|(_, value)| two_decimals(*value)));
        row
    });
    Grid::new(titles.chain(percents.iter().map(|percent| format!("P{percent}"))), rows)
}
