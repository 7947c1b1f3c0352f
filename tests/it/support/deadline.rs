//! Waits that fail the test when they take too long, so that a hang cannot stall the whole suite.

use std::net::TcpStream;
use std::time::{Duration, Instant};
use std::{panic, thread};

use crossbeam_channel::RecvTimeoutError;

/// The longest that any one wait may take. It is meant to catch only hangs, so it leaves room for a
/// debug build on an overloaded machine.
pub const DEADLINE: Duration = Duration::from_secs(180);

/// Polls until `condition` holds. `what` completes the sentence "timed out waiting for …".
#[track_caller]
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < DEADLINE, "timed out after {DEADLINE:?} waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Gives a deadline to a blocking call that has no timeout of its own, such as opening a FIFO.
///
/// `work` runs on another thread, which is abandoned if the deadline passes. If `work` panics, so
/// does the caller.
#[track_caller]
pub fn within_deadline<T: Send + 'static>(
    what: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    let (sender, outcome) = crossbeam_channel::bounded(1);
    let worker = thread::spawn(move || drop(sender.send(work())));
    match outcome.recv_timeout(DEADLINE) {
        Ok(value) => value,
        Err(RecvTimeoutError::Timeout) => panic!("timed out after {DEADLINE:?} waiting for {what}"),
        // Only a panic drops the sender unused, so the thread is already ending.
        Err(RecvTimeoutError::Disconnected) => panic::resume_unwind(worker.join().unwrap_err()),
    }
}

/// Makes each read and write on `socket` fail once it has blocked for [`DEADLINE`].
pub fn with_timeouts(socket: TcpStream) -> TcpStream {
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    socket.set_write_timeout(Some(DEADLINE)).unwrap();
    socket
}
