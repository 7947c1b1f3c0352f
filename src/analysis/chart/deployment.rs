//! Tells apart the deployments whose results were appended to one file.

use std::collections::{BTreeMap, BTreeSet};

use super::point::Point;
use crate::analysis::Setting;
use crate::metrics::{Facts, origins};
use crate::record::{Given, Notable};

/// A metadata key that has one of these words, and whole numbers as its values, counts repeats.
const REPEAT_WORDS: [&str; 10] = [
    "run",
    "rep",
    "repeat",
    "repetition",
    "trial",
    "iter",
    "iteration",
    "round",
    "attempt",
    "seed",
];

#[derive(Debug, strum::AsRefStr, thiserror::Error)]
#[strum(serialize_all = "snake_case")]
pub enum DeploymentNote {
    #[error(
        "The metadata `{0}` changes with each result or with the load, so it does not make lines of \
         its own. If it names a deployment, give each deployment's runs a --label."
    )]
    MetadataNamesNoDeployment(String),
}

impl Notable for DeploymentNote {}

/// One value for each point of a file, or `None` where the point's result does not have it.
type Values = Vec<Option<String>>;

/// Gives each point of one file the fewest settings that tell its deployment from the file's others.
/// Each point comes with the label of its line.
pub fn name_deployments(points: &mut [(String, Point)]) -> Vec<DeploymentNote> {
    let values_of = |of: fn(&Facts) -> Option<String>| -> Values {
        let values = points.iter().map(|(_, point)| of(&point.result.facts));
        values.map(|value| value.filter(|it| !it.is_empty())).collect()
    };
    let settings = [
        // A run's own label counts where the chart's --label has replaced it.
        ("label", values_of(|facts| facts.label.clone())),
        ("model", values_of(|facts| Some(facts.model_id.clone()))),
        ("backend", values_of(|facts| Some(facts.backend.clone()))),
        ("base-url", values_of(|facts| Some(addresses(facts).join(" ")))),
    ];
    for (flag, values) in settings {
        if groups(points).iter().any(|group| distinct(group, |nth| &values[nth]) > 1) {
            add_setting(points, values, |value| (flag.to_owned(), value));
        }
    }
    let mut notes = Vec::new();
    for (key, values) in metadata(points) {
        let mut groups = groups(points);
        groups.retain(|group| distinct(group, |nth| &values[nth]) > 1);
        if groups.is_empty() || counts_repeats(&key, &values) || states_the_load(points, &values) {
            continue;
        }
        let is_unique = BTreeSet::from_iter(&values).len() == values.len();
        if is_unique || groups.iter().all(|group| follows_the_load(points, group, &values)) {
            notes.push(DeploymentNote::MetadataNamesNoDeployment(key));
        } else {
            add_setting(points, values, |value| ("metadata".to_owned(), format!("{key}={value}")));
        }
    }
    notes
}

fn add_setting(points: &mut [(String, Point)], values: Values, make: impl Fn(String) -> Setting) {
    for ((_, point), value) in points.iter_mut().zip(values) {
        point.deployment.extend(value.map(&make));
    }
}

/// The indexes of the points that nothing tells apart so far, other than their load.
fn groups(points: &[(String, Point)]) -> Vec<Vec<usize>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (nth, (label, point)) in points.iter().enumerate() {
        groups.entry((label, point.settings())).or_default().push(nth);
    }
    groups.into_values().collect()
}

/// How many different values `of` gives for the points of `group`.
fn distinct<T: Ord>(group: &[usize], of: impl Fn(usize) -> T) -> usize {
    BTreeSet::from_iter(group.iter().copied().map(of)).len()
}

/// Each metadata key with its values. The keys with the fewest values come first, since a key with
/// many is the likeliest to follow from the others.
fn metadata(points: &[(String, Point)]) -> Vec<(String, Values)> {
    let mut by_key = BTreeMap::<String, Values>::new();
    for (nth, (_, point)) in points.iter().enumerate() {
        let facts = &point.result.facts;
        // A study's rows have their metadata only among the study's settings.
        let given = texts(facts.spec.as_ref(), "metadata").filter_map(|it| it.split_once('='));
        let own = facts.metadata.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        for (key, value) in own.chain(given) {
            let values = by_key.entry(key.to_owned()).or_insert_with(|| vec![None; points.len()]);
            values[nth].get_or_insert_with(|| value.to_owned());
        }
    }
    let mut keys = Vec::from_iter(by_key);
    keys.sort_by_cached_key(|(_, values)| BTreeSet::from_iter(values).len());
    keys
}

fn counts_repeats(key: &str, values: &Values) -> bool {
    let key = key.to_lowercase();
    key.split(|it: char| !it.is_alphabetic()).any(|word| REPEAT_WORDS.contains(&word))
        && values.iter().flatten().all(|value| value.parse::<u64>().is_ok())
}

/// Whether every value is its point's concurrency, or every value its rate.
fn states_the_load(points: &[(String, Point)], values: &Values) -> bool {
    let is_stated = |which: usize| {
        points.iter().zip(values).all(|((_, point), value)| {
            value.as_ref().and_then(|it| it.parse().ok()) == Some(point.load_order()[which])
        })
    };
    is_stated(0) || is_stated(1)
}

/// Whether the group has several loads, and no value occurs at more than one of them.
fn follows_the_load(points: &[(String, Point)], group: &[usize], values: &Values) -> bool {
    let load = |nth: usize| points[nth].1.load_order().map(f64::to_bits);
    let pairs = distinct(group, |nth| (&values[nth], load(nth)));
    distinct(group, load) > 1 && pairs == distinct(group, |nth| &values[nth])
}

/// The servers' origins, written alike whichever flags named them.
fn addresses(facts: &Facts) -> Vec<String> {
    let Some(spec) = &facts.spec else { return facts.targets.clone() };
    let urls = ["base-url", "ip-list"].into_iter().filter_map(|flag| spec.get(flag));
    let listed = BTreeSet::from_iter(urls.flat_map(origins));
    if !listed.is_empty() {
        return listed.into_iter().collect();
    }
    let host = texts(Some(spec), "host").next().unwrap_or("127.0.0.1");
    let port = spec.get("port").and_then(|port| port.as_u64()).unwrap_or(8000);
    vec![format!("http://{host}:{port}")]
}

/// The texts that were given for `flag`, which may be one or a list.
fn texts<'a>(spec: Option<&'a Given>, flag: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let value = spec.and_then(|spec| spec.get(flag));
    let items = value.and_then(|it| it.as_array()).into_iter().flatten();
    items.chain(value).filter_map(|it| it.as_str())
}
