//! A finding on a page: its evidence and advice, and its moments with the requests that they concern.

use crate::analysis::explain::report::{Explained, details};
use crate::analysis::explain::{Category, Confidence, Finding, Interval, Stream};
use crate::render::{Card, Grid, GridRow, Statement, Tone, amount};

/// A moment names this many of the requests that were in each phase.
const NAMED_REQUESTS: usize = 3;

/// `heading` comes before the finding's title, as its rank does.
pub fn card(explained: &Explained<'_>, finding: &Finding, heading: &str) -> Card {
    let name = format!("{heading} {}", Category::Lost(finding.cause).in_words());
    let (diagnosis, moment) = (&finding.diagnosis, explained.time_title("Moment"));
    let titles =
        [&moment, "Into the run (s)", "Lasts (ms)", "Awaiting a first token", "Generating"];
    let legend = match explained.run.facts.request_id_prefix {
        Some(_) => "Requests are named by their x-request-id.",
        None => {
            "Requests are named by their number, with which an x-request-id from tokenwire ends."
        }
    };
    let streams = &explained.engines()[finding.engine].streams;
    let rows = diagnosis.moments.iter().map(|moment| row(explained, moment, streams));
    Card {
        title: Statement::new(tone(finding), explained.headline_as(&name, finding)),
        lines: details(finding, None),
        table: Some(Grid::new(titles, rows).titled("", legend)).filter(|it| !it.rows.is_empty()),
    }
}

pub fn tone(finding: &Finding) -> Tone {
    if finding.diagnosis.confidence == Confidence::Possible { Tone::Doubt } else { Tone::Bad }
}

fn row(explained: &Explained<'_>, moment: &Interval, streams: &[Stream]) -> GridRow {
    let middle = moment.start + moment.duration / 2;
    let (mut awaiting, mut generating): (Vec<_>, Vec<_>) =
        streams.iter().filter(|it| it.takes_part_in(moment)).partition(|it| it.first() > middle);
    // The request whose first token comes next is the one whose prompt the server was working on.
    awaiting.sort_by_key(|stream| stream.first());
    let named = |streams: &mut Vec<&Stream>| {
        streams.dedup_by_key(|stream| stream.index);
        let ids =
            streams.iter().take(NAMED_REQUESTS).map(|it| explained.run.facts.request_id(it.index));
        let ids = Vec::from_iter(ids).join(", ");
        match streams.len().saturating_sub(NAMED_REQUESTS) {
            0 => ids,
            more => format!("{ids} and {more} more"),
        }
    };
    let cells = vec![
        explained.time_of_day(moment.start),
        format!("{:.3}", moment.start.as_secs_f64()),
        amount(moment.duration.as_millis_f64()),
        named(&mut awaiting),
        named(&mut generating),
    ];
    GridRow { moment: Some(moment.seconds()), ..cells.into() }
}
