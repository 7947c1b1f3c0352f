//! One self-contained page: no script, no network, and every text escaped.

mod chart;

use std::io::{self, Write};

use minijinja::value::Serde;
use minijinja::{Environment, context, escape_formatter};

pub use self::chart::{Chart, Look, Series, number};
use super::findings::Findings;
use super::text::printable;

const STYLE: &str = include_str!("style.css");
const PICTURE: &str = include_str!("picture.svg");
const TEMPLATE: &str = include_str!("page.html");

#[derive(Default, serde::Serialize)]
pub struct Page {
    pub title: String,
    pub verdict: String,
    pub is_vouched_for: bool,
    pub headlines: Vec<(String, String)>,
    /// The first row holds the titles.
    pub table: Vec<Vec<String>>,
    pub parts: Vec<PartTable>,
    /// They come before the table.
    #[serde(skip)]
    pub lead_charts: Vec<Chart>,
    /// Each row of charts, under its heading.
    #[serde(skip)]
    pub sections: Vec<(&'static str, Vec<Chart>)>,
    pub notes: Vec<String>,
    pub cards: Vec<Card>,
    pub bars: Vec<Bar>,
    pub command: Option<String>,
    #[serde(skip)]
    pub console: String,
}

/// A statement, with named lines below it.
#[derive(serde::Serialize)]
pub struct Card {
    pub title: String,
    pub rows: Vec<(&'static str, String)>,
}

/// The parts of a whole, side by side.
#[derive(serde::Serialize)]
pub struct Bar {
    pub title: &'static str,
    /// Each one's name, which the style sheet gives a colour, and its share as a number and in words.
    pub parts: Vec<(&'static str, f64, String)>,
}

impl Findings {
    /// The first chart, with its title and its legend.
    pub fn write_svg(&self, out: &mut dyn Write) -> io::Result<()> {
        let drawn = self.lead_charts.first().and_then(|chart| Some((chart.drawn()?, chart.size)));
        let (chart, (width, height)) =
            drawn.ok_or_else(|| io::Error::other("no point has the figures to draw"))?;
        let context = context! { chart => Serde(&chart?), width, height };
        let picture = environment().render_named_str("picture.xml", PICTURE, context);
        writeln!(out, "{}", picture.map_err(io::Error::other)?)
    }

    pub fn page(&self) -> Page {
        Page {
            title: format!("tokenwire {}", self.kind),
            verdict: self.verdict.to_string(),
            is_vouched_for: self.verdict.is_good(),
            headlines: self.headlines.clone(),
            table: self.table(),
            lead_charts: self.lead_charts.clone(),
            sections: vec![("Charts", self.charts.clone())],
            notes: self
                .warnings
                .iter()
                .map(|text| format!("Warning: {text}"))
                .chain(self.notes.iter().map(ToString::to_string))
                .collect(),
            command: self.command.clone(),
            ..Page::default()
        }
    }
}

impl Page {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let drawn = |charts| {
            <[Chart]>::iter(charts).filter_map(Chart::drawn).collect::<io::Result<Vec<_>>>()
        };
        let sections = self.sections.iter().map(|(heading, charts)| Ok((heading, drawn(charts)?)));
        let sections: Vec<_> = sections.collect::<io::Result<_>>()?;
        let context = context! {
            page => Serde(self),
            lead => Serde(&drawn(&self.lead_charts)?),
            sections => Serde(&sections),
            console => Serde(self.console.lines().collect::<Vec<_>>()),
            style => STYLE,
        };
        // The name's ending turns the escaping on.
        let page = environment().render_named_str("page.html", TEMPLATE, context);
        writeln!(out, "{}", page.map_err(io::Error::other)?)
    }
}

/// Escaping leaves control characters alone, so these are spelled out first.
fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_formatter(|out, state, value| {
        let text = value.as_str().filter(|_| !value.is_safe()).map(|text| printable(text).into());
        escape_formatter(out, state, text.as_ref().unwrap_or(value))
    });
    environment
}

#[derive(Clone, serde::Serialize)]
pub struct PartTable {
    pub title: &'static str,
    /// The first row holds the titles.
    pub rows: Vec<Vec<String>>,
    pub legend: &'static str,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_text_stays_text() {
        let text = || "<x>\"{{ 1 }}\u{1b}".to_owned();
        let chart = Chart::new(text(), "seconds", vec![Series::line(text(), [(1.0, 1.0)])]);
        let page = Page {
            title: text(),
            verdict: text(),
            is_vouched_for: false,
            headlines: vec![(text(), text())],
            table: vec![vec![text()]; 2],
            parts: vec![PartTable { title: "Parts", rows: vec![vec![text()]; 2], legend: "" }],
            lead_charts: vec![chart.clone()],
            sections: vec![("Drawn", vec![chart]), ("Empty", Vec::new())],
            notes: vec![text()],
            cards: vec![Card { title: text(), rows: vec![("Name", text())] }],
            bars: vec![Bar { title: "Time", parts: vec![("queue", 0.5, text())] }],
            command: Some(text()),
            console: text(),
        };
        let mut html = Vec::new();
        page.write(&mut html).unwrap();
        let html = String::from_utf8(html).unwrap();
        assert_eq!(html.matches("&lt;x&gt;&quot;{{ 1 }}\\u{1b}").count(), 19, "{html}");
        assert!(html.contains("<svg") && !html.contains("<x>") && !html.contains("Empty"));
    }
}
