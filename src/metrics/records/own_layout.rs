//! Parses a line that is laid out exactly as tokenwire writes it, faster than serde_json can.
//!
//! Most of a line's bytes are keys, and serde_json must scan and look up each of them. Here each key is
//! only compared with the one that is expected next. Any other layout is left to serde_json, which also
//! words the errors: white space, CRLF, keys that are unknown or out of order, strings with escapes, and
//! the objects for a failure, the run or its samples.

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{DeserializeSeed, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::line::RecordLine;
use crate::render::SCHEMA;

/// A whole number of this many digits always fits 64 bits.
const MAX_DIGITS: usize = 19;

/// Returns the line at the start of `bytes` and its length with the line end, if it has the usual layout
/// and describes only its request.
pub fn parse_line(bytes: &[u8]) -> Option<(RecordLine, usize)> {
    let mut parser = Parser { rest: bytes };
    let line = RecordLine::deserialize(&mut parser).ok()?;
    let is_usual = line.schema == SCHEMA && line.run.is_none() && line.run_end.is_none();
    (is_usual && parser.skip(b"\n")).then_some((line, bytes.len() - parser.rest.len()))
}

#[derive(Debug, thiserror::Error)]
#[error("the line has another layout")]
struct OtherLayout;

impl serde::de::Error for OtherLayout {
    fn custom<T>(_: T) -> Self {
        Self
    }
}

type Parsed<T> = Result<T, OtherLayout>;

struct Parser<'a> {
    rest: &'a [u8],
}

impl<'a> Parser<'a> {
    #[inline]
    fn skip(&mut self, bytes: &[u8]) -> bool {
        self.rest.strip_prefix(bytes).map(|rest| self.rest = rest).is_some()
    }

    #[inline]
    fn expect(&mut self, bytes: &[u8]) -> Parsed<()> {
        if self.skip(bytes) { Ok(()) } else { Err(OtherLayout) }
    }

    /// A fraction or an exponent is left unread, which fails the line at its next step.
    #[inline]
    fn whole_number(&mut self) -> Parsed<u64> {
        let (start, mut value) = (self.rest, 0_u64);
        while let [digit @ b'0'..=b'9', rest @ ..] = self.rest {
            (value, self.rest) = (value.wrapping_mul(10).wrapping_add((digit - b'0').into()), rest);
        }
        match start.len() - self.rest.len() {
            1 => Ok(value),
            2..=MAX_DIGITS if !start.starts_with(b"0") => Ok(value),
            _ => Err(OtherLayout),
        }
    }

    /// Takes all bytes before the first one that `is_end`.
    fn take_until(&mut self, is_end: impl FnMut(&u8) -> bool) -> Parsed<&'a str> {
        let (taken, rest) =
            self.rest.split_at(self.rest.iter().position(is_end).ok_or(OtherLayout)?);
        self.rest = rest;
        str::from_utf8(taken).map_err(|_| OtherLayout)
    }

    fn string(&mut self) -> Parsed<&'a str> {
        self.expect(b"\"")?;
        let text = self.take_until(|byte| matches!(byte, b'"' | b'\\' | ..b' '))?;
        self.expect(b"\"").map(|()| text)
    }
}

/// Declares methods of [`Deserializer`] that take only a visitor.
macro_rules! deserialize {
    ($parser:ident, $visitor:ident, $($($method:ident)|+ => $body:expr,)*) => {$($(
        #[inline]
        fn $method<V: Visitor<'a>>(self, $visitor: V) -> Parsed<V::Value> {
            let $parser = self;
            $body
        }
    )+)*};
}

impl<'a> Deserializer<'a> for &mut Parser<'a> {
    type Error = OtherLayout;

    deserialize! { parser, visitor,
        deserialize_u8 | deserialize_u16 | deserialize_u32 | deserialize_u64 =>
            visitor.visit_u64(parser.whole_number()?),
        deserialize_str | deserialize_string => visitor.visit_borrowed_str(parser.string()?),
        deserialize_bool => match parser.skip(b"true") {
            true => visitor.visit_bool(true),
            false => parser.expect(b"false").and_then(|()| visitor.visit_bool(false)),
        },
        deserialize_f64 => {
            let number = parser.take_until(|byte| matches!(byte, b',' | b'}' | b']' | ..=b' '))?;
            visitor.visit_f64(serde_json::from_str(number).map_err(|_| OtherLayout)?)
        },
        deserialize_option =>
            if parser.skip(b"null") { visitor.visit_none() } else { visitor.visit_some(parser) },
        deserialize_seq => {
            parser.expect(b"[")?;
            let list = visitor.visit_seq(Items { parser, is_first: true })?;
            parser.expect(b"]").map(|()| list)
        },
    }

    fn deserialize_any<V: Visitor<'a>>(self, _: V) -> Parsed<V::Value> {
        Err(OtherLayout)
    }

    fn deserialize_tuple<V: Visitor<'a>>(self, _: usize, visitor: V) -> Parsed<V::Value> {
        self.deserialize_seq(visitor)
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _: &str, visitor: V) -> Parsed<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'a>>(self, _: &str, _: &[&str], visitor: V) -> Parsed<V::Value> {
        visitor.visit_enum(BorrowedStrDeserializer::new(self.string()?))
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Parsed<V::Value> {
        self.expect(b"{")?;
        let mut fields = Fields { parser: self, names, is_first: true };
        let object = visitor.visit_seq(&mut fields)?;
        // An alias makes more names than fields, and would have given the later fields wrong names.
        if fields.names.is_empty() { self.expect(b"}").map(|()| object) } else { Err(OtherLayout) }
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        i8 i16 i32 i64 f32 char bytes byte_buf unit unit_struct tuple_struct map identifier ignored_any
    }
}

