//! The progress bar. A thread of its own draws it, so that a stopped terminal holds up nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender};
use indicatif::{ProgressBar, ProgressStyle};

use crate::model::Nanos;
use crate::sys;
use crate::sys::errand::Errand;

const PERIOD: Duration = Duration::from_millis(100);
/// How long the bar may take to clear itself.
const PATIENCE: Nanos = Nanos::from_secs(1);

pub struct Progress {
    /// The requests that have ended, and those of them that failed.
    counts: Arc<[AtomicU64; 2]>,
    running: Sender<()>,
    drawing: Errand<()>,
}

impl Progress {
    /// `requests` is how many there will be, if that is known. Nothing without a terminal.
    pub fn show(requests: Option<u64>) -> Option<Self> {
        let (bar, layout) = match requests {
            Some(total) => {
                (ProgressBar::new(total), "{wide_bar} {pos}/{len} [{elapsed}<{eta}] {msg}")
            }
            None => (ProgressBar::no_length(), "{spinner} {pos} requests [{elapsed}] {msg}"),
        };
        let bar = Some(bar).filter(|bar| !bar.is_hidden())?;
        bar.set_style(ProgressStyle::with_template(layout).ok()?);
        let (counts, (running, over)) =
            (Arc::<[AtomicU64; 2]>::default(), crossbeam_channel::bounded(0));
        let shown = Arc::clone(&counts);
        let draw = move || {
            while over.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
                let [ended, failed] = shown.each_ref().map(|count| count.load(Relaxed));
                if failed > 0 {
                    bar.set_message(format!("{failed} failed"));
                }
                bar.set_position(ended);
            }
            bar.finish_and_clear();
        };
        Some(Self { counts, running, drawing: Errand::start("progress", draw).ok()? })
    }

    pub fn count(&self, is_success: bool) {
        self.counts[0].fetch_add(1, Relaxed);
        self.counts[1].fetch_add(u64::from(!is_success), Relaxed);
    }

    pub fn clear(self) {
        drop(self.running);
        let deadline = sys::now() + PATIENCE;
        self.drawing.wait_until(|| sys::now() > deadline);
    }
}
