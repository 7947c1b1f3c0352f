//! Writes an explanation for the console.

use std::fmt::{self, Display};

use super::{Explained, details};
use crate::analysis::explain::steps::{BatchTime, Steps};
use crate::render::{Grid, printable};

/// The table of step times shows this many of the commonest batch sizes.
const SHOWN_SIZES: usize = 6;

pub fn write(explained: &Explained<'_>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    for server in explained.servers() {
        writeln!(f, "{}", explained.steps_summary(server))?;
        server.steps.iter().try_for_each(|steps| Grid(&batch_table(steps)).fmt(f))?;
        writeln!(f)?;
    }
    for (finding, rank) in explained.explanation.findings.iter().zip(1..) {
        writeln!(f, "{rank}. {}.", explained.headline(finding))?;
        for (label, text) in details(finding) {
            writeln!(f, "   {:<11}{text}", format!("{label}:"))?;
        }
        writeln!(f)?;
    }
    if explained.explanation.findings.is_empty() {
        writeln!(f, "{}\n", explained.without_findings())?;
    }
    if !explained.servers().is_empty() {
        Grid(&explained.breakdown_table()).fmt(f)?;
    }
    explained.notes().iter().try_for_each(|note| writeln!(f, "Note: {}", printable(note)))
}

fn batch_table(steps: &Steps) -> Vec<Vec<String>> {
    let mut sizes = steps.by_batch.clone();
    sizes.sort_by_key(|size| std::cmp::Reverse(size.steps));
    sizes.truncate(SHOWN_SIZES);
    sizes.sort_by_key(|size| size.streams);
    let row = |BatchTime { streams, steps, median }| {
        vec![streams.to_string(), steps.to_string(), format!("{:.2}", median.as_millis_f64())]
    };
    let titles = ["Streams", "Steps without prefill", "Median (ms)"].map(str::to_owned).into();
    [titles].into_iter().chain(sizes.into_iter().map(row)).collect()
}
