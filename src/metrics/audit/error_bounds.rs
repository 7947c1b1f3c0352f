//! How far uncertain stamps, stalled uploads and late sends may have moved each reported figure.
//!
//! Every sample has a lower and an upper bound on its true value. A statistic's true value lies
//! between the statistic of all lower bounds and that of all upper bounds.

use std::collections::BTreeMap;

use super::findings::{Cause, Lateness, Scope};
use crate::metrics::facts::Facts;
use crate::metrics::figure::{Descriptor, Statistic};
use crate::metrics::latency::Distribution;
use crate::metrics::limits::GoodputLimits;
use crate::metrics::metric::Metric;
use crate::metrics::request::{GapBounds, RequestFigures, longest_gap_bounds};
use crate::metrics::rows::{Row, SparseVec};
use crate::metrics::summary::Summary;
use crate::record::{Burst, Nanos, Record, Tokens, sequences};

/// An error matters only if it is over this span, and over [`NOTABLE_SHARE`] of the figure.
pub const NOTABLE: Nanos = Nanos::from_millis(1);
pub const NOTABLE_SHARE: f64 = 0.01;
/// The unit in which a slight uncertainty is stored, so that up to [`NOTABLE`] fits into a byte.
const SLIGHT_STEP: Nanos = Nanos::from_micros(4);
/// A few samples decide a standard deviation, so it may be off by this share of the deviation plus
/// the mean.
const DEVIATION_SHARE: f64 = 0.1;
/// A group and the steady state also show latencies that the user did not ask for. These may be off
/// by this share.
const UNASKED_SHARE: f64 = 0.1;

/// How far a request's true figures may lie from the measured ones. TTFT and E2EL can only be
/// shorter.
#[derive(Clone, Copy, Debug, Default)]
struct Uncertainty {
    ttft: Nanos,
    e2el: Nanos,
    tpot_below: Nanos,
    tpot_above: Nanos,
    /// The client's part of the queue time, when there is a schedule.
    client_wait: Nanos,
}

impl Uncertainty {
    /// How much lower, and how much higher, the true value of `metric` may be.
    fn of(self, metric: Metric) -> (Nanos, Nanos) {
        match metric {
            Metric::Ttft => (self.ttft, Nanos::ZERO),
            Metric::E2el | Metric::E2elIncludingClientQueue => (self.e2el, Nanos::ZERO),
            Metric::TtftFromSchedule => (self.ttft + self.client_wait, Nanos::ZERO),
            Metric::E2elFromSchedule => (self.e2el + self.client_wait, Nanos::ZERO),
            Metric::Tpot => (self.tpot_below, self.tpot_above),
            _ => (Nanos::ZERO, Nanos::ZERO),
        }
    }
}

/// Collects the uncertainty of each request, and finds the figures that it may have moved.
#[derive(Default)]
pub struct ErrorBounds {
    /// The requests whose uncertainty is over [`NOTABLE`], by their place.
    notable: BTreeMap<u64, Uncertainty>,
    /// The uncertainty of TTFT, E2EL and the wait for all other requests, in units of
    /// [`SLIGHT_STEP`]. Nearly all requests are here, so each takes only a few bytes.
    slight: SparseVec<[u8; 3]>,
    /// For the metrics that rows do not hold: each sample, and how much too long it may be.
    listed: BTreeMap<Metric, Vec<(Nanos, Nanos)>>,
    /// For each reply that reasoned, by its place: the time to its first answer, and how much too
    /// long that may be. For any other reply the first answer is the TTFT.
    answers: BTreeMap<u64, Option<(Nanos, Nanos)>>,
    /// The requests that may really lie on the other side of the goodput limits.
    borderline: u64,
    /// The borderline requests that would be so even if they had been sent on time.
    borderline_if_punctual: u64,
    /// The sum of the notable uncertainty that comes from late reads.
    by_reads: Nanos,
    /// The sum of the notable uncertainty that comes from stalled uploads.
    by_uploads: Nanos,
    /// Whether some request was sent notably late.
    has_late_sends: bool,
}

