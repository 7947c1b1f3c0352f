//! The findings of `tokenwire chart`.

use serde_json::{Value, json};

use super::choice::{Choice, Doubt, Merit};
use super::mismatch::Mismatch;
use super::point::Point;
use super::{Line, Lines};
use crate::analysis::judge::Ruling;
use crate::analysis::note::FindingNote;
use crate::analysis::real_load::RealLoad;
use crate::analysis::report::{column, flags, row, titled};
use crate::metrics::names::{self, COSTS};
use crate::metrics::{Figure, GoodputLimits, Metric, Statistic, Total, figure_value};
use crate::record::{Concern, ConcernKind, Verdict};
use crate::render::html::{Chart, Look, Series};
use crate::render::{Findings, Row, amount};

const P99: Statistic = Statistic::Percentile(99.0);
const SERVES_THE_MOST: &str = "serves the most";
const LATENCIES: [Metric; 3] = [Metric::Ttft, Metric::Tpot, Metric::E2el];

pub fn chart(lines: &Lines) -> Findings {
    let (front, divisor) = (lines.front(), lines.divisor());
    let [choice, by_cost] = [Merit::Throughput, Merit::Cost].map(|merit| lines.choice(merit));
    let is_on_front = |place: (f64, f64)| {
        front.binary_search_by(|it| place.0.total_cmp(&it.0)).is_ok_and(|nth| front[nth] == place)
    };
    let point_row = |line: &Line, point: &Point| {
        let mut all = row(json!({
            "label": name(line),
            "max_concurrency": point.result.facts.max_concurrency,
            "request_rate": point.rate(),
            "within_limits": lines.limits.map(|_| <&str>::from(point.fit())),
            "outcome": point.ruling.map(<&str>::from),
            "pareto": !point.is_failing() && point.place(divisor(point)).is_some_and(is_on_front),
            "client_limited": point.result.audit().map(|_| point.result.is_client_limited()),
            "partial": point.result.is_partial(),
        }));
        all.extend(
            point
                .result
                .figures()
                .map(|(figure, value)| (figure.key(), figure_value(figure, value))),
        );
        all.insert("failed".to_owned(), point.result.counts().failed.into());
        all
    };
    let rows = Vec::from_iter(
        lines.all.iter().flat_map(|line| line.points.iter().map(|it| point_row(line, it))),
    );
    let totals = [Total::Failed, Total::OutputThroughput].into_iter().chain(COSTS.map(|it| it.0));
    let is_limited = |metric| {
        lines.limits.is_some_and(|it| it.all().any(|(own, limit)| own == metric && limit.is_some()))
    };
    let totals = totals
        .chain(is_limited(Metric::Itl).then_some(Total::RequestThroughput))
        .chain(is_limited(Metric::Itl).then_some(Total::RequestGoodput));
    let tails = GoodputLimits::METRICS
        .into_iter()
        .filter(|it| LATENCIES[..2].contains(it) || is_limited(*it))
        .map(|metric| Figure::Of(metric, P99));
    let tails = tails.flat_map(|figure| [figure].into_iter().chain(figure.counted_from_schedule()));
    let is_plain = |it: Ruling| matches!(it, Ruling::Met | Ruling::Missed | Ruling::Unknown);
    let has_reasons = !lines.points().filter_map(|point| point.ruling).all(is_plain);
    let columns = titled(&[
        ("label", "Configuration"),
        ("max_concurrency", "Concurrency"),
        ("request_rate", "Rate"),
    ])
    .into_iter()
    .chain(totals.map(Figure::Total).chain(tails).map(column))
    .chain(titled(&[("within_limits", "Limits")]))
    .chain(titled(&[("outcome", "Outcome")]).into_iter().filter(|_| has_reasons))
    .chain(titled(&[("pareto", "Pareto"), ("client_limited", "Client-limited")]));
    let has_values = |(key, _): &(String, String)| {
        rows.iter().any(|row| row.get(key).is_some_and(|it| !it.is_null()))
    };
    let warnings = Vec::from_iter(lines.mismatches().iter().map(|it| warning(lines, it)));
    let mut top_level = row(json!({ "warnings": warnings }));
    top_level.extend(choice.iter().flat_map(|choice| choice_row(lines, choice)));
    top_level.extend(by_cost.iter().map(|it| ("cheapest".to_owned(), winner(lines, it))));
    let cheapest =
        by_cost.map(|it| ("Cheapest".to_owned(), sentence(lines, &it, "costs the least")));
    let is_by_figures = lines.points().any(|it| it.is_judged_by_figures && it.ruling.is_some());
    let by_figures = is_by_figures.then_some(FindingNote::JudgedByFigures);
    let lacks_gpus = (!lines.is_per_gpu()).then_some(FindingNote::ChartWithoutGpus);
    let legend = FindingNote::ChartLegend {
        has_limits: lines.limits.is_some(),
        has_rates: lines.points().any(|it| it.rate().is_some()),
    };
    Findings {
        kind: "chart",
        columns: columns.filter(has_values).collect(),
        rows_key: "points",
        headlines: choice
            .iter()
            .flat_map(|choice| headlines(lines, choice))
            .chain(cheapest)
            .collect(),
        top_level,
        verdict: verdict(lines, choice.as_ref()),
        warnings,
        notes: ([legend].into_iter().chain(by_figures).chain(lacks_gpus).map(Into::into))
            .chain(lines.notes.iter().cloned().map(Into::into))
            .collect(),
        lead_charts: [against_speed(lines, front), cost_against_speed(lines)]
            .into_iter()
            .chain(LATENCIES.map(|metric| against_load(lines, metric)))
            .collect(),
        rows,
        ..Findings::default()
    }
}

