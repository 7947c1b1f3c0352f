//! A trace's timestamps: numbers, or dates in the usual spellings. Only differences matter, so the
//! order of day and month must be known only where it would change one.

use jiff::civil::{Date, DateTime, Time};
use serde_json::Value;

use super::row::{Place, Row};
use crate::workload::error::DatasetError;

const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const EXPECTED: &str = "a number such as 12.5, or a time such as 2024-03-01 17:05:09.25";
const BILLION: i128 = 1_000_000_000;

pub struct Moment {
    /// In billionths of a second, or of the number's unit: read month first, and read day first.
    readings: [Option<i128>; 2],
    /// Absent for a date.
    pub number: Option<f64>,
    place: Place,
}

impl Moment {
    pub fn of(row: &Row, names: &[&str]) -> Result<Self, DatasetError> {
        let (number, text) = match row.require(names)? {
            Value::String(text) => (number(text.trim()), text.trim()),
            other => (other.as_f64(), ""),
        };
        let readings = match number.filter(|number| number.abs() < 1e20) {
            Some(n) => [Some(n.trunc() as i128 * BILLION + (n.fract() * 1e9).round() as i128); 2],
            None => [false, true].map(|is_day_first| date_time(text, is_day_first)),
        };
        if readings == [None; 2] {
            return Err(row.wrong(names, EXPECTED));
        }
        Ok(Self { readings, number, place: row.place.clone() })
    }
}

/// How long after the earliest each one is, in seconds or in the numbers' own unit.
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

/// `1,250` is not read, since its comma may mark decimals or thousands.
fn number(text: &str) -> Option<f64> {
    let is_unclear = text.split_once(',').is_some_and(|(whole, rest)| {
        rest.len() == 3 && whole.len() <= 3 && !whole.starts_with('0')
    });
    text.replace(',', ".").replace(['\u{a0}', '\u{202f}'], "").parse().ok().filter(|_| !is_unclear)
}

fn date_time(text: &str, is_day_first: bool) -> Option<i128> {
    let text = text.to_ascii_lowercase();
    let hour_at = text[..text.find(':')?].trim_end_matches(|c: char| c.is_ascii_digit()).len();
    let (day, clock) = text.split_at(hour_at);
    let day = date(day.trim_end_matches('t'), is_day_first)?;
    let is_clock = |c: char| c.is_ascii_digit() || ":.,".contains(c);
    let (clock, suffix) = clock.split_at(clock.find(|c| !is_clock(c)).unwrap_or(clock.len()));
    let (hour, rest) = clock.split_once(':')?;
    let (hour, suffix) = (hour.parse::<u8>().ok()?, suffix.trim());
    let (hour, zone) = match suffix.split_at_checked(2) {
        Some(("am", zone)) if hour <= 12 => (hour % 12, zone),
        Some(("pm", zone)) if hour <= 12 => (hour % 12 + 12, zone),
        _ => (hour, suffix),
    };
    let time: Time = format!("{hour:02}:{rest}").parse().ok()?;
    let local = day.to_datetime(time).duration_since(DateTime::default()).as_nanos();
    Some(local - zone_minutes(zone.trim())? * 60 * BILLION)
}

fn date(text: &str, is_day_first: bool) -> Option<Date> {
    let words = || text.split(|c: char| !c.is_ascii_alphanumeric());
    let named = words().find_map(|word| MONTHS.iter().position(|month| word.starts_with(month)));
    let digits = words().map(|word| word.trim_end_matches(char::is_alphabetic));
    let numbers: Vec<i16> = digits.filter_map(|word| word.parse().ok()).collect();
    let (year, month, day) = match (named, &numbers[..]) {
        (Some(month), &[year @ (100..), day] | &[day, year]) => (year, month as i16 + 1, day),
        (None, &[year @ (100..), month, day]) => (year, month, day),
        (None, &[day, month, year]) if is_day_first || text.contains('.') => (year, month, day),
        (None, &[month, day, year]) => (year, month, day),
        _ => return None,
    };
    let year = if year < 100 { year + 2000 } else { year };
    Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok()
}

fn zone_minutes(zone: &str) -> Option<i128> {
    let zone = zone.trim_start_matches("utc").trim_start_matches("gmt").replace(':', "");
    if zone.is_empty() || zone == "z" {
        return Some(0);
    }
    let number = i128::from(zone.parse::<i16>().ok().filter(|_| zone.starts_with(['+', '-']))?);
    Some(if zone.len() <= 3 { number * 60 } else { number / 100 * 60 + number % 100 })
}
