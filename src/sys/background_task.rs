//! Work that may block for long, on a thread that its caller can leave behind.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{io, panic, thread};

use crossbeam_channel::{Receiver, RecvTimeoutError};

use crate::record::{Instant, Nanos};

const POLL: Duration = Duration::from_millis(20);
/// As much as the main thread has.
const STACK_BYTES: usize = 8 << 20;

pub struct BackgroundTask<T>(Receiver<thread::Result<T>>);

impl<T: Send + 'static> BackgroundTask<T> {
    pub fn start(name: &str, work: impl FnOnce() -> T + Send + 'static) -> io::Result<Self> {
        let (sender, outcome) = crossbeam_channel::bounded(1);
        let work = panic::AssertUnwindSafe(work);
        let thread = thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES);
        thread.spawn(move || drop(sender.send(panic::catch_unwind(work))))?;
        Ok(Self(outcome))
    }

    /// What the work gave, unless `gives_up` comes true first. It gives that only once.
    pub fn wait_until(&self, mut gives_up: impl FnMut() -> bool) -> Option<T> {
        loop {
            match self.0.recv_timeout(POLL) {
                Ok(done) => return Some(done.unwrap_or_else(|cause| panic::resume_unwind(cause))),
                Err(RecvTimeoutError::Timeout) if !gives_up() => {}
                Err(_) => return None,
            }
        }
    }

    /// Waits until `grace` has passed with `interrupt` set.
    pub fn wait(&self, interrupt: &AtomicBool, grace: Nanos) -> Option<T> {
        self.wait_until(interrupted_for(interrupt, grace))
    }
}

/// Comes true once `grace` has passed since it first saw `interrupt` set.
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
        let background_task = BackgroundTask::start("test", move || released.recv()).unwrap();
        assert_eq!(background_task.wait(&AtomicBool::new(true), Nanos::ZERO), None);
        release.send(7).unwrap();
        assert_eq!(background_task.wait(&AtomicBool::new(false), Nanos::ZERO), Some(Ok(7)));
    }
}
