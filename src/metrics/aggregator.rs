//! Folds records into a [`Summary`], on a thread of its own.

use std::time::Duration;

use crossbeam_channel::{Receiver, TryRecvError};

use super::audio::{AudioFigures, PcmFormat};
use super::audit::Auditor;
use super::extras::Extras;
use super::figures::{CountTokens, Figures};
use super::gaps::Gaps;
use super::groups::Groups;
use super::rows::{Detail, Ordered, Row};
use super::timeline::Timeline;
use super::{Counts, Distribution, Metric, Modalities, Selection, Summary};
use crate::failure::{Failure, FailureKind};
use crate::loop_stats::LoopStats;
use crate::record::Record;
use crate::secrets::Secrets;
use crate::sys::Courtesy;
use crate::units::{Instant, Nanos, Tokens};

/// The aggregator sleeps instead of waiting on the channel, so that no send has to wake it.
const NAP: Duration = Duration::from_millis(5);
/// With more records waiting, catching up matters more than keeping out of the loop's way.
const SMALL_BACKLOG: usize = 1024;

/// What the figures depend on besides the records.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub selection: &'a Selection,
    pub count_tokens: CountTokens<'a>,
    pub secrets: &'a Secrets,
    pub modalities: Modalities,
    pub pcm: PcmFormat,
    pub targets: usize,
    pub is_multi_turn: bool,
    /// Requests are due at set times, and not as slots free.
    pub is_scheduled: bool,
    /// When the first request is due, counted from the origin.
    pub first_due: Nanos,
    /// Waiting for a slot means waiting for the pool, which is the client's doing.
    pub pool_is_the_limit: bool,
    pub expects_kernel_stamps: bool,
    pub keeps_details: bool,
}

/// Sees each request as it is counted.
pub trait Observer: Send {
    /// Comes before any record, with the instant from which due times count.
    fn handle_start(&mut self, _origin: Instant) {}
    fn handle_record(&mut self, record: &Record, figures: &Figures);
    /// No record is waiting.
    fn handle_pause(&mut self) {}
}

pub struct Aggregator<'a> {
    setting: Setting<'a>,
    origin: Instant,
    counts: Counts,
    rows: Ordered<Row>,
    details: Ordered<Detail>,
    gaps: Gaps,
    timeline: Timeline,
    auditor: Auditor,
    extras: Extras,
    groups: Groups,
    /// Filled only once some reply has held reasoning.
    first_answers: Vec<Nanos>,
    has_reasoning: bool,
    good_requests: u64,
    last_end: Instant,
}

impl<'a> Aggregator<'a> {
    pub fn new(setting: Setting<'a>, origin: Instant) -> Self {
        Self {
            setting,
            origin,
            counts: Counts::default(),
            rows: Ordered::default(),
            details: Ordered::default(),
            gaps: Gaps::default(),
            timeline: Timeline::new(origin + setting.first_due),
            auditor: Auditor::new(),
            extras: Extras::default(),
            groups: Groups::default(),
            first_answers: Vec::new(),
            has_reasoning: false,
            good_requests: 0,
            last_end: origin,
        }
    }

    /// Takes records until every sender is gone.
    pub fn drain(&mut self, records: &Receiver<Record>, observer: &mut dyn Observer) {
        observer.handle_start(self.origin);
        let mut courtesy = Courtesy::begin();
        loop {
            match records.try_recv() {
                Ok(record) => {
                    self.add(record, observer);
                    if records.len() < SMALL_BACKLOG {
                        courtesy.give_way();
                    }
                }
                Err(reason) => {
                    observer.handle_pause();
                    match reason {
                        TryRecvError::Empty => {
                            std::thread::sleep(NAP);
                            courtesy = Courtesy::begin();
                        }
                        TryRecvError::Disconnected => return,
                    }
                }
            }
        }
    }

    pub fn add(&mut self, mut record: Record, observer: &mut dyn Observer) {
        let Setting { secrets, count_tokens, selection, .. } = self.setting;
        let audio = self.check_modalities(&record).unwrap_or_else(|failure| {
            record.failure.get_or_insert(failure);
            None
        });
        if let Some(failure) = &mut record.failure {
            failure.message = secrets.clean_message(&failure.message);
        }
        let figures = Figures::of(&record, audio, count_tokens);
        observer.handle_record(&record, &figures);
        self.counts.add(&record, &figures);
        self.auditor.add(&record, &figures, &self.setting, self.origin);
        self.groups.add(&record, &figures, &self.setting);
        self.last_end = self.last_end.max(record.end);
        if record.failure.is_none() {
            self.gaps.add(&record.reply.bursts);
            self.timeline.add(&record.reply.bursts, figures.token_events, figures.output);
            self.good_requests +=
                u64::from(selection.goodput.is_some_and(|limits| figures.meets(&limits)));
            self.extras.add(&record, &figures);
            self.add_first_answer(&record, &figures);
        }
        self.rows.insert(record.index, Row::new(&record, &figures));
        if self.setting.keeps_details {
            self.details.insert(record.index, detail(record, &figures, secrets));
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
            _ if asked.text && reply.bursts.is_empty() => Err(lacking("text")),
            audio => Ok(audio),
        }
    }

