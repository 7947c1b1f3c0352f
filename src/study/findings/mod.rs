//! The findings of each study.

pub mod calibration;
mod capacity;
mod compare;
mod rounds;
mod sweep;

use std::collections::HashSet;

use serde_json::{Value, json};

pub use self::capacity::{capacity, trial_ruling};
pub use self::compare::{compare, regression};
pub use self::rounds::rounds;
pub use self::sweep::sweep;
use crate::formats::findings::{Audits, Row};
use crate::formats::saved::SavedResult;
use crate::formats::statistics::names;
use crate::model::{Figure, Statistic, Total};
use crate::study::{Measured, Setting};

pub fn flags(settings: &[Setting]) -> String {
    settings.iter().map(|(flag, value)| format!("--{flag} {value}")).collect::<Vec<_>>().join(" ")
}

/// One line on a point that has just been measured.
pub fn progress(result: &SavedResult) -> String {
    let rate = result.figure(Figure::Total(Total::RequestThroughput)).unwrap_or_default();
    format!(
        "{} succeeded and {} failed, at {rate:.2} requests/s",
        result.get("completed"),
        result.get("failed")
    )
}

fn row(object: Value) -> Row {
    if let Value::Object(row) = object { row } else { Row::new() }
}

fn titled(columns: &[(&str, &str)]) -> Vec<(String, String)> {
    columns.iter().map(|(key, title)| ((*key).to_owned(), (*title).to_owned())).collect()
}

fn column(figure: Figure) -> (String, String) {
    let title = match figure {
        Figure::Of(metric, Statistic::Percentile(percent)) => {
            format!("P{percent} {}", names(metric).1)
        }
        Figure::Of(metric, Statistic::Median) => format!("P50 {}", names(metric).1),
        Figure::Of(metric, Statistic::Mean) => format!("Mean {}", names(metric).1),
        Figure::Total(Total::Completed) => "OK".to_owned(),
        Figure::Total(Total::Failed) => "Failed".to_owned(),
        Figure::Total(Total::Duration) => "Seconds".to_owned(),
        Figure::Total(Total::RequestThroughput) => "Req/s".to_owned(),
        Figure::Total(Total::RequestGoodput) => "Good req/s".to_owned(),
        Figure::Total(Total::OutputThroughput) => "Tok/s".to_owned(),
        Figure::Total(Total::TokenThroughput) => "Total tok/s".to_owned(),
        Figure::Spread(..) | Figure::Plain(_) => figure.to_string(),
    };
    (figure.key(), title.replace(" from Schedule", "*"))
}

fn columns(names: &[&str]) -> impl Iterator<Item = (String, String)> {
    names.iter().filter_map(|name| Figure::named(name)).map(column)
}

/// A run's figures, with its verdict and its file.
fn figures_of(measured: &Measured) -> Row {
    let figures = measured.result.0.iter().filter(|(key, _)| Figure::named(key).is_some());
    let mut all: Row = figures.map(|(key, value)| (key.clone(), value.clone())).collect();
    let file = measured.file.as_ref().map(|path| path.to_string_lossy());
    all.extend(row(
        json!({ "client_limited": measured.result.is_client_limited(), "result_file": file }),
    ));
    all
}

fn audit<'a>(results: impl Iterator<Item = &'a SavedResult>) -> Audits {
    let audited = results.filter(|result| result.own("client_limited").is_boolean());
    audited.fold(Audits::default(), |audits, result| Audits {
        runs: audits.runs + 1,
        client_limited: audits.client_limited + usize::from(result.is_client_limited()),
        without_success: audits.without_success + usize::from(result.get("completed") == 0),
    })
}

fn failures_in(result: &SavedResult) -> impl Iterator<Item = String> {
    result.own("failures").as_array().into_iter().flatten().map(|group| {
        let [kind, message] =
            [&group["kind"], &group["messages"][0]].map(|text| text.as_str().unwrap_or_default());
        let status =
            group["status"].as_u64().map(|status| format!(" {status}")).unwrap_or_default();
        format!("{} requests failed with {kind}{status}: {message}", group["count"])
    })
}

/// The failures and notes of labelled runs. Of those that differ only in their numbers, the first stands.
fn remarks<'a>(runs: impl Iterator<Item = (String, &'a SavedResult)>) -> Vec<String> {
    let (mut seen, mut remarks) = (HashSet::new(), Vec::new());
    for (label, result) in runs {
        let notes = result.own("notes").as_array().into_iter().flatten().filter_map(Value::as_str);
        let all = failures_in(result).chain(notes.map(str::to_owned));
        let new = all.filter(|text| {
            seen.insert(text.chars().filter(|c| c.is_alphabetic()).take(30).collect::<String>())
        });
        remarks.extend(new.map(|text| format!("{label}: {text}")));
    }
    remarks
}
