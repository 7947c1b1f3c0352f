//! Names the replicas that are slower than their peers, or that get more requests and are slower for it.

use std::cmp::Reverse;

use super::speed::Speeds;
use super::thinned;
use crate::analysis::explain::{Interval, Stream};
use crate::analysis::stats::median;
use crate::record::Nanos;

/// A replica with fewer requests than this is neither judged nor anyone's peer.
const MIN_REQUESTS: usize = 4;
/// A replica is compared with at most this many peers.
const MAX_PEERS: usize = 32;
/// An overloaded replica gets this many times the requests of its peers.
const MIN_REQUEST_RATIO: f64 = 1.3;
/// Its surplus is also this many standard deviations of what random routing would give it.
const MIN_DEVIATIONS: f64 = 3.5;
/// Its requests would have taken at least this share less time on a peer.
const MIN_EXCESS: f64 = 0.12;
/// A replica that takes this many times as long as any one peer is named, even if most are as slow.
const FAR_SLOWER: f64 = 1.6;
/// Over this many requests, equal replicas with equal work do not drift this many times apart.
const MIN_PILED_REQUESTS: usize = 30;
const PILED_UP: f64 = 3.0;
const MOMENTS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImbalanceKind {
    /// The replica takes longer than its peers for the same work.
    Slower,
    /// The replica gets more than its share of the requests, and they take longer for it.
    Overloaded,
}

/// A replica whose requests would have been served sooner by its peers.
#[derive(Clone, Debug)]
pub struct Imbalance {
    /// The replica's position in the list of engines.
    pub engine: usize,
    pub kind: ImbalanceKind,
    /// The replica's typical gap.
    pub pace: Nanos,
    pub peers_pace: Nanos,
    /// The replica's share of all requests.
    pub request_share: f64,
    /// The share of its streams' time between tokens that they would not have spent on a peer.
    pub excess_of_gaps: f64,
    /// The share of its streams' TTFT that they would not have spent on a peer.
    pub excess_of_ttft: f64,
    /// The replies that lost the most time, worst first.
    pub moments: Vec<Interval>,
}

/// What one replica's streams add up to.
struct Totals {
    requests: usize,
    pace: Nanos,
    gaps: Nanos,
    ttft: Nanos,
    mean_gap: Nanos,
    mean_ttft: Nanos,
    mean_input: f64,
}

impl Totals {
    fn of(streams: &[Stream]) -> Self {
        let requests = streams.iter().filter(|it| it.sequence == 0).count();
        let gaps: Nanos = streams.iter().map(|it| it.last() - it.first()).sum();
        let ttft: Nanos = streams.iter().map(Stream::ttft).sum();
        let waits = streams.iter().flat_map(|it| it.waits().skip(1));
        Self {
            requests,
            pace: median(waits.map(|(gap, it)| gap / it.events.into())).unwrap_or_default(),
            gaps,
            ttft,
            mean_gap: gaps / streams.iter().map(|it| it.events().saturating_sub(1)).sum(),
            mean_ttft: ttft / streams.len() as u64,
            mean_input: streams.iter().map(|it| it.input.as_f64()).sum::<f64>()
                / requests.max(1) as f64,
        }
    }

    /// Whether this replica's tokens come far later than `peer`'s, although it was sent no more work. Where
    /// each stream slows a step much, as on a CPU, a slower replica collects so many that they hide the cause.
    fn piles_up_against(&self, peer: &Self) -> bool {
        let is_no_more = |own: f64, other: f64| own < MIN_REQUEST_RATIO * other;
        self.requests >= MIN_PILED_REQUESTS
            && self.pace > peer.pace.times(PILED_UP)
            && is_no_more(self.requests as f64, peer.requests as f64)
            && is_no_more(self.mean_input, peer.mean_input)
            && is_no_more(self.gaps.share_of(self.mean_gap), peer.gaps.share_of(peer.mean_gap))
    }

