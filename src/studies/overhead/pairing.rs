//! Pairs each token that arrives with the upstream's write of it.
//!
//! The upstream numbers its tokens, so they are known whatever a gateway does to headers, ids and events.

use std::collections::HashMap;
use std::time::Duration;

use crossbeam_channel::Receiver;
use serde::Serialize;

use crate::metrics::{Facts, Observer, RequestFigures};
use crate::mock::{NumberedToken, Truth, numbered_tokens};
use crate::record::histogram::SpanHistogram;
use crate::record::{Instant, Nanos, Origin, Record, WallTime};

/// The upstream's timing. Its first token comes after `TTFT`, and then one every `ITL`.
pub const TTFT: Nanos = Nanos::from_millis(20);
pub const ITL: Nanos = Nanos::from_millis(10);
/// How long to wait for the upstream's log of a reply, which it writes just after sending the reply.
const LOG_TIMEOUT: Duration = Duration::from_millis(500);

/// What became of the tokens of the replies that succeeded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct TokenCounts {
    pub tokens_sent: u64,
    pub tokens_lost: u64,
    /// These came in one event with the token before them.
    pub tokens_merged: u64,
    /// These came after a later token, a second time, or in another request's reply.
    pub tokens_reordered: u64,
    /// These replies held no token that the upstream had just sent, as if they came from a cache.
    pub unpaired_replies: u64,
}

/// The delays between the two sides, over all replies that succeeded.
#[derive(Default)]
pub struct Delays {
    /// From the start of a request until the upstream had all of it.
    pub request: SpanHistogram,
    /// What TTFT and E2EL took beyond the upstream's own time.
    pub ttft: SpanHistogram,
    pub e2el: SpanHistogram,
    /// From the write of a token until its arrival.
    pub token: SpanHistogram,
    /// How late the upstream wrote each token, which is its part of the self-audit.
    pub write_lag: SpanHistogram,
    /// The upstream's own time for a whole reply.
    pub own_e2el: SpanHistogram,
    pub counts: TokenCounts,
}

/// A reply as the client saw it, on the upstream's clock.
pub struct Arrived {
    pub start: WallTime,
    /// Each token, with the index of its event and the time of that.
    pub tokens: Vec<(NumberedToken, usize, WallTime)>,
}

/// Watches a run, and the upstream's log of it.
pub struct Pairing<'a> {
    log: &'a Receiver<Truth>,
    origin: Origin,
    /// Either side of a reply may be known first. Both maps are keyed by the reply's number.
    sent: HashMap<u64, Truth>,
    arrived: HashMap<u64, Arrived>,
    delays: Delays,
}

impl<'a> Pairing<'a> {
    pub fn new(log: &'a Receiver<Truth>) -> Self {
        // What is in the log belongs to an earlier run.
        log.try_iter().for_each(drop);
        let (origin, sent, arrived, delays) = Default::default();
        Self { log, origin, sent, arrived, delays }
    }

    pub fn finish(mut self) -> Delays {
        while !self.arrived.is_empty()
            && let Ok(truth) = self.log.recv_timeout(LOG_TIMEOUT)
        {
            self.handle_truth(truth);
        }
        self.delays.counts.unpaired_replies += self.arrived.len() as u64;
        self.delays
    }

    fn handle_truth(&mut self, truth: Truth) {
        let Some(first) = numbered_tokens(truth.text.as_bytes()).next() else { return };
        match self.arrived.remove(&first.reply) {
            Some(arrived) => self.delays.add(first.reply, &truth, &arrived),
            None => drop(self.sent.insert(first.reply, Truth { text: String::new(), ..truth })),
        }
    }

    fn arrived(&self, record: &Record) -> Option<Arrived> {
        let wall = |at: Instant| WallTime(self.origin.wall.0 + (at - self.origin.instant));
        let times = &record.reply.answer_times;
        let timed = |token: NumberedToken| {
            let event = times.partition_point(|(len, _)| *len < token.end);
            Some((token, event, wall(times.get(event)?.1)))
        };
        let tokens = numbered_tokens(record.reply.answer.as_bytes()).filter_map(timed).collect();
        Some(Arrived { start: wall(record.sending.start?), tokens })
    }
}

