//! A study's findings on the console.

use std::fmt::{self, Display};

use super::Grid;
use crate::formats::{Findings, printable};

impl Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Grid(&self.table()).fmt(f)?;
        writeln!(f)?;
        self.headlines
            .iter()
            .try_for_each(|(name, value)| writeln!(f, "{name}: {}", printable(value)))?;
        writeln!(f, "Verdict: {}", printable(&self.verdict.to_string()))?;
        self.warnings.iter().try_for_each(|text| writeln!(f, "Warning: {}", printable(text)))?;
        self.notes.iter().try_for_each(|note| writeln!(f, "Note: {}", printable(&note.to_string())))
    }
}
