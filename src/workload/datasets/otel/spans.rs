//! Reads spans from either form of file: the plain form, in which a row holds one session's
//! `spans`, or OTLP's JSON.

use serde_json::{Map, Value};

use crate::record::{Nanos, digest};
use crate::workload::files::{Row, field};
use crate::workload::{DatasetError, RowLocation};

/// The values of `gen_ai.operation.name` that mark a call to a model.
const MODEL_OPERATIONS: [&str; 3] = ["chat", "generate_content", "text_completion"];
/// A span with one of these operations is not a call to a model, even if a framework names it "chat
/// …".
const OTHER_OPERATIONS: [&str; 4] = ["invoke_agent", "create_agent", "execute_tool", "embeddings"];
/// A response id of at least this many bytes has room for a random part that never repeats.
const LONG_ID: usize = 20;

/// Spans with the same key are one session.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SessionKey {
    /// In the plain form, the number of the row that holds the whole session.
    row: Option<u64>,
    pub name: Option<String>,
    /// Whether `name` is a `gen_ai.conversation.id`, and not the id of a trace.
    pub is_conversation: bool,
}

/// The digest of a span's id and its trace's id.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SpanId(u64);

/// The id that the server gave its reply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ResponseId {
    pub digest: u64,
    /// Whether the id is long enough to be unique. A short one may recur: Ollama has only 999
    /// different ids.
    pub is_long: bool,
}

/// One OpenTelemetry span, in either form.
pub struct Span {
    pub place: RowLocation,
    pub session: SessionKey,
    /// The digest of the trace's id. A row of the plain form that has no id uses its row number.
    pub trace: u64,
    /// The digest of the name of the library that recorded it, if the file tells.
    pub tracer: Option<u64>,
    pub id: Option<SpanId>,
    pub parent: Option<SpanId>,
    /// What errors call the span: its id, or else its name.
    label: String,
    name: String,
    /// The start and the end, still unparsed.
    times: [Value; 2],
    attributes: Map<String, Value>,
}

/// Reads the spans in the `nth` row of the files.
pub fn of(mut row: Row, nth: u64) -> Result<Vec<Span>, DatasetError> {
    let name = row.optional(&["trace_id"], Row::id)?;
    if row.get(&["spans"]).is_some() {
        let session = SessionKey { row: Some(nth), name, is_conversation: false };
        let spans = take_rows(&mut row, "spans")?.into_iter();
        return spans.map(|span| Span::new(span, None, |_, _| session.clone())).collect();
    }
    // A collector's file may hold metrics and logs too.
    if row.get(&["resourceSpans", "resourceMetrics", "resourceLogs"]).is_none() {
        return Err(row.missing(&["spans", "resourceSpans"]));
    }
    let mut rows = vec![row];
    for level in ["resourceSpans", "scopeSpans"] {
        let inner = rows.iter_mut().map(|row| take_rows(row, level));
        rows = inner.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect();
    }
    let session = |span: &Row, attributes: &Map<String, Value>| {
        let conversation = attributes.get("gen_ai.conversation.id").and_then(Value::as_str);
        let name = conversation.or_else(|| span.get(&["traceId"])?.as_str()).map(str::to_owned);
        SessionKey { row: None, name, is_conversation: conversation.is_some() }
    };
    let mut spans = Vec::new();
    for mut scope in rows {
        let tracer = scope.get(&["scope"]).and_then(|it| it["name"].as_str()).map(digest);
        for span in take_rows(&mut scope, "spans")? {
            spans.push(Span::new(span, tracer, session)?);
        }
    }
    Ok(spans)
}

/// Takes the objects of a list out of `row`. They are moved and not copied, since one row may be a
/// whole file.
fn take_rows(row: &mut Row, name: &str) -> Result<Vec<Row>, DatasetError> {
    match row.columns.get_mut(name).and_then(Value::as_array_mut).map(std::mem::take) {
        Some(items) => items.into_iter().map(|item| row.inner(name, item)).collect(),
        None => row.inner_rows(name),
    }
}

impl Span {
    fn new(
        mut span: Row,
        tracer: Option<u64>,
        session: impl Fn(&Row, &Map<String, Value>) -> SessionKey,
    ) -> Result<Self, DatasetError> {
        let attributes = match span.columns.shift_remove("attributes") {
            Some(Value::Object(attributes)) => attributes,
            Some(Value::Array(pairs)) => plain_pairs(pairs),
            _ => Map::new(),
        };
        let text = |name| span.optional(&[name], Row::id).ok().flatten();
        let times = [["start_time", "startTimeUnixNano"], ["end_time", "endTimeUnixNano"]];
        let session = session(&span, &attributes);
        let trace = match (session.row, &session.name) {
            (None, _) => digest(text("trace_id")),
            (Some(row), None) => digest(row),
            (Some(_), name) => digest(name),
        };
        // Python's console exporter has the span's id inside `context`.
        let in_context = || Some(span.get(&["context"])?["span_id"].as_str()?.to_owned());
        let id = |own: Option<String>| own.map(|own| SpanId(digest((trace, own))));
        Ok(Self {
            session,
            trace,
            tracer,
            id: id(text("span_id").or_else(in_context)),
            parent: id(text("parent_span_id").or_else(|| text("parent_id"))),
            label: text("span_id").or_else(|| text("name")).unwrap_or_default(),
            name: text("name").unwrap_or_default(),
            times: times.map(|names| span.get(&names).cloned().unwrap_or_default()),
            attributes,
            place: span.place,
        })
    }