struct Items<'p, 'a> {
    parser: &'p mut Parser<'a>,
    is_first: bool,
}

impl<'a> SeqAccess<'a> for Items<'_, 'a> {
    type Error = OtherLayout;

    #[inline]
    fn next_element_seed<T: DeserializeSeed<'a>>(&mut self, seed: T) -> Parsed<Option<T::Value>> {
        let has_more = match std::mem::take(&mut self.is_first) {
            true => !self.parser.rest.starts_with(b"]"),
            false => self.parser.skip(b","),
        };
        has_more.then(|| seed.deserialize(&mut *self.parser)).transpose()
    }

    /// Room for this many spares a short list its first few reallocations.
    fn size_hint(&self) -> Option<usize> {
        (!self.parser.rest.starts_with(b"]")).then_some(16)
    }
}

/// The fields of an object. serde takes them as a list, in the order of `names`, and gives an absent one
/// its default.
struct Fields<'p, 'a> {
    parser: &'p mut Parser<'a>,
    names: &'static [&'static str],
    is_first: bool,
}

impl<'a> SeqAccess<'a> for Fields<'_, 'a> {
    type Error = OtherLayout;

    #[inline(always)]
    fn next_element_seed<T: DeserializeSeed<'a>>(&mut self, seed: T) -> Parsed<Option<T::Value>> {
        let name = self.names.split_off_first().ok_or(OtherLayout)?;
        let mut ahead = Parser { rest: self.parser.rest };
        let has_key = (self.is_first || ahead.skip(b","))
            && ahead.skip(b"\"")
            && ahead.skip(name.as_bytes())
            && ahead.skip(b"\":");
        if !has_key {
            // An absent `Option` counts as null. Any other type refuses that.
            return Ok(seed.deserialize(&mut Parser { rest: b"null" }).ok());
        }
        (*self.parser, self.is_first) = (ahead, false);
        seed.deserialize(&mut *self.parser).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use serde_json::{Value, json};

    use super::*;

    /// A line as the writer gives it, in which every number differs from the others.
    fn written() -> String {
        let mut line = serde_json::to_value(RecordLine::default()).unwrap();
        let fields = line.as_object_mut().unwrap();
        for (nth, (key, value)) in fields.iter_mut().enumerate() {
            let is_count = key.ends_with("_tokens") && key != "running_tokens";
            let is_time = key.ends_with("_ns") && !key.starts_with("audio_u") && key != "itl_ns";
            if value.is_u64() || is_count || is_time {
                *value = nth.into();
            }
        }
        let Value::Object(more) = json!({
            "schema": SCHEMA, "session": "é", "step": 1, "parent": 7, "ok": true, "itl_ns": [0, 10, 1234567890123_u64],
            "uncertain": [[1, 2, 3]], "decode_speed": 3.52143437713168, "finish_reason": "stop",
            "held_for": {"aggregator": true}, "network": {"round_trip_ns": 5, "reads": 9},
            "audio_uncertainty_ns": [1, 2], "may_stop_early": true,
        }) else {
            unreachable!()
        };
        fields.extend(more);
        serde_json::to_string(&RecordLine::deserialize(line).unwrap()).unwrap() + "\n"
    }

    #[test]
    fn a_line_of_the_writer_is_read_whole() {
        let text = written();
        let (line, len) = parse_line(format!("{text}{text}").as_bytes()).unwrap();
        assert_eq!((serde_json::to_string(&line).unwrap() + "\n", len), (text.clone(), text.len()));
        assert!((0..len).all(|cut| parse_line(&text.as_bytes()[..cut]).is_none()));
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(5000))]

        #[test]
        fn whatever_is_accepted_equals_what_serde_json_reads(
            at: Index,
            removed in 0..3_usize,
            added in select(vec![
                "", "0", "9", "99999999999999999999", "-", ".5", "e1", ",", "\"", "\\", "\\n", " ",
                "\n", "\0", "[", "]", "{", "}", ":", "null", ",\"index\":1",
            ]),
        ) {
            let mut bytes = written().into_bytes();
            let at = at.index(bytes.len() - removed);
            bytes.splice(at..at + removed, added.bytes());
            if let Some((line, len)) = parse_line(&bytes) {
                let expected: RecordLine = serde_json::from_slice(&bytes[..len]).unwrap();
                prop_assert!(!bytes[..len - 1].contains(&b'\n'));
                prop_assert_eq!(json!(line), json!(expected));
            }
        }
    }
}
