//! Writes a [`Document`] to the console, Markdown and HTML, and rows to CSV. It knows no feature:
//! each feature's `report.rs` describes what to show, and this folder decides how it looks.

mod chart;
mod columns;
mod console;
mod csv;
pub mod files;
mod grid;
mod html;
mod junit;
mod markdown;
mod statement;
mod template;
mod text;

use std::fmt;
use std::io::{self, Write};

use serde::Serialize;

pub use self::chart::{Axis, Chart, Flag, Look, Paint, Point, Scale, Series, Size};
pub use self::columns::{Cell, Columns};
pub use self::console::Table;
pub use self::csv::write_csv;
pub use self::grid::{Grid, GridRow, Title};
pub use self::junit::{TestCase, TestResult, write_junit};
pub use self::statement::{Statement, Tone};
pub use self::text::{
    MISSING, amount, counted, listed, local_time, percent, percent_as_given, printable, rounded,
    shortened, signed, two_decimals, utc_time, vllm_date,
};

/// The version of the result, record and study formats.
pub const SCHEMA: u32 = 1;

/// What a command found, as plain text and data. Each medium escapes the text in its own way. The
/// fields are in the order of the page.
#[derive(Clone, Default, Serialize)]
pub struct Document {
    pub title: String,
    /// What the user wanted to know, in one sentence.
    pub answer: Statement,
    /// How far the answer can be trusted.
    pub verdict: Statement,
    /// Reasons to distrust the figures.
    pub warnings: Vec<String>,
    /// Failures and findings, with the worst first.
    pub cards: Vec<Card>,
    /// The main figures, each as a name and a value, such as "Knee" and "--max-concurrency 8".
    pub headlines: Vec<(String, String)>,
    pub breakdowns: Vec<Breakdown>,
    /// The charts that come before the tables.
    #[serde(skip)]
    pub lead_charts: Vec<Chart>,
    /// The main table, and then any others.
    pub tables: Vec<Grid>,
    /// The charts that come after the tables, in groups that each have a heading.
    #[serde(skip)]
    pub sections: Vec<(&'static str, Vec<Chart>)>,
    pub notes: Vec<String>,
    /// The command line that repeats the measurement.
    pub command: Option<String>,
    /// The command's console output, which a page shows folded away at its end.
    #[serde(skip)]
    pub console: String,
}

/// A statement in a box, with labelled lines and perhaps a table below it.
#[derive(Clone, Default, Serialize)]
pub struct Card {
    pub title: Statement,
    pub lines: Vec<(&'static str, String)>,
    pub table: Option<Grid>,
}

/// The parts of a whole, each drawn as a bar.
#[derive(Clone, Serialize)]
pub struct Breakdown {
    pub title: &'static str,
    /// Each part's name, its share from 0 to 1, and whether it is bad news.
    pub parts: Vec<(String, f64, Tone)>,
}

impl Document {
    /// Writes one HTML page that needs no other file.
    pub fn write_html(&self, out: &mut dyn Write) -> io::Result<()> {
        html::write_page(self, out)
    }

    /// Writes everything but the charts as Markdown.
    pub fn write_markdown(&self, out: &mut dyn Write) -> io::Result<()> {
        markdown::write(self, out)
    }

    /// Writes the first lead chart as a picture, with its title and its legend.
    pub fn write_svg(&self, out: &mut dyn Write) -> io::Result<()> {
        chart::write_picture(self.lead_charts.first(), out)
    }
}

/// The tables, the headlines, the verdict and the notes, for the console.
impl fmt::Display for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for table in &self.tables {
            if !table.title.is_empty() {
                writeln!(f, "{}. {}", printable(&table.title), printable(&table.legend))?;
            }
            writeln!(f, "{table}")?;
        }
        for (name, value) in &self.headlines {
            writeln!(f, "{name}: {}", printable(value))?;
        }
        writeln!(f, "Verdict: {}", printable(&self.verdict.text))?;
        self.warnings.iter().try_for_each(|text| writeln!(f, "Warning: {}", printable(text)))?;
        self.notes.iter().try_for_each(|text| writeln!(f, "Note: {}", printable(text)))
    }
}
