//! The values of single settings: how they are parsed from text, and written back.
//!
//! Each parser's error says what a valid value looks like, as in "give a number above zero".

mod tag;
pub mod write;

use std::ffi::OsStr;
use std::ops::RangeInclusive;
use std::str::FromStr;

use clap::builder::{PossibleValue, TypedValueParser};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value};
use strum::VariantNames;

pub use self::tag::Tag;
use super::{ByteCount, Nanos, Shard, Tokens, WallTime};

const MAX_TOKENS: u64 = 100_000_000;

/// A parsed value, or a message that says what a valid one looks like.
pub type Parsed<T> = Result<T, String>;

pub fn number_in(text: &str, range: RangeInclusive<f64>, expected: &str) -> Parsed<f64> {
    let number = text.trim().parse().ok();
    number.filter(|number| range.contains(number)).ok_or(format!("give {expected}"))
}

fn whole_in(text: &str, range: RangeInclusive<u64>) -> Parsed<u64> {
    let expected = format!("give a whole number from {} to {}", range.start(), range.end());
    text.trim().parse().ok().filter(|number| range.contains(number)).ok_or(expected)
}

pub fn finite(text: &str) -> Parsed<f64> {
    number_in(text, f64::MIN..=f64::MAX, "a number")
}

pub fn positive_or_inf(text: &str) -> Parsed<f64> {
    number_in(text, 1e-6..=f64::INFINITY, "a number above zero, or inf")
}

pub fn price(text: &str) -> Parsed<f64> {
    let price = finite(text).ok().filter(|price| (0.0..=1e12).contains(price));
    price.ok_or("give a price without a currency, such as 2.50".to_owned())
}

pub fn share(text: &str) -> Parsed<f64> {
    number_in(text, 0.0..=1.0, "a share from 0 to 1")
}

pub fn seconds(text: &str) -> Parsed<Nanos> {
    number_in(text, 1e-6..=f64::INFINITY, "a number of seconds above zero")
        .map(Nanos::from_secs_f64)
}

pub fn seconds_or_zero(text: &str) -> Parsed<Nanos> {
    number_in(text, 0.0..=f64::INFINITY, "a number of seconds").map(Nanos::from_secs_f64)
}

pub fn clip_seconds(text: &str) -> Parsed<Nanos> {
    number_in(text, 0.01..=36_000.0, "a number of seconds from 0.01 to 36000")
        .map(Nanos::from_secs_f64)
}

pub fn millis(text: &str) -> Parsed<Nanos> {
    number_in(text, 0.0..=1e12, "a number of milliseconds").map(|ms| Nanos::from_secs_f64(ms / 1e3))
}

pub fn count(text: &str) -> Parsed<u64> {
    whole_in(text, 1..=u32::MAX.into())
}

pub fn size(text: &str) -> Parsed<usize> {
    count(text).map(|count| count as usize)
}

/// Parses a size such as `4096`, `512K` or `2GiB`. The units are powers of 1024.
pub fn bytes(text: &str) -> Parsed<ByteCount> {
    let text = text.trim().to_ascii_uppercase();
    let text = text.strip_suffix("IB").or(text.strip_suffix('B')).unwrap_or(&text);
    let scaled = [('K', 10), ('M', 20), ('G', 30)]
        .into_iter()
        .find_map(|(unit, shift)| Some((text.strip_suffix(unit)?, shift)));
    let (number, shift) = scaled.unwrap_or((text, 0));
    let count = whole_in(number, 1..=u64::MAX >> shift)
        .map_err(|_| "give a size such as 4096, 512K or 2G")?;
    Ok(ByteCount(count << shift))
}

pub fn rate(text: &str) -> Parsed<u64> {
    whole_in(text, 1..=1_000_000)
}

pub fn threads(text: &str) -> Parsed<usize> {
    whole_in(text, 1..=256).map(|count| count as usize)
}

pub fn tokens(text: &str) -> Parsed<Tokens> {
    whole_in(text, 1..=MAX_TOKENS).map(Tokens)
}

