//! Writes an explanation for the console.

use std::fmt::{self, Display};

use super::{Explained, details, tails};
use crate::analysis::explain::steps::{BatchTime, Steps};
use crate::analysis::explain::{Category, Interval};
use crate::render::{Grid, printable};

/// The table of step times shows this many of the commonest batch sizes.
const SHOWN_SIZES: usize = 6;

pub fn write(explained: &Explained<'_>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    for (nth, engine) in explained.engines().iter().enumerate() {
        writeln!(f, "{}", explained.steps_summary(nth))?;
        engine.steps.iter().try_for_each(|steps| batch_table(steps).fmt(f))?;
        writeln!(f)?;
    }
    for (finding, rank) in explained.explanation.findings.iter().zip(1..) {
        writeln!(f, "{rank}. {}.", explained.headline(finding))?;
        let moments = Vec::from_iter(finding.diagnosis.moments.iter().map(moment)).join("; ");
        for (label, text) in details(finding, Some(moments)) {
            writeln!(f, "   {:<11}{text}", format!("{label}:"))?;
        }
        writeln!(f)?;
    }
    if explained.explanation.findings.is_empty() {
        writeln!(f, "{}\n", explained.without_findings())?;
    }
    let key = |category: &Category| <&str>::from(category).to_owned();
    if let Some(worst) = tails::table(explained, key) {
        let mut tails = explained.explanation.tails.iter();
        tails.try_for_each(|tail| writeln!(f, "{}", tails::sentence(tail, key)))?;
        writeln!(f, "{worst}")?;
    }
    if !explained.engines().is_empty() {
        explained.breakdown_table(key).fmt(f)?;
    }
    explained.notes().iter().try_for_each(|note| writeln!(f, "Note: {}", printable(note)))
}

fn moment(Interval { start, duration, request }: &Interval) -> String {
    let request = request.map(|index| format!(" (request {index})")).unwrap_or_default();
    format!("{:.3} s for {duration}{request}", start.as_secs_f64())
}

fn batch_table(steps: &Steps) -> Grid {
    let mut sizes = steps.by_batch.clone();
    sizes.sort_by_key(|size| std::cmp::Reverse(size.steps));
    sizes.truncate(SHOWN_SIZES);
    sizes.sort_by_key(|size| size.streams);
    let row = |BatchTime { streams, steps, median }| {
        vec![streams.to_string(), steps.to_string(), format!("{:.2}", median.as_millis_f64())]
    };
    Grid::new(["Streams", "Steps without prefill", "Median (ms)"], sizes.into_iter().map(row))
}