impl ErrorBounds {
    /// Adds a request that succeeded. `client_wait` is the part of its queue time that is the
    /// client's fault.
    pub fn add(
        &mut self,
        record: &Record,
        figures: &RequestFigures,
        client_wait: Nanos,
        facts: &Facts,
    ) {
        let (reply, start) = (&record.reply, record.sending.start.unwrap_or_default());
        let lag = record.sending.upload_lag;
        let with_slack =
            |span: Option<Nanos>| span.map(|span| (span, reply.slack_at(start + span) + lag));
        let answer = with_slack(figures.first_answer.filter(|_| reply.reasoned));
        if reply.reasoned {
            self.answers.insert(record.place(), answer);
        }
        let audio = figures.audio;
        for (metric, sample) in [
            (Metric::FirstToolCall, with_slack(figures.first_tool_call)),
            (Metric::LastToolArgument, with_slack(figures.last_tool_argument)),
            (Metric::AudioTtfp, audio.map(|audio| (audio.ttfp, audio.ttfp_slack + lag))),
            (Metric::AudioUnderrun, audio.and_then(|it| Some((it.sound?.underrun, it.slack)))),
        ] {
            if let Some(sample) = sample {
                self.listed.entry(metric).or_default().push(sample);
            }
        }
        // TPOT spans every sequence, not only the first to begin and the last to end.
        let of_ends = |slack_of: fn(&[Burst]) -> Option<Nanos>| {
            sequences(&reply.bursts).filter_map(slack_of).max().unwrap_or_default()
        };
        let decoding_slack =
            answer.filter(|_| reply.unstreamed_reasoning > Tokens::ZERO).map_or_else(
                || of_ends(|it| Some(it.first()?.first_slack())),
                |(_, slack)| slack - lag,
            );
        let ending_slack = match reply.choices() {
            1 => figures.e2el_slack,
            _ => figures.e2el_slack.max(of_ends(|it| Some(it.last()?.last_slack()))),
        };
        let (ttft, e2el) = (figures.ttft_slack + lag, figures.e2el_slack + lag);
        let slack = figures.ttft_slack.max(ending_slack).max(decoding_slack);
        let limits = facts.limits_of(record.tags.class);
        let gap = match limits.and_then(|limits| limits.itl) {
            Some(_) => longest_gap_bounds(&reply.bursts),
            None => [figures.longest_gap; 2],
        };
        let gap_slack = gap[1].unwrap_or_default() - gap[0].unwrap_or_default();
        if slack.max(gap_slack) + lag + client_wait <= NOTABLE {
            let steps = [ttft, e2el, client_wait].map(|it| (it.0 / SLIGHT_STEP.0) as u8);
            return self.slight.insert(record.place(), steps);
        }
        let steps = figures.decode_steps.0 / reply.choices();
        let (tpot_below, tpot_above) = (ending_slack / steps, decoding_slack / steps);
        let uncertainty = Uncertainty { ttft, e2el, tpot_below, tpot_above, client_wait };
        self.notable.insert(record.place(), uncertainty);
        self.by_reads += slack;
        self.by_uploads += lag;
        self.has_late_sends |= client_wait > NOTABLE;
        if let Some(limits) = &limits {
            let punctual = Uncertainty { client_wait: Nanos::ZERO, ..uncertainty };
            self.borderline += u64::from(is_borderline(figures, uncertainty, gap, limits));
            self.borderline_if_punctual += u64::from(is_borderline(figures, punctual, gap, limits));
        }
    }

    /// The kind of lateness that is most to blame if `metric` is uncertain.
    fn lateness(&self, metric: Metric) -> Lateness {
        match metric {
            // Plain TTFT and E2EL are reported too, and show any error that does not come from the
            // wait.
            Metric::TtftFromSchedule | Metric::E2elFromSchedule if self.has_late_sends => {
                Lateness::Sends
            }
            Metric::Tpot | Metric::Itl | Metric::AudioUnderrun => Lateness::Reads,
            _ if self.by_uploads > self.by_reads => Lateness::Uploads,
            _ => Lateness::Reads,
        }
    }

