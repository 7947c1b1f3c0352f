//! Measures this machine's timing error at rising loads, against the mock, which logs its true send times.

mod report;
mod settings;

use std::collections::HashMap;
use std::time::Duration;

pub use self::settings::CalibrateSettings;
use super::StudyError;
use crate::metrics::{Clock, Distribution, Observer, RequestFigures, gaps};
use crate::mock::{MODEL, Mock, Options};
use crate::record::histogram::SpanHistogram;
use crate::record::{Nanos, Record, Tokens};
use crate::render::files::Paths;
use crate::run::config::Config;
use crate::run::plan::{LoopPlan, Plan};
use crate::run::{self, Caller, Listener, RunError};
use crate::sys;
use crate::workload::Wanted;

/// The mock's timing: its first token, the time between its writes, and the writes of one reply.
const TTFT: Nanos = Nanos::from_millis(20);
const WRITE_GAP: Nanos = Nanos::from_millis(10);
const WRITES: u64 = 50;
const STREAMS: [usize; 10] = [16, 64, 256, 512, 1024, 2048, 4096, 8192, 16_384, 32_768];
/// A write costs the server as much as a read costs the client, so only with several token events in
/// each can one core outrun another.
const PER_WRITE: [u64; 7] = [4, 16, 32, 48, 64, 96, 128];
const PACKED_STREAMS: usize = 256;
/// A step that delivers less than this share of what it offers has met a limit.
const KEEPING_UP: f64 = 0.75;
/// If the loop is busy for more than this share of the time, the client is what holds the rate down.
const BUSY: f64 = 0.85;
/// How long to wait for the mock's log of a reply, which it writes just after sending the reply.
const LOG_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub streams: usize,
    /// Token events in each of the server's writes.
    pub per_write: u64,
}

impl Load {
    pub fn itl(self) -> Nanos {
        WRITE_GAP / self.per_write
    }

    pub fn tokens(self) -> Tokens {
        Tokens(WRITES * self.per_write)
    }

    /// The tokens per second that the mock would send if nothing held it up.
    fn offered(self) -> f64 {
        let cycle = TTFT.as_secs_f64() + self.itl().as_secs_f64() * (self.tokens().as_f64() - 1.0);
        self.streams as f64 * self.tokens().as_f64() / cycle
    }
}

/// What was measured at one load.
#[derive(Clone, Debug)]
pub struct Step {
    pub load: Load,
    /// Token events per second.
    pub rate: f64,
    pub ttft_error: Distribution,
    pub gap_error: Distribution,
    pub loop_load: f64,
    pub clock: Clock,
    /// Every request succeeded, and both P99 errors are within the tolerance.
    pub is_faithful: bool,
}

/// What ended the climb.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ceiling {
    /// The timing error passed the tolerance.
    Error,
    /// The client's loop has no time left.
    Client,
    /// The server, or the machine that it shares with the client, delivers no more.
    Throughput,
    /// There was no higher load to try.
    LastLoad,
}

/// A series of steps at rising load.
pub struct Climb {
    /// The faithful step with the highest token rate.
    pub best: Option<Step>,
    pub ceiling: Ceiling,
    pub steps: Vec<Step>,
}

pub struct Calibration {
    /// More and more streams, with one token in a write.
    pub single: Climb,
    /// More and more tokens in each write, with a fixed number of streams.
    pub packed: Climb,
}

/// Raises the load until the error grows, and reports each step. `config` holds only the settings of
/// the event loops.
pub fn run(
    settings: &CalibrateSettings,
    mut config: Config,
    listener: &dyn Listener,
) -> Result<(), StudyError> {
    let html = Paths::default().claim_given(settings.html.as_ref(), "--html")?;
    let loops = LoopPlan::new(&config.loops)?;
    let mock_cpu = reserve_cpu_for_mock(&loops)?;
    config.server.model = Some(MODEL.to_owned());
    config.dataset_flags.common.input_len = Some(Tokens(16));
    config.source.skip_tokenizer_init = true;
    config.recording.disable_tqdm = true;
    // `loops` already holds the CPUs, which were chosen before the mock took its core.
    config.loops.pin_cpus = None;
    let mut step = |load| {
        let step = measure(load, config.clone(), &loops, mock_cpu, settings)?;
        listener.handle_answer(&report::step(&step));
        Ok(step)
    };

    // Each stream takes two file descriptors, since both of its ends are in this process.
    let possible = sys::reserve_files(settings.max_streams * 2 + 128).saturating_sub(128) / 2;
    let most = settings.max_streams.min(possible).max(1);
    let streams = STREAMS.into_iter().filter(|streams| *streams < most).chain([most]);
    listener.handle_answer(&report::heading());
    let single = climb(streams.map(|streams| Load { streams, per_write: 1 }), &mut step)?;
    let streams = single.best.as_ref().map(|best| best.load.streams.min(PACKED_STREAMS));
    let loads =
        PER_WRITE.into_iter().filter_map(|per_write| Some(Load { streams: streams?, per_write }));
    let calibration = Calibration { packed: climb(loads, step)?, single };

    listener.handle_answer(&report::conclusion(&calibration, settings.tolerance()));
    if let Some(file) = html {
        let page = report::page(&calibration, settings.tolerance());
        listener.handle_saved("the page", &file.write(|out| page.write_html(out))?);
    }
    Ok(())
}

