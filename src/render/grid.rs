//! A table of text with titled columns.

use std::fmt::{self, Display};
use std::ops::Range;

use serde::Serialize;

use super::statement::Tone;
use super::text::printable;

/// A table. It displays as the console shows it, without its title and its legend.
#[derive(Clone, Default, Serialize)]
pub struct Grid {
    /// A command's main table needs no title.
    pub title: String,
    pub columns: Vec<Title>,
    pub rows: Vec<GridRow>,
    pub legend: String,
}

/// The title of a column.
#[derive(Clone, Serialize)]
pub struct Title {
    /// Words with their unit, such as "Output tokens/s".
    pub full: String,
    /// The title on the console, where a title cannot wrap, such as "Tok/s".
    #[serde(skip)]
    pub short: String,
}

#[derive(Clone, Default, Serialize)]
pub struct GridRow {
    pub cells: Vec<String>,
    pub tone: Tone,
    /// The seconds of the run that the row is about. A page offers to zoom its charts to them.
    pub moment: Option<Range<f64>>,
}

impl Title {
    pub fn new(short: impl Into<String>, full: impl Into<String>) -> Self {
        Self { full: full.into(), short: short.into() }
    }
}

impl<T: AsRef<str>> From<T> for Title {
    fn from(title: T) -> Self {
        Self::new(title.as_ref(), title.as_ref())
    }
}

impl From<Vec<String>> for GridRow {
    fn from(cells: Vec<String>) -> Self {
        Self { cells, ..Self::default() }
    }
}

impl Grid {
    pub fn new(
        columns: impl IntoIterator<Item: Into<Title>>,
        rows: impl IntoIterator<Item: Into<GridRow>>,
    ) -> Self {
        Self {
            columns: columns.into_iter().map(Into::into).collect(),
            rows: rows.into_iter().map(Into::into).collect(),
            ..Self::default()
        }
    }

    #[must_use]
    pub fn titled(self, title: impl Into<String>, legend: impl Into<String>) -> Self {
        Self { title: title.into(), legend: legend.into(), ..self }
    }

    /// The short titles, and then the cells of each row.
    pub fn console_lines(&self) -> Vec<Vec<String>> {
        let titles = self.columns.iter().map(|title| printable(&title.short)).collect();
        let rows = self.rows.iter().map(|row| row.cells.iter().map(|it| printable(it)).collect());
        [titles].into_iter().chain(rows).collect()
    }
}

impl Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = self.console_lines();
        let width = |column: usize| {
            lines.iter().filter_map(|line| Some(line.get(column)?.chars().count())).max()
        };
        let widths = Vec::from_iter((0..).map_while(width));
        lines.iter().try_for_each(|line| {
            let cells = line.iter().zip(&widths).map(|(cell, width)| format!("{cell:>width$}"));
            writeln!(f, "{}", Vec::from_iter(cells).join("  ").trim_end())
        })
    }
}
