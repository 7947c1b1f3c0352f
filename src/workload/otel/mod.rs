//! The `otel_trace` dataset: the chat calls in OpenTelemetry traces, by the GenAI conventions.

mod call;
mod graph;
mod spans;

use std::collections::HashMap;

use self::call::{Call, Messages};
use super::files::{self, Place, Source};
use super::recorded::Scribe;
use super::room::Growth;
use super::shelf::{ReplaySpec, Shelf};
use super::{DatasetError, Demand, Wanted, Workload};
use crate::model::WorkloadNote;

/// Finding what depends on what takes time in the square of this.
const MOST_CALLS: usize = 5000;
const RULE: &str = "a span needs gen_ai.operation.name \"chat\" and gen_ai.input.messages, which the \
    traced program records only if its capture of message content is on";

struct Recording {
    name: Option<String>,
    calls: Vec<Call>,
}

pub fn load(spec: &ReplaySpec, demand: Demand<'_>) -> Result<Workload, DatasetError> {
    let path = &spec.path;
    let paths = if path.is_dir() { files::json_files_in(path)? } else { vec![path.clone()] };
    let mut gathered = Gathered {
        // With a limit, it is not known beforehand how many will be left out.
        wanted: if spec.context_limit.is_some() { Wanted::All } else { demand.wanted },
        ..Gathered::new(Scribe::new(demand))
    };
    let mut rows = 0;
    Source { paths: &paths, columns: &[] }.scan(&mut |build| {
        let row = build()?;
        rows += 1;
        spans::of(row, rows)?.into_iter().try_for_each(|span| gathered.add(span))
    })?;
    let Gathered { recordings, messages, spans, without_messages, .. } = gathered;
    if recordings.is_empty() {
        return Err(DatasetError::NoRows {
            path: path.display().to_string(),
            rows: spans,
            rule: RULE,
        });
    }
    let mut shelf = Shelf::new(spec, demand);
    for Recording { name, calls } in recordings {
        if !shelf.is_full() {
            let script = graph::script(name, calls, &messages, spec);
            shelf.offer(script, 0, |script| script)?;
        }
    }
    let note = WorkloadNote::SpansWithoutMessages { count: without_messages };
    shelf.notes.extend((without_messages > 0).then_some(note));
    shelf.replayed()
}

/// A collector writes spans as they end, so a session's may be anywhere in the files.
struct Gathered {
    wanted: Wanted,
    recordings: Vec<Recording>,
    places: HashMap<spans::SessionKey, usize>,
    messages: Messages,
    spans: u64,
    without_messages: u64,
    growth: Growth,
}

impl Gathered {
    fn new(scribe: Scribe) -> Self {
        let (recordings, places, spans, without_messages, growth) = Default::default();
        let (wanted, messages) = (Wanted::All, Messages::new(scribe));
        Self { wanted, recordings, places, messages, spans, without_messages, growth }
    }

    fn add(&mut self, span: spans::Span) -> Result<(), DatasetError> {
        self.spans += 1;
        let (next, known) = (self.recordings.len(), self.places.get(&span.session).copied());
        if !span.is_chat() || (known.is_none() && self.wanted == Wanted::Count(next as u64)) {
            return Ok(());
        }
        let Some(call) = Call::of(&span, &mut self.messages)? else {
            self.without_messages += 1;
            return Ok(());
        };
        if known.is_none() {
            self.recordings.push(Recording { name: span.session.name.clone(), calls: Vec::new() });
            self.places.insert(span.session, next);
        }
        self.recordings[known.unwrap_or(next)].add(call, &span.place)?;
        self.growth.add(self.messages.take_new_bytes(), self.spans as usize, 0)
    }
}

impl Recording {
    fn add(&mut self, call: Call, place: &Place) -> Result<(), DatasetError> {
        if self.calls.iter().any(|known| known.id == call.id && known.id.is_some()) {
            return Ok(());
        }
        if self.calls.len() == MOST_CALLS {
            return Err(
                place.error(format!("a session has more than {MOST_CALLS} chat spans. Split it"))
            );
        }
        self.calls.push(call);
        Ok(())
    }
}
