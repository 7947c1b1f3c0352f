//! What differs between the work that a chart's points did.

use std::collections::HashSet;
use std::slice;

use super::Lines;
use super::point::Point;
use crate::analysis::workload_differences::{OtherSetting, Workload};
use crate::metrics::Counts;
use crate::record::Tokens;

/// Mean lengths that differ by more than this share make another workload.
const LIKE_LENGTHS: f64 = 0.05;
/// Random lengths also differ by chance, which raises that share, but never above this one.
const MOST_BY_CHANCE: f64 = 0.35;

/// Two values that differ, each with the index of its line. Both may be from one line.
type Sides = [(usize, String); 2];

/// One way in which two points did different work.
pub struct Mismatch {
    pub what: String,
    /// The difference moves the throughput by itself, so no choice can be made.
    pub is_decisive: bool,
    pub sides: Sides,
}

/// The first mismatch of each kind.
pub fn mismatches(lines: &Lines) -> Vec<Mismatch> {
    let tool: fn(&Point) -> &str = |it| it.result.audit().map_or("another", |_| "tokenwire");
    let all = [
        ("mean input length", true, other_length(lines, |counts| counts.input_tokens)),
        ("mean output length", true, other_length(lines, |counts| counts.output_tokens)),
        ("dataset", true, other_text(lines, |it| &it.result.facts.dataset)),
        ("model", false, other_text(lines, |it| &it.result.facts.model_id)),
        ("backend", false, other_text(lines, |it| &it.result.facts.backend)),
        ("kind of load", false, other_text(lines, |it| it.rate().map_or("no rate", |_| "a rate"))),
        ("burstiness", false, other_burstiness(lines)),
        ("measuring tool", false, other_text(lines, tool)),
    ];
    let found = |(what, is_decisive, sides): (&str, _, Option<Sides>)| {
        Some(Mismatch { what: what.to_owned(), is_decisive, sides: sides? })
    };
    all.into_iter().filter_map(found).chain(other_settings(lines)).collect()
}

/// Each point, with the index of its line.
fn placed_points(lines: &Lines) -> impl Iterator<Item = (usize, &Point)> {
    let numbered = lines.all.iter().enumerate();
    numbered.flat_map(|(nth, line)| line.points.iter().map(move |point| (nth, point)))
}

/// Each setting in which a point differs from the first point whose file holds settings.
fn other_settings(lines: &Lines) -> Vec<Mismatch> {
    let mut workloads =
        placed_points(lines).filter_map(|(nth, it)| Some((nth, Workload::of(&it.result.facts)?)));
    let (mut found, Some((first, usual))) = (Vec::new(), workloads.next()) else {
        return Vec::new();
    };
    // Points at different loads often differ in their duration and warm-up, which leaves the work alike.
    let mut named = HashSet::from(["duration", "num-warmups"].map(str::to_owned));
    for (nth, workload) in workloads {
        let new = usual.differences(&workload).filter(|it| named.insert(it.name.to_owned()));
        found.extend(new.map(|OtherSetting { name, values: [a, b], is_other_work }| Mismatch {
            what: name.to_owned(),
            is_decisive: is_other_work,
            sides: [(first, a), (nth, b)],
        }));
    }
    found
}

fn other_burstiness(lines: &Lines) -> Option<Sides> {
    let paced = placed_points(lines).filter(|(_, point)| point.rate().is_some());
    let shapes = paced.map(|(nth, it)| (nth, it.result.facts.burstiness.unwrap_or(f64::INFINITY)));
    Some(first_unlike(shapes, |a, b| a != b)?.map(|(nth, shape)| (nth, shape.to_string())))
}

/// Two points for which `of` gives different texts. An empty text means unknown, and is skipped.
fn other_text(lines: &Lines, of: fn(&Point) -> &str) -> Option<Sides> {
    let all = placed_points(lines).map(|(nth, point)| (nth, of(point)));
    let sides = first_unlike(all.filter(|(_, text)| !text.is_empty()), |a, b| a != b)?;
    Some(sides.map(|(nth, text)| (nth, text.to_owned())))
}

fn other_length(lines: &Lines, of: fn(&Counts) -> Tokens) -> Option<Sides> {
    let length = |nth: usize, points: &[Point]| {
        let counts = || points.iter().map(|point| point.result.counts());
        let requests: f64 = counts().map(|it| it.completed as f64).sum();
        let mean = counts().map(of).sum::<Tokens>().as_f64() / requests;
        mean.is_normal().then_some((nth, [mean, requests]))
    };
    let is_other = |[a, of_a]: [f64; 2], [b, of_b]: [f64; 2]| {
        let are_fixed = a.fract() == 0.0 && b.fract() == 0.0;
        let chance = if are_fixed { 0.0 } else { of_a.min(of_b).sqrt().recip() };
        (a - b).abs() > (LIKE_LENGTHS + chance).min(MOST_BY_CHANCE) * a.max(b)
    };
    let all = || lines.all.iter().map(|line| &line.points).enumerate();
    let within = |(nth, points): (usize, &Vec<Point>)| {
        first_unlike(points.iter().filter_map(|it| length(nth, slice::from_ref(it))), is_other)
    };
    let between = first_unlike(all().filter_map(|(nth, points)| length(nth, points)), is_other);
    let sides = between.or_else(|| all().find_map(within))?;
    Some(sides.map(|(nth, [mean, _])| (nth, format!("{mean:.1}"))))
}

fn first_unlike<T: Copy>(
    mut all: impl Iterator<Item = (usize, T)>,
    is_other: impl Fn(T, T) -> bool,
) -> Option<[(usize, T); 2]> {
    let first = all.next()?;
    Some([first, all.find(|(_, value)| is_other(first.1, *value))?])
}