    /// Whether this replica got more requests than `peer`, by more than chance.
    fn is_busier_than(&self, peer: &Self) -> bool {
        let (own, other) = (self.requests as f64, peer.requests as f64);
        own >= MIN_REQUEST_RATIO * other && own - other >= MIN_DEVIATIONS * (own + other).sqrt()
    }
}

/// Compares replicas whose streams are all on one time axis. A replica is named only if it does worse than
/// most of its peers, or far worse than one.
pub fn imbalances(engines: &[&[Stream]]) -> Vec<Imbalance> {
    if engines.len() < 2 {
        return Vec::new();
    }
    let totals = Vec::from_iter(engines.iter().map(|streams| Totals::of(streams)));
    let all_requests: usize = totals.iter().map(|it| it.requests).sum();
    let judged =
        Vec::from_iter((0..engines.len()).filter(|it| totals[*it].requests >= MIN_REQUESTS));
    let speeds = Speeds::of(engines);
    let judge = |&engine: &usize| {
        let own = &totals[engine];
        let peers = Vec::from_iter(thinned(&judged, MAX_PEERS).copied().filter(|it| *it != engine));
        let majority = |is_better: &dyn Fn(usize) -> bool| {
            let better = peers.iter().filter(|it| is_better(**it)).map(|it| &totals[*it]);
            Some(Vec::from_iter(better)).filter(|better| 2 * better.len() > peers.len())
        };
        let is_far_faster = |peer: &&usize| {
            let other = &totals[**peer];
            (own.pace > other.pace.times(FAR_SLOWER) && speeds.is_slower(engine, **peer))
                || own.piles_up_against(other)
        };
        let far_faster = Vec::from_iter(peers.iter().filter(is_far_faster).map(|it| &totals[*it]));
        let faster = majority(&|peer| speeds.is_slower(engine, peer))
            .or(Some(far_faster).filter(|it| !it.is_empty()));
        let (kind, better) = match faster {
            Some(faster) => (ImbalanceKind::Slower, faster),
            None => (ImbalanceKind::Overloaded, majority(&|it| own.is_busier_than(&totals[it]))?),
        };
        let peers_gap = median(better.iter().map(|it| it.mean_gap))?;
        // Longer prompts would have taken longer on a peer too, at most in proportion.
        let ttft_on =
            |it: &&Totals| it.mean_ttft.times((own.mean_input / it.mean_input.max(1.0)).max(1.0));
        let peers_ttft = median(better.iter().map(ttft_on))?;
        let excess_of_gaps = (own.mean_gap - peers_gap).share_of(own.mean_gap);
        let excess_of_ttft = (own.mean_ttft - peers_ttft).share_of(own.mean_ttft);
        let excess = own.gaps.times(excess_of_gaps) + own.ttft.times(excess_of_ttft);
        let matters = excess.share_of(own.gaps + own.ttft) >= MIN_EXCESS;
        (kind == ImbalanceKind::Slower || matters).then_some(Imbalance {
            engine,
            kind,
            pace: own.pace,
            peers_pace: median(better.iter().map(|it| it.pace))?,
            request_share: own.requests as f64 / all_requests as f64,
            excess_of_gaps,
            excess_of_ttft,
            moments: worst_replies(engines[engine], peers_gap, peers_ttft),
        })
    };
    judged.iter().filter_map(judge).collect()
}

/// Returns the replies that took longest beyond a peer's `gap` and `ttft`.
fn worst_replies(streams: &[Stream], gap: Nanos, ttft: Nanos) -> Vec<Interval> {
    let mut worst = Vec::from_iter(streams);
    worst.sort_by_cached_key(|it| {
        Reverse(it.last() - it.start - ttft - gap.times(it.events().saturating_sub(1) as f64))
    });
    worst.iter().take(MOMENTS).map(|it| it.interval(it.start, it.last() - it.start)).collect()
}