    /// A cause for each reported figure that may be notably off: of the whole run, of the steady
    /// state and of each group.
    pub fn conclude(self, summary: &Summary, gaps: &GapBounds, facts: &Facts) -> Vec<Cause> {
        let percents = &facts.selection.percentiles;
        let doubt = |metric, reported: &Distribution, bounds: &[Distribution; 2]| {
            self.uncertain_statistic(NOTABLE_SHARE, Scope::Run, metric, reported, bounds)
        };
        let mut causes = Vec::new();
        for (metric, reported) in &summary.latencies {
            let bounds = match metric {
                Metric::Itl => Some(gaps.distributions(reported, percents)),
                Metric::FirstAnswer => Some(self.first_answer_bounds(summary, reported, percents)),
                _ => self.bounds(summary, *metric, percents, |_| true),
            };
            causes.extend(bounds.and_then(|bounds| doubt(*metric, reported, &bounds)));
        }
        for (metric, samples) in self.listed.iter().filter(|(metric, _)| summary.reports(**metric))
        {
            let reported = Distribution::exact(samples.iter().map(|(span, _)| *span), percents);
            let least = samples.iter().map(|(span, slack)| *span - *slack);
            let bounds = [Distribution::exact(least, percents), reported.clone()];
            causes.extend(doubt(*metric, &reported, &bounds));
        }
        if self.notable.is_empty() {
            return causes;
        }
        // These two metrics are ratios with a latency in them, so they are as uncertain as that
        // latency.
        for (metric, latency) in
            [(Metric::DecodeSpeed, Metric::Tpot), (Metric::AudioRtf, Metric::E2el)]
        {
            let is_inverse = metric == Metric::DecodeSpeed;
            let mirrored = |percent: f64| if is_inverse { 100.0 - percent } else { percent };
            let percents: Vec<_> = match summary.reports(metric) {
                true => percents.iter().copied().map(mirrored).collect(),
                // The median decode speed is reported even if it was not asked for.
                false if is_inverse => Vec::new(),
                false => continue,
            };
            let mut reported = summary.rows.samples(latency).distribution(&percents);
            reported.mean = reported.mean.filter(|_| summary.reports(metric));
            reported.deviation = None;
            let bounds = self.bounds(summary, latency, &percents, |_| true);
            causes.extend(bounds.and_then(|bounds| doubt(latency, &reported, &bounds)));
        }
        let steady = summary.steady.iter().map(|steady| (Scope::Steady, &steady.latencies));
        let groups = summary.groups.iter().map(|(key, it)| (Scope::Group(*key), &it.latencies));
        for (scope, latencies) in steady.chain(groups) {
            let is_member = |row: &Row| match (scope, &summary.steady) {
                (Scope::Group(key), _) => row.membership.is_in(key, facts),
                (_, steady) => steady.as_ref().is_some_and(|it| it.holds(row, summary.origin)),
            };
            for (metric, reported) in latencies {
                let Some(bounds) = self.bounds(summary, *metric, percents, is_member) else {
                    continue;
                };
                let share = if summary.reports(*metric) { NOTABLE_SHARE } else { UNASKED_SHARE };
                causes.extend(self.uncertain_statistic(share, scope, *metric, reported, &bounds));
            }
        }
        let good = summary.good_requests.unwrap_or_default();
        let is_notable = |requests: u64| requests as f64 > good as f64 * NOTABLE_SHARE;
        if is_notable(self.borderline) {
            let late = match is_notable(self.borderline_if_punctual) {
                true => self.lateness(Metric::Ttft),
                false => Lateness::Sends,
            };
            causes.push(Cause::Goodput { late, requests: self.borderline });
        }
        causes
    }

    fn uncertainty_at(&self, place: u64) -> Uncertainty {
        self.notable.get(&place).copied().unwrap_or_else(|| {
            let steps = self.slight.get(place).copied().unwrap_or_default();
            let [ttft, e2el, client_wait] =
                steps.map(|steps| Nanos(u64::from(steps) * SLIGHT_STEP.0));
            Uncertainty { ttft, e2el, client_wait, ..Uncertainty::default() }
        })
    }

    fn first_answer_bounds(
        &self,
        summary: &Summary,
        reported: &Distribution,
        percents: &[f64],
    ) -> [Distribution; 2] {
        let least = summary.rows.with_places().filter_map(|(place, row)| {
            let (span, slack) = match self.answers.get(&place) {
                Some(answer) => (*answer)?,
                None => (row.sample(Metric::Ttft)?, self.uncertainty_at(place).ttft),
            };
            Some(span - slack)
        });
        [Distribution::exact(least, percents), reported.clone()]
    }

