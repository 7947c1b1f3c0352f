//! Sorts each side's runs into repeats of one load, and matches the loads of the two sides.

use std::collections::{BTreeMap, BTreeSet};

use super::side::{Side, mean_length};
use crate::analysis::Setting;
use crate::analysis::study_file::StoredPoint;
use crate::analysis::workload_differences::{Workload, is_plain_length};
use crate::metrics::Total;

/// Runs whose mean lengths differ by this factor are of different loads, even if their files hold no
/// settings that say so. Repeats on a sampled dataset differ by less.
const OTHER_LENGTH: f64 = 1.5;
const LENGTHS: [(&str, Total); 2] =
    [("input-len", Total::InputTokens), ("output-len", Total::OutputTokens)];

/// The loads that both sides have, and the settings of those that only one side has.
pub struct Matched {
    /// Each load's settings, as far as they differ between loads, and its runs on each side.
    pub common: Vec<(Vec<Setting>, [Side; 2])>,
    pub unmatched: [Vec<Vec<Setting>>; 2],
}

/// The repeats of one load on one side.
struct Group {
    settings: BTreeMap<String, String>,
    /// The mean input and output length of its first run.
    lengths: [Option<f64>; 2],
    side: Side,
}

/// What differs between the loads of a side. The sides may differ in all else, such as in the model.
struct Axes {
    settings: BTreeSet<String>,
    lengths: [bool; 2],
}

pub fn match_loads(runs: [Vec<StoredPoint>; 2]) -> Matched {
    let [a, mut b] = runs.map(group);
    let axes = Axes::of([&a, &b]);
    let (mut common, mut only_in_a) = (Vec::new(), Vec::new());
    for own in a {
        let distances =
            b.iter().zip(0..).filter_map(|(it, nth)| Some((axes.distance(&own, it)?, nth)));
        match distances.min_by(|x, y| x.0.total_cmp(&y.0)) {
            Some((_, nth)) => common.push((axes.settings_of(&own), [own.side, b.remove(nth).side])),
            None => only_in_a.push(axes.settings_of(&own)),
        }
    }
    Matched { common, unmatched: [only_in_a, b.iter().map(|it| axes.settings_of(it)).collect()] }
}

/// The groups are in the order of their loads, since a folder's files are only in that of their names.
fn group(mut runs: Vec<StoredPoint>) -> Vec<Group> {
    let load = |run: &StoredPoint| {
        let facts = &run.result.facts;
        // The bits of positive numbers sort as the numbers do.
        (facts.max_concurrency, facts.pace.rate().map_or(f64::INFINITY, |rate| rate.0).to_bits())
    };
    runs.sort_by_key(load);
    let mut groups = Vec::<Group>::new();
    for run in runs {
        let (settings, lengths) = (settings(&run), LENGTHS.map(|(_, it)| mean_length(&run, it)));
        let is_repeat = |it: &Group| {
            // The blocks of `ab` are so short that their mean lengths vary widely.
            let has_like_lengths = run.result.facts.pair.is_some()
                || (0..2).all(|nth| are_alike(it.lengths[nth], lengths[nth]));
            it.settings == settings && has_like_lengths
        };
        let place = groups.iter().position(is_repeat).unwrap_or_else(|| {
            groups.push(Group { settings, lengths, side: Side::default() });
            groups.len() - 1
        });
        groups[place].side.push_stored(run);
    }
    groups
}

/// All that makes a run something other than a repeat of another. The seed and the run's length do not.
fn settings(run: &StoredPoint) -> BTreeMap<String, String> {
    let facts = &run.result.facts;
    let in_every_result = [
        ("max-concurrency", facts.max_concurrency.map_or("none".to_owned(), |it| it.to_string())),
        ("request-rate", facts.pace.rate().map_or("inf".to_owned(), |rate| rate.0.to_string())),
        ("burstiness", facts.burstiness.map_or("inf".to_owned(), |shape| shape.to_string())),
        ("model", facts.model_id.clone()),
        ("backend", facts.backend.clone()),
        ("label", facts.label.clone().unwrap_or("none".to_owned())),
        ("dataset-name", facts.dataset.clone()),
    ];
    let mut all = BTreeMap::from(in_every_result.map(|(name, value)| (name.to_owned(), value)));
    all.extend(Workload::of(facts).iter().flat_map(Workload::settings));
    let lengths = facts.spec.iter().flatten().filter(|(name, _)| is_plain_length(name));
    all.extend(lengths.map(|(name, value)| (name.clone(), value.to_string())));
    all.remove("duration");
    all
}

/// How far two mean lengths lie apart, as the logarithm of their ratio. A missing one fits any.
fn length_distance(a: Option<f64>, b: Option<f64>) -> f64 {
    a.zip(b).map_or(0.0, |(a, b)| (a.max(1.0) / b.max(1.0)).ln().abs())
}

fn are_alike(a: Option<f64>, b: Option<f64>) -> bool {
    length_distance(a, b) < OTHER_LENGTH.ln()
}

impl Axes {
    fn of(sides: [&[Group]; 2]) -> Self {
        let mut axes = Self { settings: BTreeSet::new(), lengths: [false; 2] };
        for pair in sides.into_iter().flat_map(|groups| groups.windows(2)) {
            let (first, next) = (&pair[0], &pair[1]);
            let names = first.settings.keys().chain(next.settings.keys());
            let differs = |name: &&String| first.settings.get(*name) != next.settings.get(*name);
            axes.settings.extend(names.filter(differs).cloned());
            for (nth, varies) in axes.lengths.iter_mut().enumerate() {
                *varies |= !are_alike(first.lengths[nth], next.lengths[nth]);
            }
        }
        axes
    }

    /// How far the lengths of two groups lie apart, or `None` if the groups are of different loads.
    fn distance(&self, a: &Group, b: &Group) -> Option<f64> {
        // Another tool's result does not hold the length flags, so its mean lengths must decide.
        let agrees = |name: &String| match (a.settings.get(name), b.settings.get(name)) {
            (None, _) | (_, None) if is_plain_length(name) => true,
            (own, other) => own == other,
        };
        let fits = |nth: usize| !self.lengths[nth] || are_alike(a.lengths[nth], b.lengths[nth]);
        (self.settings.iter().all(agrees) && (0..2).all(fits))
            .then(|| (0..2).map(|nth| length_distance(a.lengths[nth], b.lengths[nth])).sum())
    }

    fn settings_of(&self, group: &Group) -> Vec<Setting> {
        let given = |name: &String| Some((name.clone(), group.settings.get(name)?.clone()));
        let mut settings = Vec::from_iter(self.settings.iter().filter_map(given));
        for (nth, (flag, _)) in LENGTHS.into_iter().enumerate() {
            let is_named = settings.iter().any(|(name, _)| name.ends_with(flag));
            let length = group.lengths[nth].filter(|_| self.lengths[nth] && !is_named);
            settings.extend(length.map(|length| (flag.to_owned(), format!("{length:.0}"))));
        }
        settings
    }
}
