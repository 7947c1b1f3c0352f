//! The console's summary of a run.

use std::fmt::Display;

use super::text::{printable, two_decimals};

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
