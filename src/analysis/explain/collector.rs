//! Keeps the arrival times of each request's tokens, while a run goes on or its records are read.

use std::collections::BTreeMap;

use super::explanation::{Explanation, Traffic};
use super::stream::{AbandonedRequest, CompactBurst, Stream};
use crate::metrics::{Facts, Observer, RequestFigures, RunResult};
use crate::record::{Burst, Nanos, Origin, Record, Tokens, sequences};

/// A stream takes about as much time and memory to explain as this many bursts.
const BURSTS_PER_STREAM: usize = 32;

/// Turns records into streams. The maps are keyed by the server's position in `--base-url`.
#[derive(Default)]
pub struct Collector {
    origin: Origin,
    pub(super) streams: BTreeMap<u8, Vec<Stream>>,
    pub(super) abandoned: BTreeMap<u8, Vec<AbandonedRequest>>,
    /// How many more bursts may be kept. `None` once the limit was passed and all streams were dropped.
    room: Option<usize>,
}

impl Collector {
    /// Makes a collector that gives up if the records hold more than this many bursts.
    pub fn with_limit(bursts: usize) -> Self {
        Self { room: Some(bursts), ..Self::default() }
    }

    /// Explains the collected records, whose result is `run`. Returns `None` if they were too many.
    pub fn explain(self, run: &RunResult) -> Option<Explanation> {
        self.room?;
        let Self { origin, streams, abandoned, .. } = self;
        Some(Explanation::of(
            Traffic { started: origin.wall, streams, abandoned, has_start_times: true },
            run,
        ))
    }
}

impl Observer for Collector {
    fn handle_start(&mut self, origin: Origin, _: &Facts) {
        self.origin = origin;
    }

    fn handle_record(&mut self, record: &Record, figures: &RequestFigures) {
        let cost = record.reply.bursts.len() + BURSTS_PER_STREAM;
        self.room = self.room.and_then(|room| room.checked_sub(cost));
        if self.room.is_none() {
            return self.streams.clear();
        }
        let Some(start) = record.sending.start else { return };
        let (origin, network) = (self.origin.instant, &record.network);
        let was_refused = record.outcome.failure().is_some_and(|it| it.class.status.is_some());
        if record.reply.bursts.is_empty() && !was_refused {
            let lifetime = start - origin..record.end - origin;
            let request = AbandonedRequest { lifetime, input: figures.input };
            return self.abandoned.entry(record.tags.target).or_default().push(request);
        }
        let compact =
            |it: &Burst| CompactBurst::new(it.stamp.at - origin, it.events, it.first_slack());
        // The repeated share is applied to the smaller of two counts of the input, because the server's
        // count includes the chat template and the client's may be a guess.
        let repeated = record.tags.prefix.map_or(0.0, |it| it.repeated.as_f64());
        let repeated_share = (repeated / record.asked.input.as_f64().max(1.0)).min(1.0);
        let known_input = record.asked.input.min(figures.input);
        let streamed = figures.output - record.reply.unstreamed_reasoning;
        let mut stream = Stream {
            index: record.index,
            session: record.session_id.clone(),
            start: start - origin,
            first_byte: start - origin + figures.first_byte.unwrap_or(Nanos::ZERO),
            is_success: record.outcome.is_success(),
            input: figures.input,
            output: Tokens(streamed.0 / record.reply.choices().max(1)),
            header: record.group.clone(),
            cached: record.reply.usage.cached,
            repeated: Tokens((known_input.as_f64() * repeated_share).round() as u64),
            send_lag: record.sending.send_lag,
            round_trip: network.round_trip,
            connect: record.sending.setup.map(|setup| setup.connect),
            lost_segments: network.resent.saturating_add(network.out_of_order),
            ..Stream::default()
        };
        for (bursts, sequence) in sequences(&record.reply.bursts).zip(0..) {
            let bursts = bursts.iter().map(compact).collect();
            let own = Stream { sequence, bursts, ..stream.clone() };
            self.streams.entry(record.tags.target).or_default().push(own);
            // Later sequences share the first one's prompt and connection, which must count only once.
            (stream.input, stream.repeated, stream.cached) = Default::default();
            (stream.send_lag, stream.lost_segments) = Default::default();
        }
    }
}
