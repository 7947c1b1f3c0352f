//! Watches and cancels a run from another thread, and passes its records to the caller.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::record::Record;
use crate::metrics::{Facts, Observer, RequestFigures};
use crate::record::{self, Origin};

/// How far a run has come. Warm-up requests are not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// How many requests the run will measure. `None` until the measuring begins, and where the number
    /// is not known in advance, as with conversations or with a duration and no rate.
    pub expected: Option<u64>,
    /// How many requests have ended, in whichever way.
    pub ended: u64,
    /// How many of the ended requests failed.
    pub failed: u64,
    /// The output tokens of the requests that succeeded.
    pub output_tokens: u64,
}

/// A handle on one run, for [`RunSpec::run_with`](crate::RunSpec::run_with). Its clones refer to the
/// same run, and any thread may use them.
#[derive(Clone, Debug, Default)]
pub struct RunControl {
    pub(super) is_cancelled: Arc<AtomicBool>,
    progress: Arc<Mutex<Progress>>,
}

impl RunControl {
    /// A handle for a run that has not begun.
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends the run as Ctrl-C ends the program: requests in flight are interrupted, and the result
    /// holds what was measured so far. A handle stays cancelled, so take a new one for the next run.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    /// The run's progress at this moment.
    pub fn progress(&self) -> Progress {
        *self.lock()
    }

    fn lock(&self) -> MutexGuard<'_, Progress> {
        // Plain counters stay valid even if a thread panicked while it held them.
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Keeps a [`RunControl`]'s progress up to date, and calls the caller's function with each record.
pub(super) struct Forwarder<'a, F> {
    pub control: &'a RunControl,
    pub on_record: F,
}

impl<F: FnMut(Record<'_>) + Send> Observer for Forwarder<'_, F> {
    fn handle_start(&mut self, _: Origin, facts: &Facts) {
        let expected = facts.expected_requests();
        *self.control.lock() = Progress { expected, ..Progress::default() };
    }

    fn handle_record(&mut self, record: &record::Record, figures: &RequestFigures) {
        let mut progress = self.control.lock();
        progress.ended += 1;
        progress.failed += u64::from(record.outcome.failure().is_some());
        if record.outcome.is_success() {
            progress.output_tokens = progress.output_tokens.saturating_add(figures.output.0);
        }
        // The caller's function may ask for the progress, so the lock must be free by then.
        drop(progress);
        let call = AssertUnwindSafe(|| (self.on_record)(Record { record, figures }));
        if let Err(panic) = catch_unwind(call) {
            // Otherwise the load would go on to the run's end before the caller saw the panic.
            self.control.cancel();
            resume_unwind(panic);
        }
    }
}
