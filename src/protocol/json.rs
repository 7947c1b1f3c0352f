//! What every dialect's decoder needs. Strings stay raw: unescaping them would allocate, and is left
//! to another thread.

use serde::Deserialize;
use serde::de::Error as _;
use serde_json::value::RawValue;

use super::delta::{Decode, Delta, SmallList};
use crate::record::{Tokens, Usage};

pub type Raw<'a> = Option<&'a RawValue>;

/// serde would also read a struct from a list.
pub fn object<'a, T: Deserialize<'a>>(data: &'a str) -> Result<T, serde_json::Error> {
    if !data.starts_with('{') {
        return Err(serde_json::Error::custom("expected a JSON object"));
    }
    serde_json::from_str(data)
}

/// Reads an object with `decode`, or a list that has one for each choice.
pub fn each_choice(data: &str, decode: Decode) -> Result<Delta<'_>, serde_json::Error> {
    if !data.starts_with('[') {
        return decode(data);
    }
    let mut all = Delta::default();
    for (nth, item) in serde_json::from_str::<SmallList<&RawValue>>(data)?.iter().enumerate() {
        let place = all.for_choice(nth, None);
        *place = Delta { choice: place.choice, ..decode(item.get())? };
    }
    Ok(all)
}

/// Reads a field that is no part of the API, so that another shape is no error.
pub fn extension<'a, T: Deserialize<'a>>(field: Raw<'a>) -> Option<T> {
    serde_json::from_str(field?.get()).ok()
}

pub fn inside_quotes(value: &RawValue) -> Option<&str> {
    value.get().strip_prefix('"')?.strip_suffix('"')
}

/// A field that names a kind or a reason. Empty if it is absent or no string.
pub fn word(field: Raw<'_>) -> &str {
    field.and_then(inside_quotes).unwrap_or_default()
}

/// A field of generated text, which may be absent but not of another type.
pub fn text(field: Raw<'_>) -> Result<Option<&str>, serde_json::Error> {
    let string =
        |value| inside_quotes(value).ok_or_else(|| serde_json::Error::custom("expected text"));
    field.map(string).transpose()
}

pub fn tokens(count: Option<f64>) -> Option<Tokens> {
    count.map(|count| Tokens(u64::from(count as u32)))
}

pub fn nonzero(count: Option<f64>) -> Option<Tokens> {
    tokens(count).filter(|count| *count > Tokens::ZERO)
}

pub fn usage(input: Option<f64>, output: Option<f64>, cached: Option<f64>) -> Usage {
    Usage {
        input: nonzero(input),
        output: nonzero(output),
        cached: tokens(cached),
        reasoning: None,
    }
}

/// The number of a choice or a call.
pub fn index(field: Raw<'_>) -> Option<u32> {
    field?.get().parse().ok()
}
