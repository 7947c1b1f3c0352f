//! Finds a sweep's list whose values all give the same run. Its rows would be labelled with
//! settings that were never used.

use super::{Cell, Sweep};
use crate::record::ReplyKind;
use crate::run::config::Config;
use crate::run::plan::{FlagNote, Plan};

/// The first flag with several values that changes no point.
pub fn unused_list<'a>(sweep: &'a Sweep, base: &Config) -> Option<&'a str> {
    let is_unused = |flag: &&String| {
        let value_in = |cell: &'a Cell| cell.settings.iter().find(|(own, _)| own == *flag);
        let first = sweep.cells.first().and_then(value_in);
        let mut others = sweep.cells.iter().filter(|cell| value_in(cell) != first).peekable();
        // Each cell is compared with a copy that has the list's first value, so that only this list differs.
        let is_unchanged = |cell: &Cell| {
            let settings = cell.settings.iter().chain(first).cloned().collect();
            let [own, with_first] = [cell, &Cell { settings, ..Cell::default() }]
                .map(|cell| Some(sending(&Plan::new(&cell.config(base).ok()?).ok()?, flag)));
            own.is_some() && own == with_first
        };
        others.peek().is_some() && others.all(is_unchanged)
    };
    sweep.varied.iter().find(is_unused).map(String::as_str)
}

/// A text that differs between two plans if `flag` makes them send differently.
fn sending(plan: &Plan, flag: &str) -> String {
    let sends_no_limit = |plan: &Plan| {
        let says_so = |note: &FlagNote| {
            matches!(note, FlagNote::FixedOutputLimit(_) | FlagNote::NoOutputLimit)
        };
        plan.dialect.output == ReplyKind::Numbers || plan.notes.iter().any(says_so)
    };
    let own = plan.classes.is_empty().then_some(plan);
    let parts = own.into_iter().chain(plan.classes.iter().map(|class| &class.plan));
    let parts = parts.filter(|part| !(flag.ends_with("output-len") && sends_no_limit(part)));
    let (datasets, load) = (Vec::from_iter(parts.map(|part| &part.dataset)), &plan.load);
    format!("{:?}", (datasets, load.wanted, load.pace, load.max_concurrency))
}