fn verdict(lines: &Lines, choice: Option<&Choice<'_>>) -> Verdict {
    let mut verdict = Verdict::of_runs(lines.all.iter().flat_map(|line| {
        line.points.iter().map(|point| (format!("at a point of {}", name(line)), &point.result))
    }));
    let first_line_with = |is_so: fn(&Point) -> bool| {
        lines.all.iter().find(|it| it.points.iter().any(is_so)).map(name)
    };
    verdict.extend(first_line_with(|point| point.is_of_partial_study).map(|name| {
        let text = format!("the study of {name} ended early, so some of its points are missing.");
        Concern::new(ConcernKind::Partial, text)
    }));
    // A study's row does not say how its load fell short, but its figures show that it did.
    if !verdict.has(ConcernKind::LoadNotReached) {
        let fell_short = |point: &Point| {
            point.ruling == Some(Ruling::NotReached)
                || (!point.is_failing() && !RealLoad::of(&point.result).is_as_asked)
        };
        verdict.extend(first_line_with(fell_short).map(|name| {
            let text = format!("a point of {name} did not reach the load that it is listed under.");
            Concern::new(ConcernKind::LoadNotReached, text)
        }));
    }
    // Each run may have had other limits, and only the chart's own count here.
    verdict.remove(ConcernKind::MissedGoodput);
    verdict.extend(choice.filter(|choice| choice.leader.is_none()).map(|_| Concern::no_load_met()));
    verdict
}

fn name(line: &Line) -> String {
    match line.settings.is_empty() {
        true => line.label.clone(),
        false => format!("{} ({})", line.label, flags(&line.settings)),
    }
}

fn warning(lines: &Lines, Mismatch { what, sides, .. }: &Mismatch) -> String {
    let [a, b] =
        sides.each_ref().map(|(nth, value)| format!("{value} for {}", name(&lines.all[*nth])));
    format!("the workloads differ in {what}: {a}, against {b}.")
}

/// The leader's name, or null if it is in doubt.
fn winner(lines: &Lines, Choice { leader, doubt }: &Choice<'_>) -> Value {
    json!(leader.filter(|_| doubt.is_none()).map(|(nth, _)| name(&lines.all[nth])))
}

fn choice_row(lines: &Lines, choice: &Choice<'_>) -> Row {
    let leader = choice.leader.map(|(nth, _)| name(&lines.all[nth]));
    row(
        json!({ "best": winner(lines, choice), "leader": leader, "doubt": choice.doubt.map(<&str>::from), "choice": sentence(lines, choice, SERVES_THE_MOST) }),
    )
}

fn headlines(lines: &Lines, choice: &Choice<'_>) -> [(String, String); 2] {
    let limits = lines.limits.map(names::limits).unwrap_or_default();
    [("Limits".to_owned(), limits), ("Choice".to_owned(), sentence(lines, choice, SERVES_THE_MOST))]
}

