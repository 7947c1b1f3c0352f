//! Reads a trace's timestamps, which are numbers or dates.
//!
//! A replay needs only the differences between timestamps. So a date such as 01/02/2024 is read both
//! month first and day first, and is refused only if the two readings give different differences.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime;
use serde_json::Value;

use super::number;
use super::row::{Place, Row};
use crate::workload::error::DatasetError;

// The spellings that are read, for `strptime`. `docs/datasets.md` lists them for users.
const CLEAR_DATES: &[&str] =
    &["%Y-%m-%d", "%Y-%b-%d", "%d-%b-%Y", "%d-%b-%y", "%b-%d-%Y", "%b-%d-%y"];
const MONTH_FIRST: &[&str] = &["%m-%d-%Y", "%m-%d-%y"];
const DAY_FIRST: &[&str] = &["%d-%m-%Y", "%d-%m-%y"];
const TIMES: &[&str] = &["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f%p", "%I:%M%p"];
const UTC_OFFSETS: &[&str] = &["%H:%M", "%H%M", "%H"];

const EXPECTED: &str = "a number such as 12.5, or a time such as 2024-03-01 17:05:09.25";
const BILLION: i128 = 1_000_000_000;

/// One row's timestamp.
pub struct Moment {
    /// The time if the month comes first, and the time if the day does. Each is in billionths of a
    /// second, or of a number's own unit, and is `None` if that order gives no valid date.
    readings: [Option<i128>; 2],
    /// The timestamp as the file has it, if it is a number and not a date.
    pub number: Option<f64>,
    place: Place,
}

impl Moment {
    pub fn of(row: &Row, names: &[&str]) -> Result<Self, DatasetError> {
        let (number, text) = match row.require(names)? {
            Value::String(text) => (number::timestamp(text), text.as_str()),
            other => (other.as_f64(), ""),
        };
        let readings = match number.filter(|number| number.abs() < 1e20) {
            Some(n) => [Some(n.trunc() as i128 * BILLION + (n.fract() * 1e9).round() as i128); 2],
            None => date_time(text).unwrap_or_default(),
        };
        if readings == [None; 2] {
            return Err(row.wrong(names, EXPECTED));
        }
        Ok(Self { readings, number, place: row.place.clone() })
    }
}

/// How long after the earliest timestamp each one is: in seconds for dates, and in their own unit
/// for numbers.
pub fn offsets(moments: &[Moment]) -> Result<Vec<f64>, DatasetError> {
    let Some(first) = moments.first() else { return Ok(Vec::new()) };
    if let Some(odd) = moments.iter().find(|m| m.number.is_some() != first.number.is_some()) {
        return Err(odd.place.error("the timestamps mix numbers and dates. Use one form"));
    }
    let read = |order: usize| {
        let times = moments.iter().map(|moment| moment.readings[order].ok_or(moment));
        let times = times.collect::<Result<Vec<_>, _>>()?;
        let start = times.iter().min().copied().unwrap_or(0);
        Ok(times.into_iter().map(|time| (time - start) as f64 / 1e9).collect::<Vec<_>>())
    };
    let unclear: &Moment = match (read(0), read(1)) {
        (Ok(a), Ok(b)) => match a.iter().zip(&b).zip(moments).find(|((a, b), _)| a != b) {
            Some((_, moment)) => moment,
            None => return Ok(a),
        },
        (Ok(only), Err(_)) | (Err(_), Ok(only)) => return Ok(only),
        (Err(moment), Err(_)) => moment,
    };
    Err(unclear.place.error("it is unclear whether day or month comes first. Write YYYY-MM-DD"))
}

/// Reads a date with a time, in nanoseconds: once with the month first, and once with the day first.
fn date_time(text: &str) -> Option<[Option<i128>; 2]> {
    let text = text.to_ascii_lowercase();
    let hour_at = text[..text.find(':')?].trim_end_matches(|c: char| c.is_ascii_digit()).len();
    let (day, rest) = text.split_at(hour_at);
    let rest = rest.replace(char::is_whitespace, "").replace(',', ".");
    // The zone begins with a sign, or with "z", "utc" or "gmt".
    let (clock, zone) = rest.split_at(rest.find(['+', '-', 'z', 'u', 'g']).unwrap_or(rest.len()));
    let (clock, offset) = (time(clock, TIMES)?, utc_offset(zone)?);
    // Dates with dots, such as 01.02.2024, have the day first wherever they are in use.
    let orders = if day.contains('.') { [DAY_FIRST; 2] } else { [MONTH_FIRST, DAY_FIRST] };
    Some(orders.map(|order| {
        let local = date(day, order)?.to_datetime(clock);
        Some(local.duration_since(DateTime::default()).as_nanos() - offset)
    }))
}

/// Reads a date in one of [`CLEAR_DATES`] or of `order`. Its parts are first joined with dashes, so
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
    CLEAR_DATES.iter().chain(order).find_map(read)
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
