//! Folds records into a [`Summary`], on a thread of its own.

use std::borrow::Cow;
use std::time::Duration;

use crossbeam_channel::{Receiver, TryRecvError};

use super::audit::{Auditor, NetworkAuditor};
use super::counts::Counts;
use super::facts::Facts;
use super::figure::Statistic;
use super::groups::{Groups, Membership};
use super::header_values::{HeaderValues, clean_value};
use super::highlights::Highlights;
use super::latency::{self, Distribution, ExtraSamples, Samples, Timeline};
use super::metric::Metric;
use super::observer::Observer;
use super::reported_figures::reported_figures;
use super::request::{self, AudioFigures, CountTokens, Gaps, PcmFormat, RequestFigures};
use super::rows::{Detail, Row, SparseVec};
use super::sessions::Sessions;
use super::summary::Summary;
use crate::net::Secrets;
use crate::record::{Failure, FailureKind, Instant, LoopStats, Nanos, Outcome, Record, Tokens};
use crate::sys::CpuYield;

/// The aggregator sleeps instead of blocking on the channel, so that the event loop never has to
/// wake it. Each sleep after which no record is waiting doubles the next, up to [`LONGEST_NAP`].
const SHORTEST_NAP: Duration = Duration::from_millis(5);
const LONGEST_NAP: Duration = Duration::from_millis(80);
/// With more records than this waiting, the aggregator stops yielding the CPU to the event loop.
const SMALL_BACKLOG: usize = 1024;
/// If this many records come during one yield, an event loop on the same core is busy refilling its
/// slots, and the aggregator stays out of its way for a nap.
const BURST_OF_ENDS: usize = 8;

/// What the figures depend on besides the records.
#[derive(Clone, Copy)]
pub struct AggregatorInputs<'a> {
    pub facts: &'a Facts,
    pub count_tokens: CountTokens<'a>,
    /// The secrets to mask in error messages and generated text.
    pub secrets: &'a Secrets,
    pub modalities: Modalities,
    /// The format of audio that does not state its own.
    pub pcm: PcmFormat,
    /// Whether to keep each request's text and gaps, for a detailed result.
    pub keeps_details: bool,
}

/// The kinds of output that a reply must hold to succeed, beyond what its dialect demands.
#[derive(Clone, Copy, Debug, Default)]
pub struct Modalities {
    pub text: bool,
    pub audio: bool,
}

/// Takes the records of one run, in any order, and gives their [`Summary`].
pub struct Aggregator<'a> {
    setting: AggregatorInputs<'a>,
    origin: Instant,
    counts: Counts,
    rows: SparseVec<Row>,
    details: SparseVec<Detail>,
    gaps: Gaps,
    timeline: Timeline,
    highlights: Highlights,
    auditor: Auditor,
    network: NetworkAuditor,
    extras: ExtraSamples,
    groups: Groups,
    header_values: HeaderValues,
    sessions: Sessions,
    /// The times to the first answer. They are kept only once some reply has held reasoning.
    first_answers: Option<Vec<Nanos>>,
    good_requests: u64,
    good_requests_from_schedule: u64,
    last_end: Instant,
    /// Whether some session would have gone on after `--duration`.
    was_cut_by_duration: bool,
    /// The earliest start of a request that was in flight when the run was stopped.
    first_interrupted: Option<Instant>,
}

impl<'a> Aggregator<'a> {
    /// `origin` is the start of the schedule.
    pub fn new(setting: AggregatorInputs<'a>, origin: Instant) -> Self {
        Self {
            setting,
            origin,
            counts: Counts::default(),
            rows: SparseVec::default(),
            details: SparseVec::default(),
            gaps: Gaps::default(),
            timeline: Timeline::new(origin, setting.facts.first_due),
            highlights: Highlights::default(),
            auditor: Auditor::default(),
            network: NetworkAuditor::default(),
            extras: ExtraSamples::default(),
            groups: Groups::default(),
            header_values: HeaderValues::default(),
            sessions: Sessions::new(setting.facts.duration.map(|duration| origin + duration)),
            first_answers: None,
            good_requests: 0,
            good_requests_from_schedule: 0,
            last_end: origin,
            was_cut_by_duration: false,
            first_interrupted: None,
        }
    }

    /// Takes records until every sender is gone. Unpark the thread to make it notice that at once.
    ///
    /// `cut` is called to stop the run when the observer has seen enough.
    pub fn drain(
        &mut self,
        records: &Receiver<Record>,
        observer: &mut dyn Observer,
        cut: impl Fn(),
    ) {
        let (mut cpu_yield, mut nap) = (CpuYield::begin(), SHORTEST_NAP);
        loop {
            match records.try_recv() {
                Ok(record) => {
                    nap = SHORTEST_NAP;
                    self.add(record, observer);
                    if observer.has_seen_enough() {
                        cut();
                    }
                    let waiting = records.len();
                    if waiting < SMALL_BACKLOG {
                        cpu_yield.yield_if_due();
                        if records.len() >= waiting + BURST_OF_ENDS {
                            std::thread::park_timeout(SHORTEST_NAP);
                            cpu_yield = CpuYield::begin();
                        }
                    }
                }
                Err(TryRecvError::Empty) => {
                    observer.handle_pause();
                    std::thread::park_timeout(nap);
                    (cpu_yield, nap) = (CpuYield::begin(), LONGEST_NAP.min(nap * 2));
                }
                Err(TryRecvError::Disconnected) => return observer.handle_pause(),
            }
        }
    }