/// `claim` is what a sure leader does.
fn sentence(lines: &Lines, Choice { leader, doubt }: &Choice<'_>, claim: &str) -> String {
    let named = |nth: usize| name(&lines.all[nth]);
    let why = doubt.map(|doubt| match doubt {
        Doubt::OtherWork => "the workloads differ".to_owned(),
        Doubt::OtherUnits => {
            "only some files have a number of GPUs; give --gpus for each".to_owned()
        }
        Doubt::WithinNoise(nth) => {
            format!("{} is within the noise of the leader; add `sweep --repeat`", named(nth))
        }
        Doubt::LoadsTooFarApart(nth) => {
            format!("{} may serve more between two of its loads; try `capacity`", named(nth))
        }
        Doubt::NotPushed(nth) => {
            format!("{} was not pushed to the limits; raise its load", named(nth))
        }
        Doubt::LoadNotReached(nth) => format!(
            "{} never reached one of its loads; give it more prompts or sessions, or a rate more room under --max-concurrency",
            named(nth)
        ),
        Doubt::ClientLimited(nth) => {
            format!("{} has client-limited points; their verdicts say what to try", named(nth))
        }
        Doubt::Unjudged(nth) => {
            format!("{} has a point that ended early, or whose file holds too little to judge it; run it again with `sweep` or --records", named(nth))
        }
    });
    match (leader.map(|(nth, point)| (named(nth), served(lines, point))), why) {
        (Some((name, served)), None) => {
            format!("{name} {claim} within the limits: {served}")
        }
        (Some((name, served)), Some(why)) => {
            format!("the runs cannot tell, since {why}. So far {name} leads, with {served}")
        }
        (None, Some(why)) => format!("the runs cannot tell, since {why}"),
        (None, None) => "no configuration met the limits at any of these loads".to_owned(),
    }
}

fn served(lines: &Lines, point: &Point) -> String {
    let unit = if lines.is_per_gpu() { " per GPU" } else { "" };
    let loads = [
        point.concurrency().map(|it| format!(" at concurrency {it}")),
        point.rate().map(|it| format!(" with {it} requests/s offered")),
    ];
    let costs = [
        (Total::CostPerMillionOutputTokens, "per million output tokens"),
        (Total::JoulesPerOutputToken, "J per output token"),
    ];
    let costs = costs
        .map(|(total, unit)| Some(format!(", for {} {unit}", amount(point.result.total(total)?))));
    let rest = String::from_iter(loads.into_iter().chain(costs).flatten());
    format!("{} output tokens/s{unit}{rest}", amount(point.throughput() / lines.divisor()(point)))
}

/// A line for each configuration, and marks on the points that are in doubt.
fn marked(lines: &Lines, place: impl Fn(&Point) -> Option<(f64, f64)>) -> Vec<Series> {
    let marks = |name, look, is_marked: fn(&Point) -> bool| {
        Series::of(name, look, [lines.points().filter(|it| is_marked(it)).filter_map(&place)])
    };
    let own = lines
        .all
        .iter()
        .map(|line| Series::line(name(line), line.points.iter().filter_map(&place)));
    let limited = marks("client-limited", Look::Rings, |it| it.result.is_client_limited());
    own.chain([limited, marks("failed requests, or cut short", Look::Crosses, Point::is_failing)])
        .collect()
}

fn by_speed(title: &str, series: Vec<Series>) -> Chart {
    Chart { size: (520, 360), ..Chart::new(title, "output tokens per second per user", series) }
}

fn against_speed(lines: &Lines, front: Vec<(f64, f64)>) -> Chart {
    let divisor = lines.divisor();
    let mut series = marked(lines, |point| point.place(divisor(point)));
    series.push(Series::of("Pareto front", Look::Dashes, [front]));
    by_speed(
        if lines.is_per_gpu() {
            "Output tokens per second per GPU"
        } else {
            "Output tokens per second"
        },
        series,
    )
}

fn cost_against_speed(lines: &Lines) -> Chart {
    let place = |it: &Point| {
        it.result
            .total(Total::OutputThroughputPerUser)
            .zip(it.result.total(Total::CostPerMillionOutputTokens))
    };
    by_speed("Cost per million output tokens", marked(lines, place))
}

fn against_load(lines: &Lines, metric: Metric) -> Chart {
    let varies = |load: fn(&Point) -> Option<f64>| {
        lines.points().all(|it| load(it).is_some())
            && lines.points().any(|it| load(it) != lines.points().next().and_then(load))
    };
    let (x_title, load): (_, fn(&Point) -> _) =
        match (varies(Point::concurrency), varies(Point::rate)) {
            (true, _) => ("concurrent requests", Point::concurrency),
            (_, true) => ("requests per second, as asked", Point::rate),
            _ => ("requests per second, as served", |it| it.result.total(Total::RequestThroughput)),
        };
    let mut series = marked(lines, |point| load(point).zip(point.latency(metric, P99)));
    let limit = lines.limits.and_then(|limits| limits.all().find(|it| it.0 == metric)?.1);
    let ends = limit.zip(lines.points().filter_map(load).reduce(f64::max));
    series.push(Series::of(
        "limit",
        Look::Dashes,
        ends.map(|(y, x)| [0.0, x].map(|x| (x, y.as_millis_f64()))),
    ));
    Chart {
        size: (520, 280),
        ..Chart::new(format!("P99 {} (ms)", names::names(metric).1), x_title, series)
    }
}
