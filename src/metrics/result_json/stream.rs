//! Reads result JSON as a stream, so that its long arrays never become JSON values.

use std::cell::Cell;
use std::fmt;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::columns::Columns;
use crate::record::{Nanos, Tokens};

/// Stands in for Python's `Infinity`.
const INFINITE: &[u8] = b"1e308";

/// One result: its arrays, `tokenwire`, a study's rows, and all keys that hold a single value.
#[derive(Default)]
pub struct Document {
    pub keys: Map<String, Value>,
    pub columns: Columns,
}

/// The last of a file's results, which may come one after another or in arrays.
#[derive(Default)]
pub struct Documents {
    pub last: Document,
    pub count: usize,
    /// The documents before the last one, if `keeps_earlier` is set.
    pub earlier: Vec<Document>,
    keeps_earlier: bool,
}

impl Documents {
    pub fn read(text: impl Read, keeps_earlier: bool) -> serde_json::Result<Self> {
        let (mut json, mut documents) =
            (deserializer(text), Self { keeps_earlier, ..Self::default() });
        // At anything but the end, `end` fails and consumes nothing.
        while let Err(error) = json.end() {
            if error.is_io() {
                return Err(error);
            }
            Any(&mut documents).deserialize(&mut json)?;
        }
        Ok(documents)
    }

    fn begin(&mut self) -> &mut Document {
        let finished = std::mem::take(&mut self.last);
        self.earlier.extend((self.keeps_earlier && self.count > 0).then_some(finished));
        self.count += 1;
        &mut self.last
    }
}

/// Which of `keys` the text's first object has first. It reads no further.
pub fn first_key_among(text: impl Read, keys: &[&str]) -> Option<String> {
    let mut found = None;
    let _left_unread = Any(FirstKey(keys, &mut found)).deserialize(&mut deserializer(text));
    found
}

pub fn finite(value: &Value) -> Option<f64> {
    value.as_f64().filter(|number| number.abs() < 1e308)
}

/// A negative or infinite time sets `is_impossible`.
fn seconds(value: &Value, is_impossible: &Cell<bool>) -> Nanos {
    let time = finite(value).filter(|time| *time >= 0.0);
    is_impossible.update(|before| before || (value.is_number() && time.is_none()));
    Nanos::from_secs_f64(time.unwrap_or_default())
}

fn deserializer(text: impl Read) -> serde_json::Deserializer<serde_json::de::IoRead<impl Read>> {
    let (text, word) = (BufReader::new(text), Cursor::default());
    let strict = Strict { text, word, is_quoted: false, is_escaped: false };
    serde_json::Deserializer::from_reader(BufReader::new(strict))
}

/// Takes the shapes of JSON that it knows. Others are skipped, since `--metadata` may set any key.
trait Sink<'de>: Sized {
    fn single(self, _value: Value) {}

    fn list<A: SeqAccess<'de>>(self, items: A) -> Result<(), A::Error> {
        IgnoredAny.visit_seq(items).map(drop)
    }

    fn object<A: MapAccess<'de>>(self, entries: A) -> Result<(), A::Error> {
        IgnoredAny.visit_map(entries).map(drop)
    }
}

impl<'de> Sink<'de> for &mut Documents {
    fn single(self, _: Value) {
        self.begin();
    }

    fn list<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Any(&mut *self))?.is_some() {}
        Ok(())
    }

    fn object<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let Document { keys, columns } = self.begin();
        let is_impossible = Cell::new(false);
        let seconds = |item: &Value| seconds(item, &is_impossible);
        while let Some(key) = entries.next_key::<String>()? {
            let mut each = |take: &mut dyn FnMut(&Value)| entries.next_value_seed(Any(Each(take)));
            match key.as_str() {
                "ttfts" => each(&mut |item| columns.ttfts.push(seconds(item)))?,
                "latencies" => each(&mut |item| columns.e2els.push(seconds(item)))?,
                "start_times" => each(&mut |item| columns.starts.push(seconds(item)))?,
                "queue_times" => each(&mut |item| columns.queue_times.push(seconds(item)))?,
                "output_lens" => each(&mut |item| {
                    columns.outputs.push(Tokens(finite(item).unwrap_or_default() as u64));
                })?,
                "errors" => each(&mut |item| {
                    columns.has_error.push(item.as_str().is_some_and(|error| !error.is_empty()));
                })?,
                "itls" => entries.next_value_seed(Any(Gaps(columns, &is_impossible)))?,
                "tokenwire" | "points" | "trials" | "per_class" => {
                    drop(keys.insert(key, entries.next_value()?))
                }
                _ => entries.next_value_seed(Any(keys.entry(key).or_insert(Value::Null)))?,
            }
        }
        // A tool whose clock went wrong has measured nothing, and zeros would look fast.
        if is_impossible.get() {
            *columns = Columns::default();
        }
        Ok(())
    }
}

