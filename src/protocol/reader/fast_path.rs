//! The fast path. Most events of a stream differ from an earlier event only in the token's text, and
//! perhaps in a running count or some padding. Comparing the bytes around those *holes* then replaces a
//! JSON parse.
//!
//! For example, after `{"choices":[{"text":"Hello"}]}` the pattern is `{"choices":[{"text":"`, a hole,
//! and `"}]}`.

use std::ops::Range;

use crate::protocol::delta::{CallPart, Channel, Decode, Delta};
use crate::record::{Tokens, Usage};

/// No dialect reads the values of these keys, which change with every event.
const IGNORED_KEYS: [&str; 5] =
    ["obfuscation", "sequence_number", "created_at", "tokens", "token_ids"];
/// The values of these keys rise with the output count.
const COUNT_KEYS: [&str; 3] = ["completion_tokens", "total_tokens", "tokens_predicted"];
/// A count with more digits might not fit the 32 bits to which the general path limits it.
const MAX_DIGITS: usize = 9;
/// An event with more holes than this is not learned, which bounds the time that learning takes.
const MAX_HOLES: usize = 8;
/// After this many token events in a row without a match, only a few of them are still learned.
const EAGER_LEARNING: u64 = 4;

/// A value that may change from one event to the next.
#[derive(Clone, Copy, Debug)]
enum Hole {
    Text,
    IgnoredString,
    IgnoredNumber,
    /// A count, which had this value in the event that was learned.
    Count(u64),
}

/// A token event with its changing values cut out. No event with a line break matches it.
#[derive(Debug, Default)]
pub struct Pattern {
    /// The bytes that do not change.
    fixed: Vec<u8>,
    /// The holes, each with the offset in `fixed` at which it was cut out.
    holes: Vec<(usize, Hole)>,
    /// The channel of the text, or `None` while there is no pattern.
    channel: Option<Channel>,
    /// The output count of the event that was learned.
    count: Option<Tokens>,
    misses: u64,
}

/// What an event that matches the pattern holds.
pub struct Match<'a> {
    pub channel: Channel,
    pub text: &'a [u8],
    pub count: Option<Tokens>,
}

impl Pattern {
    /// Makes `data` the pattern if its `delta` is one piece of text, perhaps with the usage.
    pub fn learn(&mut self, data: &str, delta: &Delta<'_>, decode: Decode) {
        let Some(fragment) = delta.only_fragment() else { return };
        self.misses += 1;
        // Some streams never match, such as those with log probabilities.
        if (self.misses <= EAGER_LEARNING || self.misses.is_power_of_two())
            && !matches!(fragment.channel, Channel::Call(part, _) if part != CallPart::Arguments)
            && memchr::memchr2(b'\n', b'\r', data.as_bytes()).is_none()
            && let Some(first_byte) = fragment.escaped.as_bytes().first()
            && let Some(text_at) = data.as_bytes().element_offset(first_byte)
            && let Some(holes) =
                holes_in(data, text_at..text_at + fragment.escaped.len(), delta.usage)
            && (delta.usage == Usage::default()
                || counts_drive_the_usage(data, &holes, delta, decode))
        {
            self.fixed.clear();
            self.holes.clear();
            self.fixed.reserve(data.len());
            let mut start = 0;
            for (place, hole) in holes {
                self.fixed.extend_from_slice(&data.as_bytes()[start..place.start]);
                self.holes.push((self.fixed.len(), hole));
                start = place.end;
            }
            self.fixed.extend_from_slice(&data.as_bytes()[start..]);
            (self.channel, self.count) = (Some(fragment.channel), delta.usage.output);
        }
    }

    #[inline]
    pub fn is_of(&self, channel: Channel) -> bool {
        self.channel == Some(channel)
    }

    pub fn forget(&mut self) {
        self.channel = None;
    }

    /// A match updates only the output count. That is right only while no other event has touched the
    /// rest of the usage.
    pub fn forget_if_counted(&mut self) {
        self.channel = self.channel.filter(|_| self.count.is_none());
    }

    /// Returns what `data` holds, if it matches the pattern and its text is not empty.
    #[inline]
    pub fn find<'a>(&mut self, mut data: &'a [u8]) -> Option<Match<'a>> {
        let (channel, mut text, mut rise, mut start) = (self.channel?, &[][..], None, 0);
        for &(end, hole) in &self.holes {
            data = data.strip_prefix(&self.fixed[start..end])?;
            start = end;
            match hole {
                Hole::Text => text = take_plain_string(&mut data)?,
                Hole::IgnoredString => _ = take_plain_string(&mut data)?,
                Hole::IgnoredNumber => _ = take_number(&mut data)?,
                Hole::Count(learned) => {
                    let own = take_number(&mut data)?.checked_sub(learned)?;
                    if *rise.get_or_insert(own) != own {
                        return None;
                    }
                }
            }
        }
        if text.is_empty() || data != &self.fixed[start..] {
            return None;
        }
        self.misses = 0;
        let count = self.count.map(|count| count + Tokens(rise.unwrap_or(0)));
        Some(Match { channel, text, count })
    }
}