    pub fn is_model_call(&self) -> bool {
        let by_name = self.name.split_once(' ').map(|(operation, _)| operation);
        let stated = self.get("operation.name").and_then(Value::as_str);
        let is_in = |list: &[&str], name: Option<&str>| name.is_some_and(|it| list.contains(&it));
        is_in(&MODEL_OPERATIONS, stated)
            || (is_in(&MODEL_OPERATIONS, by_name) && !is_in(&OTHER_OPERATIONS, stated))
    }

    pub fn response_id(&self) -> Option<ResponseId> {
        let id = self.get("response.id")?.as_str().filter(|id| !id.is_empty())?;
        Some(ResponseId { digest: digest(id), is_long: id.len() >= LONG_ID })
    }

    /// The attribute `gen_ai.NAME`.
    pub fn get(&self, name: &str) -> Option<&Value> {
        field(&self.attributes, &[&format!("gen_ai.{name}")])
    }

    /// Reads the attribute `gen_ai.NAME` as a list, which it may hold as JSON text.
    pub fn list(&self, name: &str) -> Result<Option<Vec<Value>>, DatasetError> {
        let list = |value: &Value| match value {
            Value::String(json) => serde_json::from_str(json).ok(),
            other => other.as_array().cloned(),
        };
        let wrong = || {
            let remedy = "If the tracer cut it short, raise its limit on attributes";
            self.error(&format!("gen_ai.{name} is not a JSON list. {remedy}"))
        };
        self.get(name).map(|value| list(value).ok_or_else(wrong)).transpose()
    }

    /// The span's start and end, as time since 1970.
    pub fn times(&self) -> Result<[Nanos; 2], DatasetError> {
        let missing =
            "it lacks a start or an end time. Give each in ISO 8601, or in nanoseconds since 1970";
        match self.times.each_ref().map(instant) {
            [Some(start), Some(end)] if start <= end => Ok([start, end]),
            [Some(_), Some(_)] => Err(self.error("it ends before it starts. Mend or remove it")),
            _ => Err(self.error(missing)),
        }
    }

    pub fn error(&self, cause: &str) -> DatasetError {
        self.place.error(format!("in the span {:?}, {cause}", format!("{:.80}", self.label)))
    }
}

/// Reads nanoseconds since 1970, or an ISO 8601 time. A time without an offset is in UTC.
fn instant(time: &Value) -> Option<Nanos> {
    let dated = |text: &str| {
        let in_utc = || format!("{text}Z").parse();
        let at = text.parse().or_else(|_| in_utc()).ok()?;
        u64::try_from(jiff::Timestamp::as_nanosecond(at)).ok()
    };
    let of_text = |text: &str| text.parse().ok().or_else(|| dated(text));
    let rounded = || time.as_f64().filter(|nanos| *nanos >= 0.0).map(|nanos| nanos as u64);
    time.as_u64().or_else(|| of_text(time.as_str()?.trim())).or_else(rounded).map(Nanos)
}

/// Turns OTLP's list of `{"key": …, "value": …}` into a map.
fn plain_pairs(pairs: Vec<Value>) -> Map<String, Value> {
    let pair = |mut pair: Value| {
        let value = plain(pair.get_mut("value")?.take());
        Some((pair["key"].as_str()?.to_owned(), value))
    };
    pairs.into_iter().filter_map(pair).collect()
}

/// Unwraps an OTLP value, such as `{"stringValue": "a"}`, to plain JSON.
fn plain(typed: Value) -> Value {
    let Value::Object(typed) = typed else { return typed };
    let Some((kind, mut value)) = typed.into_iter().next() else { return Value::Null };
    let mut items = || value.get_mut("values").and_then(Value::as_array_mut).map(std::mem::take);
    match kind.replace('_', "").to_lowercase().as_str() {
        "arrayvalue" => items().into_iter().flatten().map(plain).collect(),
        "kvlistvalue" => plain_pairs(items().unwrap_or_default()).into(),
        "intvalue" => {
            value.as_str().and_then(|it| it.parse::<i64>().ok()).map_or(value, Value::from)
        }
        _ => value,
    }
}