    /// Until some reply reasons, every first answer is its TTFT, and need not be kept twice.
    fn add_first_answer(&mut self, record: &Record, figures: &Figures) {
        if record.reply.reasoned && !self.has_reasoning {
            self.has_reasoning = true;
            self.first_answers =
                self.rows.iter().filter_map(|row| row.sample(Metric::Ttft)).collect();
        }
        if self.has_reasoning {
            self.first_answers.extend(figures.first_answer);
        }
    }

    pub fn conclude(self, stats: &LoopStats) -> Summary {
        let (selection, duration) = (self.setting.selection, self.last_end - self.origin);
        let percents = &selection.percentiles;
        let reported = || Metric::all().filter(|metric| self.reports(*metric));
        let latencies = reported().filter(|metric| metric.is_latency());
        let latencies: Vec<_> =
            latencies.map(|metric| (metric, self.distribution(metric))).collect();
        let extras = reported().filter(|metric| !metric.is_latency());
        let extras =
            extras.map(|metric| (metric, self.extras.distribution(metric, percents))).collect();
        let starts = || self.rows.iter().filter_map(Row::start);
        let sending =
            starts().max().map(|last| last - self.origin).filter(|span| *span > Nanos::ZERO);
        Summary {
            origin: self.origin,
            extras,
            decode_speed: self.extras.distribution(Metric::DecodeSpeed, percents),
            groups: self.groups.conclude(&self.rows, &self.setting),
            duration,
            good_requests: selection.goodput.map(|_| self.good_requests),
            achieved_rate: sending.map(|span| starts().count() as f64 / span.as_secs_f64()),
            peak_output: self.timeline.peak(),
            peak_concurrency: self.rows.peak_concurrency(),
            connect: Distribution::pooled(&stats.connect_times, percents),
            tls_handshake: Distribution::pooled(&stats.handshake_times, percents),
            audit: self.auditor.conclude(
                self.gaps.bounds,
                &latencies,
                stats,
                duration,
                &self.setting,
            ),
            latencies,
            counts: self.counts,
            rows: self.rows,
            details: self.details,
        }
    }

    fn reports(&self, metric: Metric) -> bool {
        let asked = |metric| self.setting.selection.metrics.contains(&metric);
        asked(metric)
            || match metric {
                Metric::FirstAnswer => self.has_reasoning && asked(Metric::Ttft),
                Metric::Ttft | Metric::TtftFromSchedule => {
                    self.setting.is_scheduled
                        && (asked(Metric::Ttft) || self.counts.token_events > 0)
                }
                Metric::E2el | Metric::E2elFromSchedule => self.setting.is_scheduled,
                _ => self.extras.has(metric),
            }
    }

    fn distribution(&self, metric: Metric) -> Distribution {
        let percents = &self.setting.selection.percentiles;
        match metric {
            Metric::Itl => Distribution::pooled(&self.gaps.measured, percents),
            Metric::FirstAnswer if self.has_reasoning => {
                Distribution::exact(self.first_answers.iter().copied(), percents)
            }
            Metric::FirstAnswer => self.distribution(Metric::Ttft),
            _ => {
                Distribution::exact(self.rows.iter().filter_map(|row| row.sample(metric)), percents)
            }
        }
    }
}

fn detail(record: Record, figures: &Figures, secrets: &Secrets) -> Detail {
    let input = figures.input;
    match record.failure {
        Some(failure) => {
            Detail { input, output: Tokens::ZERO, error: failure.to_string(), ..Detail::default() }
        }
        None => {
            let text = secrets.clean_text(record.reply.answer.unescape());
            let mut bursts = record.reply.bursts;
            bursts.shrink_to_fit();
            Detail {
                input,
                output: figures.output,
                bursts,
                server_timings: record.reply.server_timings,
                text,
                error: String::new(),
            }
        }
    }
}