impl Sink<'_> for &mut Value {
    fn single(self, value: Value) {
        *self = value;
    }
}

struct Each<'a>(&'a mut dyn FnMut(&Value));

impl<'de> Sink<'de> for Each<'_> {
    fn list<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let mut item = Value::Null;
        while items.next_element_seed(Any(&mut item))?.is_some() {
            (self.0)(&item.take());
        }
        Ok(())
    }
}

struct Gaps<'a>(&'a mut Columns, &'a Cell<bool>);

impl<'de> Sink<'de> for Gaps<'_> {
    fn list<A: SeqAccess<'de>>(self, mut requests: A) -> Result<(), A::Error> {
        let Columns { gaps, gap_counts, .. } = self.0;
        let mut before = gaps.len();
        let seconds = |gap: &Value| seconds(gap, self.1);
        while requests.next_element_seed(Any(Each(&mut |gap| gaps.push(seconds(gap)))))?.is_some() {
            gap_counts.push(gaps.len() - before);
            before = gaps.len();
        }
        Ok(())
    }
}

struct FirstKey<'a>(&'a [&'a str], &'a mut Option<String>);

impl<'de> Sink<'de> for FirstKey<'_> {
    fn list<A: SeqAccess<'de>>(self, _: A) -> Result<(), A::Error> {
        Ok(())
    }

    fn object<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some(key) = entries.next_key::<String>()? {
            if self.0.contains(&key.as_str()) {
                *self.1 = Some(key);
                break;
            }
            entries.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }
}

/// Hands any JSON to a sink.
struct Any<S>(S);

impl<'de, S: Sink<'de>> DeserializeSeed<'de> for Any<S> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

macro_rules! visit_singles {
    ($($visit:ident($kind:ty)),*) => {$(
        fn $visit<E>(self, value: $kind) -> Result<(), E> {
            self.0.single(value.into());
            Ok(())
        }
    )*};
}

impl<'de, S: Sink<'de>> Visitor<'de> for Any<S> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    visit_singles!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_unit<E>(self) -> Result<(), E> {
        self.0.single(Value::Null);
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<(), A::Error> {
        self.0.list(items)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<(), A::Error> {
        self.0.object(entries)
    }
}

/// Python's JSON without its `Infinity` and `NaN`, which JSON does not have.
struct Strict<R> {
    text: R,
    /// What is left of a word's replacement.
    word: Cursor<Vec<u8>>,
    is_quoted: bool,
    is_escaped: bool,
}

impl<R: BufRead> Read for Strict<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if !self.word.fill_buf()?.is_empty() {
            return self.word.read(out);
        }
        let text = self.text.fill_buf()?;
        let text = &text[..text.len().min(out.len())];
        let count = match text.first() {
            None => 0,
            Some(_) if self.is_escaped => {
                self.is_escaped = false;
                1
            }
            Some(&mark @ (b'"' | b'\\')) => {
                self.is_quoted ^= mark == b'"';
                self.is_escaped = mark == b'\\';
                1
            }
            Some(_) if self.is_quoted => memchr::memchr2(b'"', b'\\', text).unwrap_or(text.len()),
            Some(b'I') => return self.replace(b"Infinity", INFINITE, out),
            Some(b'N') => return self.replace(b"NaN", b"null", out),
            Some(_) => memchr::memchr3(b'"', b'I', b'N', text).unwrap_or(text.len()),
        };
        self.text.read(&mut out[..count])
    }
}

impl<R: BufRead> Strict<R> {
    fn replace(&mut self, word: &[u8], with: &[u8], out: &mut [u8]) -> io::Result<usize> {
        let mut found = Vec::new();
        self.text.by_ref().take(word.len() as u64).read_to_end(&mut found)?;
        self.word = Cursor::new(if found == word { with.to_vec() } else { found });
        self.word.read(out)
    }
}