pub fn tokens_or_zero(text: &str) -> Parsed<Tokens> {
    whole_in(text, 0..=MAX_TOKENS).map(Tokens)
}

pub fn trimmed(text: &str) -> Parsed<String> {
    Ok(text.trim().to_owned())
}

pub fn switch(text: &str) -> Parsed<bool> {
    text.parse().map_err(|_| "give true or false".to_owned())
}

pub fn whole<T: FromStr<Err = std::num::ParseIntError>>(text: &str) -> Parsed<T> {
    text.trim().parse().map_err(|cause| format!("{cause}; give a whole number"))
}

pub fn at_least_one<T: TryFrom<u64>>(text: &str) -> Parsed<T> {
    count(text)?.try_into().map_err(|_| "give a smaller number".to_owned())
}

/// Parses a number of prompts. As in vLLM, both 0 and -1 mean every row of the dataset.
pub fn prompts(text: &str) -> Parsed<i64> {
    if text.trim() == "-1" {
        Ok(-1)
    } else {
        whole_in(text, 0..=u32::MAX.into()).map(u64::cast_signed)
    }
}

pub fn factor(text: &str) -> Parsed<f64> {
    number_in(text, 1e-12..=1e12, "a number above zero")
}

pub fn length_scale(text: &str) -> Parsed<f64> {
    number_in(text, 1e-6..=1e3, "a number above zero, and up to 1000")
}

/// Parses the name of a header that the user may add. Headers that tokenwire sets are refused.
pub fn header_name(text: &str) -> Parsed<String> {
    let name: http::HeaderName =
        text.trim().parse().map_err(|_| "give a header's name, such as X-Session-ID")?;
    match name.as_str() {
        "host" | "content-length" | "content-type" | "transfer-encoding" | "connection"
        | "authorization" | "x-request-id" => Err("give a header that has no other use".to_owned()),
        _ => Ok(text.trim().to_owned()),
    }
}

/// An output limit that is either the same for all requests, or taken from each row.
#[derive(Clone, Copy, Debug)]
pub enum OutputLength {
    Fixed(Tokens),
    /// Written as -1.
    OfRow,
}

impl Serialize for OutputLength {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Fixed(tokens) => tokens.serialize(out),
            Self::OfRow => out.serialize_i64(-1),
        }
    }
}

pub fn output_length(text: &str) -> Parsed<OutputLength> {
    if text.trim() == "-1" {
        return Ok(OutputLength::OfRow);
    }
    tokens(text).map(OutputLength::Fixed).map_err(|expected| format!("{expected}, or -1"))
}

/// A parser whose valid values are listed in the help and in shell completions.
#[derive(Clone)]
pub struct OneOf<T> {
    choices: Vec<PossibleValue>,
    parse: fn(&str) -> Parsed<T>,
}

impl<T> OneOf<T> {
    /// Only `parse` decides what is valid, so it may accept further spellings.
    pub fn new(
        choices: impl IntoIterator<Item = impl Into<PossibleValue>>,
        parse: fn(&str) -> Parsed<T>,
    ) -> Self {
        Self { choices: choices.into_iter().map(Into::into).collect(), parse }
    }
}

impl<T: Clone + Send + Sync + 'static> TypedValueParser for OneOf<T> {
    type Value = T;

    fn parse_ref(
        &self,
        command: &clap::Command,
        flag: Option<&clap::Arg>,
        text: &OsStr,
    ) -> Result<T, clap::Error> {
        self.parse.parse_ref(command, flag, text)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(self.choices.iter().cloned()))
    }
}

/// Returns a parser for the variants of an enum.
pub fn choice<T: FromStr + VariantNames>() -> OneOf<T> {
    OneOf::new(T::VARIANTS, |text| {
        text.parse().map_err(|_| format!("give one of {}", T::VARIANTS.join(", ")))
    })
}

pub fn json_object(text: &str) -> Parsed<Map<String, Value>> {
    serde_json::from_str(text)
        .map_err(|error| format!("{error}; give a JSON object such as '{{\"n\": 1}}'"))
}

