//! Writes a request a slice at a time, and bounds how long its connection waited for the client.
//!
//! The client's absence costs nothing while the socket still has bytes to send, so TCP is asked
//! whether it has, and since when it has been silent.

use std::io;

use super::job::Job;
use super::transport::Transport;
use crate::record::{Instant, Nanos};
use crate::sys::Host;

/// The most that one socket is written before the others get their turn.
const WRITE_BYTES: usize = 64 * 1024;
/// A shorter absence is counted without asking.
const BRIEF_ABSENCE: Nanos = Nanos::from_micros(20);
/// A write that took longer may have been interrupted.
const LONGEST_WRITE: Nanos = Nanos::from_millis(1);

pub enum Upload {
    Done,
    /// The socket is full.
    Blocked,
    /// Its turn is over.
    Paused,
}

/// Takes one turn, and also says when that ended.
pub fn upload<H: Host>(
    transport: &mut Transport<H>,
    host: &H,
    job: &mut Job,
) -> (io::Result<Upload>, Instant) {
    let resumed_at = job.sending.start.map(|_| host.now());
    if let Some(away) = resumed_at.map(|now| now - job.writable_since) {
        let state = (away > BRIEF_ABSENCE).then(|| host.tcp_state(&transport.socket)).flatten();
        job.sending.upload_lag += match state {
            Some(state) if state.has_unsent => Nanos::ZERO,
            Some(state) => away.min(state.since_sending.1),
            None => away,
        };
    }
    let (result, now) = (write_slice(transport, host, job), host.now());
    let began = resumed_at.or(job.sending.start).unwrap_or(now);
    job.writable_since = now;
    if now - began > LONGEST_WRITE {
        // The client was stopped either before the bytes left, or after.
        match host.tcp_state(&transport.socket).map(|state| state.since_sending) {
            Some((least, most)) if most < now - began => {
                job.sending.upload_lag += now - began - least;
                job.writable_since = Instant(now.0 - least);
            }
            _ => job.writable_since = began,
        }
    }
    (result, now)
}

fn write_slice<H: Host>(
    transport: &mut Transport<H>,
    host: &H,
    job: &mut Job,
) -> io::Result<Upload> {
    let turn_ends_at = job.written + WRITE_BYTES;
    loop {
        let run = job.request.payload.run_at(job.written);
        if run.is_empty() {
            return Ok(if transport.flush()? { Upload::Done } else { Upload::Blocked });
        }
        if job.written >= turn_ends_at {
            return Ok(Upload::Paused);
        }
        let part = &run[..run.len().min(turn_ends_at - job.written)];
        match transport.write(host, part, &mut job.sending.start)? {
            0 => return Ok(Upload::Blocked),
            len => job.written += len,
        }
    }
}
