//! The server's own figures for a run, and their formulas.

use serde::{Serialize, Serializer};

use super::history::{Growth, Scrape};
use super::page::join;
use super::samples::ServerSeries::{self, *};
use super::samples::{SERVER_PERIOD, SamplePhase, ServerPage};
use super::track::{Track, total_growth};
use crate::metrics::figure::Total;
use crate::record::Nanos;
use crate::record::values::write;

/// The figures of all servers together. Each is `None` unless the servers have the metrics for it.
/// The struct serializes as a result file's `server_metrics` object.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ServerFigures {
    /// The number of samples that were taken during the run.
    pub samples: u64,
    pub prefix_hit_share: Option<f64>,
    pub preemptions: Option<u64>,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    #[serde(rename = "mean_queue_time_ms", serialize_with = "write::millis")]
    pub mean_queue_time: Option<Nanos>,
    #[serde(rename = "mean_ttft_ms", serialize_with = "write::millis")]
    pub mean_ttft: Option<Nanos>,
    #[serde(rename = "mean_e2el_ms", serialize_with = "write::millis")]
    pub mean_e2el: Option<Nanos>,
    /// The number of requests in the server's queue.
    #[serde(flatten, serialize_with = "waiting_keys")]
    pub waiting: Option<Gauge>,
    /// The number of requests being served.
    #[serde(flatten, serialize_with = "running_keys")]
    pub running: Option<Gauge>,
    /// The share of the KV cache that is in use.
    #[serde(flatten, serialize_with = "cache_usage_keys")]
    pub cache_usage: Option<Gauge>,
    /// A result file has these among its flat figures, as vLLM's does.
    #[serde(skip)]
    pub speculation: Option<Speculation>,
    /// The gauges at each sample during the run, for its page.
    #[serde(skip)]
    pub over_time: Vec<Levels>,
    /// Whether the pages counted about this run's traffic: neither only a part of it, nor mostly
    /// other clients' requests.
    #[serde(skip)]
    pub covers_run: bool,
    /// Whether the figures come from the two reads that a run makes without `--server-metrics`.
    #[serde(skip)]
    pub is_default_read: bool,
}

/// The gauges of all servers together at one moment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Levels {
    /// The time since the start of the schedule.
    pub at: Nanos,
    pub waiting: Option<f64>,
    pub running: Option<f64>,
    pub cache_usage: Option<f64>,
    /// How many sampling periods the sample stands for.
    weight: f64,
}

fn waiting_keys<S: Serializer>(gauge: &Option<Gauge>, out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(gauge_keys("waiting", *gauge))
}

fn running_keys<S: Serializer>(gauge: &Option<Gauge>, out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(gauge_keys("running", *gauge))
}

fn cache_usage_keys<S: Serializer>(gauge: &Option<Gauge>, out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(gauge_keys("cache_usage", *gauge))
}

fn gauge_keys(name: &str, gauge: Option<Gauge>) -> [(String, Option<f64>); 2] {
    let (mean, max) = gauge.map(|gauge| (gauge.mean, gauge.max)).unzip();
    [(format!("mean_{name}"), mean), (format!("max_{name}"), max)]
}

/// The mean and the peak of a gauge during the run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Gauge {
    pub mean: f64,
    pub max: f64,
}

/// The figures of speculative decoding.
#[derive(Clone, Debug, PartialEq)]
pub struct Speculation {
    pub acceptance_percent: Option<f64>,
    pub acceptance_length: Option<f64>,
    /// The exact counts, which only vLLM and llama.cpp have.
    pub drafts: Option<DraftCounts>,
    /// The figures that are only the mean of a gauge's readings.
    pub approximate: Vec<Total>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DraftCounts {
    pub count: u64,
    pub tokens: u64,
    pub accepted_tokens: u64,
    /// For each position in a draft, the share of the drafts whose token there was accepted.
    pub accepted_by_position: Vec<f64>,
}

impl Speculation {
    /// Each figure under its name in a result.
    pub fn totals(&self) -> impl Iterator<Item = (Total, f64)> {
        let rate = self.acceptance_percent.map(|rate| (Total::SpecDecodeAcceptanceRate, rate));
        let counts = self.drafts.iter().flat_map(|drafts| {
            [
                (Total::SpecDecodeNumDrafts, drafts.count as f64),
                (Total::SpecDecodeDraftTokens, drafts.tokens as f64),
                (Total::SpecDecodeAcceptedTokens, drafts.accepted_tokens as f64),
            ]
        });
        let length = self.acceptance_length.map(|it| (Total::SpecDecodeAcceptanceLength, it));
        rate.into_iter().chain(length).chain(counts)
    }