    /// Counts a record from the engine: masks its secrets, counts its output and computes its
    /// figures.
    pub fn add(&mut self, mut record: Record, observer: &mut dyn Observer) {
        let AggregatorInputs { secrets, count_tokens, .. } = self.setting;
        let audio = self.check_modalities(&record).unwrap_or_else(|failure| {
            if record.outcome.is_success() {
                record.outcome = Outcome::Failure(failure);
            }
            None
        });
        if let Outcome::Failure(failure) = &mut record.outcome {
            failure.message = secrets.clean_message(&failure.message);
        }
        if let Some(Cow::Owned(reason)) = &mut record.reply.finish_reason {
            *reason = secrets.clean_message(reason);
        }
        record.group = record.group.map(|value| clean_value(&value, secrets));
        let output = request::count_output(&mut record, count_tokens);
        let figures = RequestFigures::of(&record, output, audio);
        self.add_measured(record, figures, observer);
    }

    /// Counts a request whose own figures are known already, such as one from a record file.
    pub fn add_measured(
        &mut self,
        record: Record,
        mut figures: RequestFigures,
        observer: &mut dyn Observer,
    ) {
        let AggregatorInputs { facts, secrets, .. } = self.setting;
        figures.drop_inflated_speed(&record.reply);
        observer.handle_record(&record, &figures);
        self.counts.add(&record, &figures);
        self.auditor.add(&record, &figures, facts, self.origin);
        self.network.add(&record, figures.first_byte);
        let limits = facts.limits_of(record.tags.class);
        let meets =
            |waited| limits.map(|it| record.outcome.is_success() && figures.meets(&it, waited));
        let (is_good, waited) = (meets(Nanos::ZERO), figures.queue_time.unwrap_or_default());
        self.good_requests += u64::from(is_good == Some(true));
        self.good_requests_from_schedule += u64::from(meets(waited) == Some(true));
        let header = self.header_values.group_of(record.group.as_ref());
        let membership = Membership::of(&record, header);
        self.groups.add(&record, &figures, membership, is_good, facts);
        self.sessions.add(&record);
        self.highlights.add(&record, &figures, self.origin);
        self.last_end = self.last_end.max(record.end);
        if matches!(record.outcome, Outcome::Interrupted | Outcome::Cut) {
            self.first_interrupted =
                self.first_interrupted.into_iter().chain(record.sending.start).min();
        }
        if record.outcome.is_success() {
            self.was_cut_by_duration |= record.unsent_turns > 0;
            let start = record.sending.start.unwrap_or_default();
            self.gaps.add(&record.reply.bursts, start);
            if facts.packet_stamps {
                self.gaps.count_bunches_of_packets(&record.reply.bursts, start);
            }
            self.timeline.add(&record.reply.bursts, figures.token_events, figures.output);
            self.extras.add(&record, &figures);
            self.add_first_answer(&record, &figures);
        }
        let place = record.place();
        self.rows.insert(place, Row::new(&record, &figures, membership));
        if self.setting.keeps_details {
            self.details.insert(place, Detail::new(record, &figures, secrets));
        }
    }

    /// Decodes the audio, and fails a reply that lacks a kind of output that was asked for.
    fn check_modalities(&self, record: &Record) -> Result<Option<AudioFigures>, Failure> {
        let (asked, reply) = (self.setting.modalities, &record.reply);
        let audio =
            AudioFigures::of(reply, record.sending.start.unwrap_or_default(), self.setting.pcm)?;
        let lacking = |what| {
            Failure::new(FailureKind::Malformed, format!("{what} was asked for, but none came"))
        };
        match audio {
            None if asked.audio => Err(lacking("audio")),
            _ if asked.text && reply.sure_events() == Tokens::ZERO => Err(lacking("text")),
            audio => Ok(audio),
        }
    }

    /// Until some reply reasons, each time to the first answer equals the TTFT, which the rows hold
    /// already.
    fn add_first_answer(&mut self, record: &Record, figures: &RequestFigures) {
        if record.reply.reasoned && self.first_answers.is_none() {
            let ttfts = self.rows.iter().filter_map(|row| row.sample(Metric::Ttft));
            self.first_answers = Some(ttfts.collect());
        }
        if let Some(answers) = &mut self.first_answers {
            answers.extend(figures.first_answer);
        }
    }

