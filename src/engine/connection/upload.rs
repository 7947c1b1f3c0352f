//! Writes a request one slice at a time, and measures its upload lag.
//!
//! Upload lag is an upper bound on the time for which the connection had nothing to send because
//! the client was busy elsewhere. The client's absence costs nothing while the socket still has
//! unsent bytes. So TCP is asked whether it has any, and how long ago it last sent data.

use std::io;

use super::job::Job;
use super::transport::Transport;
use crate::record::{Instant, Nanos};
use crate::sys::Host;

/// The most bytes that are written to one socket before the others get their turn.
const WRITE_BYTES: usize = 64 * 1024;
/// A shorter absence counts as upload lag in full, which saves the system call that asks TCP.
const BRIEF_ABSENCE: Nanos = Nanos::from_micros(20);
/// If a write takes longer than this, the client may have been descheduled during it.
const LONGEST_WRITE: Nanos = Nanos::from_millis(1);

pub enum Upload {
    Done,
    /// The socket is full.
    Blocked,
    /// The socket has had its [`WRITE_BYTES`] for this turn.
    Paused,
}

/// Writes the next slice of the request, and also returns the time at which the write ended.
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
        // The client stalled either before the bytes left or after. If TCP sent data after the
        // write began, the time up to that send is upload lag. Otherwise the next turn accounts for
        // the stall.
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
