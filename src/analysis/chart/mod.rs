//! Several configurations of a server, each a line of points at rising load.

mod answer;
mod choice;
mod deployment;
mod leaders;
mod mismatch;
mod plots;
mod point;
mod report;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use self::deployment::name_deployments;
use self::point::Point;
pub use self::report::findings;
pub use self::settings::ChartSettings;
use super::judge::EvidenceCollector;
use super::study_file::{StoredPoint, read_points};
use super::{Setting, as_flags};
use crate::metrics::{
    Facts, Figure, GoodputLimits, Hardware, ReadError, ReadNote, Statistic, holds_records,
};
use crate::record::Note;
use crate::render::amount;
use crate::run::cluster::rebuild;

#[derive(Debug, thiserror::Error)]
pub enum ChartError {
    #[error("--{flag} has {values} values for {files} files. Give one for all, or one for each")]
    NotForEachFile { flag: &'static str, values: usize, files: usize },
    #[error(transparent)]
    Read(#[from] ReadError),
}

/// A file, with the label and the hardware that the user gives it.
struct Source {
    pub path: PathBuf,
    pub label: Option<String>,
    pub hardware: Hardware,
}

/// One configuration of a server.
pub struct Line {
    pub label: String,
    /// The settings in which this line differs from the other lines with the same label.
    pub settings: Vec<Setting>,
    /// The points by rising load. There is at least one.
    pub points: Vec<Point>,
}

impl Line {
    /// The label, with the settings that make it unique.
    pub fn name(&self) -> String {
        match self.settings.is_empty() {
            true => self.label.clone(),
            false => format!("{} ({})", self.label, as_flags(&self.settings)),
        }
    }
}

/// All configurations on one chart.
pub struct Lines {
    pub all: Vec<Line>,
    /// The lines that `predict` made. They are drawn, but never judged or chosen.
    pub predicted: Vec<Line>,
    pub limits: Option<GoodputLimits>,
    /// What was wrong with the files.
    pub notes: Vec<Note>,
}

impl Lines {
    fn read(sources: &[Source], limits: Option<GoodputLimits>) -> Result<Self, ReadError> {
        let (mut labelled, mut predicted, mut notes) = (Vec::new(), Vec::new(), Vec::new());
        let mut paths_by_stem = HashMap::<_, HashSet<_>>::new();
        for Source { path, .. } in sources {
            paths_by_stem.entry(path.file_stem()).or_default().insert(path);
        }
        for Source { path, label, hardware } in sources {
            let is_ambiguous = paths_by_stem[&path.file_stem()].len() > 1;
            let name = path.file_stem().filter(|_| !is_ambiguous).unwrap_or(path.as_os_str());
            let mut points = Vec::new();
            for stored in read_file(path, limits)? {
                let own = stored.result.facts.label.clone().filter(|label| !label.is_empty());
                let label = label.clone().or(own).unwrap_or_else(|| name.display().to_string());
                let flaws = stored.result.flaws.iter().cloned();
                notes.extend(flaws.map(|flaw| Note::from(ReadNote::FlawedShard(flaw))));
                match stored.is_predicted {
                    true => predicted
                        .push((format!("{label}, predicted"), Point::new(stored, *hardware, None))),
                    false => points.push((label, Point::new(stored, *hardware, limits))),
                }
            }
            notes.extend(name_deployments(&mut points).into_iter().map(Note::from));
            labelled.extend(points);
        }
        Ok(Self { notes, predicted: Self::of(predicted, None).all, ..Self::of(labelled, limits) })
    }

    /// Points of one label that differ only in load make a line.
    fn of(labelled: Vec<(String, Point)>, limits: Option<GoodputLimits>) -> Self {
        let by_label = grouped(labelled.into_iter());
        let lines = by_label.into_iter().flat_map(|(label, points)| {
            let mut holders = HashMap::<Setting, usize>::new();
            for setting in points.iter().flat_map(Point::settings) {
                *holders.entry(setting).or_default() += 1;
            }
            let varies = |setting: &Setting| holders[setting] < points.len();
            let key = |it: &Point| Vec::from_iter(it.settings().into_iter().filter(varies));
            let keys = Vec::from_iter(points.iter().map(key));
            let alike = grouped(keys.into_iter().zip(points)).into_iter();
            let lines = alike.flat_map(|(settings, points)| {
                let with_rate = move |(rate, points): (Option<Setting>, _)| {
                    (Vec::from_iter(settings.iter().cloned().chain(rate)), points)
                };
                split_by_rate(points).into_iter().map(with_rate)
            });
            lines.map(move |(settings, mut points): (_, Vec<Point>)| {
                points.sort_by(|a, b| {
                    a.load_order().partial_cmp(&b.load_order()).unwrap_or(std::cmp::Ordering::Equal)
                });
                Line { label: label.clone(), settings, points }
            })
        });
        Self { all: lines.collect(), predicted: Vec::new(), limits, notes: Vec::new() }
    }

    pub fn points(&self) -> impl Iterator<Item = &Point> {
        self.all.iter().flat_map(|line| &line.points)
    }

    /// The measured points, and the predicted ones.
    pub fn drawn_points(&self) -> impl Iterator<Item = &Point> {
        self.all.iter().chain(&self.predicted).flat_map(|line| &line.points)
    }

    pub fn is_per_gpu(&self) -> bool {
        self.drawn_points().all(|point| point.hardware.gpus.is_some())
    }

    /// What a point's output throughput is divided by: its GPUs, or 1 unless every point has a number of GPUs.
    pub fn divisor(&self) -> impl Fn(&Point) -> f64 + use<> {
        let is_per_gpu = self.is_per_gpu();
        move |point| point.hardware.gpus.filter(|_| is_per_gpu).map_or(1.0, f64::from)
    }

    pub fn throughput_unit(&self) -> &'static str {
        if self.is_per_gpu() { "output tokens/s per GPU" } else { "output tokens/s" }
    }

    /// The Pareto front of all configurations together.
    pub fn front(&self) -> Vec<(f64, f64)> {
        pareto_front(self.points(), self.divisor())
    }
}

/// Splits the points of one configuration so that only one kind of load changes along a line. Each
/// part comes with the rate that tells it from the others.
///
/// Where both kinds change, each rate gets a line. But rates under one limit on concurrency share a
/// line beside that of the closed loops, as those of GuideLLM's sweep do.
fn split_by_rate(points: Vec<Point>) -> Vec<(Option<Setting>, Vec<Point>)> {
    let paced = || points.iter().filter(|point| point.rate().is_some());
    let has_one_limit = points.windows(2).all(|it| it[0].concurrency() == it[1].concurrency());
    if has_one_limit || points.windows(2).all(|it| it[0].rate() == it[1].rate()) {
        return vec![(None, points)];
    }
    let rates = || paced().filter_map(Point::rate);
    let (least, most) = (rates().fold(f64::INFINITY, f64::min), rates().fold(0.0, f64::max));
    let first_limit = paced().next().and_then(Point::concurrency);
    let share_a_line = least < most && paced().all(|it| it.concurrency() == first_limit);
    let setting = |rate: f64| {
        let range = share_a_line.then(|| format!("{} to {}", amount(least), amount(most)));
        ("request-rate".to_owned(), range.unwrap_or_else(|| rate.to_string()))
    };
    grouped(points.into_iter().map(|point| (point.rate().map(setting), point)))
}

/// The positions that no other point beats in both speed per user and throughput, fastest first.
/// Points with failures are left out, since failing makes a server look fast.
fn pareto_front<'a>(
    points: impl Iterator<Item = &'a Point>,
    divisor: impl Fn(&Point) -> f64,
) -> Vec<(f64, f64)> {
    let sound = points.filter(|point| !point.is_failing());
    let mut positions = Vec::from_iter(sound.filter_map(|point| point.position(divisor(point))));
    positions.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.total_cmp(&a.1)));
    positions.dedup_by(|slower, faster| slower.1 <= faster.1);
    positions
}

