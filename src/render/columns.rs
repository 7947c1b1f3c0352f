//! Builds a table for people from typed rows, one column at a time.

use super::grid::{Grid, GridRow, Title};
use super::statement::Tone;
use super::text::{MISSING, amount};

/// A value that a table can show.
pub trait Cell {
    /// The text of the cell, or `None` if the value is missing.
    fn text(&self) -> Option<String>;
}

impl Cell for &str {
    fn text(&self) -> Option<String> {
        Some((*self).to_owned())
    }
}

impl Cell for String {
    fn text(&self) -> Option<String> {
        self.as_str().text()
    }
}

impl Cell for u64 {
    fn text(&self) -> Option<String> {
        Some(self.to_string())
    }
}

impl Cell for f64 {
    fn text(&self) -> Option<String> {
        self.is_finite().then(|| amount(*self))
    }
}

/// A false value is blank, so that the true ones stand out.
impl Cell for bool {
    fn text(&self) -> Option<String> {
        Some(if *self { "yes" } else { "" }.to_owned())
    }
}

impl<T: Cell> Cell for Option<T> {
    fn text(&self) -> Option<String> {
        self.as_ref()?.text()
    }
}

/// The columns of a table that has one line for each of `rows`.
pub struct Columns<'a, Row> {
    rows: &'a [Row],
    /// Each column's title and its cells.
    columns: Vec<(Title, Vec<Option<String>>)>,
}

impl<'a, Row> Columns<'a, Row> {
    pub fn of(rows: &'a [Row]) -> Self {
        Self { rows, columns: Vec::new() }
    }

    /// Adds a column on the right, in which `cell` gives each row's value.
    pub fn add<C: Cell>(&mut self, title: impl Into<Title>, cell: impl Fn(&'a Row) -> C) {
        self.columns.push((title.into(), self.rows.iter().map(|row| cell(row).text()).collect()));
    }

    /// Removes the columns in which every value is missing.
    pub fn remove_empty(&mut self) {
        self.columns.retain(|(_, cells)| cells.iter().any(Option::is_some));
    }

    /// The table, in which `tone` says what kind of news each row is.
    pub fn into_grid(self, tone: impl Fn(&Row) -> Tone) -> Grid {
        let row = |(nth, row): (usize, &Row)| {
            let cells = self.columns.iter().map(|(_, cells)| cells[nth].as_deref());
            let cells = cells.map(|cell| cell.unwrap_or(MISSING).to_owned()).collect();
            GridRow { cells, tone: tone(row), moment: None }
        };
        let titles = self.columns.iter().map(|(title, _)| title.clone());
        Grid::new(titles, self.rows.iter().enumerate().map(row))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_values_are_marked_and_empty_columns_can_be_removed() {
        let rows = [("a\u{1b}", 1.5, true), ("b", f64::NAN, false)];
        let mut columns = Columns::of(&rows);
        columns.add("Name", |row| row.0);
        columns.add("Never", |_| None::<u64>);
        columns.add("Value", |row| row.1);
        columns.add("Flag", |row| row.2);
        columns.remove_empty();
        assert_eq!(
            columns.into_grid(|_| Tone::Plain).console_lines(),
            [["Name", "Value", "Flag"], ["a\\u{1b}", "1.50", "yes"], ["b", "n/a", ""]]
        );
    }
}
