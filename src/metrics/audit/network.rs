//! What the network did to a run: round trips, lost segments, and waits for acknowledgements.

use std::ops::Range;

use serde::{Serialize, Serializer};

use crate::metrics::facts::Facts;
use crate::metrics::latency::Distribution;
use crate::record::histogram::SpanHistogram;
use crate::record::{Nanos, Record};

/// The network's part in a run. The counts are sums over each request's
/// [`Network`](crate::record::Network). It serializes as a result file's `network` object.
#[derive(Clone, Debug, Default, Serialize)]
pub struct NetworkFigures {
    /// The round trips of the requests that succeeded.
    #[serde(flatten, serialize_with = "round_trip_keys")]
    pub round_trip: Distribution,
    /// The median round trip divided by the median TTFT.
    #[serde(rename = "round_trip_share_of_ttft")]
    pub share_of_ttft: Option<f64>,
    #[serde(rename = "retransmitted_segments")]
    pub resent: u64,
    #[serde(rename = "out_of_order_segments")]
    pub out_of_order: u64,
    pub reads: u64,
    pub missed_reads: u64,
    /// An estimate of the reads whose bytes the server held back until a late read acknowledged the
    /// ones before.
    pub held_reads: u64,
    #[serde(rename = "delayed_ack_waits", serialize_with = "count_of_replies")]
    pub ack_waits: Option<AckWaits>,
}

fn round_trip_keys<S: Serializer>(round_trip: &Distribution, out: S) -> Result<S::Ok, S::Error> {
    round_trip.write_keys("round_trip", out)
}

fn count_of_replies<S: Serializer>(waits: &Option<AckWaits>, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_u64(waits.map_or(0, |waits| waits.replies))
}

/// Replies whose first tokens seem to have waited for this machine's delayed acknowledgement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AckWaits {
    pub replies: u64,
    pub mean: Nanos,
}

/// How long a delayed ACK takes. Linux waits 40 ms, on a timer that counts in ticks of up to 10 ms.
pub const DELAYED_ACK: Range<Nanos> = Nanos::from_millis(39)..Nanos::from_millis(52);
/// Bytes that follow the first ones within this time may have been written with them.
const AT_ONCE: Nanos = Nanos::from_millis(1);
/// Waits for an ACK get a note if at least one reply in this many has one.
const NOTABLE_ONE_IN: u64 = 10;
/// Echoes count as real if there are over this many times as many as chance gives, plus a few more.
const TIMES_CHANCE: u64 = 4;

/// Sums up each request's network counts, and looks for two signs that the server waits for ACKs:
/// *echoes* of late reads, and a pause after a reply's first bytes that is as long as a delayed
/// ACK.
#[derive(Default)]
pub struct NetworkAuditor {
    round_trips: SpanHistogram,
    sums: NetworkFigures,
    echoes: u64,
    echoed_segments: u64,
    chance_echoes: u64,
    replies: u64,
    /// The replies that paused for as long as a delayed ACK takes.
    waits: u64,
    /// The sum of those pauses.
    waited: Nanos,
    /// The pauses that were on a new connection.
    waits_on_new: u64,
    /// The pauses during which tokens piled up, which shows that the server had them ready.
    piled: u64,
    /// The pauses after which the second token took a whole gap, which shows that the first was not
    /// held back.
    on_pace: u64,
    /// The replies on a new connection whose pause was far shorter.
    quick_on_new: u64,
    /// The replies on a reused connection whose pause was far shorter.
    quick_on_used: u64,
}

impl NetworkAuditor {
    pub fn add(&mut self, record: &Record, first_byte: Option<Nanos>) {
        let (network, sums) = (&record.network, &mut self.sums);
        sums.resent += u64::from(network.resent);
        sums.out_of_order += u64::from(network.out_of_order);
        sums.reads += u64::from(network.reads);
        sums.missed_reads += u64::from(network.missed_reads);
        if record.outcome.is_success() {
            self.echoes += u64::from(network.echoes);
            self.echoed_segments += u64::from(network.echoed_segments);
            self.chance_echoes += u64::from(network.chance_echoes);
            network.round_trip.into_iter().for_each(|span| self.round_trips.record(span, 1));
            self.replies += 1;
            self.add_first_wait(record, first_byte);
        }
    }

    /// Classifies the pause between a reply's first bytes and the next token event, if it has both.
    fn add_first_wait(&mut self, record: &Record, first_byte: Option<Nanos>) -> Option<()> {
        let (began, bursts) = (record.sending.start? + first_byte?, &record.reply.bursts);
        let nth = bursts.iter().position(|burst| burst.stamp.at > began + AT_ONCE)?;
        let round_trip = record.network.round_trip.unwrap_or_default();
        let wait = bursts[nth].stamp.at - began - round_trip;
        let is_new = record.sending.setup.is_some();
        if DELAYED_ACK.contains(&wait) {
            self.waits_on_new += u64::from(is_new);
            (self.waits, self.waited) = (self.waits + 1, self.waited + wait);
            // A late read merges events too, but then the slack is as long as the events took to
            // arrive.
            let was_read_promptly = bursts[nth].stamp.slack < wait / 4;
            let is_piled = bursts.get(nth + 1).is_some_and(|next| next.events < bursts[nth].events);
            self.piled += u64::from(was_read_promptly && is_piled && nth + 2 < bursts.len());
            if let Some([first, second, third]) = bursts[nth..].first_chunk() {
                let (gap, next_gap) =
                    (second.stamp.at - first.stamp.at, third.stamp.at - second.stamp.at);
                self.on_pace +=
                    u64::from(first.events == 1 && gap.distance_to(next_gap) < next_gap / 10);
            }
        } else if wait < DELAYED_ACK.start - DELAYED_ACK.start / 4 {
            *(if is_new { &mut self.quick_on_new } else { &mut self.quick_on_used }) += 1;
        }
        Some(())
    }

    pub fn conclude(self, median_ttft: Option<Nanos>, facts: &Facts) -> NetworkFigures {
        let round_trip = Distribution::pooled(&self.round_trips, &[]);
        let share = |(trip, ttft): (Nanos, Nanos)| trip.as_secs_f64() / ttft.as_secs_f64();
        let share_of_ttft =
            round_trip.median.zip(median_ttft).map(share).filter(|it| it.is_finite());
        let is_echoing = self.echoes > (self.chance_echoes + 1) * TIMES_CHANCE;
        let spares_new = self.quick_on_new > self.waits_on_new
            && self.quick_on_used * NOTABLE_ONE_IN < self.waits - self.waits_on_new
            && self.on_pace * 2 <= self.waits;
        let is_nagle = !facts.quick_ack
            && self.waits * NOTABLE_ONE_IN >= self.replies
            && (self.piled * 2 > self.waits || spares_new);
        let held_reads = match is_echoing {
            true => {
                self.echoed_segments.saturating_mul(self.echoes - self.chance_echoes) / self.echoes
            }
            false => 0,
        };
        let ack_waits =
            is_nagle.then(|| AckWaits { replies: self.waits, mean: self.waited / self.waits });
        NetworkFigures { round_trip, share_of_ttft, held_reads, ack_waits, ..self.sums }
    }
}
