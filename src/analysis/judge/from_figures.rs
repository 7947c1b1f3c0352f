//! Assesses a run of which only the result is left, and not the records. The figures give bounds on
//! the number of misses. Where the bounds are too wide, the ruling is unknown.

use serde_json::Value;

use super::growth::{Wait, WaitGrowth};
use super::{Assessment, MissCounts, Thresholds};
use crate::analysis::real_load::is_underfilled;
use crate::analysis::study_file::StoredPoint;
use crate::metrics::{Figure, GoodputLimits, Metric, Row, RunResult, Statistic, Total};
use crate::record::Nanos;

const P99: Statistic = Statistic::Percentile(99.0);
/// Figures give only a rough estimate of the wait's growth. This share of the estimate is its lower bound.
const SURE_GROWTH: f64 = 0.1;
/// Where replies differ in length, the longest may be this many times the mean.
const LONGEST_REPLY: f64 = 4.0;
/// Another tool's random schedule may be this many standard deviations longer or shorter than planned.
const SCHEDULES_CHANCE: f64 = 3.0;

/// The fewest and the most successful requests that can have missed.
#[derive(Clone, Copy)]
struct Misses {
    least: u64,
    most: u64,
}

/// Reads the figures of a run, or of one class of it.
#[derive(Clone, Copy)]
struct FigureReader<'a> {
    result: &'a RunResult,
    point: &'a StoredPoint,
    /// Whether TTFT and E2EL are to include the wait before sending.
    from_schedule: bool,
}

/// `known_growth` is the growth of the wait, if a capacity search has already ruled on it.
pub fn assess_figures(
    point: &StoredPoint,
    limits: GoodputLimits,
    known_growth: Option<f64>,
) -> Assessment {
    let (result, facts) = (&point.result, &point.result.facts);
    let reader = |result| FigureReader { result, point, from_schedule: facts.is_scheduled() };
    let is_capped = facts.is_scheduled() && facts.max_concurrency.is_some();
    let growth = match known_growth {
        Some(it) => WaitGrowth { least: it, most: it, at_server: it, client_lag: 0.0 },
        None if !facts.is_scheduled() => WaitGrowth::default(),
        None => measured_growth(result).unwrap_or_else(|| reader(result).estimated_growth()),
    };
    // A result does not say how late a client-limited run sent, so lateness may explain any growth.
    let is_late = result.is_client_limited() && known_growth.is_none();
    let growth = WaitGrowth { client_lag: if is_late { f64::INFINITY } else { 0.0 }, ..growth };
    // The whole run is counted as well as each class, since only its figures count from the schedule.
    let parts = [result].into_iter().chain(&point.classes);
    let lacks_classes = classes(result).count() > 1 && point.classes.is_empty();
    Assessment {
        miss_counts: parts.map(|part| reader(part).count_misses(limits)).collect(),
        overruns: Vec::new(),
        growth,
        is_capped,
        is_underfilled: is_underfilled(result, result.counts().samples),
        is_incomplete: result.is_partial() || lacks_classes,
    }
}

/// The settings of each class of a mix.
fn classes(result: &RunResult) -> impl Iterator<Item = &Value> {
    let listed = result.facts.spec.as_ref().and_then(|spec| spec.get("class")?.as_array());
    listed.into_iter().flatten()
}

/// The growth of the wait, from the start and the TTFT of each request. Only a detailed result has those.
fn measured_growth(result: &RunResult) -> Option<WaitGrowth> {
    let waits = result.summary.rows.iter().map(|row| {
        let (before_sending, at_server) = (row.queue_time()?, row.sample(Metric::Ttft)?);
        Some(Wait { due: row.due.0, before_sending, at_server })
    });
    let waits = waits.collect::<Option<Vec<_>>>()?;
    let has_starts = waits.iter().any(|wait| wait.due != waits[0].due);
    has_starts.then(|| WaitGrowth::of(waits, Nanos::ZERO))
}

