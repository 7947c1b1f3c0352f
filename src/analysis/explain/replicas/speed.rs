//! Compares the speed of replicas at the same times, and allows for the work that each had.
//!
//! The run is cut into periods. Within each period and replica, the gaps vary with the batch size and the
//! length of the contexts, which shows what those cost. A difference between two replicas in one period
//! counts only as far as that cost cannot explain it. All sizes are logarithms, so differences are ratios.

use std::collections::BTreeMap;

use crate::analysis::explain::{Interval, IntervalSet, Stream};
use crate::analysis::stats::{median, quantile, sorted};
use crate::record::Nanos;

const PERIODS: usize = 12;
/// Two replicas must both have run in this many periods.
const MIN_PERIODS: usize = 5;
/// About this many gaps of each replica are used.
const MAX_GAPS: usize = 20_000;
/// The fewest gaps that give the pace at one load.
const MIN_GAPS: usize = 3;
/// The pace at one load is this quantile of its gaps, which is low so that stalls do not move it.
const PACE_QUANTILE: f64 = 0.35;
/// Gaps that may hold prefill are left out, if every replica keeps at least this share of its gaps.
const MIN_CLEAN_SHARE: f64 = 0.25;
/// Contexts whose lengths are within about this share of each other are one load.
const CONTEXT_BAND: f64 = 0.2;
/// A pace is never taken to be known better than to this share.
const MIN_NOISE: f64 = 0.01;
/// A slower replica takes this share longer in a typical period, and half of this share longer in all but
/// `LAPSES` of the periods. A neighbour that disturbs it for a while does not do that.
const MIN_SLOWDOWN: f64 = 0.17;
const LAPSES: f64 = 0.17;
/// A run with fewer streams than this needs a larger slowdown, since one disturbance can last through it.
const MANY_STREAMS: f64 = 100.0;

/// A gap and the work that its replica had, as logarithms.
#[derive(Clone, Copy, Default)]
struct Point {
    gap: f64,
    /// The batch size, and the mean length of the batch's contexts.
    work: [f64; 2],
}

/// Whether the step that ended a gap also worked on a prompt.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Prefill {
    None,
    /// A request was waiting for its first token, perhaps only in a queue.
    Possible,
    Certain,
}

struct Gap {
    /// The middle of the gap.
    at: Nanos,
    prefill: Prefill,
    point: Point,
}

/// The speed of each replica in each period.
#[derive(Default)]
pub struct Speeds {
    means: Vec<[Option<Point>; PERIODS]>,
    /// The cost of work over all replicas, and on each.
    cost: WorkCost,
    own_costs: Vec<WorkCost>,
    min_slowdown: f64,
}

impl Speeds {
    pub fn of(engines: &[&[Stream]]) -> Self {
        let mut gaps = Vec::from_iter(engines.iter().map(|streams| sample_gaps(streams)));
        keep_comparable(&mut gaps);
        let times = sorted(gaps.iter().flatten().map(|gap| gap.at));
        let bounds = (1..PERIODS).filter_map(|nth| times.get(times.len() * nth / PERIODS));
        let bounds = Vec::from_iter(bounds.copied());
        let streams = engines.iter().map(|streams| streams.len()).sum::<usize>() as f64;
        let min_slowdown = MIN_SLOWDOWN * (MANY_STREAMS / streams).powf(0.75).max(1.0);
        let mut speeds = Self { min_slowdown, ..Self::default() };
        for gaps in &gaps {
            let mut own_cost = WorkCost::default();
            speeds.means.push(paces(gaps, &bounds).map(|paces| {
                let mean = mean(&paces)?;
                speeds.cost.add(&paces, mean);
                own_cost.add(&paces, mean);
                Some(mean)
            }));
            speeds.own_costs.push(own_cost);
        }
        speeds
    }

