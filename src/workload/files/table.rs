//! Reads the rows of a CSV table. The separator is detected, and title lines above the header are
//! skipped.

use std::io::{self, BufRead, Read};
use std::path::Path;
use std::sync::Arc;

use csv::{ByteRecord, ReaderBuilder};
use serde_json::Value;

use super::row::{Row, letters, same_name};
use super::totals::{RowKind, Totals};
use super::{NOT_UTF8, Visit, check_row_size, max_row_bytes, unreadable};
use crate::workload::{DatasetError, RowLocation};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The code fence around a table that was copied from a chat or from Markdown.
const FENCE: &[u8] = b"```";
const MAX_TITLE_LINES: u64 = 50;
/// No table is expected to end with more summary rows than this.
const MAX_CLOSING_ROWS: usize = 16;

/// Visits each row of data, and returns the places of the rows of totals that it left out. The
/// header is the first line that names a column in `wanted`.
pub fn scan(
    path: &Arc<Path>,
    text: impl BufRead,
    wanted: &[&str],
    visit: Visit<'_>,
) -> Result<Vec<RowLocation>, DatasetError> {
    let longest = max_row_bytes();
    let mut text = io::BufReader::new(UnixLines { text, was_return: false }).take(longest as u64);
    let Header { line: header_line, separator, names, is_padded, is_fenced } =
        find_header(path, &mut text, wanted)?;
    // `END` is appended to detect an unclosed quote, which makes it land inside a cell.
    let mut reader = format(separator).from_reader(text.chain(END));
    // Without this, the crate would keep two copies of the first row as its headers.
    reader.set_byte_headers(ByteRecord::new());
    let mut record = ByteRecord::new();
    let is_read = Vec::from_iter(names.iter().map(|it| wanted.iter().any(|w| same_name(it, w))));
    let mut rows = TotalsFilter {
        visit: |place: &RowLocation, record: &ByteRecord| {
            visit(&|| build(place, &names, record, is_padded))
        },
        totals: Totals::new(is_read.iter().copied()),
        pending: Vec::new(),
        left_out: Vec::new(),
    };
    while reader.read_byte_record(&mut record).map_err(|error| unreadable(path, error.into()))? {
        let inner_lines = memchr::memchr_iter(b'\n', record.as_slice()).count() as u64;
        let last_line = header_line + reader.position().line() - 1;
        let is_unclosed = record.as_slice().ends_with(END);
        let place =
            RowLocation::line(path, last_line.saturating_sub(inner_lines) + u64::from(is_unclosed));
        let (text, _) = reader.get_mut().get_mut();
        if text.limit() == 0 {
            check_row_size(&place, longest, record.len())?;
            return Err(place.error("the row is too long. Mend or remove it"));
        }
        text.set_limit(longest as u64);
        if is_unclosed {
            return Err(place.error("a quote is never closed. Mend or remove the row"));
        }
        let cells = || record.iter().map(<[u8]>::trim_ascii);
        let is_header = cells().eq(names.iter().map(|name| name.as_bytes()));
        if is_header {
            rows.end_table()?;
            rows.totals = Totals::new(is_read.iter().copied());
        } else if is_fenced && cells().eq([FENCE]) {
            rows.end_table()?;
        } else if !cells().all(|cell| cell.is_empty() || cell == END.trim_ascii()) {
            rows.add(place, &record)?;
        }
    }
    rows.end_table()?;
    Ok(rows.left_out)
}

struct Header {
    /// The header's line number.
    line: u64,
    separator: u8,
    names: Vec<String>,
    /// Whether a space follows a separator. Only then are cells trimmed, since a prompt's own spaces
    /// must be kept.
    is_padded: bool,
    /// Whether a [`FENCE`] came before the header.
    is_fenced: bool,
}

/// Reads past any title lines, up to and including the first line that names a column in `wanted`.
fn find_header(
    path: &Arc<Path>,
    text: &mut impl BufRead,
    wanted: &[&str],
) -> Result<Header, DatasetError> {
    let mut is_fenced = false;
    for number in 1..=MAX_TITLE_LINES + 1 {
        let (place, mut line) = (RowLocation::line(path, number), Vec::new());
        text.read_until(b'\n', &mut line).map_err(|cause| unreadable(path, cause))?;
        check_row_size(&place, line.len(), 0)?;
        if let Some((separator, names)) = split_header(&line, wanted) {
            let is_padded = line.windows(2).any(|pair| pair == [separator, b' ']);
            return Ok(Header { line: number, separator, names, is_padded, is_fenced });
        }
        is_fenced |= line.starts_with(FENCE);
        if line.trim_ascii_start().starts_with(b"{\"") || line.trim_ascii() == b"[" {
            return Err(place.error("JSON begins here, after other text. Remove the lines above"));
        }
    }
    Err(DatasetError::Invalid {
        path: path.display().to_string(),
        format: "JSON, Parquet or a table that this dataset reads",
        cause: format!("no line near the top names a column {}", wanted.join(" or ")),
    })
}

