//! A document as one HTML page that needs no network. `page.html` holds all words and tables, so they
//! show without scripts too. The files in `scripts` draw the charts, with Chart.js from `vendor`.

mod chart_view;
mod table_view;
#[cfg(test)]
mod tests;

use std::io::{self, Write};

use minijinja::context;
use minijinja::value::Serde;
use serde::Serialize;

use self::chart_view::ChartView;
use self::table_view::TableView;
use super::{Chart, Document, template};

/// No page is larger, so that it can be mailed and attached to a ticket.
const MAX_BYTES: usize = 2_000_000;
/// The limits are halved at most this often. That is enough to bring each of them down to one.
const MAX_HALVINGS: u32 = 14;
const TEMPLATE: &str = include_str!("page.html");
const STYLE: &str = include_str!("style.css");
const LICENCES: &str = include_str!("vendor/LICENSES.txt");
const SCRIPTS: [&str; 7] = [
    include_str!("vendor/chart.umd.min.js"),
    include_str!("vendor/chartjs-plugin-zoom.min.js"),
    include_str!("scripts/words.js"),
    include_str!("scripts/labels.js"),
    include_str!("scripts/plot.js"),
    include_str!("scripts/pointing.js"),
    include_str!("scripts/page.js"),
];

/// How much of a document a page shows. The page says what it leaves out.
#[derive(Clone, Copy, Serialize)]
struct Limits {
    points_of_a_series: usize,
    series_of_a_chart: usize,
    rows_of_a_table: usize,
    /// The limit on notes, cards, headlines, tables and lines of console output, each by themselves.
    items_of_a_list: usize,
    chars_of_a_text: usize,
}

impl Limits {
    fn halved(times: u32) -> Self {
        let halved = |most: usize, least: usize| (most >> times).max(least);
        Self {
            points_of_a_series: halved(8192, 2),
            series_of_a_chart: halved(64, 1),
            rows_of_a_table: halved(1024, 1),
            items_of_a_list: halved(1024, 4),
            chars_of_a_text: halved(16_384, 200),
        }
    }
}

/// Writes as much of the document as fits in [`MAX_BYTES`].
pub fn write_page(document: &Document, out: &mut dyn Write) -> io::Result<()> {
    let mut html = String::new();
    for halvings in 0..=MAX_HALVINGS {
        html = page(document, Limits::halved(halvings))?;
        if html.len() < MAX_BYTES {
            break;
        }
    }
    writeln!(out, "{html}")
}

fn page(document: &Document, limits: Limits) -> io::Result<String> {
    let views = |charts: &[Chart]| {
        let drawn = charts.iter().filter(|chart| !chart.is_empty());
        drawn.map(|chart| ChartView::of(chart, limits)).collect::<io::Result<Vec<_>>>()
    };
    let sections = document.sections.iter().map(|(heading, charts)| Ok((heading, views(charts)?)));
    let sections: Vec<_> = sections.collect::<io::Result<_>>()?;
    let view = |table| TableView::of(table, limits);
    let cards = document.cards.iter().map(|card| (card, card.table.as_ref().map(view)));
    // A headline that only repeats the answer is there for the console, which shows no answer.
    let headlines = document.headlines.iter().filter(|(_, value)| !document.answer.repeats(value));
    let context = context! {
        page => Serde(document),
        headlines => Serde(Vec::from_iter(headlines)),
        cards => Serde(Vec::from_iter(cards)),
        lead => Serde(views(&document.lead_charts)?),
        tables => Serde(Vec::from_iter(document.tables.iter().map(view))),
        sections => Serde(sections),
        console => Serde(Vec::from_iter(document.console.lines())),
        most => limits.items_of_a_list,
        style => STYLE,
        scripts => Serde(SCRIPTS),
        licences => Serde(Vec::from_iter(LICENCES.lines())),
    };
    template::render(TEMPLATE, context, limits.chars_of_a_text)
}
