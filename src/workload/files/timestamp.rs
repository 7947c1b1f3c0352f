//! Reads a trace's timestamps, which are numbers or dates.
//!
//! A replay needs only the differences between timestamps. So a date such as 01/02/2024 is read both
//! month first and day first, and is refused only if the two readings give different differences.
//! A two-digit year is taken to come last, unless the differences suggest that it comes first.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime;
use serde_json::Value;

use super::number;
use super::row::Row;
use crate::workload::{DatasetError, RowLocation};

// The spellings that are read, for `strptime`. `docs/datasets.md` lists them for users.
const CLEAR_DATES: &[&str] =
    &["%Y-%m-%d", "%Y-%b-%d", "%d-%b-%Y", "%d-%b-%y", "%b-%d-%Y", "%b-%d-%y"];
const MONTH_FIRST: &[&str] = &["%m-%d-%Y", "%m-%d-%y"];
const DAY_FIRST: &[&str] = &["%d-%m-%Y", "%d-%m-%y"];
const SHORT_YEAR_FIRST: &[&str] = &["%y-%m-%d", "%y-%b-%d"];
const TIMES: &[&str] = &["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f%p", "%I:%M%p"];
const UTC_OFFSETS: &[&str] = &["%H:%M", "%H%M", "%H"];

const EXPECTED: &str = "a number such as 12.5, or a time such as 2024-03-01 17:05:09.25";
const UNCLEAR_DAY: &str = "it is unclear whether day or month comes first. Write YYYY-MM-DD";
const UNCLEAR_YEAR: &str = "the year has only two digits, so it is unclear whether it comes first or last. Write YYYY-MM-DD";
const BILLION: i128 = 1_000_000_000;

/// One row's timestamp.
pub struct Timestamp {
    /// The time if the month comes first, if the day does, and if a two-digit year does. Each is in
    /// billionths of a second, or of a number's own unit, and is `None` if that order gives no valid
    /// date.
    readings: [Option<i128>; 3],
    /// The timestamp as the file has it, if it is a number and not a date.
    pub number: Option<f64>,
    place: RowLocation,
}

impl Timestamp {
    pub fn of(row: &Row, names: &[&str]) -> Result<Self, DatasetError> {
        let (number, text) = match row.require(names)? {
            Value::String(text) => (number::timestamp(text), text.as_str()),
            other => (other.as_f64(), ""),
        };
        let readings = match number.filter(|number| number.abs() < 1e20) {
            Some(n) => [Some(n.trunc() as i128 * BILLION + (n.fract() * 1e9).round() as i128); 3],
            None => date_time(text).unwrap_or_default(),
        };
        if let [None, None, _] = readings {
            return Err(row.wrong(names, EXPECTED));
        }
        Ok(Self { readings, number, place: row.place.clone() })
    }
}

/// How long after the earliest timestamp each one is: in seconds for dates, and in their own unit
/// for numbers.
pub fn offsets(timestamps: &[Timestamp]) -> Result<Vec<f64>, DatasetError> {
    let Some(first) = timestamps.first() else { return Ok(Vec::new()) };
    if let Some(odd) = timestamps.iter().find(|m| m.number.is_some() != first.number.is_some()) {
        return Err(odd.place.error("the timestamps mix numbers and dates. Use one form"));
    }
    let read = |order: usize| {
        let times = timestamps.iter().map(|timestamp| timestamp.readings[order].ok_or(timestamp));
        let times = times.collect::<Result<Vec<_>, _>>()?;
        let start = times.iter().min().copied().unwrap_or(0);
        Ok(times.into_iter().map(|time| (time - start) as f64 / 1e9).collect::<Vec<_>>())
    };
    let unclear = |timestamp: &Timestamp| timestamp.place.error(UNCLEAR_DAY);
    let first_difference = |a: &[f64], b: &[f64]| {
        a.iter().zip(b).zip(timestamps).find(|((a, b), _)| a != b).map(|(_, timestamp)| timestamp)
    };
    let offsets = match (read(0), read(1)) {
        (Ok(a), Ok(b)) => first_difference(&a, &b).map_or(Ok(a), Err).map_err(unclear)?,
        (Ok(only), Err(_)) | (Err(_), Ok(only)) => only,
        (Err(timestamp), Err(_)) => return Err(unclear(timestamp)),
    };
    // A day that is taken for the year stretches a trace: 24-03-01 and 24-03-02 would lie a year
    // apart. So a trace that is shorter with the year first was most likely written that way.
    let length = |offsets: &[f64]| offsets.iter().copied().fold(0.0, f64::max);
    let year_first = read(2).ok().filter(|other| length(other) <= length(&offsets));
    match year_first.and_then(|other| first_difference(&other, &offsets)) {
        Some(timestamp) => Err(timestamp.place.error(UNCLEAR_YEAR)),
        None => Ok(offsets),
    }
}

/// Reads a date with a time, in nanoseconds, in each of the orders of [`Timestamp::readings`].
fn date_time(text: &str) -> Option<[Option<i128>; 3]> {
    let text = text.to_ascii_lowercase();
    let hour_at = text[..text.find(':')?].trim_end_matches(|c: char| c.is_ascii_digit()).len();
    let (day, rest) = text.split_at(hour_at);
    let rest = rest.replace(char::is_whitespace, "").replace(',', ".");
    // The zone begins with a sign, or with "z", "utc" or "gmt".
    let (clock, zone) = rest.split_at(rest.find(['+', '-', 'z', 'u', 'g']).unwrap_or(rest.len()));
    let (clock, offset) = (time(clock, TIMES)?, utc_offset(zone)?);
    // Dates with dots, such as 01.02.2024, have the day first wherever they are in use.
    let month_first = if day.contains('.') { DAY_FIRST } else { MONTH_FIRST };
    Some([month_first, DAY_FIRST, SHORT_YEAR_FIRST].map(|order| {
        let local = date(day, order)?.to_datetime(clock);
        Some(local.duration_since(DateTime::default()).as_nanos() - offset)
    }))
}

/// Reads a date in one of `order` or of [`CLEAR_DATES`]. Its parts are first joined with dashes, so
/// that "friday, march 1st, 2024" becomes "mar-1-2024".
fn date(text: &str, order: &[&str]) -> Option<Date> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    let parts = words.filter_map(|word| match word.trim_end_matches(char::is_alphabetic) {
        "" => word.get(..3).filter(|month| strtime::parse("%b", month).is_ok()),
        digits => Some(digits),
    });
    let text = Vec::from_iter(parts).join("-");
    // `%Y` also accepts one or two digits, which would make the year 1 of 01-02-24.
    let read = |format| Date::strptime(format, &text).ok().filter(|date| date.year() >= 100);
    order.iter().chain(CLEAR_DATES).find_map(read)
}

fn time(text: &str, formats: &[&str]) -> Option<Time> {
    formats.iter().find_map(|format| Time::strptime(format, text).ok())
}

/// How far a zone is ahead of UTC, in nanoseconds. `%z` is not used, since it refuses "gmt+2".
fn utc_offset(zone: &str) -> Option<i128> {
    let size = |text| Some(time(text, UTC_OFFSETS)?.duration_since(Time::midnight()).as_nanos());
    match zone.trim_start_matches("utc").trim_start_matches("gmt").split_at_checked(1) {
        None | Some(("z", "")) => Some(0),
        Some(("+", ahead)) => size(ahead),
        Some(("-", behind)) => Some(-size(behind)?),
        Some(_) => None,
    }
}
