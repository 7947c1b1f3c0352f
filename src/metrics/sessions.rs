//! How long each session took, from its requests' records alone.

use std::collections::HashMap;

use crate::model::{Distribution, Instant, Nanos, Record, SessionFigures};

#[derive(Default)]
pub struct Sessions {
    /// By sample, those of which some request is still to come.
    open: HashMap<u64, Open>,
    ended: u64,
    /// Of each session whose requests all succeeded: with its pauses, and without.
    times: Vec<[Nanos; 2]>,
}

struct Open {
    /// The requests that have neither a record nor been given up.
    awaited: u64,
    /// Absent once a request has failed or been given up.
    spans: Option<Vec<(Instant, Instant)>>,
}

impl Sessions {
    pub fn add(&mut self, record: &Record) {
        let Some(place) = record.tags.session else { return };
        let opened = || Open { awaited: place.steps.into(), spans: Some(Vec::new()) };
        let session = self.open.entry(record.tags.sample).or_insert_with(opened);
        session.awaited = session.awaited.saturating_sub(record.unsent_turns.saturating_add(1));
        let is_whole = record.outcome.is_success() && record.unsent_turns == 0;
        match session.spans.as_mut().zip(record.sending.start.filter(|_| is_whole)) {
            Some((spans, start)) => spans.push((start, record.end)),
            None => session.spans = None,
        }
        if session.awaited == 0 {
            self.ended += 1;
            self.times
                .extend(self.open.remove(&record.tags.sample).and_then(|it| times(it.spans?)));
        }
    }

    /// The requests that no record has accounted for.
    pub fn awaited(&self) -> u64 {
        self.open.values().map(|session| session.awaited).sum()
    }

    pub fn conclude(self, percents: &[f64]) -> Option<SessionFigures> {
        let [time, active_time] =
            [0, 1].map(|nth| Distribution::exact(self.times.iter().map(|it| it[nth]), percents));
        let begun = self.ended + self.open.len() as u64;
        (begun > 0).then_some(SessionFigures { begun, time, active_time })
    }
}

/// From the first start to the last end, and the part of that with some request in flight.
fn times(mut spans: Vec<(Instant, Instant)>) -> Option<[Nanos; 2]> {
    spans.sort_unstable();
    let (first, _) = *spans.first()?;
    let cover = |(reached, active): (Instant, Nanos), (start, end): (Instant, Instant)| {
        (reached.max(end), active + (end - start.max(reached)))
    };
    let (last, active) = spans.into_iter().fold((first, Nanos::ZERO), cover);
    Some([last - first, active])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{InSession, Outcome};

    fn record(sample: u64, steps: u32, [start, end]: [u64; 2]) -> Record {
        let at = |millis| Instant(Nanos::from_millis(millis));
        let mut record = Record { end: at(end), ..Record::default() };
        (record.tags.sample, record.sending.start) = (sample, Some(at(start)));
        record.tags.session = Some(InSession { steps, ..InSession::default() });
        record
    }

    #[test]
    fn requests_in_parallel_count_once_and_only_whole_sessions_have_a_time() {
        let mut sessions = Sessions::default();
        for span in [[10, 20], [55, 60], [50, 90], [80, 100], [200, 210]] {
            sessions.add(&record(0, 5, span));
        }
        sessions.add(&Record { unsent_turns: 1, ..record(1, 2, [0, 5]) });
        sessions.add(&Record { outcome: Outcome::Cancelled, ..record(2, 1, [0, 5]) });
        sessions.add(&record(3, 4, [0, 5]));
        assert_eq!(sessions.awaited(), 3);
        let SessionFigures { begun, time, active_time } = sessions.conclude(&[]).unwrap();
        assert_eq!((begun, time.samples), (4, 1));
        assert_eq!([time.mean, active_time.mean], [200, 70].map(|ms| Some(Nanos::from_millis(ms))));
    }
}
