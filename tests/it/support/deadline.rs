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

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn tests_start_programs_and_open_sockets_only_through_the_helpers() {
        let helpers = [
            (".spawn()", "Client"),
            (".output()", "Client"),
            ("TcpStream::connect", "connect"),
            (".accept()", "serve"),
            (".incoming()", "serve"),
        ];
        let entries = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it")).unwrap();
        let paths = entries.map(|entry| entry.unwrap().path());
        for path in paths.filter(|path| path.extension().is_some_and(|it| it == "rs")) {
            let source = fs::read_to_string(&path).unwrap();
            for (call, helper) in helpers {
                assert!(
                    !source.contains(call),
                    "{path:?}: `{call}` leads to waits without a deadline; use `support::{helper}`"
                );
            }
        }
    }

    #[test]
    #[should_panic(expected = "the cause")]
    fn a_panic_under_a_deadline_keeps_its_message() {
        within_deadline("a panic", || assert!(DEADLINE.is_zero(), "the cause"));
    }
}