impl Observer for Pairing<'_> {
    fn handle_start(&mut self, origin: Origin, _: &Facts) {
        self.origin = origin;
    }

    fn handle_record(&mut self, record: &Record, _: &RequestFigures) {
        while let Ok(truth) = self.log.try_recv() {
            self.handle_truth(truth);
        }
        let Some(arrived) = self.arrived(record) else { return };
        let reply = arrived.tokens.first().map(|(token, ..)| token.reply);
        let is_unpaired = match (reply, reply.and_then(|reply| self.sent.remove(&reply))) {
            _ if !record.outcome.is_success() => false,
            (Some(reply), Some(truth)) => {
                self.delays.add(reply, &truth, &arrived);
                false
            }
            (Some(reply), None) => self.arrived.insert(reply, arrived).is_some(),
            (None, _) => true,
        };
        self.delays.counts.unpaired_replies += u64::from(is_unpaired);
    }
}

impl Delays {
    /// Adds the reply with this number.
    pub fn add(&mut self, reply: u64, truth: &Truth, arrived: &Arrived) {
        let (written, counts) = (&truth.sent_after_ns, &mut self.counts);
        let request = truth.arrived_unix_ns.0 - arrived.start.0;
        self.request.record(request, 1);
        for (after, position) in written.iter().zip(0..) {
            self.write_lag.record(*after - (TTFT + ITL.times(f64::from(position))), 1);
        }
        let mut has_come = vec![false; written.len()];
        let (mut latest_position, mut latest_event, mut span) = (None, None, None);
        for &(token, event, at) in &arrived.tokens {
            let is_new = token.reply == reply && has_come.get(token.position) == Some(&false);
            counts.tokens_reordered += u64::from(!is_new || Some(token.position) < latest_position);
            counts.tokens_merged += u64::from(latest_event.replace(event) == Some(event));
            if is_new {
                (has_come[token.position], latest_position) =
                    (true, latest_position.max(Some(token.position)));
                self.token.record(at.0 - (truth.arrived_unix_ns.0 + written[token.position]), 1);
                span.get_or_insert((at, at)).1 = at;
            }
        }
        if let (Some((first, last)), Some(own_ttft), Some(own_e2el)) =
            (span, written.first(), written.last())
        {
            self.ttft.record(first.0 - arrived.start.0 - *own_ttft, 1);
            self.e2el.record(last.0 - arrived.start.0 - *own_e2el, 1);
            self.own_e2el.record(*own_e2el, 1);
        }
        counts.tokens_sent += written.len() as u64;
        counts.tokens_lost += has_come.iter().filter(|has_come| !**has_come).count() as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_token_is_timed_from_its_own_write_whatever_became_of_the_others() {
        let at = |millis| WallTime(Nanos::from_millis(millis));
        let sent_after_ns = [20, 30, 40, 50, 60].map(Nanos::from_millis).to_vec();
        let truth = Truth { arrived_unix_ns: at(1002), sent_after_ns, ..Truth::default() };
        // The second and third token are merged, the fourth is lost, and one is another reply's.
        let events = [(0, 1025), (1, 1045), (1, 1045), (2, 1050), (3, 1065)];
        let tokens = numbered_tokens(b" 7.0; 7.2; 7.1; 8.3; 7.4;").zip(events);
        let tokens = tokens.map(|(token, (event, millis))| (token, event, at(millis))).collect();
        let mut delays = Delays::default();
        delays.add(7, &truth, &Arrived { start: at(1000), tokens });
        let millis = |spans: &SpanHistogram, percent| {
            spans.percentile(percent).unwrap().as_millis_f64().round()
        };
        assert_eq!(
            [&delays.request, &delays.ttft, &delays.e2el].map(|it| millis(it, 50.0)),
            [2.0, 5.0, 5.0]
        );
        assert_eq!([0.0, 100.0].map(|percent| millis(&delays.token, percent)), [3.0, 13.0]);
        let TokenCounts { tokens_sent, tokens_lost, tokens_merged, tokens_reordered, .. } =
            delays.counts;
        assert_eq!([tokens_sent, tokens_lost, tokens_merged, tokens_reordered], [5, 1, 1, 2]);
    }
}
