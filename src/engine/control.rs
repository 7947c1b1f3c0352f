//! The state that all event loops of a run share, chiefly the reasons to stop early.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use crate::record::{Failure, Record};

/// The run is abandoned if its first requests, this many, all fail in the same way before any
/// request has received a token.
pub const OPENING_REQUESTS: u64 = 20;

#[derive(Default)]
pub struct Control {
    /// How many requests all loops have in flight, for the progress display.
    pub in_flight: Arc<AtomicU64>,
    interrupt: Arc<AtomicBool>,
    saw_token: AtomicBool,
    first_failure: OnceLock<Failure>,
    /// How many of the opening requests failed with the class of `first_failure`.
    same_class_failures: AtomicU64,
    gave_up: AtomicBool,
    is_cut: AtomicBool,
    first_warm_up_failure: OnceLock<Failure>,
    warm_up_failures: AtomicU64,
}

impl Control {
    pub fn new(interrupt: Arc<AtomicBool>) -> Self {
        Self { interrupt, ..Self::default() }
    }

    #[inline]
    pub fn is_interrupted(&self) -> bool {
        self.interrupt.load(Relaxed)
    }

    /// Ends the run early, because its outcome is already known.
    pub fn cut(&self) {
        self.is_cut.store(true, Relaxed);
    }

    #[inline]
    pub fn is_cut(&self) -> bool {
        self.is_cut.load(Relaxed)
    }

    /// Returns the failure because of which the run was abandoned, if it was.
    pub fn gave_up_on(&self) -> Option<&Failure> {
        self.first_failure.get().filter(|_| self.gave_up.load(Relaxed))
    }

    /// Counts a failed warm-up request. Such failures never stop the run.
    pub fn handle_failed_warm_up(&self, failure: Failure) {
        self.warm_up_failures.fetch_add(1, Relaxed);
        self.first_warm_up_failure.get_or_init(|| failure);
    }

    /// Returns how many warm-up requests failed, and the first of those failures.
    pub fn failed_warm_ups(&self) -> Option<(u64, &Failure)> {
        Some((self.warm_up_failures.load(Relaxed), self.first_warm_up_failure.get()?))
    }

    #[inline]
    pub(super) fn should_stop(&self) -> bool {
        self.is_interrupted() || self.is_cut() || self.gave_up.load(Relaxed)
    }

    #[inline]
    pub(super) fn handle_token(&self) {
        if !self.saw_token.load(Relaxed) {
            self.saw_token.store(true, Relaxed);
        }
    }

    pub(super) fn handle_record(&self, record: &Record) {
        // A reply that is not streamed shows its tokens only once it has ended.
        if record.outcome.is_success() {
            self.handle_token();
        }
        if let Some(failure) = record.outcome.failure()
            && record.tags.sample - record.tags.skipped.samples < OPENING_REQUESTS
            && self.first_failure.get_or_init(|| failure.clone()).class == failure.class
            && self.same_class_failures.fetch_add(1, Relaxed) + 1 == OPENING_REQUESTS
        {
            self.gave_up.store(!self.saw_token.load(Relaxed), Relaxed);
        }
    }
}
