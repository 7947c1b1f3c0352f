//! Runs work that may block for a long time on its own thread, so that the caller can stop waiting for it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{io, panic, thread};

use crossbeam_channel::{Receiver, RecvTimeoutError};

use crate::record::{Instant, Nanos};

/// How often a waiting caller checks whether to give up.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A task gets as large a stack as the main thread has.
const STACK_BYTES: usize = 8 << 20;

/// Work on another thread. Dropping the task leaves the thread running.
pub struct BackgroundTask<T>(Receiver<thread::Result<T>>);

impl<T: Send + 'static> BackgroundTask<T> {
    pub fn start(name: &str, work: impl FnOnce() -> T + Send + 'static) -> io::Result<Self> {
        let (sender, outcome) = crossbeam_channel::bounded(1);
        let work = panic::AssertUnwindSafe(work);
        let thread = thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES);
        thread.spawn(move || drop(sender.send(panic::catch_unwind(work))))?;
        Ok(Self(outcome))
    }

    /// Waits for the work's result, or returns `None` as soon as `gives_up` returns true. The result is
    /// returned only once. If the work panicked, the panic continues here.
    pub fn wait_until(&self, mut gives_up: impl FnMut() -> bool) -> Option<T> {
        loop {
            match self.0.recv_timeout(POLL_INTERVAL) {
                Ok(done) => return Some(done.unwrap_or_else(|cause| panic::resume_unwind(cause))),
                Err(RecvTimeoutError::Timeout) if !gives_up() => {}
                Err(_) => return None,
            }
        }
    }

    /// Waits for the work's result, but gives up once `interrupt` has been set for `grace`.
    pub fn wait(&self, interrupt: &AtomicBool, grace: Nanos) -> Option<T> {
        self.wait_until(interrupted_for(interrupt, grace))
    }
}

/// Makes a check that returns true once `grace` has passed since it first saw `interrupt` set.
pub fn interrupted_for(interrupt: &AtomicBool, grace: Nanos) -> impl FnMut() -> bool {
    let mut since = None::<Instant>;
    move || interrupt.load(Relaxed) && *since.get_or_insert_with(super::now) + grace <= super::now()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_that_was_left_can_be_waited_for_again() {
        let (release, released) = crossbeam_channel::bounded(0);
        let task = BackgroundTask::start("test", move || released.recv()).unwrap();
        let (interrupt, deadline) = (AtomicBool::new(true), Nanos::from_secs(30));
        assert_eq!(task.wait(&interrupt, Nanos::ZERO), None);
        release.send_timeout(7, deadline.into()).unwrap();
        assert_eq!(task.wait(&interrupt, deadline), Some(Ok(7)));
    }
}