    /// Whether `engine` is clearly slower than `peer`.
    pub fn is_slower(&self, engine: usize, peer: usize) -> bool {
        let periods = self.means[engine].iter().zip(&self.means[peer]);
        let slowdowns = Vec::from_iter(periods.filter_map(|(own, peer)| {
            let (own, peer) = own.zip(*peer)?;
            let more_work = [0, 1].map(|nth| own.work[nth] - peer.work[nth]);
            // Work weighs more on a replica that already has much, which the fit over all does not show.
            // Lengths seldom vary enough within one replica, but they cost at most what as many streams do.
            let as_streams = [more_work[0] + more_work[1].max(0.0), 0.0];
            let cost = self.cost.of(more_work, 2.0).max(self.own_costs[engine].of(as_streams, 0.0));
            Some((own.gap - peer.gap - cost).exp_m1())
        }));
        slowdowns.len() >= MIN_PERIODS
            && quantile(slowdowns.iter().copied(), LAPSES) >= Some(self.min_slowdown / 2.0)
            && median(slowdowns) >= Some(self.min_slowdown)
    }
}

/// The sums for a least-squares fit of the gap to the work.
#[derive(Default)]
struct WorkCost {
    work_by_work: [[f64; 2]; 2],
    work_by_gap: [f64; 2],
    gap_by_gap: f64,
    freedom: usize,
}

impl WorkCost {
    /// Adds the paces of one replica in one period.
    fn add(&mut self, paces: &[Point], mean: Point) {
        for pace in paces {
            let (gap, work) = (pace.gap - mean.gap, [0, 1].map(|it| pace.work[it] - mean.work[it]));
            for row in [0, 1] {
                self.work_by_work[row][0] += work[row] * work[0];
                self.work_by_work[row][1] += work[row] * work[1];
                self.work_by_gap[row] += work[row] * gap;
            }
            self.gap_by_gap += gap * gap;
        }
        self.freedom += paces.len().saturating_sub(1);
    }

    /// Returns what `more_work` adds to a gap: the fitted cost plus `margin` standard errors. A gap grows
    /// at most in proportion to the work, which bounds the cost where the run does not show it.
    fn of(&self, more_work: [f64; 2], margin: f64) -> f64 {
        // The small addition keeps the equations solvable if the work never varied.
        let [[a, b], [_, d]] = self.work_by_work;
        let (a, d) = (a + 1e-6, d + 1e-6);
        let solve =
            |[x, y]: [f64; 2]| [d * x - b * y, a * y - b * x].map(|it| it / (a * d - b * b));
        let dot = |[a, b]: [f64; 2], [x, y]: [f64; 2]| a * x + b * y;
        let slopes = solve(self.work_by_gap);
        let residual = self.gap_by_gap - dot(slopes, self.work_by_gap);
        let variance = residual / self.freedom.saturating_sub(2).max(1) as f64;
        let error = (variance.max(MIN_NOISE.powi(2)) * dot(more_work, solve(more_work))).sqrt();
        let [streams, length] = more_work;
        let fitted = dot(slopes, more_work);
        (fitted + margin * error).min(streams.max(streams + length)).max(0.0)
    }
}

fn mean(points: &[Point]) -> Option<Point> {
    let of = |part: fn(&Point) -> f64| points.iter().map(part).sum::<f64>() / points.len() as f64;
    let work = [of(|it| it.work[0]), of(|it| it.work[1])];
    (!points.is_empty()).then_some(Point { gap: of(|it| it.gap), work })
}

/// Returns, for each period, the pace at each load that the replica had in it.
fn paces(gaps: &[Gap], bounds: &[Nanos]) -> [Vec<Point>; PERIODS] {
    let mut by_load = BTreeMap::<(usize, u64, u64), Vec<Point>>::new();
    for Gap { at, point, .. } in gaps {
        let period = bounds.partition_point(|bound| bound <= at);
        let load = (period, point.work[0].to_bits(), (point.work[1] / CONTEXT_BAND) as u64);
        by_load.entry(load).or_default().push(*point);
    }
    let mut paces = [const { Vec::new() }; PERIODS];
    for ((period, ..), points) in by_load.iter().filter(|(_, it)| it.len() >= MIN_GAPS) {
        let pace = quantile(points.iter().map(|it| it.gap), PACE_QUANTILE).zip(mean(points));
        paces[*period].extend(pace.map(|(gap, mean)| Point { gap, ..mean }));
    }
    paces
}