    /// Computes the figures of the whole run, and audits them.
    pub fn conclude(mut self, stats: &LoopStats) -> Summary {
        let (facts, duration) = (self.setting.facts, self.duration());
        // If idle time may be skipped, a session's remaining requests are given up only at the end
        // of the run, when no record is left to report them.
        self.counts.unsent_turns += facts.longest_idle.map_or(0, |_| self.sessions.awaited());
        let percents = &facts.selection.percentiles;
        let (latencies, extras): (Vec<_>, Vec<_>) = Metric::all()
            .filter(|metric| self.reports(*metric))
            .partition(|metric| metric.is_latency());
        let median_ttft = self.rows.samples(Metric::Ttft).statistic(Statistic::Median);
        let network = self.network.conclude(median_ttft, facts);
        let audit = self.auditor.observations(self.gaps.bunched_events, &network, stats, facts);
        let (gaps, gap_bounds) = self.gaps.conclude();
        let (rows, first_answers) = (self.rows, self.first_answers.map(Samples::of_list));
        let mut intervals = Vec::new();
        let describe = |metric| {
            let samples = match (metric, &first_answers) {
                (Metric::Itl, _) => &gaps,
                (Metric::FirstAnswer, Some(answers)) => answers,
                (Metric::FirstAnswer, None) => &rows.samples(Metric::Ttft),
                _ => &rows.samples(metric),
            };
            intervals.extend(
                percents.iter().filter_map(|at| Some((metric, samples.percentile_interval(*at)?))),
            );
            (metric, samples.distribution(percents))
        };
        let latencies = latencies.into_iter().map(describe).collect();
        let of_group = |key| rows.latencies_of(|row| row.membership.is_in(key, facts), percents);
        let describe_extra = |metric| (metric, self.extras.distribution(metric, percents));
        let (span, has_limits) = (self.origin..self.origin + duration, facts.has_limits());
        let run = latency::SteadyStateSearch {
            facts,
            counts: &self.counts,
            rows: &rows,
            timeline: &self.timeline,
            origin: self.origin,
            sessions: &self.sessions.completed(),
            first_interrupted: self.first_interrupted,
        };
        let steady = run.find();
        let mut summary = Summary {
            origin: self.origin,
            extras: extras.into_iter().map(describe_extra).collect(),
            decode_speed: self.extras.distribution(Metric::DecodeSpeed, percents),
            groups: self.groups.conclude(facts, duration, of_group),
            header_values: self.header_values,
            no_steady_state: steady.as_ref().err().copied(),
            steady: steady.ok(),
            cut_tail: rows.cut_tail(),
            duration,
            good_requests: has_limits.then_some(self.good_requests),
            good_requests_from_schedule: has_limits.then_some(self.good_requests_from_schedule),
            sessions: self.sessions.conclude(span.end, percents),
            time_series: latency::time_series(&rows, span),
            output_by_second: self.timeline.by_second().to_vec(),
            highlights: self.highlights,
            achieved_rate: rows.achieved_rate(self.origin),
            peak_output: self.timeline.peak(),
            peak_concurrency: rows.peak_concurrency(),
            connect: Distribution::pooled(&stats.connect_times, percents),
            tls_handshake: Distribution::pooled(&stats.handshake_times, percents),
            network,
            audit,
            latencies,
            intervals,
            counts: self.counts,
            rows,
            details: self.details,
            gaps,
            figures: Vec::new(),
        };
        summary.figures = reported_figures(&summary, facts);
        self.auditor.judge(&mut summary, &gap_bounds, &self.timeline, stats, facts);
        summary
    }

    /// The length of the run. The event loop does not wait out a session's pause that reaches past
    /// `--duration`, but the run still counts as lasting until then.
    fn duration(&self) -> Nanos {
        let (facts, worked) = (self.setting.facts, self.last_end - self.origin);
        let sleeps_on = |asked: &Nanos| {
            let may_jump = facts.longest_idle.is_some_and(|idle| worked + idle >= *asked);
            self.was_cut_by_duration || (may_jump && self.sessions.awaited() > 0)
        };
        let asked = facts.duration.filter(|asked| self.counts.interrupted == 0 && sleeps_on(asked));
        worked.max(asked.unwrap_or_default())
    }

    /// Whether the summary gets a distribution of `metric`: because the user asked for it, or
    /// because it matters for this run, as the times from the schedule do under a rate.
    fn reports(&self, metric: Metric) -> bool {
        let facts = self.setting.facts;
        let waits = facts.is_scheduled() || self.counts.retries > 0;
        let asked = |metric| facts.selection.metrics.contains(&metric);
        asked(metric)
            || match metric {
                Metric::FirstAnswer => self.first_answers.is_some() && asked(Metric::Ttft),
                Metric::Ttft | Metric::TtftFromSchedule => {
                    waits && (asked(Metric::Ttft) || self.counts.token_events > 0)
                }
                Metric::E2el | Metric::E2elFromSchedule => waits,
                _ => self.extras.has(metric),
            }
    }
}
