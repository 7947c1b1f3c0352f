//! A study's findings on the console.

use std::fmt::{self, Display};

use crate::formats::{Findings, printable};

impl Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let table = self.table();
        let width =
            |column: usize| table.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<_> = (0..self.columns.len()).map(width).collect();
        for row in &table {
            let cells: Vec<_> =
                row.iter().zip(&widths).map(|(cell, width)| format!("{cell:>width$}")).collect();
            writeln!(f, "{}", cells.join("  ").trim_end())?;
        }
        writeln!(f)?;
        self.headlines
            .iter()
            .try_for_each(|(name, value)| writeln!(f, "{name}: {}", printable(value)))?;
        writeln!(f, "Verdict: {}", self.verdict())?;
        self.warnings.iter().try_for_each(|text| writeln!(f, "Warning: {}", printable(text)))?;
        self.notes.iter().try_for_each(|note| writeln!(f, "Note: {}", printable(&note.to_string())))
    }
}