/// Returns a sample of a replica's gaps.
fn sample_gaps(streams: &[Stream]) -> Vec<Gap> {
    let (prompts, batches) = (waiting_prompts(streams), batches(streams));
    let firsts = sorted(streams.iter().map(Stream::first));
    let stride = (streams.iter().map(|it| it.bursts.len()).sum::<usize>() / MAX_GAPS) | 1;
    let all = streams.iter().flat_map(|stream| stream.waits().skip(1)).step_by(stride);
    let gaps = all.filter(|(gap, _)| *gap > Nanos::ZERO).filter_map(|(gap, burst)| {
        let at = burst.at - gap / 2;
        let (_, size, context) = *batches[..batches.partition_point(|it| it.0 <= at)].last()?;
        let next_first = firsts.get(firsts.partition_point(|first| *first <= at));
        // A prompt that starts late in a gap has to wait for the next step.
        let prefill = match next_first {
            Some(first) if *first < burst.at + gap / 4 => Prefill::Certain,
            _ if prompts.within(burst.at - gap.times(0.9), at) > Nanos::ZERO => Prefill::Possible,
            _ => Prefill::None,
        };
        let gap = (gap.as_secs_f64() / f64::from(burst.events.max(1))).ln();
        let point = Point { gap, work: [size.ln(), (context / size).max(1.0).ln()] };
        (size >= 1.0).then_some(Gap { at, prefill, point })
    });
    gaps.collect()
}

/// Keeps the gaps that can be compared: those from the time in which two replicas ran, and with as little
/// prefill as all replicas can afford to leave out.
fn keep_comparable(gaps: &mut [Vec<Gap>]) {
    let starts = sorted(gaps.iter().filter_map(|own| own.iter().map(|it| it.at).min()));
    let ends = sorted(gaps.iter().filter_map(|own| own.iter().map(|it| it.at).max()));
    if let ([_, start, ..], [.., end, _]) = (&starts[..], &ends[..]) {
        gaps.iter_mut().for_each(|own| own.retain(|it| (start..=end).contains(&&it.at)));
    }
    let least = |own: &Vec<Gap>| quantile(own.iter().map(|it| it.prefill), MIN_CLEAN_SHARE);
    let allowed = gaps.iter().filter_map(least).max();
    gaps.iter_mut().for_each(|own| own.retain(|it| Some(it.prefill) <= allowed));
}

/// Returns the times at which some request was waiting for its first token.
fn waiting_prompts(streams: &[Stream]) -> IntervalSet {
    let mut waits = Vec::from_iter(streams.iter().map(|it| (it.start, it.first())));
    waits.sort_unstable();
    let mut covered = Nanos::ZERO;
    IntervalSet::of(waits.into_iter().map(|(start, end)| {
        let start = start.max(covered);
        covered = covered.max(end);
        Interval::new(start, end - start)
    }))
}

/// Returns each time at which the batch changed, with its new size and its tokens of context. A stream
/// counts with the context that it has halfway through its reply.
fn batches(streams: &[Stream]) -> Vec<(Nanos, f64, f64)> {
    let mut changes = Vec::from_iter(streams.iter().flat_map(|stream| {
        let context = stream.input.as_f64() + stream.bursts.len() as f64 / 2.0;
        [(stream.first(), 1.0, context), (stream.last(), -1.0, -context)]
    }));
    changes.sort_by_key(|(at, ..)| *at);
    let (mut size, mut context) = (0.0, 0.0);
    for change in &mut changes {
        (size, context) = (size + change.1, context + change.2);
        *change = (change.0, size, context);
    }
    changes
}