    /// The distributions of the lower and of the upper bounds of `metric`, over the rows that
    /// `is_member` picks. Returns `None` if no request's uncertainty is notable for this metric.
    fn bounds(
        &self,
        summary: &Summary,
        metric: Metric,
        percents: &[f64],
        is_member: impl Fn(&Row) -> bool,
    ) -> Option<[Distribution; 2]> {
        self.notable
            .values()
            .find(|uncertainty| uncertainty.of(metric).0.max(uncertainty.of(metric).1) > NOTABLE)?;
        let moved_by = |shift: fn(Nanos, (Nanos, Nanos)) -> Nanos| {
            let rows = summary.rows.with_places().filter(|(_, row)| is_member(row));
            let samples = rows.filter_map(|(place, row)| {
                Some(shift(row.sample(metric)?, self.uncertainty_at(place).of(metric)))
            });
            Distribution::exact(samples, percents)
        };
        Some([
            moved_by(|sample, (below, _)| sample - below),
            moved_by(|sample, (_, above)| sample + above),
        ])
    }

    /// The first statistic of `reported` that may be off by more than [`NOTABLE`] and by more than
    /// `share` of its value.
    fn uncertain_statistic(
        &self,
        share: f64,
        scope: Scope,
        metric: Metric,
        reported: &Distribution,
        [least, most]: &[Distribution; 2],
    ) -> Option<Cause> {
        let late = self.lateness(metric);
        let cause = |descriptor, reported: Nanos, by: Nanos, allowed: f64| {
            let is_notable = by > NOTABLE && by.as_secs_f64() > allowed;
            is_notable.then_some(Cause::UncertainFigure {
                late,
                scope,
                metric,
                descriptor,
                reported,
                by,
            })
        };
        // The console has the steady state's P99 whichever percentiles were asked for.
        let p99 = |all: &Distribution| all.p99.filter(|_| scope == Scope::Steady);
        let statistics = |all: &Distribution| {
            let mut list = vec![(Statistic::Median, all.median)];
            list.extend(
                all.percentiles.iter().map(|&(at, span)| (Statistic::Percentile(at), span)),
            );
            list.extend([(Statistic::Percentile(99.0), p99(all)), (Statistic::Mean, all.mean)]);
            list
        };
        let bounds = statistics(least).into_iter().zip(statistics(most));
        let mut all = statistics(reported).into_iter().zip(bounds);
        all.find_map(|((statistic, reported), ((_, least), (_, most)))| {
            let reported = reported?;
            let by = (reported - least?).max(most? - reported);
            cause(Descriptor::Of(statistic), reported, by, reported.as_secs_f64() * share)
        })
        .or_else(|| {
            let (deviation, mean) = (reported.deviation?, reported.mean?);
            let allowed = (deviation + mean).as_secs_f64() * DEVIATION_SHARE;
            cause(Descriptor::Deviation, deviation, deviation - least.deviation?, allowed)
        })
    }
}

/// Whether a request meets `limits` at one end of its uncertainty and misses them at the other,
/// counted from its start or from its due time.
fn is_borderline(
    figures: &RequestFigures,
    uncertainty: Uncertainty,
    [least_gap, most_gap]: [Option<Nanos>; 2],
    limits: &GoodputLimits,
) -> bool {
    let best = RequestFigures {
        ttft: figures.ttft.map(|ttft| ttft - uncertainty.ttft),
        e2el: figures.e2el.map(|e2el| e2el - uncertainty.e2el),
        tpot: figures.tpot.map(|tpot| tpot - uncertainty.tpot_below),
        longest_gap: least_gap,
        ..*figures
    };
    let worst = RequestFigures {
        tpot: figures.tpot.map(|tpot| tpot + uncertainty.tpot_above),
        longest_gap: most_gap,
        ..*figures
    };
    let waited = figures.queue_time.unwrap_or_default();
    best.meets(limits, Nanos::ZERO) != worst.meets(limits, Nanos::ZERO)
        || best.meets(limits, waited - uncertainty.client_wait) != worst.meets(limits, waited)
}
