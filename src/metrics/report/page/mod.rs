//! The page of one run, for `--html` and `--markdown`. Its size does not grow with the number of requests.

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
use crate::record::FailureClass;
use crate::render::{
    Card, Document, Grid, Statement, Tone, counted, percent, rounded, two_decimals,
};

/// `finding` is what `explain` makes of the run, if anything.
pub fn page(result: &RunResult, date: &str, finding: Option<Card>) -> Document {
    let (facts, summary) = (&result.facts, &result.summary);
    let label = facts.label.as_ref().unwrap_or(&facts.backend);
    let (verdict, worst) = (Statement::from(&result.verdict()), WorstWait::of(summary));
    let tables = [
        Some(metric_table(summary, &facts.selection.percentiles)),
        group_table(result),
        rank_table(result),
        requests::slowest_table(result),
    ];
    Document {
        title: format!("{label}: {}, {date}", facts.model_id),
        answer: answer(result, worst, verdict.tone),
        verdict,
        cards: failure_card(summary).into_iter().chain(finding).collect(),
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

/// Says what failed, how fast the rest was, and whether the server stalled.
fn answer(result: &RunResult, worst: Option<WorstWait>, verdict: Tone) -> Statement {
    let (summary, counts) = (&result.summary, result.counts());
    let cause = commonest_first(summary).first().map(|(class, group)| {
        format!("{} {class}", if group.count == counts.failed { "with" } else { "mostly with" })
    });
    let failures = cause.map(|cause| {
        format!("{} of {} failed, {cause}", counts.failed, counted(counts.requests(), "request"))
    });
    if !result.has_success() {
        return Statement::of_clause(Tone::Bad, &failures.unwrap_or("No request succeeded".into()));
    }
    let who = match &failures {
        Some(failures) => format!("{failures}; the {} that succeeded", counts.completed),
        None => counted(counts.completed, "request"),
    };
    let throughput = match summary.output_throughput().filter(|rate| *rate > 0.0) {
        Some(tokens) => format!("got {} output tokens/s", rounded(tokens)),
        None => {
            format!("ended at {} a second", rounded(summary.request_throughput().unwrap_or(0.0)))
        }
    };
    let median = |metric| {
        let median = summary.samples(metric).percentile(50.0)?.as_millis_f64();
        Some(format!("a median {} of {} ms", names(metric).1, rounded(median)))
    };
    let medians = [median(Metric::Ttft).or_else(|| median(Metric::E2el)), median(Metric::Tpot)];
    let medians = Vec::from_iter(medians.into_iter().flatten()).join(" and ");
    let medians = if medians.is_empty() { medians } else { format!(", with {medians}") };
    let stall = worst.filter(WorstWait::is_stall).map(|worst| format!(", but {worst}"));
    let tone = match (verdict, &stall) {
        (Tone::Bad, _) if failures.is_some() => Tone::Bad,
        (Tone::Bad, _) | (_, Some(_)) => Tone::Doubt,
        _ => Tone::Plain,
    };
    Statement::of_clause(tone, &format!("{who} {throughput}{medians}{}", stall.unwrap_or_default()))
}

fn commonest_first(summary: &Summary) -> Vec<(&FailureClass, &FailureGroup)> {
    let mut failures = Vec::from_iter(&summary.counts.failures);
    failures.sort_by_key(|(_, group)| std::cmp::Reverse(group.count));
    failures
}

fn failure_card(summary: &Summary) -> Option<Card> {
    let (counts, failures) = (&summary.counts, commonest_first(summary));
    let row = |(class, group): &(&FailureClass, &FailureGroup)| {
        let share = percent(group.count as f64 / counts.requests() as f64);
        vec![class.to_string(), group.count.to_string(), share, group.messages.join(" | ")]
    };
    let hints = failures.iter().filter_map(|(class, group)| {
        let hint = group.messages.iter().find_map(|message| hint_for(**class, message))?;
        Some(("Try", format!("Against {class}: {hint}.")))
    });
    let titles = ["Cause", "Requests", "Share of all requests", "Messages"];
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
    let rates = [
        ("Requests/s", summary.request_throughput()),
        ("Good requests/s", summary.request_goodput()),
        ("Output tokens/s", summary.output_throughput().filter(|rate| *rate > 0.0)),
        ("Peak output tokens/s", summary.peak_output.map(|tokens| tokens.as_f64())),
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
