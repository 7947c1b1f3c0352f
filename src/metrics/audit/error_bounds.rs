//! How far uncertain stamps, stalled uploads and late sends may have moved each reported figure.
//!
//! Every sample has a least and a most that it can truly have been, and a figure's true value lies
//! between the figures of those.

use std::collections::BTreeMap;

use super::findings::{Cause, Lateness, Scope};
use crate::metrics::facts::Facts;
use crate::metrics::figure::{Aspect, Statistic};
use crate::metrics::latency::Distribution;
use crate::metrics::limits::GoodputLimits;
use crate::metrics::metric::Metric;
use crate::metrics::request::{Figures, GapBounds, longest_gap_bounds};
use crate::metrics::rows::{Ordered, Row};
use crate::metrics::summary::Summary;
use crate::record::{Burst, Nanos, Record, Tokens, sequences};

pub const NOTABLE: Nanos = Nanos::from_millis(1);
pub const NOTABLE_SHARE: f64 = 0.01;
/// The unit of a slight leeway.
const SLIGHT_STEP: Nanos = Nanos::from_micros(4);
/// A few samples decide a deviation, so it is held to this share of itself and the mean.
const DEVIATION_SHARE: f64 = 0.1;
/// A part of the run also shows latencies that nobody asked for. They are held to this share.
const UNASKED_SHARE: f64 = 0.1;

/// By how much a request's true figures may differ.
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
    /// Downwards, then upwards.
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

#[derive(Default)]
pub struct ErrorBounds {
    /// By place, the requests that are in doubt by more than [`NOTABLE`].
    notable: BTreeMap<u64, Uncertainty>,
    /// The same for the others, which are nearly all: TTFT, E2EL and the wait, each in a byte.
    slight: Ordered<[u8; 3]>,
    /// The figures that rows do not hold: each sample, and by how much it may be too long.
    listed: BTreeMap<Metric, Vec<(Nanos, Nanos)>>,
    /// The same by place for the first answers of replies that reasoned. Any other is the TTFT.
    answers: BTreeMap<u64, Option<(Nanos, Nanos)>>,
    /// Requests that may lie on the other side of the goodput limits, and those of them that may even
    /// if each had been sent on time.
    borderline: u64,
    borderline_if_punctual: u64,
    /// The notable leeway of all requests' ends that comes from reads, and from uploads.
    by_reads: Nanos,
    by_uploads: Nanos,
    /// Some request was sent notably late.
    has_late_sends: bool,
}

impl ErrorBounds {
    /// Takes a request that succeeded.
    pub fn add(&mut self, record: &Record, figures: &Figures, client_wait: Nanos, facts: &Facts) {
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

    /// What is most to blame for a doubt of `metric`.
    fn lateness(&self, metric: Metric) -> Lateness {
        match metric {
            // Their twins from the start are reported too, and show any doubt that is not the wait's.
            Metric::TtftFromSchedule | Metric::E2elFromSchedule if self.has_late_sends => {
                Lateness::Sends
            }
            Metric::Tpot | Metric::Itl | Metric::AudioUnderrun => Lateness::Reads,
            _ if self.by_uploads > self.by_reads => Lateness::Uploads,
            _ => Lateness::Reads,
        }
    }

    pub fn conclude(self, summary: &Summary, gaps: &GapBounds, facts: &Facts) -> Vec<Cause> {
        let percents = &facts.selection.percentiles;
        let is_reported = |metric| {
            summary.latencies.iter().any(|(own, _)| *own == metric)
                || summary.extras.iter().any(|(own, _)| *own == metric)
        };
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
        for (metric, samples) in self.listed.iter().filter(|(metric, _)| is_reported(**metric)) {
            let reported = Distribution::exact(samples.iter().map(|(span, _)| *span), percents);
            let least = samples.iter().map(|(span, slack)| *span - *slack);
            let bounds = [Distribution::exact(least, percents), reported.clone()];
            causes.extend(doubt(*metric, &reported, &bounds));
        }
        if self.notable.is_empty() {
            return causes;
        }
        // These two are a latency over a count, so they are in doubt as far as that latency is.
        for (metric, latency) in
            [(Metric::DecodeSpeed, Metric::Tpot), (Metric::AudioRtf, Metric::E2el)]
        {
            let is_inverse = metric == Metric::DecodeSpeed;
            let mirrored = |percent: f64| if is_inverse { 100.0 - percent } else { percent };
            let percents: Vec<_> = match is_reported(metric) {
                true => percents.iter().copied().map(mirrored).collect(),
                // Every summary has the median decode speed.
                false if is_inverse => Vec::new(),
                false => continue,
            };
            let mut reported = summary.rows.samples(latency).distribution(&percents);
            reported.mean = reported.mean.filter(|_| is_reported(metric));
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
                let bounds = self.bounds(summary, *metric, percents, is_member);
                let share = if is_reported(*metric) { NOTABLE_SHARE } else { UNASKED_SHARE };
                causes.extend(
                    bounds.and_then(|it| {
                        self.uncertain_statistic(share, scope, *metric, reported, &it)
                    }),
                );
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

    /// The distributions of the least and of the most, unless no sample can move them notably.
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

    /// The first statistic of `reported` that may be off by more than a millisecond and its `share`.
    fn uncertain_statistic(
        &self,
        share: f64,
        scope: Scope,
        metric: Metric,
        reported: &Distribution,
        [least, most]: &[Distribution; 2],
    ) -> Option<Cause> {
        let late = self.lateness(metric);
        let cause = |aspect, reported: Nanos, by: Nanos, allowed: f64| {
            let is_notable = by > NOTABLE && by.as_secs_f64() > allowed;
            is_notable.then_some(Cause::Doubt { late, scope, metric, aspect, reported, by })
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
            cause(Aspect::Of(statistic), reported, by, reported.as_secs_f64() * share)
        })
        .or_else(|| {
            let (deviation, mean) = (reported.deviation?, reported.mean?);
            let allowed = (deviation + mean).as_secs_f64() * DEVIATION_SHARE;
            cause(Aspect::Deviation, deviation, deviation - least.deviation?, allowed)
        })
    }
}

fn is_borderline(
    figures: &Figures,
    uncertainty: Uncertainty,
    [least_gap, most_gap]: [Option<Nanos>; 2],
    limits: &GoodputLimits,
) -> bool {
    let best = Figures {
        ttft: figures.ttft.map(|ttft| ttft - uncertainty.ttft),
        e2el: figures.e2el.map(|e2el| e2el - uncertainty.e2el),
        tpot: figures.tpot.map(|tpot| tpot - uncertainty.tpot_below),
        longest_gap: least_gap,
        ..*figures
    };
    let worst = Figures {
        tpot: figures.tpot.map(|tpot| tpot + uncertainty.tpot_above),
        longest_gap: most_gap,
        ..*figures
    };
    let waited = figures.queue_time.unwrap_or_default();
    best.meets(limits, Nanos::ZERO) != worst.meets(limits, Nanos::ZERO)
        || best.meets(limits, waited - uncertainty.client_wait) != worst.meets(limits, waited)
}
