//! How long each session took, from its requests' records alone.

use std::collections::HashMap;

use super::latency::{self, Distribution, Observation, SessionTimes};
use crate::record::{Instant, Nanos, Record};

/// The start and the end of a request or a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: Instant,
    pub end: Instant,
}

/// How many sessions a run had, and how long they took. The times are estimates that allow for
/// sessions that were cut short. A statistic that cannot be estimated is `None`.
#[derive(Clone, Debug, Default)]
pub struct SessionFigures {
    pub begun: u64,
    /// The number of sessions whose requests all succeeded.
    pub completed: u64,
    /// The time from the start of a session's first request to the end of its last.
    pub time: Distribution,
    /// The part of `time` during which some request of the session was in flight.
    pub active_time: Distribution,
}

/// Follows each session from its first record to its last.
pub struct Sessions {
    /// No request is sent after this instant, if the run has a duration.
    cutoff: Option<Instant>,
    /// The sessions that still have a request to come, by the number of their sample.
    open: HashMap<u64, OpenSession>,
    begun: u64,
    closed: Vec<ClosedSession>,
}

#[derive(Default)]
struct OpenSession {
    /// The number of requests that have neither a record nor been given up.
    awaited: u64,
    requests: Vec<Span>,
    /// The earliest end of a request that failed, or was cancelled or interrupted.
    broken_at: Option<Instant>,
    has_unsent: bool,
}

struct ClosedSession {
    span: Span,
    ending: SessionEnd,
    /// The time within `span` during which some request was in flight.
    active: Nanos,
    /// The part of `active` that lies before the cutoff.
    active_before_cutoff: Nanos,
}

/// How a session ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SessionEnd {
    /// All of the session's requests succeeded.
    Completed,
    /// The run ended before all of the session's requests were sent.
    Unfinished,
    /// One of the session's requests did not succeed.
    Broken,
}

impl Sessions {
    pub fn new(cutoff: Option<Instant>) -> Self {
        Self { cutoff, open: HashMap::new(), begun: 0, closed: Vec::new() }
    }

    pub fn add(&mut self, record: &Record) {
        let Some(place) = record.tags.session else { return };
        let session = self.open.entry(record.tags.sample).or_insert_with(|| {
            self.begun += 1;
            OpenSession { awaited: place.steps.into(), ..OpenSession::default() }
        });
        session.awaited = session.awaited.saturating_sub(record.unsent_turns.saturating_add(1));
        session.has_unsent |= record.unsent_turns > 0;
        session.requests.extend(record.sending.start.map(|start| Span { start, end: record.end }));
        if !record.outcome.is_success() {
            session.broken_at = session.broken_at.into_iter().chain([record.end]).min();
        }
        if session.awaited == 0 {
            let session = self.open.remove(&record.tags.sample);
            self.closed.extend(session.and_then(|session| session.close(self.cutoff)));
        }
    }

    /// The number of requests in open sessions that no record has accounted for.
    pub fn awaited(&self) -> u64 {
        self.open.values().map(|session| session.awaited).sum()
    }

    /// The spans of the sessions whose requests all succeeded.
    pub fn completed(&self) -> Vec<Span> {
        let completed = self.closed.iter().filter(|it| it.ending == SessionEnd::Completed);
        completed.map(|session| session.span).collect()
    }

    /// The figures of all sessions, or `None` if the run had none. `run_end` is before the cutoff
    /// if the run was stopped early.
    pub fn conclude(mut self, run_end: Instant, percents: &[f64]) -> Option<SessionFigures> {
        let still_open = self.open.drain().filter_map(|(_, session)| session.close(self.cutoff));
        self.closed.extend(still_open);
        let has_cut = self.closed.iter().any(|session| session.ending == SessionEnd::Unfinished);
        let cutoff = self.cutoff.filter(|_| has_cut).map(|cutoff| cutoff.min(run_end));
        let observations = self.closed.iter().map(|session| session.observe(cutoff));
        let [time, active_time] = latency::kaplan_meier(observations.collect(), percents);
        let (begun, completed) = (self.begun, self.completed().len() as u64);
        (begun > 0).then_some(SessionFigures { begun, completed, time, active_time })
    }
}

impl OpenSession {
    /// Returns `None` if none of the session's requests was ever started.
    fn close(mut self, cutoff: Option<Instant>) -> Option<ClosedSession> {
        self.requests.sort_unstable();
        let start = self.requests.first()?.start;
        let end = self.broken_at.or(self.requests.iter().map(|request| request.end).max())?;
        let ending = match self.broken_at {
            Some(_) => SessionEnd::Broken,
            None if self.has_unsent || self.awaited > 0 => SessionEnd::Unfinished,
            None => SessionEnd::Completed,
        };
        Some(ClosedSession {
            span: Span { start, end },
            ending,
            active: self.active_until(end),
            active_before_cutoff: self.active_until(cutoff.unwrap_or(end).min(end)),
        })
    }

