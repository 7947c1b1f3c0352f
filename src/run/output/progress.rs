//! Live figures: a bar on a terminal, or otherwise a line now and then. A thread of its own shows them, so
//! that a stopped terminal holds up nothing.

use std::io::{self, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use indicatif::{ProgressBar, ProgressStyle};

use crate::metrics::{ProgressSnapshot, RecentRequests, RequestFigures};
use crate::record::{Nanos, Record};
use crate::render::MISSING;
use crate::sys;
use crate::sys::background_task::BackgroundTask;

const BAR_PERIOD: Duration = Duration::from_millis(250);
/// The shortest and longest period between two lines. In between, the period is a fifth of the time
/// that the run has taken so far.
const LINE_PERIODS: (Nanos, Nanos) = (Nanos::from_secs(5), Nanos::from_secs(60));
/// How long the bar may take to clear itself.
const CLEAR_TIMEOUT: Nanos = Nanos::from_secs(1);

/// What is known of a run before it starts.
pub struct Expected {
    /// The run's name in a study.
    pub point: Option<String>,
    pub requests: Option<u64>,
    pub in_flight: Arc<AtomicU64>,
}

/// The handle through which a run feeds the progress display.
pub struct Progress {
    recent: Arc<Mutex<RecentRequests>>,
    running: Sender<()>,
    showing: BackgroundTask<()>,
}

/// The display thread's side of [`Progress`].
struct Screen {
    expected: Expected,
    recent: Arc<Mutex<RecentRequests>>,
    over: Receiver<()>,
}

impl Progress {
    pub fn show(expected: Expected) -> Option<Self> {
        let recent = Arc::new(Mutex::new(RecentRequests::since(sys::now())));
        let (running, over) = crossbeam_channel::bounded(0);
        let screen = Screen { expected, recent: Arc::clone(&recent), over };
        let show = move || match screen.bar() {
            Some(bar) => screen.draw(&bar),
            None => screen.print_lines(),
        };
        Some(Self { recent, running, showing: BackgroundTask::start("progress", show).ok()? })
    }

    pub fn count(&self, record: &Record, figures: &RequestFigures) {
        self.recent.lock().iter_mut().for_each(|recent| recent.add(record, figures));
    }

    pub fn clear(self) {
        drop(self.running);
        let deadline = sys::now() + CLEAR_TIMEOUT;
        self.showing.wait_until(|| sys::now() > deadline);
    }
}

impl Screen {
    fn bar(&self) -> Option<ProgressBar> {
        let (bar, count) = match self.expected.requests {
            Some(total) => (ProgressBar::new(total), "{wide_bar} {pos}/{len} [{elapsed}<{eta}]"),
            None => (ProgressBar::no_length(), "{spinner} {pos} requests [{elapsed}]"),
        };
        let style =
            ProgressStyle::with_template(&["{prefix}", count, "\n{wide_msg}"].concat()).ok()?;
        (!bar.is_hidden()).then(|| bar.with_style(style).with_prefix(self.prefix()))
    }

    fn draw(&self, bar: &ProgressBar) {
        while let Some(snapshot) = self.snapshot_after(BAR_PERIOD) {
            bar.set_position(snapshot.ended);
            bar.set_message(self.figures(&snapshot));
        }
        bar.finish_and_clear();
    }

    fn print_lines(&self) {
        let total = self.expected.requests.map(|total| format!(" of {total}")).unwrap_or_default();
        let mut period = LINE_PERIODS.0;
        while let Some(snapshot @ ProgressSnapshot { elapsed, ended, .. }) =
            self.snapshot_after(period.into())
        {
            let (prefix, seconds, figures) =
                (self.prefix(), elapsed.as_secs_f64(), self.figures(&snapshot));
            let line = format!("{prefix}{seconds:.0} s: {ended}{total} ended, {figures}\n");
            let _ = io::stderr().write_all(line.as_bytes());
            period = (elapsed / 5).clamp(LINE_PERIODS.0, LINE_PERIODS.1);
        }
    }

    /// Waits, and returns the current figures. Returns `None` once the run is over.
    fn snapshot_after(&self, wait: Duration) -> Option<ProgressSnapshot> {
        (self.over.recv_timeout(wait) == Err(RecvTimeoutError::Timeout)).then_some(())?;
        let recent = self.recent.lock().ok()?.clone();
        Some(recent.snapshot(sys::now()))
    }

    fn prefix(&self) -> String {
        self.expected.point.as_ref().map(|name| format!("{name} ")).unwrap_or_default()
    }

    fn figures(&self, snapshot: &ProgressSnapshot) -> String {
        let ProgressSnapshot { failed, output_throughput, ttft, tpot, longest_gap, .. } = snapshot;
        let [ttft, tpot, longest] =
            [ttft, tpot, longest_gap].map(|it| it.map_or(MISSING.to_owned(), |it| it.to_string()));
        let in_flight = self.expected.in_flight.load(Relaxed);
        let counts = format!("{in_flight} in flight, {failed} failed");
        match *output_throughput > 0.0 {
            true => format!(
                "{counts}, {output_throughput:.0} tok/s, TTFT {ttft}, TPOT {tpot}, max gap {longest}"
            ),
            false => format!("{counts}; speeds come as replies end"),
        }
    }
}
