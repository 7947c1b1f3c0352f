//! Numbers, dates and untrusted text, in the form in which people see them.

use std::borrow::Cow;

use crate::record::WallTime;

/// Stands in a table where a value is missing.
pub const MISSING: &str = "n/a";

/// A share from 0 to 1, as in "12.5%".
pub fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

pub fn two_decimals(value: Option<f64>) -> String {
    value.map_or(MISSING.to_owned(), |value| format!("{value:.2}"))
}

/// The local time as vLLM writes it in results and file names, such as `20260131-235959`.
pub fn vllm_date(at: WallTime) -> String {
    local_time(at).strftime("%Y%m%d-%H%M%S").to_string()
}

/// A time to search a server's log for, such as `2026-01-31T23:59:59.123Z`. It is in UTC, because a
/// page travels to other time zones.
pub fn utc_time(at: WallTime) -> String {
    format!("{:.3}", jiff::Timestamp::from_nanosecond(at.0.0.into()).unwrap_or_default())
}

pub fn local_time(at: WallTime) -> jiff::civil::DateTime {
    let at = jiff::Timestamp::from_nanosecond(at.0.0.into()).unwrap_or_default();
    jiff::tz::TimeZone::system().to_datetime(at)
}

/// Makes untrusted text safe to print: every character that a terminal would act on is spelled out.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\r' | '\t' => safe.push(' '),
            // XML cannot hold the first range, and the last two ranges reverse the direction of text.
            '\u{fffe}'..='\u{ffff}'
            | '\0'..='\x1f'
            | '\x7f'..='\u{9f}'
            | '\u{202a}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}' => {
                safe.extend(c.escape_unicode());
            }
            _ => safe.push(c),
        }
    }
    safe
}

/// A number with two decimals, or with four if it lies below 1, as costs often do.
pub fn amount(number: f64) -> String {
    let decimals = if number != 0.0 && number.abs() < 1.0 { 4 } else { 2 };
    format!("{number:.decimals$}")
}

/// A change as a percentage with its sign, as in "+12.5%".
pub fn signed(share: f64) -> String {
    format!("{:+.1}%", share * 100.0)
}

/// A share that the user gave as a percentage, without the rounding error of converting it back.
pub fn percent_as_given(share: f64) -> String {
    format!("{}%", (share * 1e6).round() / 1e4)
}

/// A count with its noun, as in "1 sample" and "2 samples".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A number with about three significant digits, for a sentence: 1234, 56.7 or 0.891.
pub fn rounded(number: f64) -> String {
    let decimals = if number.is_normal() { 2.0 - number.abs().log10().floor() } else { 0.0 };
    format!("{number:.0$}", decimals.clamp(0.0, 6.0) as usize)
}

/// Joins items as in "a, b and c".
pub fn listed(items: &[String]) -> String {
    match items {
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => items.concat(),
    }
}

/// Cuts a text after `max_chars` characters, and says so.
pub fn shortened(text: &str, max_chars: usize) -> Cow<'_, str> {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}… (cut short)", &text[..end]).into(),
        None => text.into(),
    }
}
