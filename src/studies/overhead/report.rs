//! The findings of `tokenwire overhead`.

use serde::Serialize;
use serde_json::{Map, Value};

use super::pairing::{Delays, TokenCounts};
use super::point::{LAG_PERCENTILE, Point};
use crate::analysis::{Findings, Invocation, StudyNotes, as_flags};
use crate::metrics::{Distribution, Total, verdict_of_runs};
use crate::record::histogram::SpanHistogram;
use crate::record::{Concern, ConcernKind, Nanos, Verdict};
use crate::render::{
    Axis, Chart, Columns, Document, Series, Statement, Title, Tone, counted, rounded,
};

/// Picks one kind of delay.
type Kind = fn(&Delays) -> &SpanHistogram;
/// Picks one count of a load.
type Count = fn(&Point) -> u64;

const KINDS: [(&str, Kind); 4] = [
    ("request", |it| &it.request),
    ("ttft", |it| &it.ttft),
    ("token", |it| &it.token),
    ("e2el", |it| &it.e2el),
];

/// The first load's row, so that a single load's figures stand at the top level.
#[derive(Serialize)]
pub struct Summary {
    #[serde(flatten)]
    first: Option<Row>,
    /// The flags of the first load at which the gateway fell behind.
    falls_behind_at: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct Row {
    /// The load, any other listed setting, and the delays.
    #[serde(flatten)]
    figures: Map<String, Value>,
    completed: u64,
    failed: u64,
    request_throughput: Option<f64>,
    output_throughput: Option<f64>,
    #[serde(flatten)]
    counts: TokenCounts,
    falls_behind: Option<bool>,
    floor: Option<Map<String, Value>>,
}

/// `varied` are the flags that have lists.
pub fn findings(points: &[Point], varied: &[String]) -> Findings<Summary, Row> {
    let label = |point: &Point| match as_flags(&point.settings) {
        flags if flags.is_empty() => "this load".to_owned(),
        flags => flags,
    };
    let mut notes = StudyNotes::default();
    points.iter().for_each(|point| notes.add_failures(&label(point), &point.through.result));
    let mut verdict =
        verdict_of_runs(points.iter().map(|it| (format!("at {}", label(it)), &it.through.result)));
    // That is an answer here, and not a fault of the measurement.
    verdict.remove(ConcernKind::FellBehind);
    points.iter().for_each(|point| add_concerns(&mut verdict, point, &label(point)));
    let rows = Vec::from_iter(points.iter().map(row));
    let falls_behind_at = points.iter().find(|point| point.falls_behind() == Some(true)).map(label);
    Findings {
        kind: "overhead",
        document: document(points, varied, falls_behind_at.as_deref()),
        summary: Summary { first: rows.first().cloned(), falls_behind_at },
        rows_key: "points",
        rows,
        verdict,
        notes: notes.notes,
        invocation: Invocation::default(),
    }
}

fn add_concerns(verdict: &mut Verdict, point: &Point, label: &str) {
    let TokenCounts { tokens_lost, tokens_reordered, unpaired_replies, .. } =
        point.through.delays.counts;
    let mut add = |applies: bool, kind, text: String| {
        verdict.extend(applies.then(|| Concern::new(kind, format!("at {label}, {text}."))));
    };
    let (lost, reordered) = (counted(tokens_lost, "token"), counted(tokens_reordered, "token"));
    add(
        tokens_lost > 0,
        ConcernKind::Failures,
        format!("replies that seemed whole had lost {lost}"),
    );
    add(tokens_reordered > 0, ConcernKind::Failures, format!("{reordered} came out of place"));
    let unpaired = format!(
        "{unpaired_replies} of the replies did not come fresh from the upstream, and are left out"
    );
    add(unpaired_replies > 0, ConcernKind::Failures, unpaired);
    let lag = point.through.upstream_lag();
    let late = format!(
        "tokenwire's upstream wrote {}% of its tokens over {} late, so the load was uneven. Give tokenwire cores of its own",
        100.0 - LAG_PERCENTILE,
        lag.unwrap_or_default()
    );
    add(lag.is_some(), ConcernKind::ClientLimited, late);
    let is_undecided = lag.is_none() && point.floor.is_some() && point.falls_behind().is_none();
    let own_limit =
        "tokenwire falls behind even without the gateway. Try --threads, or a larger machine";
    add(is_undecided, ConcernKind::ClientLimited, own_limit.to_owned());
}

fn delay_keys(delays: &Delays) -> Map<String, Value> {
    let keys = KINDS.into_iter().flat_map(|(name, kind)| {
        let all = Distribution::pooled(kind(delays), &[90.0]).in_millis();
        let p90 = all.percentiles.first().and_then(|(_, value)| *value);
        let statistics =
            [("mean", all.mean), ("median", all.median), ("p90", p90), ("p99", all.p99)];
        statistics.map(|(statistic, value)| (format!("{statistic}_added_{name}_ms"), value.into()))
    });
    keys.collect()
}

fn row(point: &Point) -> Row {
    let (result, delays) = (&point.through.result, &point.through.delays);
    let mut figures = Map::from_iter([
        ("max_concurrency".to_owned(), result.facts.max_concurrency.into()),
        ("request_rate".to_owned(), result.facts.pace.rate().map(|rate| rate.0).into()),
    ]);
    for (flag, value) in &point.settings {
        figures
            .entry(flag.replace('-', "_"))
            .or_insert(serde_json::from_str(value).unwrap_or(value.as_str().into()));
    }
    figures.extend(delay_keys(delays));
    Row {
        figures,
        completed: result.counts().completed,
        failed: result.counts().failed,
        request_throughput: result.total(Total::RequestThroughput),
        output_throughput: result.total(Total::OutputThroughput),
        counts: delays.counts,
        falls_behind: point.falls_behind(),
        floor: point.floor.as_ref().map(|floor| delay_keys(&floor.delays)),
    }
}

fn millis(spans: &SpanHistogram, percent: f64) -> Option<f64> {
    spans.percentile(percent).map(Nanos::as_millis_f64)
}

fn median_and_p99(spans: &SpanHistogram) -> Option<String> {
    Some(format!("{:.2} / {:.2}", millis(spans, 50.0)?, millis(spans, 99.0)?))
}

fn document(points: &[Point], varied: &[String], falls_behind_at: Option<&str>) -> Document {
    let mut columns = Columns::of(points);
    for flag in varied {
        columns.add(flag, |point| {
            point.settings.iter().find(|it| it.0 == *flag).map(|it| it.1.clone())
        });
    }
    columns.add(Title::new("Tok/s", "Output tokens/s"), |it| {
        it.through.result.total(Total::OutputThroughput).map(rounded)
    });
    columns.add(Title::new("Way in", "Request's way in (ms)"), |it| {
        median_and_p99(&it.through.delays.request)
    });
    columns.add(Title::new("TTFT", "Added to TTFT (ms)"), |it| {
        median_and_p99(&it.through.delays.ttft)
    });
    columns.add(Title::new("Token", "Added to each token (ms)"), |it| {
        median_and_p99(&it.through.delays.token)
    });
    columns.add(Title::new("Floor TTFT", "Floor of TTFT (ms)"), |it| {
        median_and_p99(&it.floor.as_ref()?.delays.ttft)
    });
    columns.add(Title::new("Floor token", "Floor of a token (ms)"), |it| {
        median_and_p99(&it.floor.as_ref()?.delays.token)
    });
    let counts: [(&str, Count); 4] = [
        ("Failed", |it| it.through.result.counts().failed),
        ("Lost", |it| it.through.delays.counts.tokens_lost),
        ("Merged", |it| it.through.delays.counts.tokens_merged),
        ("Reordered", |it| it.through.delays.counts.tokens_reordered),
    ];
    for (title, count) in
        counts.into_iter().filter(|(_, count)| points.iter().any(|it| count(it) > 0))
    {
        columns.add(title, count);
    }
    columns.add("Keeps up", |point| match point.falls_behind() {
        Some(true) => "no",
        Some(false) => "yes",
        None => "cannot tell",
    });
    let tone = |point: &Point| {
        point.falls_behind().map_or(Tone::Doubt, |it| if it { Tone::Bad } else { Tone::Plain })
    };
    let legend = "Each delay is a median / P99 in ms. It includes the floor, which is the same delay without the gateway.";
    let total = |count: fn(&TokenCounts) -> u64| {
        points.iter().map(|it| count(&it.through.delays.counts)).sum::<u64>()
    };
    let tokens = format!(
        "{} sent, {} lost, {} merged, {} reordered",
        total(|it| it.tokens_sent),
        total(|it| it.tokens_lost),
        total(|it| it.tokens_merged),
        total(|it| it.tokens_reordered)
    );
    let limit = match falls_behind_at {
        Some(flags) => format!("at {flags}"),
        None if points.iter().all(|it| it.falls_behind().is_some()) => {
            "at none of these loads".to_owned()
        }
        None => "at none of the loads that could be judged".to_owned(),
    };
    let lost = total(|it| it.tokens_lost);
    Document {
        answer: answer(points.first(), falls_behind_at, lost),
        headlines: vec![("Tokens".to_owned(), tokens), ("Falls behind".to_owned(), limit)],
        lead_charts: Vec::from_iter((points.len() > 1).then(|| chart(points))),
        tables: vec![columns.into_grid(tone).titled("Added delay", legend)],
        ..Document::default()
    }
}

fn answer(first: Option<&Point>, falls_behind_at: Option<&str>, lost: u64) -> Statement {
    let medians = first.and_then(|point| {
        let delays = &point.through.delays;
        Some((as_flags(&point.settings), millis(&delays.ttft, 50.0)?, millis(&delays.token, 50.0)?))
    });
    let Some((flags, ttft, token)) = medians else {
        return Statement::new(Tone::Bad, "No reply of the first load came through the gateway.");
    };
    let place = if flags.is_empty() { flags } else { format!(" at {flags}") };
    let limit =
        falls_behind_at.map(|flags| format!(" It falls behind at {flags}.")).unwrap_or_default();
    let (ttft, token) = (rounded(ttft), rounded(token));
    let loss =
        if lost > 0 { format!(" It lost {}.", counted(lost, "token")) } else { String::new() };
    Statement::new(
        if lost > 0 { Tone::Bad } else { Tone::Plain },
        format!(
            "The gateway adds a median of {ttft} ms to TTFT and {token} ms to each token{place}.{loss}{limit}"
        ),
    )
}

fn chart(points: &[Point]) -> Chart {
    let series = |name: &str, percent: f64, spans: fn(&Point) -> Option<&SpanHistogram>| {
        let point = |it: &Point| {
            Some((it.through.result.total(Total::OutputThroughput)?, millis(spans(it)?, percent)?))
        };
        Series::line(name, points.iter().filter_map(point))
    };
    let series = vec![
        series("TTFT, median", 50.0, |it| Some(&it.through.delays.ttft)),
        series("each token, median", 50.0, |it| Some(&it.through.delays.token)),
        series("each token, P99", 99.0, |it| Some(&it.through.delays.token)),
        series("floor of a token, median", 50.0, |it| Some(&it.floor.as_ref()?.delays.token)),
    ];
    Chart::new(
        "Added delay by load",
        Axis::new("Output tokens/s"),
        Axis::new("Added delay (ms)"),
        series,
    )
}
