//! Splits a JSON array, or JSON Lines, into rows. Every row's syntax is checked, even if it is not
//! drawn.
//!
//! The splitting is done here, and not by `serde_json`, which cannot stream an array's elements as
//! text or limit a row's size before it allocates.

use std::io::{self, BufRead, Read};
use std::path::Path;
use std::sync::{Arc, LazyLock};

use regex::{Captures, Regex};
use serde::de::{DeserializeOwned, IgnoredAny};

use super::row::Row;
use super::{NOT_UTF8, Visit, check_row_size, max_row_bytes, unreadable};
use crate::workload::{DatasetError, RowLocation};

pub fn scan(path: &Arc<Path>, text: impl BufRead, visit: Visit<'_>) -> Result<(), DatasetError> {
    let visit_row = |place: &RowLocation, bytes: &[u8], values| {
        serde_json::from_slice::<IgnoredAny>(bytes).map_err(|error| syntax_error(place, &error))?;
        visit(&|| check_row_size(place, bytes.len(), values).and_then(|()| build(place, bytes)))?;
        Ok(true)
    };
    split_rows(path, text, visit_row).map(drop)
}

/// Calls `visit` with each row's place, its text, and roughly how many values it has. If `visit`
/// returns false, the scan stops and returns false too.
pub fn split_rows(
    path: &Arc<Path>,
    mut text: impl BufRead,
    mut visit: impl FnMut(&RowLocation, &[u8], usize) -> Result<bool, DatasetError>,
) -> Result<bool, DatasetError> {
    let (mut line, mut is_in_array, mut bytes) = (1, false, Vec::new());
    let longest = max_row_bytes();
    while let Some(&next) = text.fill_buf().map_err(|cause| unreadable(path, cause))?.first() {
        match next {
            b'{' => {
                let place = RowLocation::line(path, line);
                let values = read_row(&mut text.by_ref().take(longest as u64), &mut bytes);
                let values = values.map_err(|cause| unreadable(path, cause))?;
                if bytes.len() == longest {
                    check_row_size(&place, longest, values)?;
                }
                line += memchr::memchr_iter(b'\n', &bytes).count() as u64;
                if !visit(&place, &bytes, values)? {
                    return Ok(false);
                }
                continue;
            }
            b'\n' => line += 1,
            b'[' if !is_in_array => is_in_array = true,
            b']' if is_in_array => is_in_array = false,
            // The last three bytes are a byte-order mark. Concatenated files have one in the
            // middle.
            b' ' | b'\t' | b'\r' | b',' | 0xEF | 0xBB | 0xBF => {}
            _ => {
                return Err(RowLocation::line(path, line).error(format!(
                    "a row begins with '{}'. Give a JSON array, or JSON Lines, of objects",
                    next.escape_ascii()
                )));
            }
        }
        text.consume(1);
    }
    if is_in_array {
        return Err(
            RowLocation::line(path, line).error("the array never ends. Is the file complete?")
        );
    }
    Ok(true)
}

/// Reads up to the bracket that closes the row, or up to a point where the row cannot be valid.
/// Returns roughly how many values the row has, which is used to estimate its memory.
fn read_row(text: &mut impl BufRead, row: &mut Vec<u8>) -> io::Result<usize> {
    let (mut depth, mut is_in_string, mut is_escaped) = (0usize, false, false);
    let mut values = 0;
    row.clear();
    loop {
        let chunk = text.fill_buf()?;
        let (mut at, mut is_over) = (0, chunk.is_empty());
        while !is_over {
            if is_in_string && !is_escaped {
                at = memchr::memchr3(b'"', b'\\', b'\n', &chunk[at..])
                    .map_or(chunk.len(), |n| at + n);
            }
            let Some(byte) = chunk.get(at) else { break };
            at += 1;
            match byte {
                _ if is_escaped => is_escaped = false,
                b'"' => is_in_string = !is_in_string,
                b'\\' if is_in_string => is_escaped = true,
                b'\n' if is_in_string => is_over = true,
                b',' | b':' => values += 1,
                b'{' | b'[' => depth += 1,
                b'}' | b']' => {
                    depth = depth.saturating_sub(1);
                    is_over = depth == 0;
                }
                _ => {}
            }
        }
        row.extend_from_slice(&chunk[..at]);
        text.consume(at);
        if is_over {
            return Ok(values);
        }
    }
}

fn build(place: &RowLocation, bytes: &[u8]) -> Result<Row, DatasetError> {
    let json = str::from_utf8(bytes).map_err(|_| place.error(NOT_UTF8))?;
    let columns = serde_json::from_str(json)
        .or_else(|_| serde_json::from_str(&without_lone_surrogates(json)))
        .map_err(|error| syntax_error(place, &error))?;
    Ok(Row::new(place.clone(), columns))
}

/// Replaces each escaped surrogate that lacks its partner with U+FFFD. Scraped text holds such halves
/// of emoji, which Python reads and writes without complaint but `serde_json` refuses.
fn without_lone_surrogates(json: &str) -> String {
    // The alternatives are a whole pair, a lone half, and any other escape.
    static ESCAPE: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
        Regex::new(r"(?i-u)\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)|\\[[:ascii:]]")
    });
    let Ok(escape) = &*ESCAPE else { return json.to_owned() };
    let mend = |found: &Captures<'_>| found.get(1).map_or(&found[0], |_| "\u{fffd}").to_owned();
    escape.replace_all(json, mend).into_owned()
}

/// Deserialises the row that begins at `place`. `what` names `T` in errors, as in "a Weka trace".
pub fn parse_row<T: DeserializeOwned>(
    place: &RowLocation,
    json: &[u8],
    what: &str,
) -> Result<T, DatasetError> {
    serde_json::from_slice(json).map_err(|error| match error.is_data() {
        true => place.error(format!(
            "the row is not {what} ({:.200}, at line {}, column {}). Mend it, or check --dataset-name",
            cause_of(&error),
            place.number + error.line() as u64 - 1,
            error.column()
        )),
        false => syntax_error(place, &error),
    })
}

fn syntax_error(row: &RowLocation, error: &serde_json::Error) -> DatasetError {
    let within = match error.line() as u64 {
        line @ 2.. if !error.is_eof() => format!(", seen at line {}", row.number + line - 1),
        _ => String::new(),
    };
    row.error(format!("the row is not valid JSON ({}{within}). Mend or remove it", cause_of(error)))
}

/// The error's message without its position, which counts from the row and not from the file.
fn cause_of(error: &serde_json::Error) -> String {
    error.to_string().split(" at line ").next().unwrap_or_default().to_owned()
}