/// How widely input and output lengths vary, each from 0 to 1. `--flavor` decides what it means.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct RangeRatio {
    pub input: f64,
    pub output: f64,
}

/// Accepts a ratio of 1. Only some flavors allow it, which the dataset checks later.
pub fn range_ratio(text: &str) -> Parsed<RangeRatio> {
    let both = text.trim().parse().ok().map(|ratio| RangeRatio { input: ratio, output: ratio });
    let is_valid =
        |ratio: &RangeRatio| [ratio.input, ratio.output].iter().all(|r| (0.0..1.0).contains(r));
    let expected = r#"give a number from 0 to below 1, or {"input": A, "output": B}; 0 means fixed lengths. With --flavor, give 0 to 1"#;
    let is_whole = |ratio: &RangeRatio| (ratio.input, ratio.output) == (1.0, 1.0);
    let ratio = both.or_else(|| serde_json::from_str(text).ok());
    ratio.filter(|ratio| is_valid(ratio) || is_whole(ratio)).ok_or(expected.to_owned())
}

/// A list that is given as one value with commas, so that repeating the flag replaces the list.
#[derive(Clone, Debug)]
pub struct List<T>(pub Vec<T>);

impl<T: Serialize> Serialize for List<T> {
    /// Only `--pin-cpus auto` gives an empty list.
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if self.0.is_empty() { out.serialize_str("auto") } else { self.0.serialize(out) }
    }
}

pub fn percentiles(text: &str) -> Parsed<List<f64>> {
    let percentile =
        |text| number_in(text, 0.0..=100.0, "percentiles from 0 to 100, such as 50,99,99.9");
    text.split(',').map(percentile).collect::<Parsed<_>>().map(List)
}

/// Parses CPU numbers and ranges such as `2,4-7`. `auto` gives an empty list.
pub fn cpus(text: &str) -> Parsed<List<usize>> {
    let mut cpus = Vec::new();
    for part in text.split(',').filter(|_| text != "auto") {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let cpu =
            |text| whole_in(text, 0..=4095).map_err(|_| "give CPUs such as 2,3 or 4-7".to_owned());
        let (first, last) = (cpu(first)? as usize, cpu(last)? as usize);
        cpus.extend(first.min(last)..=first.max(last));
    }
    Ok(List(cpus))
}

/// Parses `0.99`, `99` or `99%` as 0.99. A number up to 1 is a percentage only with a percent sign.
pub fn attainment(text: &str) -> Parsed<f64> {
    let number =
        number_in(text.trim().trim_end_matches('%'), 1e-3..=100.0, "a share such as 99% or 0.99")?;
    Ok(if number > 1.0 || text.contains('%') { number / 100.0 } else { number })
}

pub fn shard(text: &str) -> Parsed<Shard> {
    let parsed = || {
        let (rank, ranks) = text.split_once('/')?;
        let (rank, ranks) =
            (rank.trim().parse().ok()?, whole_in(ranks, 1..=1 << 20).ok()? as usize);
        (rank < ranks).then_some(Shard { rank, ranks })
    };
    parsed().ok_or("give I/N, with I from 0 to N − 1".to_owned())
}

pub fn wall_time(text: &str) -> Parsed<WallTime> {
    let expected = "Unix seconds, or a time with its offset such as 2030-01-31T12:00:00Z";
    let date = text.trim().parse::<jiff::Timestamp>().ok();
    match date.and_then(|at| u64::try_from(at.as_nanosecond()).ok()) {
        Some(nanos) => Ok(WallTime(Nanos(nanos))),
        None => number_in(text, 0.0..=1e10, expected).map(Nanos::from_secs_f64).map(WallTime),
    }
}

pub fn key_value(text: &str) -> Parsed<(String, String)> {
    let (key, value) = text.split_once('=').ok_or("give KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

/// Accepts text that may stand in a header's value.
pub fn header_safe(text: &str) -> Parsed<String> {
    let is_safe = !text.contains(char::is_control);
    is_safe.then(|| text.to_owned()).ok_or("give text without control characters".to_owned())
}