    /// Keeps only the figures that counters gave. Returns `None` if there are none.
    pub(super) fn without_approximate(mut self) -> Option<Self> {
        let approximate = std::mem::take(&mut self.approximate);
        self.acceptance_percent.take_if(|_| approximate.contains(&Total::SpecDecodeAcceptanceRate));
        self.acceptance_length
            .take_if(|_| approximate.contains(&Total::SpecDecodeAcceptanceLength));
        self.acceptance_percent.or(self.acceptance_length).map(|_| self)
    }
}

pub fn figures_of(tracks: &[Track<'_>]) -> ServerFigures {
    let is_whole = tracks.iter().all(Track::is_whole);
    let counted = CounterGrowth(if is_whole { total_growth(tracks) } else { Growth::new() });
    let mean = |sum, count| counted.ratio(sum, count).map(Nanos::from_secs_f64);
    let during = |track: &Track<'_>| {
        track.scrapes.iter().filter(|scrape| scrape.phase == SamplePhase::During).count() as u64
    };
    let over_time = levels(tracks);
    ServerFigures {
        samples: tracks.iter().map(during).max().unwrap_or_default(),
        waiting: gauge(&over_time, |levels| levels.waiting),
        running: gauge(&over_time, |levels| levels.running),
        cache_usage: gauge(&over_time, |levels| levels.cache_usage),
        over_time,
        prefix_hit_share: counted.prefix_hit_share(),
        preemptions: counted.count(Preemptions),
        input_tokens: counted.count(InputTokens),
        output_tokens: counted.count(OutputTokens),
        mean_queue_time: mean(QueueTimeSum, QueueTimeCount),
        mean_ttft: mean(TtftSum, TtftCount),
        mean_e2el: mean(E2elSum, E2elCount),
        speculation: counted.speculation().or_else(|| speculation_by_gauges(&counted, tracks)),
        ..ServerFigures::default()
    }
}

/// The levels at each sample during the run, with each server at its latest level.
fn levels(tracks: &[Track<'_>]) -> Vec<Levels> {
    let mut scrapes: Vec<_> = (tracks.iter().enumerate())
        .flat_map(|(nth, track)| track.scrapes.iter().map(move |scrape| (nth, scrape)))
        .collect();
    scrapes.sort_by_key(|(_, scrape)| scrape.at);
    let mut latest = vec![ServerPage::default(); tracks.len()];
    let (mut all, mut previous) = (Vec::new(), None);
    for round in scrapes.chunk_by(|(_, a), (_, b)| a.at == b.at) {
        round.iter().for_each(|(nth, scrape)| latest[*nth].0.extend(&scrape.page.0));
        let Scrape { at, phase, .. } = *round[0].1;
        let seconds = previous.replace(at).map_or(0.0, |previous| at.seconds_since(previous));
        if phase != SamplePhase::During {
            continue;
        }
        let weight = (seconds / SERVER_PERIOD.as_secs_f64()).floor().max(1.0);
        let [waiting, running, cache_usage] = [Waiting, Running, CacheUsage].map(|series| {
            latest.iter().filter_map(|page| page.get(series)).reduce(|a, b| join(series, a, b))
        });
        let at = Nanos(at.0.max(0).cast_unsigned());
        all.push(Levels { at, waiting, running, cache_usage, weight });
    }
    all
}

/// The mean and the peak of one gauge. It counts as zero until it first appears.
fn gauge(all: &[Levels], level: fn(&Levels) -> Option<f64>) -> Option<Gauge> {
    let (mut gauge, mut total_weight) = (None::<Gauge>, 0.0);
    for levels in all {
        total_weight += levels.weight;
        let Some(level) = level(levels) else { continue };
        let Gauge { mean, max } = gauge.get_or_insert_default();
        *mean += (level - *mean) * (levels.weight / total_weight);
        *max = max.max(level);
    }
    gauge
}

/// How far each counter rose during the run.
struct CounterGrowth(Growth);

impl CounterGrowth {
    fn get(&self, series: ServerSeries) -> Option<f64> {
        self.0.get(&series).copied()
    }

    fn count(&self, series: ServerSeries) -> Option<u64> {
        self.get(series).map(|growth| growth.round() as u64)
    }

    fn ratio(&self, of: ServerSeries, to: ServerSeries) -> Option<f64> {
        Some(self.get(of)? / self.get(to)?).filter(|ratio| ratio.is_finite())
    }

    fn prefix_hit_share(&self) -> Option<f64> {
        let or_zero = |series| self.get(series).unwrap_or_default();
        let share = |hits: f64, all: f64| Some(hits / all).filter(|share| share.is_finite());
        // vLLM asks its connector only for what its own cache lacked, or for all if that cache is off.
        let queries = or_zero(PrefixQueries).max(or_zero(ExternalPrefixQueries));
        share(or_zero(PrefixHits) + or_zero(ExternalPrefixHits), queries)
            .or(share(or_zero(ReusedBlocks), or_zero(ReusedBlocks) + or_zero(MissedBlocks)))
            .or(self.ratio(CachedTokens, InputTokens))
    }

    /// The speculation figures by vLLM's formulas, from counters that llama.cpp has too.
    fn speculation(&self) -> Option<Speculation> {
        Some(Speculation {
            acceptance_percent: Some(100.0 * self.ratio(AcceptedTokens, DraftTokens)?),
            acceptance_length: Some(1.0 + self.ratio(AcceptedTokens, Drafts)?),
            drafts: Some(DraftCounts {
                count: self.count(Drafts)?,
                tokens: self.count(DraftTokens)?,
                accepted_tokens: self.count(AcceptedTokens)?,
                accepted_by_position: (0..=u8::MAX)
                    .map_while(|position| self.ratio(AcceptedAt(position), Drafts))
                    .collect(),
            }),
            approximate: Vec::new(),
        })
    }
}

/// SGLang has counters only for the length, and TensorRT-LLM only for the rate. Gauges give the rest.
fn speculation_by_gauges(counted: &CounterGrowth, tracks: &[Track<'_>]) -> Option<Speculation> {
    // If a gauge never changed, its constant value is used, unless a counter shows that nothing was
    // drafted.
    let is_idle = [Verifications, DraftTokens].into_iter().any(|it| counted.count(it) == Some(0));
    let typical = |gauge| {
        let standing = tracks.iter().filter_map(|track| track.scrapes.last()?.page.get(gauge));
        mean(tracks.iter().flat_map(|track| track.fresh_readings(gauge)))
            .or(mean(standing).filter(|_| !is_idle))
    };
    let exact_rate = counted.ratio(AcceptedTokens, DraftTokens);
    let exact_length = counted.ratio(OutputTokens, Verifications);
    let rate = exact_rate.or_else(|| typical(RecentAcceptanceRate));
    let approximate = [
        (rate != exact_rate).then_some(Total::SpecDecodeAcceptanceRate),
        exact_length.is_none().then_some(Total::SpecDecodeAcceptanceLength),
    ];
    Some(Speculation {
        acceptance_percent: rate.map(|share| 100.0 * share),
        acceptance_length: Some(exact_length.or_else(|| typical(RecentAcceptanceLength))?),
        drafts: None,
        approximate: approximate.into_iter().flatten().collect(),
    })
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    Some(sum / count).filter(|mean| mean.is_finite())
}
