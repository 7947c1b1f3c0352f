//! The tails as sentences and as a table, for the console and the page.

use super::Explained;
use crate::analysis::explain::{Category, Tail, WorstRequest};
use crate::render::{Grid, GridRow, Title, amount, counted, percent};

/// A sentence names the categories that take at least this share of the excess.
const MIN_NAMED_SHARE: f64 = 0.1;

/// Says where the slowest requests lost their time. `name` gives a category's name.
pub fn sentence(tail: &Tail, name: fn(&Category) -> String) -> String {
    let Tail { metric, median, threshold, .. } = tail;
    let shares = tail.shares().into_iter().filter(|(_, share)| *share >= MIN_NAMED_SHARE);
    let shares = Vec::from_iter(
        shares.map(|(category, share)| format!("{} {}", name(&category), percent(share))),
    );
    let slowest = counted(tail.requests as u64, "request");
    let mut words = format!(
        "By {metric}, the slowest {slowest} took {threshold} or more, and the median {median}."
    );
    if !shares.is_empty() {
        words += &format!(" The difference is {}.", shares.join(", "));
    }
    if tail.is_opening_burst {
        words += " They are of the run's opening burst, which --request-rate or --warmup-overlap avoids.";
    }
    words
}

/// A row for each of the very slowest requests.
pub fn table(explained: &Explained<'_>, name: fn(&Category) -> String) -> Option<Grid> {
    let has_engines = explained.engines().len() > 1;
    let row = |tail: &Tail, worst: &WorstRequest| {
        let mut cells = vec![
            tail.metric.to_string(),
            amount(worst.value.as_millis_f64()),
            explained.run.facts.request_id(worst.index),
            explained.time_of_day(worst.sent),
            name(&worst.cause),
        ];
        cells.extend(has_engines.then(|| explained.engine_name(worst.engine)));
        GridRow { moment: Some(worst.interval.seconds()), ..cells.into() }
    };
    let rows = explained
        .explanation
        .tails
        .iter()
        .flat_map(|tail| tail.worst.iter().map(|it| row(tail, it)));
    let (id, sent) = (explained.run.facts.request_id_title(), explained.time_title("Sent"));
    let titles = ["Slowest by", "Time (ms)", id, &sent, "Lost most to"].map(Title::from);
    let table = Grid::new(titles.into_iter().chain(has_engines.then(|| "Engine".into())), rows);
    (!table.rows.is_empty()).then_some(table)
}
