//! Helpers for the dialects' decoders. Strings stay in JSON's escaped form, because unescaping
//! would allocate on the event loop. Another thread does it later.

use serde::Deserialize;
use serde::de::Error as _;
use serde_json::value::RawValue;

use crate::record::{Tokens, Usage};

/// An optional field that has not been parsed yet.
pub type Raw<'a> = Option<&'a RawValue>;

/// Parses a JSON object. The first byte is checked because serde would also read a struct from a
/// list.
pub fn object<'a, T: Deserialize<'a>>(data: &'a str) -> Result<T, serde_json::Error> {
    if !data.starts_with('{') {
        return Err(serde_json::Error::custom("expected a JSON object"));
    }
    serde_json::from_str(data)
}

/// Parses a field that only some servers add to the API. A value of an unexpected shape gives
/// `None` instead of an error.
pub fn extension<'a, T: Deserialize<'a>>(field: Raw<'a>) -> Option<T> {
    serde_json::from_str(field?.get()).ok()
}

#[inline]
pub fn inside_quotes(value: &RawValue) -> Option<&str> {
    value.get().strip_prefix('"')?.strip_suffix('"')
}

/// Reads a field that names a type or a reason. The result is empty if the field is absent or is
/// not a string.
#[inline]
pub fn word(field: Raw<'_>) -> &str {
    field.and_then(inside_quotes).unwrap_or_default()
}

/// Reads a field of generated text. The field may be absent, but any type other than a string is an
/// error.
#[inline]
pub fn text(field: Raw<'_>) -> Result<Option<&str>, serde_json::Error> {
    let string =
        |value| inside_quotes(value).ok_or_else(|| serde_json::Error::custom("expected text"));
    field.map(string).transpose()
}

#[inline]
pub fn tokens(count: Option<f64>) -> Option<Tokens> {
    count.map(|count| Tokens(u64::from(count as u32)))
}

/// Reads a count for which zero is only a placeholder.
#[inline]
pub fn nonzero(count: Option<f64>) -> Option<Tokens> {
    tokens(count).filter(|count| *count > Tokens::ZERO)
}

#[inline]
pub fn usage(input: Option<f64>, output: Option<f64>, cached: Option<f64>) -> Usage {
    Usage {
        input: nonzero(input),
        output: nonzero(output),
        cached: tokens(cached),
        reasoning: None,
    }
}

/// Reads the index of a choice or of a tool call.
#[inline]
pub fn index(field: Raw<'_>) -> Option<u32> {
    field?.get().parse().ok()
}
