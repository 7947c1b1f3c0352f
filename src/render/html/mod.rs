//! A document as one HTML page, with no script and no network, and with every text escaped.

use std::io::{self, Write};

use minijinja::value::Serde;
use minijinja::{Environment, context, escape_formatter};

use super::text::printable;
use super::{Chart, Document};

const STYLE: &str = include_str!("style.css");
const PICTURE: &str = include_str!("picture.svg");
const TEMPLATE: &str = include_str!("page.html");

pub fn write_page(page: &Document, out: &mut dyn Write) -> io::Result<()> {
    let drawn =
        |charts| <[Chart]>::iter(charts).filter_map(Chart::drawn).collect::<io::Result<Vec<_>>>();
    let sections = page.sections.iter().map(|(heading, charts)| Ok((heading, drawn(charts)?)));
    let sections: Vec<_> = sections.collect::<io::Result<_>>()?;
    let context = context! {
        page => Serde(page),
        lead => Serde(&drawn(&page.lead_charts)?),
        sections => Serde(&sections),
        console => Serde(page.console.lines().collect::<Vec<_>>()),
        style => STYLE,
    };
    // The name's ending turns the escaping on.
    let html = environment().render_named_str("page.html", TEMPLATE, context);
    writeln!(out, "{}", html.map_err(io::Error::other)?)
}

/// Writes a chart as an SVG file that has its title and its legend inside the picture.
pub fn write_picture(chart: Option<&Chart>, out: &mut dyn Write) -> io::Result<()> {
    let drawn = chart.and_then(|chart| Some((chart.drawn()?, chart.size)));
    let (chart, (width, height)) =
        drawn.ok_or_else(|| io::Error::other("no point has the figures to draw"))?;
    let context = context! { chart => Serde(&chart?), width, height };
    let picture = environment().render_named_str("picture.xml", PICTURE, context);
    writeln!(out, "{}", picture.map_err(io::Error::other)?)
}

/// HTML escaping leaves control characters alone, so the formatter spells them out first.
fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_formatter(|out, state, value| {
        let text = value.as_str().filter(|_| !value.is_safe()).map(|text| printable(text).into());
        escape_formatter(out, state, text.as_ref().unwrap_or(value))
    });
    environment
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::render::{Bar, Card, PartTable, Series};

    #[test]
    fn every_text_stays_text() {
        let text = || "<x>\"{{ 1 }}\u{1b}".to_owned();
        let chart = Chart::new(text(), "seconds", vec![Series::line(text(), [(1.0, 1.0)])]);
        let page = Document {
            title: text(),
            verdict: text(),
            is_vouched_for: false,
            headlines: vec![(text(), text())],
            table: vec![vec![text()]; 2],
            parts: vec![PartTable { title: "Parts", rows: vec![vec![text()]; 2], legend: "" }],
            lead_charts: vec![chart.clone()],
            sections: vec![("Drawn", vec![chart]), ("Empty", Vec::new())],
            warnings: vec![text()],
            notes: vec![text()],
            cards: vec![Card { title: text(), rows: vec![("Name", text())] }],
            bars: vec![Bar { title: "Time", parts: vec![("queue", 0.5, text())] }],
            command: Some(text()),
            console: text(),
        };
        let mut html = Vec::new();
        page.write_html(&mut html).unwrap();
        let html = String::from_utf8(html).unwrap();
        assert_eq!(html.matches("&lt;x&gt;&quot;{{ 1 }}\\u{1b}").count(), 20, "{html}");
        assert!(html.contains("<svg") && !html.contains("<x>") && !html.contains("Empty"));
    }
}
