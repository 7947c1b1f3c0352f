//! Reads rows from JSON, JSON Lines, CSV or Parquet. The format is detected from a file's content.
//!
//! [`Source`] streams the rows, and parses one only if the caller asks for it. Most datasets use it
//! through [`Pool`], which draws rows at random, or through [`Trace`], which replays them in order
//! of time.

mod draw;
mod json;
mod number;
mod parquet;
mod row;
mod row_pool;
mod table;
#[cfg(test)]
mod tests;
mod timestamp;
mod totals;
mod trace;
mod wav;

use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::draw::Drawn;
pub use self::json::parse_row;
pub use self::row::{MAX_SECONDS, MAX_TOKENS, Row, bytes_of, field, same_name};
pub use self::row_pool::{Order, Pool, rows_wanted};
pub use self::timestamp::Timestamp;
#[cfg(feature = "unstable")]
pub use self::timestamp::offsets;
pub use self::trace::{Columns, REMOVE_LONGEST, Trace, TraceSpec, synthetic};
pub use self::wav::Wav;
use super::error::{DatasetError, RowLocation};
use super::memory_budget;
use super::note::WorkloadNote;
use crate::sys::text_file::open_text;

pub const NOT_UTF8: &str = "the text is not UTF-8. Save the file as UTF-8";
/// How many copies of a row's text may exist as it is parsed, put into a template, escaped and
/// sent.
const ROW_COPIES: f64 = 10.0;
const BUFFER_BYTES: usize = 1 << 16;

/// Files that are read one after another, as a single sequence of rows.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub paths: &'a [PathBuf],
    /// A CSV table's header is the first line that names one of these columns. If the list is
    /// empty, CSV is not accepted.
    pub columns: &'a [&'a str],
}

/// Parses the row that a scan has reached. A visitor skips a row cheaply by not calling it.
pub type Build<'a> = &'a dyn Fn() -> Result<Row, DatasetError>;
type Visit<'a> = &'a mut dyn FnMut(Build<'_>) -> Result<(), DatasetError>;

impl<'a> Source<'a> {
    /// A single file. `columns` holds names that the header of a CSV file may have.
    pub fn file(path: &'a PathBuf, columns: &'a [&'a str]) -> Self {
        Self { paths: std::slice::from_ref(path), columns }
    }

    /// What messages call these files.
    pub fn name(&self) -> String {
        let first = self.paths.first().map(|path| path.display().to_string()).unwrap_or_default();
        match self.paths.len() {
            ..=1 => first,
            count => format!("{first} and {} more", count - 1),
        }
    }

    /// Reads the first row, and nothing after it.
    pub fn first_row(&self) -> Result<Option<Row>, DatasetError> {
        let mut first = None;
        let scanned = self.scan(&mut |build| {
            // Only an error ends a scan early.
            Err(first.insert(build()?).place.error(""))
        });
        first.map_or(scanned.map(|_| None), |row| Ok(Some(row)))
    }

    /// Calls `visit` for each row. A table's rows of totals are skipped, and the returned note
    /// reports them.
    pub fn scan(&self, visit: Visit<'_>) -> Result<Option<WorkloadNote>, DatasetError> {
        let mut totals = Vec::new();
        for path in self.paths {
            let mut text = open(path)?;
            let start = text.fill_buf().map_err(|cause| unreadable(path, cause))?;
            let path: Arc<Path> = path.as_path().into();
            match start.trim_ascii_start() {
                [b'P', b'A', b'R', b'1', ..] => parquet::scan(&path, visit)?,
                [] | [b'[' | b'{', ..] => json::scan(&path, text, visit)?,
                _ if self.columns.is_empty() => json::scan(&path, text, visit)?,
                _ => totals.extend(table::scan(&path, text, self.columns, visit)?),
            }
        }
        let rows = totals.len();
        Ok(totals
            .first()
            .map(|first| WorkloadNote::TotalsLeftOut { rows, first: first.to_string() }))
    }

    /// Scans JSON rows that are too large to parse into a [`Row`]. `visit` gets each row's text,
    /// whose syntax has not been checked, and returns false to stop the scan.
    pub fn scan_json(
        &self,
        visit: &mut impl FnMut(&RowLocation, &[u8]) -> Result<bool, DatasetError>,
    ) -> Result<(), DatasetError> {
        for path in self.paths {
            let checked = |place: &RowLocation, json: &[u8], _| {
                check_row_size(place, json.len(), 0).and_then(|()| visit(place, json))
            };
            if !json::split_rows(&path.as_path().into(), open(path)?, checked)? {
                break;
            }
        }
        Ok(())
    }
}

fn open(path: &Path) -> Result<impl BufRead, DatasetError> {
    log::debug!("reading rows from {}", path.display());
    let text = open_text(path).map_err(|cause| unreadable(path, cause))?;
    Ok(BufReader::with_capacity(BUFFER_BYTES, text))
}

/// Lists the JSON files directly in a folder, sorted by name. Hidden files, such as those that
/// macOS leaves, are skipped.
pub fn json_files_in(folder: &Path) -> Result<Vec<PathBuf>, DatasetError> {
    let entries = std::fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let is_json = |entry: &std::fs::DirEntry| {
        let name = entry.file_name().to_string_lossy().to_lowercase();
        let name = name.trim_end_matches(".gz");
        !name.starts_with('.') && [".json", ".jsonl", ".ndjson"].iter().any(|it| name.ends_with(it))
    };
    let entries = entries.map_err(|cause| unreadable(folder, cause))?;
    let mut paths = Vec::from_iter(entries.into_iter().filter(is_json).map(|entry| entry.path()));
    paths.sort();
    if paths.is_empty() {
        let cause = io::Error::other("the folder holds no .json or .jsonl file");
        return Err(unreadable(folder, cause));
    }
    Ok(paths)
}

/// The most bytes that a reader takes for one row. It is 25% above the limit of [`check_row_size`], so
/// a row that is cut off here fails that check and is reported as too large.
fn max_row_bytes() -> usize {
    (memory_budget::available() / ROW_COPIES * 1.25) as usize
}

/// Fails if a row of so many bytes and JSON values would not fit in memory.
fn check_row_size(place: &RowLocation, bytes: usize, values: usize) -> Result<(), DatasetError> {
    let what = format_args!("{place}: a row of at least {bytes} bytes");
    let need = bytes as f64 * ROW_COPIES + values as f64 * 2.0 * memory_budget::PART_BYTES;
    memory_budget::check(need, what, "Mend or remove the row")
}

pub fn unreadable(path: &Path, cause: io::Error) -> DatasetError {
    DatasetError::Unreadable { path: path.display().to_string(), cause }
}
