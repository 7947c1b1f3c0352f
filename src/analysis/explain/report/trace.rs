//! Writes `--trace` in Chrome's trace event format, which Perfetto opens. Each engine is a process, with
//! a track for its steps, one for its pauses and one for each slot.

use std::io::{self, Write};

use serde::Serialize;

use super::Explained;
use crate::analysis::explain::steps::Step;
use crate::analysis::explain::{EngineExplanation, Stream};
use crate::record::{Nanos, Tokens, WallTime};

/// A run with more bursts gets no mark for each token, because viewers hold the whole file in memory.
const MAX_MARKS: usize = 500_000;
const STEPS_TRACK: u64 = 1;
const PAUSES_TRACK: u64 = 2;
const FIRST_SLOT_TRACK: u64 = 10;

/// One event of the trace. The format calls a track a thread, so `tid` is the track.
#[derive(Serialize)]
struct Event<'a> {
    name: &'a str,
    #[serde(flatten)]
    kind: Kind<'a>,
    pid: u32,
    tid: u64,
}

/// The kinds of event. `ts` is in microseconds since the Unix epoch, and `dur` in microseconds.
#[derive(Serialize)]
#[serde(tag = "ph")]
enum Kind<'a> {
    #[serde(rename = "M")]
    Metadata { args: Args<'a> },
    #[serde(rename = "X")]
    Span { ts: u64, dur: u64, args: Args<'a> },
    /// The scope `s` is `t` for a mark that is drawn on its own track only.
    #[serde(rename = "i")]
    Mark { s: char, ts: u64 },
}

/// The details that a viewer shows for an event.
#[derive(Clone, Copy, Serialize)]
#[serde(untagged)]
enum Args<'a> {
    Empty {},
    Name {
        name: &'a str,
    },
    Step {
        step: usize,
        streams: u32,
        first_tokens: u32,
        prefill_ms: f64,
        writing_ms: f64,
    },
    Stream {
        request: u64,
        session: Option<&'a str>,
        input_tokens: Tokens,
        events: u64,
        succeeded: bool,
    },
}

pub fn write(explained: &Explained<'_>, out: &mut dyn Write) -> io::Result<()> {
    let streams = explained.engines().iter().flat_map(|engine| &engine.streams);
    let marks_tokens = streams.map(|it| it.bursts.len()).sum::<usize>() <= MAX_MARKS;
    write!(out, r#"{{"displayTimeUnit":"ms","traceEvents":["#)?;
    for (nth, engine) in explained.engines().iter().enumerate() {
        let pid = nth as u32 + 1;
        let args = serde_json::to_string(&Args::Name { name: &explained.engine_name(nth) })?;
        writeln!(out, "{}", if nth == 0 { "" } else { "," })?;
        write!(out, r#"{{"name":"process_name","ph":"M","pid":{pid},"tid":1,"args":{args}}}"#)?;
        Process { out, pid, started: explained.explanation.started }.write(engine, marks_tokens)?;
    }
    writeln!(out, "\n]}}")
}

/// Writes the events of one engine.
struct Process<'a> {
    out: &'a mut dyn Write,
    pid: u32,
    started: WallTime,
}

impl Process<'_> {
    fn write(&mut self, engine: &EngineExplanation, marks_tokens: bool) -> io::Result<()> {
        self.name_track(STEPS_TRACK, "steps")?;
        self.name_track(PAUSES_TRACK, "pauses")?;
        for slot in 0..engine.slots() {
            self.name_track(FIRST_SLOT_TRACK + u64::from(slot), &format!("slot {slot}"))?;
        }
        for (nth, step) in engine.steps.iter().flat_map(|steps| &steps.all).enumerate() {
            self.step(nth, step)?;
        }
        for pause in &engine.pauses {
            self.span(PAUSES_TRACK, "pause", [pause.start, pause.end()], Args::Empty {})?;
        }
        engine.streams.iter().try_for_each(|stream| self.stream(stream, marks_tokens))
    }

    fn name_track(&mut self, track: u64, name: &str) -> io::Result<()> {
        self.event(track, "thread_name", Kind::Metadata { args: Args::Name { name } })
    }

    fn step(&mut self, nth: usize, step: &Step) -> io::Result<()> {
        let args = Args::Step {
            step: nth,
            streams: step.streams,
            first_tokens: step.first_tokens,
            prefill_ms: step.prefill.as_millis_f64(),
            writing_ms: (step.written - step.ended).as_millis_f64(),
        };
        let name = if step.prefill > Nanos::ZERO { "prefill step" } else { "step" };
        self.span(STEPS_TRACK, name, [step.began, step.ended], args)
    }

    fn stream(&mut self, stream: &Stream, marks_tokens: bool) -> io::Result<()> {
        let track = FIRST_SLOT_TRACK + u64::from(stream.slot);
        let args = Args::Stream {
            request: stream.index,
            session: stream.session.as_deref(),
            input_tokens: stream.input,
            events: stream.events(),
            succeeded: stream.is_success,
        };
        self.span(track, "awaiting the first token", [stream.start, stream.first()], args)?;
        self.span(track, "decoding", [stream.first(), stream.last()], args)?;
        for burst in stream.bursts.iter().filter(|_| marks_tokens) {
            self.event(track, "token", Kind::Mark { s: 't', ts: self.micros(burst.at) })?;
        }
        Ok(())
    }

    fn span(&mut self, track: u64, name: &str, ends: [Nanos; 2], args: Args<'_>) -> io::Result<()> {
        let [from, to] = ends.map(|at| self.micros(at));
        self.event(track, name, Kind::Span { ts: from, dur: to.saturating_sub(from), args })
    }

    /// Returns whole microseconds since the Unix epoch. A viewer's doubles can hold little more precision.
    fn micros(&self, at: Nanos) -> u64 {
        (self.started.0 + at).0 / 1000
    }

    fn event(&mut self, tid: u64, name: &str, kind: Kind<'_>) -> io::Result<()> {
        writeln!(self.out, ",")?;
        Ok(serde_json::to_writer(&mut *self.out, &Event { name, kind, pid: self.pid, tid })?)
    }
}