/// Passes a table's rows of data on to `visit`, and drops its totals. A row that looks like a
/// summary stays pending until it is known whether more data follow it.
struct TotalsFilter<V> {
    visit: V,
    totals: Totals,
    pending: Vec<(RowLocation, ByteRecord, RowKind)>,
    left_out: Vec<RowLocation>,
}

impl<V: FnMut(&RowLocation, &ByteRecord) -> Result<(), DatasetError>> TotalsFilter<V> {
    fn add(&mut self, place: RowLocation, record: &ByteRecord) -> Result<(), DatasetError> {
        match self.totals.classify(record) {
            RowKind::Subtotal => {
                self.totals.begin_group();
                self.left_out.push(place);
            }
            kind if kind == RowKind::Data || self.pending.len() == MAX_CLOSING_ROWS => {
                for (place, record, kind) in std::mem::take(&mut self.pending) {
                    if kind == RowKind::Sums {
                        return Err(ambiguous_total(&place));
                    }
                    self.emit(&place, &record)?;
                }
                self.emit(&place, record)?;
            }
            kind => self.pending.push((place, record.clone(), kind)),
        }
        Ok(())
    }

    fn emit(&mut self, place: &RowLocation, record: &ByteRecord) -> Result<(), DatasetError> {
        self.totals.add(record);
        (self.visit)(place, record)
    }

    /// Settles the pending rows at the end of a table. If the numbers prove that one of them is a
    /// summary, the others are taken to be summaries too.
    fn end_table(&mut self) -> Result<(), DatasetError> {
        let is_proven = self.pending.iter().any(|(.., kind)| *kind != RowKind::Unclear);
        if let Some((place, ..)) = self.pending.first().filter(|_| !is_proven) {
            return Err(ambiguous_total(place));
        }
        self.left_out.extend(self.pending.drain(..).map(|(place, ..)| place));
        Ok(())
    }
}

fn ambiguous_total(place: &RowLocation) -> DatasetError {
    place.error(
        "the row may be a total or another summary of the rows above it, or a request. Remove it, or \
         if it is a request, move it to the top of the table",
    )
}

/// A line that no real table has, which is appended to the file.
const END: &[u8] = b"\n\x1a\n";

fn format(separator: u8) -> ReaderBuilder {
    let mut format = ReaderBuilder::new();
    format.delimiter(separator).flexible(true);
    format
}

/// Returns the separator and the column names, if this line is the header. The separator that gives
/// the most columns wins.
fn split_header(line: &[u8], wanted: &[&str]) -> Option<(u8, Vec<String>)> {
    // This quick test comes first, because setting up a CSV reader for every title line is slow.
    let all: String = letters(&String::from_utf8_lossy(line)).collect();
    wanted.iter().find(|name| all.contains(&letters(name).collect::<String>()))?;
    let split = |separator| {
        let record = format(separator).from_reader(line).byte_headers().ok()?.clone();
        let name = |cell| String::from_utf8_lossy(cell).trim().to_owned();
        let names: Vec<_> = record.iter().map(name).collect();
        let is_header = names.iter().any(|name| wanted.iter().any(|w| same_name(name, w)));
        is_header.then_some((separator, names))
    };
    SEPARATORS.into_iter().rev().filter_map(split).max_by_key(|(_, names)| names.len())
}

fn build(
    place: &RowLocation,
    names: &[String],
    record: &ByteRecord,
    is_padded: bool,
) -> Result<Row, DatasetError> {
    check_row_size(place, record.as_slice().len(), record.len())?;
    if record.iter().skip(names.len()).any(|cell| !cell.trim_ascii().is_empty()) {
        return Err(place.error(format!(
            "the row has {} cells, and the header {}. Quote cells that hold the separator",
            record.len(),
            names.len()
        )));
    }
    let mut row =
        Row { place: place.clone(), columns: serde_json::Map::new(), is_from_table: true };
    for (name, cell) in names.iter().zip(record).filter(|(name, _)| !name.is_empty()) {
        let text = str::from_utf8(cell).map_err(|_| place.error(NOT_UTF8))?;
        let text = if is_padded { text.trim_matches(' ') } else { text };
        let value = if text.trim().is_empty() { Value::Null } else { text.into() };
        if row.columns.insert(name.clone(), value.clone()).is_some_and(|other| other != value) {
            return Err(place.error(format!("two columns are named \"{name}\". Rename one")));
        }
    }
    Ok(row)
}

/// Turns CRLF and CR into LF, so that line numbers and multi-line cells do not depend on the system
/// that saved the file.
struct UnixLines<R> {
    text: R,
    was_return: bool,
}

impl<R: Read> Read for UnixLines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (count, mut kept) = (self.text.read(buffer)?, 0);
            for at in 0..count {
                let byte = buffer[at];
                if !(std::mem::replace(&mut self.was_return, byte == b'\r') && byte == b'\n') {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
            }
            if kept > 0 || count == 0 {
                return Ok(kept);
            }
        }
    }
}
