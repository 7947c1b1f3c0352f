//! Keeps each request's arrival times as its record passes by.

use std::collections::BTreeMap;
use std::ops::Range;

use super::stream::{Delivery, Stream};
use crate::metrics::{Facts, Figures, Observer};
use crate::record::{Burst, Nanos, Origin, Record, Tokens, sequences};

/// A stream takes as much time and memory as so many deliveries.
const STREAM_COST: usize = 32;

/// A request that was given up before its first token.
pub struct Leaver {
    pub lifetime: Range<Nanos>,
    pub input: Tokens,
}

pub struct Collector {
    pub(super) origin: Origin,
    /// By target.
    pub(super) streams: BTreeMap<u8, Vec<Stream>>,
    pub(super) leavers: BTreeMap<u8, Vec<Leaver>>,
    /// How many more deliveries it may keep. Absent once there were more, and all have been dropped.
    pub(super) room: Option<usize>,
}

impl Collector {
    pub fn with_room(deliveries: usize) -> Self {
        Self {
            origin: Origin::default(),
            streams: BTreeMap::new(),
            leavers: BTreeMap::new(),
            room: Some(deliveries),
        }
    }
}

impl Observer for Collector {
    fn handle_start(&mut self, origin: Origin, _: &Facts) {
        self.origin = origin;
    }

    fn handle_record(&mut self, record: &Record, figures: &Figures) {
        let cost = record.reply.bursts.len() + STREAM_COST;
        self.room = self.room.and_then(|room| room.checked_sub(cost));
        if self.room.is_none() {
            return self.streams.clear();
        }
        let Some(start) = record.sending.start else { return };
        let (origin, network) = (self.origin.instant, &record.network);
        let was_refused = record.outcome.failure().is_some_and(|it| it.class.status.is_some());
        if record.reply.bursts.is_empty() && !was_refused {
            let leaver =
                Leaver { lifetime: start - origin..record.end - origin, input: figures.input };
            return self.leavers.entry(record.tags.target).or_default().push(leaver);
        }
        let delivery = |burst: &Burst| {
            Delivery::new(burst.stamp.at - origin, burst.events, burst.first_slack())
        };
        // The server's count of the input has a chat template in it, and the client's may be a guess.
        let repeated = record
            .tags
            .prefix
            .map_or(0.0, |it| it.repeated.as_f64() / record.asked.input.as_f64().max(1.0));
        let known = record.asked.input.min(figures.input);
        let mut stream = Stream {
            index: record.index,
            session: record.session_id.clone(),
            start: start - origin,
            first_byte: start - origin + figures.first_byte.unwrap_or(Nanos::ZERO),
            is_success: record.outcome.is_success(),
            input: figures.input,
            cached: record.reply.usage.cached,
            repeated: Tokens((known.as_f64() * repeated.min(1.0)).round() as u64),
            send_lag: record.sending.send_lag,
            round_trip: network.round_trip,
            connect: record.sending.setup.map(|setup| setup.connect),
            lost_segments: network.resent.saturating_add(network.out_of_order),
            ..Stream::default()
        };
        for (bursts, sequence) in sequences(&record.reply.bursts).zip(0..) {
            let deliveries = bursts.iter().map(delivery).collect();
            let own = Stream { sequence, deliveries, ..stream.clone() };
            self.streams.entry(record.tags.target).or_default().push(own);
            // The others share the first one's prompt and connection.
            (stream.input, stream.repeated, stream.cached) = Default::default();
            (stream.send_lag, stream.lost_segments) = Default::default();
        }
    }
}
