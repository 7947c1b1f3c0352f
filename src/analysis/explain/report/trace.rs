//! Chrome's trace format, which Perfetto opens: a process for each server, with a track for its steps
//! and one for each slot. Times are microseconds since the Unix epoch.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::Explained;
use crate::analysis::explain::explanation::{ServerWork, Step};
use crate::analysis::explain::stream::Stream;
use crate::record::{Nanos, WallTime};

/// Viewers hold the whole file in memory, so a longer run gets no mark for each token.
const MOST_MARKS: usize = 500_000;
const STEPS: u64 = 1;
const PAUSES: u64 = 2;
const FIRST_SLOT: u64 = 10;

struct Process<'a> {
    out: &'a mut dyn Write,
    id: u32,
    started: WallTime,
}

impl Explained<'_> {
    pub fn write_trace(&self, out: &mut dyn Write) -> io::Result<()> {
        let streams = self.servers().iter().flat_map(|server| &server.streams);
        let marks_tokens = streams.map(|it| it.deliveries.len()).sum::<usize>() <= MOST_MARKS;
        write!(out, r#"{{"displayTimeUnit":"ms","traceEvents":["#)?;
        for (nth, server) in self.servers().iter().enumerate() {
            let id = u32::from(server.target) + 1;
            let name = json!({ "name": self.address(server.target) });
            let opening =
                json!({ "name": "process_name", "ph": "M", "pid": id, "tid": STEPS, "args": name });
            write!(out, "{}\n{opening}", if nth == 0 { "" } else { "," })?;
            Process { out, id, started: self.explanation.started }.write(server, marks_tokens)?;
        }
        writeln!(out, "\n]}}")
    }
}

impl Process<'_> {
    fn write(&mut self, server: &ServerWork, marks_tokens: bool) -> io::Result<()> {
        let slots =
            (0..server.slots()).map(|slot| (FIRST_SLOT + u64::from(slot), format!("slot {slot}")));
        let own = [(STEPS, "steps".to_owned()), (PAUSES, "pauses".to_owned())];
        for (track, name) in own.into_iter().chain(slots) {
            self.event(
                track,
                json!({ "name": "thread_name", "ph": "M", "args": { "name": name } }),
            )?;
        }
        for (nth, step) in server.steps.iter().flat_map(|steps| &steps.all).enumerate() {
            self.step(nth, step)?;
        }
        for pause in &server.pauses {
            self.span(PAUSES, "pause", [pause.at, pause.at + pause.span], json!({}))?;
        }
        server.streams.iter().try_for_each(|stream| self.stream(stream, marks_tokens))
    }

    fn step(&mut self, nth: usize, step: &Step) -> io::Result<()> {
        let details = json!({
            "step": nth,
            "streams": step.streams,
            "first_tokens": step.firsts,
            "prefill_ms": step.prefill.as_millis_f64(),
            "writing_ms": (step.written - step.ended).as_millis_f64(),
        });
        let name = if step.prefill > Nanos::ZERO { "prefill step" } else { "step" };
        self.span(STEPS, name, [step.began, step.ended], details)
    }

    fn stream(&mut self, stream: &Stream, marks_tokens: bool) -> io::Result<()> {
        let track = FIRST_SLOT + u64::from(stream.slot);
        let details = json!({
            "request": stream.index,
            "session": stream.session.as_deref(),
            "input_tokens": stream.input,
            "events": stream.events(),
            "succeeded": stream.is_success,
        });
        self.span(
            track,
            "awaiting the first token",
            [stream.start, stream.first()],
            details.clone(),
        )?;
        self.span(track, "decoding", [stream.first(), stream.last()], details)?;
        stream.deliveries.iter().filter(|_| marks_tokens).try_for_each(|delivery| {
            self.event(
                track,
                json!({ "name": "token", "ph": "i", "s": "t", "ts": self.micros(delivery.at) }),
            )
        })
    }

    fn span(&mut self, track: u64, name: &str, ends: [Nanos; 2], details: Value) -> io::Result<()> {
        let [from, to] = ends.map(|at| self.micros(at));
        self.event(track, json!({ "name": name, "ph": "X", "ts": from, "dur": to.saturating_sub(from), "args": details }))
    }

    /// Whole ones, since a viewer's doubles hold little more at this size.
    fn micros(&self, at: Nanos) -> u64 {
        (self.started.0 + at).0 / 1000
    }

    fn event(&mut self, track: u64, mut event: Value) -> io::Result<()> {
        (event["pid"], event["tid"]) = (self.id.into(), track.into());
        write!(self.out, ",\n{event}")
    }
}
