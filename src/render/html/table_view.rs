//! A table as a page holds it. Where the screen is too narrow for its columns, each row becomes a block
//! of labelled values, so that nothing is cut off.

use serde::Serialize;

use super::Limits;
use crate::render::{Grid, GridRow, Tone};

/// A longer cell is prose, which is aligned to the left and may wrap. A column of prose gets this many
/// characters at least.
const PROSE_CHARS: usize = 26;
/// The width of a character in the widest usual font, and a cell's padding, both in em.
const CHAR_WIDTH: f64 = 0.66;
const PADDING: f64 = 1.1;
/// The room for a row's sign and for its button, in em.
const SIGN_WIDTH: f64 = 1.5;
const BUTTON_WIDTH: f64 = 5.5;

#[derive(Serialize)]
pub struct TableView<'a> {
    title: &'a str,
    legend: &'a str,
    columns: Vec<Column<'a>>,
    rows: Vec<&'a GridRow>,
    rows_left_out: usize,
    has_moments: bool,
    /// The width that the columns need side by side, in em.
    width: u32,
}

#[derive(Serialize)]
struct Column<'a> {
    title: &'a str,
    is_prose: bool,
}

impl<'a> TableView<'a> {
    pub fn of(table: &'a Grid, limits: Limits) -> Self {
        let rows = telling_rows(&table.rows, limits.rows_of_a_table);
        let has_moments = rows.iter().any(|row| row.moment.is_some());
        let mut width = SIGN_WIDTH + if has_moments { BUTTON_WIDTH } else { 0.0 };
        let mut columns = Vec::new();
        for (nth, title) in table.columns.iter().enumerate() {
            let cells = rows.iter().filter_map(|row| row.cells.get(nth));
            let longest_cell = cells.map(|cell| cell.chars().count()).max().unwrap_or(0);
            let longest_word = title.full.split(' ').map(|it| it.chars().count()).max();
            let chars = longest_cell.max(longest_word.unwrap_or(0)).min(PROSE_CHARS);
            width += chars as f64 * CHAR_WIDTH + PADDING;
            columns.push(Column { title: &title.full, is_prose: longest_cell > PROSE_CHARS });
        }
        Self {
            title: &table.title,
            legend: &table.legend,
            columns,
            rows_left_out: table.rows.len() - rows.len(),
            rows,
            has_moments,
            width: width.ceil() as u32,
        }
    }
}

/// Keeps `most` rows in their order. The chosen rows stay first, and then those with bad news.
fn telling_rows(all: &[GridRow], most: usize) -> Vec<&GridRow> {
    let mut rows = Vec::from_iter(all.iter().enumerate());
    rows.sort_by_key(|(_, row)| (row.tone != Tone::Chosen, row.tone != Tone::Bad));
    rows.truncate(most);
    rows.sort_by_key(|(nth, _)| *nth);
    rows.into_iter().map(|(_, row)| row).collect()
}
