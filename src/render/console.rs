//! Tables for the console.

use std::fmt::{self, Display};

use super::text::{printable, two_decimals};

/// Rows of cells, printed in columns that are aligned to the right.
pub struct Grid<'a>(pub &'a [Vec<String>]);

impl Display for Grid<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| {
            self.0.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max()
        };
        let widths = Vec::from_iter((0..).map_while(width));
        self.0.iter().try_for_each(|row| {
            let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:>width$}"));
            writeln!(f, "{}", Vec::from_iter(cells).join("  ").trim_end())
        })
    }
}

/// Lines of a label and a value, in the layout of vLLM's summary.
#[derive(Default)]
pub struct Table(String);

impl Table {
    /// Adds a title that is centred in a line of `fill`.
    pub fn title(&mut self, title: &str, fill: char) {
        let padding = 50usize.saturating_sub(title.len());
        let pad = |width| fill.to_string().repeat(width);
        self.line(format_args!("{}{title}{}", pad(padding / 2), pad(padding.div_ceil(2))));
    }

    pub fn row(&mut self, label: &str, value: impl Display) {
        self.line(format_args!("{label:<40} {:<10}", value.to_string()));
    }

    pub fn number(&mut self, label: &str, value: Option<f64>) {
        self.row(label, two_decimals(value));
    }

    pub fn into_text(self) -> String {
        self.0
    }

    pub fn line(&mut self, text: impl Display) {
        self.0 += &printable(&text.to_string());
        self.0.push('\n');
    }
}
