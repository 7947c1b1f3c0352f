//! One self-contained page: no script, no network, and every text escaped.

mod chart;
mod run_page;

use std::io::{self, Write};

pub use chart::{Chart, Series};

use super::{Findings, printable};

const STYLE: &str = include_str!("style.css");
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

#[derive(Default)]
pub struct Page {
    pub title: String,
    pub verdict: String,
    pub is_vouched_for: bool,
    pub headlines: Vec<(String, String)>,
    /// The first row holds the titles.
    pub table: Vec<Vec<String>>,
    /// Each row of charts, under its heading.
    pub sections: Vec<(&'static str, Vec<Chart>)>,
    pub notes: Vec<String>,
    pub command: Option<String>,
    pub console: String,
}

impl Findings {
    pub fn page(&self) -> Page {
        Page {
            title: format!("tokenwire {}", self.kind),
            verdict: self.verdict(),
            is_vouched_for: self.is_vouched_for(),
            headlines: self.headlines.clone(),
            table: self.table(),
            sections: vec![("Charts", self.charts.clone())],
            notes: self
                .warnings
                .iter()
                .map(|text| format!("Warning: {text}"))
                .chain(self.notes.iter().map(ToString::to_string))
                .collect(),
            command: self.command.clone(),
            console: String::new(),
        }
    }
}

impl Page {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let (title, tone) = (escape(&self.title), if self.is_vouched_for { "good" } else { "bad" });
        writeln!(out, "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">")?;
        writeln!(out, "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">")?;
        writeln!(out, "<meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">")?;
        writeln!(
            out,
            "<title>{title}</title><style>{STYLE}</style></head><body><h1>{title}</h1><dl>"
        )?;
        for (name, value) in &self.headlines {
            writeln!(out, "<div><dt>{}</dt><dd>{}</dd></div>", escape(name), escape(value))?;
        }
        writeln!(out, "</dl><p class=\"{tone}\"><b>Verdict:</b> {}</p>", escape(&self.verdict))?;
        for note in &self.notes {
            writeln!(out, "<p class=\"note\">{}</p>", escape(note))?;
        }
        writeln!(out, "<div class=\"wide\"><table>")?;
        for (nth, row) in self.table.iter().enumerate() {
            let tag = if nth == 0 { "th" } else { "td" };
            let cells: String =
                row.iter().map(|cell| format!("<{tag}>{}</{tag}>", escape(cell))).collect();
            writeln!(out, "<tr>{cells}</tr>")?;
        }
        writeln!(out, "</table></div>")?;
        for (heading, charts) in &self.sections {
            let figures =
                charts.iter().filter_map(Chart::figure).collect::<io::Result<String>>()?;
            if !figures.is_empty() {
                writeln!(out, "<h2>{heading}</h2><section>{figures}</section>")?;
            }
        }
        if let Some(command) = &self.command {
            writeln!(out, "<h2>Command</h2><pre>{}</pre>", escape(command))?;
        }
        if !self.console.is_empty() {
            let lines: Vec<_> = self.console.lines().map(escape).collect();
            writeln!(
                out,
                "<details><summary>All figures</summary><pre>{}</pre></details>",
                lines.join("\n")
            )?;
        }
        writeln!(out, "</body></html>")
    }
}

fn escape(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
