//! One row of CSV for each token event. Every cell is a number, or empty.

use std::io::{self, Write};

use super::Explained;
use crate::record::Nanos;

const TITLES: &str = "request,sequence,server,slot,event,unix_ns,wait_ns,slack_ns,step,succeeded";

impl Explained<'_> {
    pub fn write_tokens(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{TITLES}")?;
        for server in self.servers() {
            for stream in &server.streams {
                let head = format!(
                    "{},{},{},{}",
                    stream.index, stream.sequence, server.target, stream.slot
                );
                let (mut events, succeeded) = (0_u64.., u8::from(stream.is_success));
                for (mut wait, delivery) in stream.waits() {
                    let step =
                        server.steps.as_ref().ok().and_then(|steps| steps.ended_by(delivery.at));
                    let step = step.map(|step| step.to_string()).unwrap_or_default();
                    let (at, slack) =
                        ((self.explanation.started.0 + delivery.at).0, delivery.slack().0);
                    for event in events.by_ref().take(delivery.events as usize) {
                        let Nanos(wait) = std::mem::take(&mut wait);
                        writeln!(out, "{head},{event},{at},{wait},{slack},{step},{succeeded}")?;
                    }
                }
            }
        }
        Ok(())
    }
}