    /// The time before `limit` with some request in flight. The requests must be sorted.
    fn active_until(&self, limit: Instant) -> Nanos {
        let cover = |(reached, active): (Instant, Nanos), request: &Span| {
            let end = request.end.min(limit);
            (reached.max(end), active + (end - request.start.max(reached)))
        };
        self.requests.iter().fold((Instant::default(), Nanos::ZERO), cover).1
    }
}

impl ClosedSession {
    /// The session as an observation for the Kaplan-Meier estimate.
    ///
    /// Every session is observed only up to the cutoff. Otherwise one that ends just after it would
    /// stand in for all that were cut at the same age, however many requests they had left.
    fn observe(&self, cutoff: Option<Instant>) -> Observation {
        let Span { start, end } = self.span;
        let least: SessionTimes = [end - start, self.active];
        match cutoff {
            Some(cutoff) if end > cutoff || self.ending == SessionEnd::Unfinished => Observation {
                seen: [cutoff - start, self.active_before_cutoff],
                is_complete: false,
                least: [end.max(cutoff) - start, self.active],
            },
            _ => Observation {
                seen: least,
                is_complete: self.ending == SessionEnd::Completed,
                least,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::tests::ms;
    use crate::record::{InSession, Outcome};

    fn record(sample: u64, steps: u32, [start, end]: [u64; 2]) -> Record {
        let mut record = Record { end: Instant(ms(end)), ..Record::default() };
        (record.tags.sample, record.sending.start) = (sample, Some(Instant(ms(start))));
        record.tags.session = Some(InSession { steps, ..InSession::default() });
        record
    }

    fn cut(sample: u64, span: [u64; 2]) -> Record {
        Record { unsent_turns: 9, ..record(sample, 10, span) }
    }

    /// The figures of a run whose duration is two seconds.
    fn figures(records: impl IntoIterator<Item = Record>) -> SessionFigures {
        let mut sessions = Sessions::new(Some(Instant(ms(2000))));
        records.into_iter().for_each(|record| sessions.add(&record));
        sessions.conclude(Instant(ms(9000)), &[]).unwrap()
    }

    /// Thirty sessions of one request of 200 ms.
    fn short() -> impl Iterator<Item = Record> {
        (100..130).map(|sample| record(sample, 1, [sample * 10, sample * 10 + 200]))
    }

    #[test]
    fn requests_in_parallel_count_once() {
        let spans = [[10, 20], [55, 60], [50, 90], [80, 100], [200, 210]];
        let cancelled = Record { outcome: Outcome::Cancelled, ..record(2, 1, [0, 5]) };
        let found = figures(spans.map(|span| record(0, 5, span)).into_iter().chain([cancelled]));
        assert_eq!((found.begun, found.completed), (2, 1));
        assert_eq!([found.time.mean, found.active_time.mean], [Some(ms(200)), Some(ms(70))]);
    }

    #[test]
    fn the_tail_is_unknown_if_the_longest_sessions_were_cut_in_any_way() {
        let ended = |outcome| {
            move |sample| Record { outcome: Outcome::clone(outcome), ..cut(sample, [0, 1500]) }
        };
        let (cancelled, interrupted) = (ended(&Outcome::Cancelled), ended(&Outcome::Interrupted));
        let ways: [&dyn Fn(u64) -> Record; 5] = [
            &|sample| cut(sample, [0, 2100]),
            // This one was in a pause at the cutoff, and had been active for less than the others.
            &|sample| cut(sample, [0, 100]),
            &|sample| record(sample, 10, [0, 1500]),
            &cancelled,
            &interrupted,
        ];
        for (nth, way) in ways.into_iter().enumerate() {
            let SessionFigures { time, active_time, .. } = figures(short().chain((0..4).map(way)));
            for found in [time, active_time] {
                let statistics = [found.median, found.p99, found.mean, found.deviation];
                assert_eq!(statistics, [Some(ms(200)), None, None, None], "way {nth}");
            }
        }
    }

    #[test]
    fn sessions_that_were_cut_young_leave_all_figures_known() {
        let time = figures(short().chain((0..4).map(|sample| cut(sample, [1900, 2000])))).time;
        assert_eq!([time.median, time.p99, time.mean], [Some(ms(200)); 3]);
    }

    #[test]
    fn sessions_that_end_after_the_cutoff_do_not_stand_in_for_those_that_were_cut() {
        let drained = (0..12).map(|sample| record(sample, 1, [0, 2300]));
        assert_eq!(figures(drained.clone()).time.p99, Some(ms(2300)));
        let found = figures(drained.chain((20..30).map(|sample| cut(sample, [0, 2100]))));
        assert_eq!((found.completed, found.time.p99), (12, None));
    }

    #[test]
    fn a_session_that_ran_long_past_the_cutoff_leaves_the_tail_unknown() {
        let time = figures(short().chain([cut(0, [1900, 8000])])).time;
        assert_eq!([time.median, time.p99, time.mean], [Some(ms(200)), None, None]);
    }
}
