//! Parses a result file as a stream, so that its long arrays never become JSON values.
//!
//! A detailed result can hold many millions of token gaps. Each takes 8 bytes in [`Columns`], and
//! would take several times that as a [`Value`]. serde's derive cannot do this job, because
//! `--metadata` may put a value of any type under any key, and such a file must still open.

use std::fmt;
use std::io::{BufReader, Read};

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::columns::{Column, Columns};
use super::document::JsonObject;
use super::other_tools::aiperf;
use super::other_tools::guidellm::Benchmark;
use super::python_json::PythonJson;

/// The keys whose objects and lists are kept whole. They do not grow with the number of requests.
const NESTED_KEYS: [&str; 5] = ["tokenwire", "points", "trials", "per_class", "config"];

/// The top-level objects of a file. They may follow each other, as with `--append-result`, or be in a list.
#[derive(Default)]
pub struct JsonObjects {
    pub last: JsonObject,
    pub count: usize,
    /// The objects before the last one, if `keeps_earlier` is set.
    pub earlier: Vec<JsonObject>,
    keeps_earlier: bool,
}

impl JsonObjects {
    pub fn read(text: impl Read, keeps_earlier: bool) -> serde_json::Result<Self> {
        let text = BufReader::new(PythonJson::new(BufReader::new(text)));
        let mut json = serde_json::Deserializer::from_reader(text);
        let mut documents = Self { keeps_earlier, ..Self::default() };
        // `end` succeeds at the end of the text. Before that, it fails and consumes nothing.
        while let Err(error) = json.end() {
            if error.is_io() {
                return Err(error);
            }
            Feed(&mut documents).deserialize(&mut json)?;
        }
        Ok(documents)
    }

    fn begin_document(&mut self) -> &mut JsonObject {
        let finished = std::mem::take(&mut self.last);
        self.earlier.extend((self.keeps_earlier && self.count > 0).then_some(finished));
        self.count += 1;
        &mut self.last
    }
}

/// Receives one JSON value. A sink implements the methods for the types that it expects, and values
/// of other types are skipped without an error.
trait Sink<'de>: Sized {
    fn scalar(self, _value: Value) {}

    fn list<A: SeqAccess<'de>>(self, items: A) -> Result<(), A::Error> {
        IgnoredAny.visit_seq(items).map(drop)
    }

    fn object<A: MapAccess<'de>>(self, entries: A) -> Result<(), A::Error> {
        IgnoredAny.visit_map(entries).map(drop)
    }
}

impl<'de> Sink<'de> for &mut JsonObjects {
    /// A stray scalar counts as an empty document, which is later refused as no result.
    fn scalar(self, _: Value) {
        self.begin_document();
    }

    fn list<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Feed(&mut *self))?.is_some() {}
        Ok(())
    }

    fn object<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let JsonObject { keys, columns, benchmarks } = self.begin_document();
        while let Some(key) = entries.next_key::<String>()? {
            match key.parse() {
                Ok(Column::Itls) => entries.next_value_seed(Feed(GapLists(columns)))?,
                Ok(column) => entries.next_value_seed(Feed(Items(columns, column)))?,
                Err(_) if key == "benchmarks" => entries.next_value_seed(Feed(&mut *benchmarks))?,
                Err(_) if NESTED_KEYS.iter().chain(&aiperf::NESTED_KEYS).any(|it| *it == key) => {
                    keys[key] = entries.next_value()?
                }
                Err(_) => entries.next_value_seed(Feed(&mut keys[key]))?,
            }
        }
        // A tool whose clock went wrong has measured nothing, and zeros in its place would look fast.
        if columns.has_impossible_time {
            *columns = Columns { has_impossible_time: true, ..Columns::default() };
        }
        Ok(())
    }
}

/// Keeps a scalar, and skips a list or an object.
impl Sink<'_> for &mut Value {
    fn scalar(self, value: Value) {
        *self = value;
    }
}

/// Reads GuideLLM's list of benchmarks.
impl<'de> Sink<'de> for &mut Option<Vec<Benchmark>> {
    fn list<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let benchmarks = self.insert(Vec::new());
        while let Some(benchmark) = items.next_element()? {
            benchmarks.push(benchmark);
        }
        Ok(())
    }
}

/// Adds each item of a list to a column.
struct Items<'a>(&'a mut Columns, Column);

impl<'de> Sink<'de> for Items<'_> {
    fn list<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let mut item = Value::Null;
        while items.next_element_seed(Feed(&mut item))?.is_some() {
            self.0.push(self.1, &item.take());
        }
        Ok(())
    }
}

/// Reads `itls`, which has a list of token gaps for each request.
struct GapLists<'a>(&'a mut Columns);

impl<'de> Sink<'de> for GapLists<'_> {
    fn list<A: SeqAccess<'de>>(self, mut requests: A) -> Result<(), A::Error> {
        let Self(columns) = self;
        let mut earlier_gaps = columns.gaps.len();
        while requests.next_element_seed(Feed(Items(columns, Column::Itls)))?.is_some() {
            columns.gap_counts.push(columns.gaps.len() - earlier_gaps);
            earlier_gaps = columns.gaps.len();
        }
        Ok(())
    }
}

/// The serde visitor that feeds a JSON value of any type to a [`Sink`].
struct Feed<S>(S);

impl<'de, S: Sink<'de>> DeserializeSeed<'de> for Feed<S> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

macro_rules! visit_scalars {
    ($($visit:ident($kind:ty)),*) => {$(
        fn $visit<E>(self, value: $kind) -> Result<(), E> {
            self.0.scalar(value.into());
            Ok(())
        }
    )*};
}

impl<'de, S: Sink<'de>> Visitor<'de> for Feed<S> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    visit_scalars!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_unit<E>(self) -> Result<(), E> {
        self.0.scalar(Value::Null);
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<(), A::Error> {
        self.0.list(items)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<(), A::Error> {
        self.0.object(entries)
    }
}
