//! This machine's timing error at rising loads, against a server that knows its true send times.

use std::collections::HashMap;

use crate::metrics::{Figures, Observer, gaps};
use crate::model::histogram::SpanHistogram;
use crate::model::{Clock, Distribution, Nanos, Record, Tokens};
use crate::run::plan::Plan;
use crate::run::{Caller, RunError, run};
use crate::workload::Wanted;

/// The timing that the server must keep.
pub const TTFT: Nanos = Nanos::from_millis(20);
pub const ITL: Nanos = Nanos::from_millis(10);
pub const TOKENS: Tokens = Tokens(50);
const STREAMS: [usize; 10] = [16, 64, 256, 512, 1024, 2048, 4096, 8192, 16_384, 32_768];
/// A step that delivers less than this share of what it offers has met a limit.
const KEEPING_UP: f64 = 0.75;

/// By request id, the time from a request's arrival until each of its token events was sent.
pub type SendTimes = HashMap<String, Vec<Nanos>>;

#[derive(Clone, Copy, Debug)]
pub struct Ladder {
    pub max_streams: usize,
    pub step_duration: Nanos,
    /// The p99 error up to which a step counts as faithful.
    pub tolerance: Nanos,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub streams: usize,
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
    /// The server, or the machine that it shares with the client, delivers no more.
    Throughput,
    Streams,
}

pub struct Calibration {
    /// The highest token rate of a faithful step.
    pub faithful_rate: Option<f64>,
    pub ceiling: Ceiling,
    pub steps: Vec<Step>,
}

/// Climbs the ladder with `base`. `send_times` gives the truth about that many latest requests.
pub fn calibrate(
    base: &Plan,
    ladder: Ladder,
    mut send_times: impl FnMut(u64) -> SendTimes,
    mut show: impl FnMut(&Step),
) -> Result<Calibration, RunError> {
    let (mut faithful_rate, mut ceiling, mut misses) = (None::<f64>, Ceiling::Streams, 0);
    let mut steps = Vec::new();
    let loads = STREAMS.into_iter().filter(|streams| *streams < ladder.max_streams);
    for streams in loads.chain([ladder.max_streams]) {
        let step = measure(base, streams, ladder, &mut send_times)?;
        show(&step);
        if step.is_faithful {
            faithful_rate = Some(faithful_rate.unwrap_or_default().max(step.rate));
        }
        misses = if step.is_faithful { 0 } else { misses + 1 };
        let cycle = TTFT.as_secs_f64() + ITL.as_secs_f64() * (TOKENS.as_f64() - 1.0);
        let is_behind = step.rate < KEEPING_UP * streams as f64 * TOKENS.as_f64() / cycle;
        ceiling = match (misses, is_behind) {
            (0, false) => Ceiling::Streams,
            (0, true) => Ceiling::Throughput,
            _ => Ceiling::Error,
        };
        steps.push(step);
        // One miss may be the machine's noise.
        if misses == 2 || is_behind {
            break;
        }
    }
    Ok(Calibration { faithful_rate, ceiling, steps })
}

fn measure(
    base: &Plan,
    streams: usize,
    ladder: Ladder,
    send_times: impl FnOnce(u64) -> SendTimes,
) -> Result<Step, RunError> {
    let mut plan = base.clone();
    plan.request_id_prefix = format!("{streams}-");
    plan.load.max_concurrency = Some(streams);
    (plan.load.wanted, plan.load.duration) = (Wanted::OpenEnded, Some(ladder.step_duration));
    let mut measured = Measured::default();
    let caller = Caller { observer: Some(&mut measured), ..Caller::default() };
    let summary = run(&plan, caller)?.result.summary;

    let truth = send_times(summary.counts.completed);
    let (mut ttft_error, mut gap_error) = (SpanHistogram::fine(), SpanHistogram::fine());
    let mut is_whole = summary.counts.failed == 0;
    for (index, ttft, gaps) in measured.0 {
        match truth.get(&format!("{streams}-{index}")).filter(|sent| sent.len() == gaps.len() + 1) {
            Some(sent) => {
                ttft_error.record(ttft.distance_to(sent[0]), 1);
                for (gap, [before, after]) in gaps.into_iter().zip(sent.array_windows()) {
                    gap_error.record(gap.distance_to(*after - *before), 1);
                }
            }
            None => is_whole = false,
        }
    }
    let [ttft_error, gap_error] = [ttft_error, gap_error].map(|e| Distribution::pooled(&e, &[]));
    let is_small = |error: &Distribution| error.p99.is_some_and(|p99| p99 <= ladder.tolerance);
    Ok(Step {
        streams,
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
