//! Writes the CSV of `--tokens`, with one row for each token event. Every cell is a number or empty, so
//! none needs quoting.

use std::io::{self, Write};

use crate::analysis::explain::{Explanation, Stream};
use crate::record::Nanos;

const TITLES: &str =
    "request,sequence,engine,slot,event,unix_ns,wait_ns,slack_ns,step,succeeded,engine";

pub fn write(explanation: &Explanation, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{TITLES}")?;
    for (nth, engine) in explanation.engines.iter().enumerate() {
        for stream @ Stream { index, sequence, slot, .. } in &engine.streams {
            let head = format!("{index},{sequence},{},{slot}", engine.id.target);
            let (mut events, succeeded) = (0_u64.., u8::from(stream.is_success));
            for (mut wait, burst) in stream.waits() {
                let step = engine.steps.as_ref().ok().and_then(|steps| steps.ended_by(burst.at));
                let step = step.map(|step| step.to_string()).unwrap_or_default();
                let (Nanos(at), Nanos(slack)) = (explanation.started.0 + burst.at, burst.slack());
                for event in events.by_ref().take(burst.events as usize) {
                    // Only the first event of a burst has a wait.
                    let Nanos(wait) = std::mem::take(&mut wait);
                    writeln!(out, "{head},{event},{at},{wait},{slack},{step},{succeeded},{nth}")?;
                }
            }
        }
    }
    Ok(())
}
