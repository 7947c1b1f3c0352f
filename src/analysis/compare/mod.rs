//! Two sides, A and B, each of one run or several: what changed, and whether B is worse than is allowed.
//!
//! `read` and `matching` sort the runs by load. At each load, a `point` gets its intervals from one
//! of the `methods`, and the `gate` judges them.

mod change;
mod differences;
mod gate;
mod held_back;
mod look;
mod matching;
mod methods;
mod note;
mod point;
mod read;
mod report;
mod settings;
mod side;
#[cfg(test)]
mod tests;
mod tolerance;
mod unequal_work;

use std::path::Path;

pub use self::look::Look;
use self::matching::{Matched, match_loads};
pub use self::methods::{FIRST_LOOK, is_set_by_the_rate};
use self::note::CompareNote;
use self::point::Point;
pub use self::read::needed_figures;
use self::read::read_runs;
pub use self::report::{Sources, findings};
pub use self::settings::CompareSettings;
pub use self::side::Side;
pub use self::tolerance::Tolerance;
use crate::analysis::study_file::StoredPoint;
use crate::analysis::{Setting, as_flags};
use crate::metrics::{Figure, ReadError, Stop};
use crate::record::Note;

pub const SIDE_NAMES: [&str; 2] = ["A", "B"];

#[derive(Debug, thiserror::Error)]
pub enum CompareError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(
        "{0} is not in both runs, so --max-regression cannot check it. Compare files from --records, or name it in --percentile-metrics and --metric-percentiles"
    )]
    NoFigure(Figure),
    /// Each side's loads, in words.
    #[error(
        "the two sides have no load in common: A has {}, and B has {}. Give each side the runs of one deployment, at the same loads", .0[0], .0[1]
    )]
    NoCommonLoad([String; 2]),
}

/// The comparison at each load that both sides have.
pub struct Comparison {
    points: Vec<Point>,
    /// Whether a gate could not be checked at some of A's loads, since B has no run of them.
    lacks_loads: bool,
    notes: Vec<Note>,
}

impl Comparison {
    /// Each path is a file of results or records, a sweep, or a folder of such files.
    pub fn read(paths: [&Path; 2], tolerances: &[Tolerance]) -> Result<Self, CompareError> {
        let mut notes = Vec::new();
        let [a, b] = paths.map(|path| read_runs(path, tolerances, &mut notes));
        let Matched { common, unmatched } = match_loads(whole_pairs([a?, b?]));
        let in_words =
            |loads: &[Vec<Setting>]| Vec::from_iter(loads.iter().map(as_flags)).join("; ");
        if common.is_empty() {
            return Err(CompareError::NoCommonLoad(unmatched.map(|loads| in_words(&loads))));
        }
        for (side, loads) in unmatched.iter().enumerate().filter(|(_, loads)| !loads.is_empty()) {
            notes.push(CompareNote::Unmatched { side, loads: in_words(loads) }.into());
        }
        let count = common.len();
        let points =
            common.into_iter().map(|(load, sides)| Point::of(load, sides, tolerances, count));
        let lacks_loads = !(tolerances.is_empty() || unmatched[0].is_empty());
        Ok(Self { points: points.collect::<Result<_, _>>()?, lacks_loads, notes })
    }

    /// Compares runs that all had the same load.
    pub fn of(sides: [Side; 2], tolerances: &[Tolerance]) -> Result<Self, CompareError> {
        Ok(Self {
            points: vec![Point::of(Vec::new(), sides, tolerances, 1)?],
            lacks_loads: false,
            notes: Vec::new(),
        })
    }
}

/// Leaves out the blocks of the pair in which `ab` was stopped, as `ab` itself does.
fn whole_pairs(sides: [Vec<StoredPoint>; 2]) -> [Vec<StoredPoint>; 2] {
    let whole = |runs: &[StoredPoint]| {
        let is_cut =
            |run: &StoredPoint| !matches!(run.result.stop, None | Some(Stop::AllFailed(_)));
        Vec::from_iter(
            runs.iter().filter(|it| !is_cut(it)).filter_map(|it| it.result.facts.pair.clone()),
        )
    };
    let (mut common, of_b) = (whole(&sides[0]), whole(&sides[1]));
    common.retain(|pair| of_b.contains(pair));
    sides.map(|mut runs| {
        let is_whole =
            |run: &StoredPoint| run.result.facts.pair.as_ref().is_none_or(|it| common.contains(it));
        runs.retain(|run| common.is_empty() || is_whole(run));
        runs
    })
}

fn add_new<T: PartialEq>(list: &mut Vec<T>, items: impl IntoIterator<Item = T>) {
    for item in items {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}