/// Finds the holes of a valid JSON event, in order. Counts are holes only if the event has a `usage`.
fn holes_in(data: &str, text: Range<usize>, usage: Usage) -> Option<Vec<(Range<usize>, Hole)>> {
    let mut holes = vec![(text, Hole::Text)];
    for colon in memchr::memchr_iter(b':', data.as_bytes()) {
        let Some(before) = data[..colon].strip_suffix('"') else { continue };
        // A quote that follows a brace or a comma cannot be an escaped one inside a string.
        let is_key = |key: &&str| {
            let opening = before.strip_suffix(key).and_then(|rest| rest.strip_suffix('"'));
            opening.is_some_and(|rest| rest.trim_ascii_end().ends_with(['{', ',']))
        };
        let is_count = usage.output.is_some() && COUNT_KEYS.iter().any(is_key);
        if !is_count && !IGNORED_KEYS.iter().any(is_key) {
            continue;
        }
        let mut value = data.as_bytes()[colon + 1..].trim_ascii_start();
        let is_string = !is_count && value.starts_with(b"\"");
        // A list matches only while it holds one number, as the list of an event's token IDs does.
        value = &value[usize::from(is_string || !is_count && value.starts_with(b"["))..];
        let start = data.len() - value.len();
        let hole = match (is_string, is_count) {
            (true, _) => take_plain_string(&mut value).map(|_| Hole::IgnoredString),
            (false, true) => Some(Hole::Count(take_number(&mut value)?)),
            (false, false) => take_number(&mut value).map(|_| Hole::IgnoredNumber),
        };
        holes.extend(hole.map(|hole| (start..data.len() - value.len(), hole)));
    }
    holes.sort_unstable_by_key(|(place, _)| place.start);
    let are_apart = holes.windows(2).all(|two| two[0].0.end < two[1].0.start);
    (are_apart && holes.len() <= MAX_HOLES).then_some(holes)
}

/// Whether raising every count in `data` by one raises the output count by one, and changes nothing else.
/// That shows that the dialect takes its usage from these holes.
fn counts_drive_the_usage(
    data: &str,
    holes: &[(Range<usize>, Hole)],
    delta: &Delta<'_>,
    decode: Decode,
) -> bool {
    let Usage { output: Some(count), reasoning: None, .. } = delta.usage else { return false };
    let mut next = data.to_owned();
    for (place, hole) in holes.iter().rev() {
        if let Hole::Count(value) = hole {
            next.replace_range(place.clone(), &(value + 1).to_string());
        }
    }
    let expected = Usage { output: Some(count + Tokens(1)), ..delta.usage };
    delta.has_choice && decode(&next).is_ok_and(|next| next.usage == expected)
}

/// Takes a whole number from the start of `bytes`, if it is all of a JSON number.
#[inline]
fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    let (digits, rest) = bytes.split_at(bytes.iter().position(|byte| !byte.is_ascii_digit())?);
    let is_whole = !matches!(rest.first(), Some(b'.' | b'e' | b'E'));
    if !is_whole || matches!(digits, [] | [b'0', _, ..]) || digits.len() > MAX_DIGITS {
        return None;
    }
    *bytes = rest;
    Some(digits.iter().fold(0, |value, digit| value * 10 + u64::from(digit - b'0')))
}

/// Takes the contents of a JSON string from the start of `bytes`, if they are valid and have no `>`. A `>`
/// might close a think tag, which only the general path looks for.
#[inline]
fn take_plain_string<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (mut rest, mut is_ascii) = (*bytes, true);
    loop {
        rest = match rest {
            [b'"', ..] => break,
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', rest @ ..] => rest,
            [b'>', ..] | [b'\\', b'u', b'0', b'0', b'3', b'e' | b'E', ..] => return None,
            [b'\\', b'u', a, b, c, d, rest @ ..]
                if [a, b, c, d].iter().all(|digit| digit.is_ascii_hexdigit()) =>
            {
                rest
            }
            [] | [b'\\' | ..b' ', ..] => return None,
            [byte, rest @ ..] => {
                is_ascii &= byte.is_ascii();
                rest
            }
        };
    }
    let text = &bytes[..bytes.len() - rest.len()];
    *bytes = rest;
    (is_ascii || str::from_utf8(text).is_ok()).then_some(text)
}
