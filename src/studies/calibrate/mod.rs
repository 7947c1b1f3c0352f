//! This machine's timing error at rising loads, against a server that knows its true send times.

mod report;

use std::collections::HashMap;

pub use self::report::{conclusion, heading, page, step};
use crate::metrics::{Clock, Distribution, Figures, Observer, gaps};
use crate::record::histogram::SpanHistogram;
use crate::record::{Nanos, Record, Tokens};
use crate::run::plan::Plan;
use crate::run::{Caller, RunError, run};
use crate::workload::Wanted;

/// The timing that the server must keep.
pub const TTFT: Nanos = Nanos::from_millis(20);
const WRITE_GAP: Nanos = Nanos::from_millis(10);
const WRITES: u64 = 50;
const STREAMS: [usize; 10] = [16, 64, 256, 512, 1024, 2048, 4096, 8192, 16_384, 32_768];
/// A write costs the server as much as a read costs the client, so only with several token events in
/// each can one core outrun another.
const PER_WRITE: [u64; 7] = [4, 16, 32, 48, 64, 96, 128];
const PACKED_STREAMS: usize = 256;
/// A step that delivers less than this share of what it offers has met a limit.
const KEEPING_UP: f64 = 0.75;
/// A loop with this load is what holds the rate down.
const BUSY: f64 = 0.85;

/// By request id, the time from a request's arrival until each of its token events was sent.
pub type SendTimes = HashMap<String, Vec<Nanos>>;

#[derive(Clone, Copy, Debug)]
pub struct Ladder {
    pub max_streams: usize,
    pub step_duration: Nanos,
    /// The p99 error up to which a step counts as faithful.
    pub tolerance: Nanos,
}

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

    /// In tokens per second.
    fn offered(self) -> f64 {
        let cycle = TTFT.as_secs_f64() + self.itl().as_secs_f64() * (self.tokens().as_f64() - 1.0);
        self.streams as f64 * self.tokens().as_f64() / cycle
    }
}

/// A server that keeps one load's timing.
pub trait Rig {
    fn plan(&self) -> Plan;

    /// The truth about that many requests.
    fn send_times(&self, count: u64) -> SendTimes;
}

#[derive(Clone, Debug)]
pub struct Step {
    pub load: Load,
    /// Token events per second.
    pub rate: f64,
    pub ttft_error: Distribution,
    pub gap_error: Distribution,
    pub loop_load: f64,
    pub clock: Clock,
    pub is_faithful: bool,
}

/// What ended the climb.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ceiling {
    Error,
    /// The client's loop has no time left.
    Client,
    /// The server, or the machine that it shares with the client, delivers no more.
    Throughput,
    /// There was no higher load to try.
    Ladder,
}

pub struct Climb {
    /// The faithful step with the highest token rate.
    pub best: Option<Step>,
    pub ceiling: Ceiling,
    pub steps: Vec<Step>,
}

pub struct Calibration {
    /// More and more streams, with one token in a write.
    pub single: Climb,
    /// Then more and more tokens in a write.
    pub packed: Climb,
}

pub fn calibrate<R: Rig, E: From<RunError>>(
    ladder: Ladder,
    mut start: impl FnMut(Load) -> Result<R, E>,
    mut show: impl FnMut(&Step),
) -> Result<Calibration, E> {
    let mut step = |load| Ok::<_, E>(measure(&start(load)?, load, ladder).inspect(&mut show)?);
    let fewer = STREAMS.into_iter().filter(|streams| *streams < ladder.max_streams);
    let loads = fewer.chain([ladder.max_streams]).map(|streams| Load { streams, per_write: 1 });
    let single = climb(loads, &mut step)?;
    let streams = single.best.as_ref().map(|best| best.load.streams.min(PACKED_STREAMS));
    let loads =
        PER_WRITE.into_iter().filter_map(|per_write| Some(Load { streams: streams?, per_write }));
    Ok(Calibration { packed: climb(loads, step)?, single })
}

fn climb<E>(
    loads: impl Iterator<Item = Load>,
    mut measure: impl FnMut(Load) -> Result<Step, E>,
) -> Result<Climb, E> {
    let (mut steps, mut ceiling, mut misses) = (Vec::new(), Ceiling::Ladder, 0);
    for load in loads {
        let step = measure(load)?;
        misses = if step.is_faithful { 0 } else { misses + 1 };
        let is_behind = step.rate < KEEPING_UP * load.offered();
        ceiling = match (misses, is_behind) {
            (0, false) => Ceiling::Ladder,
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

fn measure(rig: &impl Rig, load: Load, ladder: Ladder) -> Result<Step, RunError> {
    let mut plan = rig.plan();
    plan.request_id_prefix = String::new();
    plan.load.max_concurrency = Some(load.streams);
    (plan.load.wanted, plan.load.duration) = (Wanted::OpenEnded, Some(ladder.step_duration));
    let mut measured = Measured::default();
    let caller = Caller { observer: Some(&mut measured), ..Caller::default() };
    let summary = run(&plan, caller)?.result.summary;

    let truth = rig.send_times(summary.counts.completed);
    let (mut ttft_error, mut gap_error) = (SpanHistogram::fine(), SpanHistogram::fine());
    let mut is_whole = summary.counts.failed == 0;
    for (index, ttft, gaps) in measured.0 {
        match truth.get(&index.to_string()).filter(|sent| sent.len() == gaps.len() + 1) {
            Some(sent) => {
                ttft_error.record(ttft.distance_to(sent[0]), 1);
                for (gap, [before, after]) in gaps.into_iter().zip(sent.array_windows()) {
                    // The gaps inside a write would drown out the others.
                    if after != before || gap != Nanos::ZERO {
                        gap_error.record(gap.distance_to(*after - *before), 1);
                    }
                }
            }
            None => is_whole = false,
        }
    }
    let [ttft_error, gap_error] = [ttft_error, gap_error].map(|e| Distribution::pooled(&e, &[]));
    let is_small = |error: &Distribution| error.p99.is_some_and(|p99| p99 <= ladder.tolerance);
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
struct Measured(Vec<(u64, Nanos, Vec<Nanos>)>);

impl Observer for Measured {
    fn handle_record(&mut self, record: &Record, figures: &Figures) {
        if let Some(ttft) = figures.ttft.filter(|_| record.outcome.is_success()) {
            self.0.push((record.index, ttft, gaps(&record.reply.bursts).collect()));
        }
    }
}