/// Groups the values by key, in the order in which the keys first appear.
fn grouped<K: Clone + Ord, V>(all: impl Iterator<Item = (K, V)>) -> Vec<(K, Vec<V>)> {
    let (mut positions, mut groups) = (BTreeMap::new(), Vec::<(K, Vec<V>)>::new());
    for (key, value) in all {
        let position = *positions.entry(key.clone()).or_insert(groups.len());
        groups.extend((position == groups.len()).then(|| (key, Vec::new())));
        groups[position].1.push(value);
    }
    groups
}

/// Reads a file's points. Records are counted anew under the chart's own limits.
fn read_file(path: &Path, limits: Option<GoodputLimits>) -> Result<Vec<StoredPoint>, ReadError> {
    if !path.is_dir() && !holds_records(path)? {
        return read_points(path);
    }
    let widen = |facts: &mut Facts| {
        facts.selection.goodput = limits.or(facts.selection.goodput);
        facts.classes.iter_mut().filter(|_| limits.is_some()).for_each(|it| it.goodput = None);
        for metric in GoodputLimits::METRICS {
            facts.selection.include(Figure::Of(metric, Statistic::Percentile(99.0)));
        }
    };
    let mut collector = EvidenceCollector::default();
    let result = rebuild(path, false, widen, &mut collector)?;
    let evidence = serde_json::json!([collector.into_evidence(&result).trimmed()]);
    Ok(vec![StoredPoint { result, evidence, ..StoredPoint::default() }])
}
