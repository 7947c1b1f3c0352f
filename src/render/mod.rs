//! Writes a [`Document`] to the console, Markdown and HTML, and rows to CSV. It knows no feature:
//! each feature's `report.rs` describes what to show, and this folder decides how it looks.

mod chart;
mod columns;
mod console;
mod csv;
pub mod files;
mod html;
mod markdown;
mod text;

use std::fmt;
use std::io::{self, Write};

use serde::Serialize;

pub use self::chart::{Chart, Look, Series, number};
pub use self::columns::{Cell, Columns};
pub use self::console::{Grid, Table};
pub use self::csv::write_csv;
pub use self::text::{
    MISSING, amount, counted, local_time, percent, percent_as_given, printable, signed,
    two_decimals, vllm_date,
};

/// The version of the result, record and study formats.
pub const SCHEMA: u32 = 1;

/// What a command found, as plain text and data. Each medium escapes the text in its own way.
#[derive(Clone, Default, Serialize)]
pub struct Document {
    pub title: String,
    pub verdict: String,
    /// Whether the verdict is good news, which decides its colour on a page.
    pub is_vouched_for: bool,
    /// The main answers, each as a name and a value, such as "Knee" and "--max-concurrency 8".
    pub headlines: Vec<(String, String)>,
    /// The main table. Its first row holds the column titles.
    pub table: Vec<Vec<String>>,
    /// Further tables, which follow the main one.
    pub parts: Vec<PartTable>,
    /// The charts that come before the main table.
    #[serde(skip)]
    pub lead_charts: Vec<Chart>,
    /// The charts that come after the tables, in groups that each have a heading.
    #[serde(skip)]
    pub sections: Vec<(&'static str, Vec<Chart>)>,
    /// Reasons to distrust the figures. They come before the notes.
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
    pub cards: Vec<Card>,
    pub bars: Vec<Bar>,
    /// The command line that repeats the measurement.
    pub command: Option<String>,
    /// The command's console output, which a page shows folded away at its end.
    #[serde(skip)]
    pub console: String,
}

/// A table with a title above it and a legend below it.
#[derive(Clone, Serialize)]
pub struct PartTable {
    pub title: &'static str,
    /// The first row holds the column titles.
    pub rows: Vec<Vec<String>>,
    pub legend: &'static str,
}

/// A statement in a box, with labelled lines below it.
#[derive(Clone, Serialize)]
pub struct Card {
    pub title: String,
    pub rows: Vec<(&'static str, String)>,
}

/// A stacked bar, which shows the parts of a whole side by side.
#[derive(Clone, Serialize)]
pub struct Bar {
    pub title: &'static str,
    /// Each part's name, its share from 0 to 1, and that share in words. The style sheet gives each
    /// name a colour.
    pub parts: Vec<(&'static str, f64, String)>,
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
        html::write_picture(self.lead_charts.first(), out)
    }
}

/// The main table, the headlines, the verdict and the notes, for the console.
impl fmt::Display for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", Grid(&self.table))?;
        for (name, value) in &self.headlines {
            writeln!(f, "{name}: {}", printable(value))?;
        }
        writeln!(f, "Verdict: {}", printable(&self.verdict))?;
        self.warnings.iter().try_for_each(|text| writeln!(f, "Warning: {}", printable(text)))?;
        self.notes.iter().try_for_each(|text| writeln!(f, "Note: {}", printable(text)))
    }
}
