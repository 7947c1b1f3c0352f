//! Collects the samples that other threads take during a run, for its records and its result.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::samples::{GpuSample, Offset, ServerSample, Telemetry};
use crate::record::Instant;

/// Each request's line in a record file carries the samples since the line before. So that no line
/// grows without bound, the sampling rate halves after this many samples without a line. A week in
/// which no request ends then gives about 3,000 samples of each page.
const SAMPLES_PER_HALVING: usize = 256;

/// The telemetry samples of a run. Its clones share one store, so each sampling thread holds one.
#[derive(Clone, Default)]
pub struct TelemetryLog(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// The instant from which samples' times count. It is zero on the monotonic clock until
    /// [`TelemetryLog::start`].
    origin: Instant,
    all: Telemetry,
    /// How many server samples and GPU samples [`TelemetryLog::take_new`] has handed out.
    written: (usize, usize),
    /// How many calls of [`TelemetryLog::take_new`] have found any sample.
    writes: u64,
    is_closed: bool,
}

/// The state of one sampling thread, by which [`TelemetryLog::is_due`] slows it down while no request
/// ends.
#[derive(Default)]
pub struct Backoff {
    /// The log's count of writes when this thread last looked.
    writes: u64,
    /// The samples that this thread has taken since then.
    unwritten: usize,
    /// The ticks since this thread's last sample.
    skipped: u64,
}

impl TelemetryLog {
    /// Makes all times count from the start of the schedule.
    pub fn start(&self, origin: Instant) {
        let state = &mut *self.state();
        let shift = state.offset(origin).0;
        let server = state.all.server.iter_mut().map(|sample| &mut sample.at);
        let gpu = state.all.gpu.iter_mut().map(|sample| &mut sample.at);
        server.chain(gpu).for_each(|at| at.0 -= shift);
        state.origin = origin;
    }

    /// Adds the sample that `sample` makes from the offset of `now`, unless the log is closed.
    pub fn add_server_sample(&self, now: Instant, sample: impl FnOnce(Offset) -> ServerSample) {
        let state = &mut *self.state();
        let sample = (!state.is_closed).then(|| sample(state.offset(now)));
        state.all.server.extend(sample);
    }

    /// Adds a GPU sample, as [`Self::add_server_sample`] does for a server.
    pub fn add_gpu_sample(&self, now: Instant, sample: impl FnOnce(Offset) -> GpuSample) {
        let state = &mut *self.state();
        let sample = (!state.is_closed).then(|| sample(state.offset(now)));
        state.all.gpu.extend(sample);
    }

    /// The samples since the last call.
    pub fn take_new(&self) -> Telemetry {
        let state = &mut *self.state();
        let now = (state.all.server.len(), state.all.gpu.len());
        let (server, gpu) = std::mem::replace(&mut state.written, now);
        state.writes += u64::from((server, gpu) != now);
        Telemetry {
            server: state.all.server[server..].to_vec(),
            gpu: state.all.gpu[gpu..].to_vec(),
        }
    }

    /// Returns the samples since the last [`Self::take_new`], and all samples. Any that come later are dropped.
    pub fn close(&self) -> (Telemetry, Telemetry) {
        self.state().is_closed = true;
        let take_new = self.take_new();
        let state = &mut *self.state();
        state.written = (0, 0);
        (take_new, std::mem::take(&mut state.all))
    }

    /// Whether this tick of a sampling thread is to take a sample.
    pub fn is_due(&self, backoff: &mut Backoff) -> bool {
        let writes = self.state().writes;
        if writes != backoff.writes {
            *backoff = Backoff { writes, ..Backoff::default() };
        }
        backoff.skipped += 1;
        let is_due = backoff.skipped >> (backoff.unwritten / SAMPLES_PER_HALVING) > 0;
        if is_due {
            (backoff.unwritten, backoff.skipped) = (backoff.unwritten + 1, 0);
        }
        is_due
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn offset(&self, at: Instant) -> Offset {
        Offset(at.0.0.wrapping_sub(self.origin.0.0).cast_signed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Nanos;

    fn add(telemetry_log: &TelemetryLog, nanos: u64) {
        let sample = |at| GpuSample { at, exporter: 0, gpus: Vec::new(), error: None };
        telemetry_log.add_gpu_sample(Instant(Nanos(nanos)), sample);
    }

    #[test]
    fn each_sample_is_handed_out_once_and_counts_from_the_start() {
        let times = |it: Telemetry| Vec::from_iter(it.gpu.iter().map(|sample| sample.at.0));
        let telemetry_log = TelemetryLog::default();
        add(&telemetry_log, 90);
        telemetry_log.start(Instant(Nanos(100)));
        add(&telemetry_log, 105);
        assert_eq!(
            [times(telemetry_log.take_new()), times(telemetry_log.take_new())],
            [vec![-10, 5], vec![]]
        );
        add(&telemetry_log, 107);
        let (take_new, all) = telemetry_log.close();
        assert_eq!([times(take_new), times(all)], [vec![7], vec![-10, 5, 7]]);
    }

    #[test]
    fn a_week_without_a_record_gives_few_samples_and_a_record_restores_the_pace() {
        let (telemetry_log, mut backoff) = (TelemetryLog::default(), Backoff::default());
        let mut due = |ticks| (0..ticks).filter(|_| telemetry_log.is_due(&mut backoff)).count();
        assert!((3000..3300).contains(&due(7 * 24 * 7200)));
        add(&telemetry_log, 0);
        telemetry_log.take_new();
        assert_eq!(due(256), 256);
    }
}