/// A real server has its own machine, and the nearest thing to that is a core that no loop uses. If
/// there is one, this thread and its children stop using it.
fn reserve_cpu_for_mock(loops: &LoopPlan) -> Result<Option<usize>, RunError> {
    let mut allowed = sys::allowed_cpus();
    let free = allowed.iter().position(|cpu| !loops.cpus.contains(cpu));
    let Some(free) = free.filter(|_| allowed.len() > loops.count) else { return Ok(None) };
    let cpu = allowed.remove(free);
    sys::pin_thread(&allowed)?;
    Ok(Some(cpu))
}

/// Measures `loads` in turn, until two steps in a row are not faithful or one falls behind.
fn climb(
    loads: impl Iterator<Item = Load>,
    mut measure: impl FnMut(Load) -> Result<Step, StudyError>,
) -> Result<Climb, StudyError> {
    let (mut steps, mut ceiling, mut misses) = (Vec::new(), Ceiling::LastLoad, 0);
    for load in loads {
        let step = measure(load)?;
        misses = if step.is_faithful { 0 } else { misses + 1 };
        let is_behind = step.rate < KEEPING_UP * load.offered();
        ceiling = match (misses, is_behind) {
            (0, false) => Ceiling::LastLoad,
            (0, true) if step.loop_load > BUSY => Ceiling::Client,
            (0, true) => Ceiling::Throughput,
            _ => Ceiling::Error,
        };
        steps.push(step);
        // One miss may be the machine's noise.
        if misses == 2 || is_behind {
            break;
        }
    }
    let faithful = steps.iter().filter(|step| step.is_faithful);
    Ok(Climb { best: faithful.max_by(|a, b| a.rate.total_cmp(&b.rate)).cloned(), ceiling, steps })
}

/// Runs one load against a new mock, and holds the client's times against the mock's log.
fn measure(
    load: Load,
    mut config: Config,
    loops: &LoopPlan,
    mock_cpu: Option<usize>,
    settings: &CalibrateSettings,
) -> Result<Step, StudyError> {
    let (log, logged) = crossbeam_channel::unbounded();
    let options =
        Options { events_per_write: load.per_write, ..Options::with_timing(TTFT, load.itl()) };
    let mock =
        Mock::start(options, Some(log), Vec::from_iter(mock_cpu)).map_err(StudyError::Mock)?;
    config.server.base_url = vec![mock.address.to_string()];
    config.dataset_flags.common.output_len = Some(load.tokens());
    let mut plan = Plan { loops: loops.clone(), ..Plan::new(&config)? };
    // A request's id is then just its index.
    plan.request_id_prefix = String::new();
    plan.load.max_concurrency = Some(load.streams);
    (plan.load.wanted, plan.load.duration) = (Wanted::OpenEnded, Some(settings.duration));
    let mut measured = ClientTimes::default();
    let caller = Caller { observer: Some(&mut measured), ..Caller::default() };
    let summary = run::run(&plan, caller)?.result.summary;

    let logged = std::iter::from_fn(|| logged.recv_timeout(LOG_TIMEOUT).ok());
    let logged = logged.filter(|reply| !reply.hung_up).take(summary.counts.completed as usize);
    let truth: HashMap<_, _> =
        logged.filter_map(|reply| Some((reply.request_id?, reply.sent_after_ns))).collect();
    let (mut ttft_error, mut gap_error) = (SpanHistogram::fine(), SpanHistogram::fine());
    let mut is_whole = summary.counts.failed == 0;
    for (index, ttft, gaps) in measured.0 {
        match truth.get(&index.to_string()).filter(|sent| sent.len() == gaps.len() + 1) {
            Some(sent) => {
                ttft_error.record(ttft.distance_to(sent[0]), 1);
                for (gap, [before, after]) in gaps.into_iter().zip(sent.array_windows()) {
                    // The many gaps of zero inside a write would hide the error of the real gaps.
                    if after != before || gap != Nanos::ZERO {
                        gap_error.record(gap.distance_to(*after - *before), 1);
                    }
                }
            }
            None => is_whole = false,
        }
    }
    let [ttft_error, gap_error] = [ttft_error, gap_error].map(|e| Distribution::pooled(&e, &[]));
    let is_small = |error: &Distribution| error.p99.is_some_and(|p99| p99 <= settings.tolerance());
    Ok(Step {
        load,
        rate: summary.output_throughput().unwrap_or_default(),
        is_faithful: is_whole && is_small(&ttft_error) && is_small(&gap_error),
        ttft_error,
        gap_error,
        loop_load: summary.audit.loop_load.unwrap_or_default(),
        clock: summary.audit.clock,
    })
}

/// Each successful request's index, TTFT and gaps.
#[derive(Default)]
struct ClientTimes(Vec<(u64, Nanos, Vec<Nanos>)>);

impl Observer for ClientTimes {
    fn handle_record(&mut self, record: &Record, figures: &RequestFigures) {
        if let Some(ttft) = figures.ttft.filter(|_| record.outcome.is_success()) {
            self.0.push((record.index, ttft, gaps(&record.reply.bursts).collect()));
        }
    }
}