impl FigureReader<'_> {
    fn count_misses(self, limits: GoodputLimits) -> MissCounts {
        let counts = self.result.counts();
        let (Misses { least, most }, failed) = (self.misses(limits), counts.failed);
        let at_server = Self { from_schedule: false, ..self }.misses(limits).least;
        // These requests may have missed, but a result does not hold their times.
        let unseen = [
            self.cancelled_late(limits),
            counts.interrupted,
            self.result.unsent(),
            if failed > 0 { counts.unsent_turns } else { 0 },
        ];
        MissCounts {
            judged: counts.completed + failed,
            missed: failed + least,
            missed_without_lag: failed
                + if self.point.result.is_client_limited() { 0 } else { least },
            missed_at_server: failed + at_server,
            unclear: unseen.into_iter().fold(most.saturating_sub(least), u64::saturating_add),
            undecided: counts.cancelled,
            planned: None,
        }
    }

    /// How many cancelled requests may have missed a limit before they were closed.
    fn cancelled_late(self, limits: GoodputLimits) -> u64 {
        let (run, cancelled) = (&self.point.result, self.result.counts().cancelled);
        let Some(spec) = &run.facts.spec else { return cancelled };
        let all = classes(run).filter_map(Value::as_object).chain([spec]);
        let delays = all.filter_map(|settings| settings.get("cancel-after-ms")?.as_f64());
        let longest = delays.fold(0.0, f64::max);
        let may_wait = run.facts.is_scheduled() && run.facts.max_concurrency.is_some();
        let mut in_reach = limits.tightest_wait().into_iter().chain(limits.itl);
        let may_miss = in_reach.any(|limit| may_wait || longest >= limit.as_millis_f64());
        if may_miss { cancelled } else { 0 }
    }

    fn misses(self, limits: GoodputLimits) -> Misses {
        let (rows, completed) = (&self.result.summary.rows, self.result.counts().completed);
        let set = || limits.all().filter_map(|(metric, limit)| Some((metric, limit?)));
        let is_sampled = |metric| rows.iter().any(|row| row.sample(metric).is_some());
        let (sampled, others): (Vec<_>, Vec<_>) = set().partition(|it| is_sampled(it.0));
        let late = rows.iter().filter(|row| {
            sampled.iter().any(|(metric, limit)| self.sample(row, *metric) > Some(*limit))
        });
        let late = late.count() as u64;
        // One request may miss several limits, or each may miss another.
        let add = |sum: Misses, (metric, limit)| {
            let own = self.by_percentiles(metric, limit);
            Misses { least: sum.least.max(own.least), most: (sum.most + own.most).min(completed) }
        };
        let found = others.into_iter().fold(Misses { least: late, most: late }, add);
        let Some((own_limits, not_good)) = self.goodput() else { return found };
        let is_uncovered = |(metric, limit): &(Metric, Nanos)| {
            !own_limits.all().any(|(it, own)| it == *metric && own.is_some_and(|own| own <= *limit))
        };
        let by_goodput = set().filter(is_uncovered).fold(Misses { least: 0, most: not_good }, add);
        let is_stricter = own_limits.loosest(limits) == own_limits;
        Misses {
            least: if is_stricter { found.least.max(not_good) } else { found.least },
            most: found.most.min(by_goodput.most),
        }
    }

    /// The limits that the run itself had, and how many of its successes missed them.
    fn goodput(self) -> Option<(GoodputLimits, u64)> {
        let (result, run) = (self.result, &self.point.result);
        let is_mixed = classes(run).any(|class| class.get("goodput").is_some());
        let limits = run.facts.selection.goodput.filter(|_| !is_mixed)?;
        let good = result.total(Total::RequestGoodputFromSchedule).filter(|_| self.from_schedule);
        let share = good.or(result.total(Total::RequestGoodput))?
            / result.total(Total::RequestThroughput)?;
        let missed = (1.0 - share) * result.counts().completed as f64;
        missed.is_finite().then(|| (limits, missed.round() as u64))
    }

    /// Bounds the misses by the run's percentiles. If P90 is over the limit, over a tenth missed.
    fn by_percentiles(self, metric: Metric, limit: Nanos) -> Misses {
        let (completed, limit_ms) = (self.result.counts().completed, limit.as_millis_f64());
        let mut misses = Misses { least: 0, most: completed };
        for (figure, _) in self.result.figures() {
            let Figure::Of(own, statistic) = figure else { continue };
            let value = self.latency(metric, statistic).filter(|_| own == metric);
            let Some((percent, value)) = statistic.percent().zip(value) else { continue };
            let beyond = Thresholds { allowance: 1.0 - percent / 100.0, ..Thresholds::USUAL };
            let beyond = beyond.allowed(completed);
            let worst = value + self.point.excess_of_a_repeat(figure);
            if value > limit_ms {
                misses.least = misses.least.max(beyond + 1).min(completed);
            } else if worst > limit_ms || (metric == Metric::Itl && percent < 100.0) {
                // A percentile of all gaps cannot show that no request had a long one.
            } else if percent >= 99.0 && self.is_far_below(metric, worst, limit_ms) {
                misses.most = 0;
            } else {
                misses.most = misses.most.min(beyond);
            }
        }
        let longest_gap = self.result.summary.gaps.percentile(100.0);
        if metric == Metric::Itl && longest_gap.is_some_and(|gap| gap <= limit) {
            misses.most = 0;
        }
        misses
    }

    /// Whether the limit is at least as far above a high percentile as that is above the median.
    /// The few requests beyond the percentile are then taken to keep the limit. Without this
    /// assumption, P99s could never show that 99% of the requests keep two limits at once.
    fn is_far_below(self, metric: Metric, tail: f64, limit_ms: f64) -> bool {
        let median = self.latency(metric, Statistic::Median).unwrap_or_default();
        limit_ms - tail >= tail - median
    }

    fn sample(self, row: &Row, metric: Metric) -> Option<Nanos> {
        let is_waited_for = self.from_schedule && matches!(metric, Metric::Ttft | Metric::E2el);
        Some(row.sample(metric)? + row.queue_time().filter(|_| is_waited_for).unwrap_or_default())
    }

    fn latency(self, metric: Metric, statistic: Statistic) -> Option<f64> {
        let figure = Figure::Of(metric, statistic);
        let whole = figure.counted_from_schedule().filter(|_| self.from_schedule);
        whole.and_then(|it| self.result.figure(it)).or(self.result.figure(figure))
    }

    /// A wait that grows leaves two traces in a result: it spreads the waits, and it makes the run
    /// last longer than its schedule. Each can have other causes, so the smaller one counts.
    fn estimated_growth(self) -> WaitGrowth {
        let (result, samples) = (self.result, self.result.counts().samples + self.result.unsent());
        let duration = result.summary.duration.as_secs_f64();
        let planned = result.facts.pace.rate().map(|rate| samples as f64 / rate.0);
        let span = planned.or((duration > 0.0).then_some(duration)).unwrap_or(f64::NAN);
        // Under steady growth, P99 minus the median is half of the whole growth.
        let by_spread = |reader: Self| {
            let metrics = [Metric::Ttft, Metric::E2el].into_iter();
            let spread = |metric| {
                Some(reader.latency(metric, P99)? - reader.latency(metric, Statistic::Median)?)
            };
            metrics.filter_map(spread).map(|millis| 2.0 * millis / 1e3 / span).next()
        };
        // A session goes on long after it was due, so the length of such a run shows no overload.
        let has_turns = result.total(Total::Sessions).is_some();
        let overrun = planned.filter(|_| duration > 0.0 && !has_turns).map(|it| duration - it);
        let chance = match result.audit() {
            None if result.facts.burstiness.is_some() => SCHEDULES_CHANCE / (samples as f64).sqrt(),
            _ => 0.0,
        };
        let beyond = |statistic| Some((overrun? - self.lifetime(statistic)?) / span);
        let by_overrun = beyond(Statistic::Median).map(|share| 2.0 * (share + chance));
        // Another tool's latencies leave out the wait in its client, but its duration does not.
        let unexplained = beyond(P99).map_or(0.0, |share| share - chance);
        let smaller = by_spread(self).into_iter().chain(by_overrun).reduce(f64::min);
        let estimate = smaller.filter(|it| !it.is_nan()).unwrap_or_default().max(unexplained);
        let at_server = by_spread(Self { from_schedule: false, ..self }).unwrap_or_default();
        WaitGrowth {
            least: SURE_GROWTH * estimate,
            most: estimate,
            at_server: SURE_GROWTH * at_server.min(estimate),
            client_lag: 0.0,
        }
    }

    /// The median or P99 of E2EL in seconds. Where the result lacks it, TTFT and TPOT give an estimate.
    fn lifetime(self, statistic: Statistic) -> Option<f64> {
        let counts = self.result.counts();
        let mean = counts.output_tokens.as_f64() / counts.completed as f64;
        let tokens =
            if statistic == P99 && mean.fract() != 0.0 { LONGEST_REPLY * mean } else { mean };
        let decoding = self.latency(Metric::Tpot, statistic).map_or(0.0, |tpot| tpot * tokens);
        let estimate = || Some(self.latency(Metric::Ttft, statistic)? + decoding);
        self.latency(Metric::E2el, statistic).or_else(estimate).map(|millis| millis / 1e3)
    }
}
