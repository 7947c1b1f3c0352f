//! The server's own account of a run, from samples of its Prometheus metrics.

mod energy;
mod figures;
mod history;
mod journal;
mod note;
mod page;
mod prometheus;
mod samples;
mod telemetry;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use self::energy::{Energy, Hardware, read_gpu_page};
pub use self::figures::{Gauge, ServerFigures, Speculation};
use self::history::{Growth, History, Scrape, Traffic};
pub use self::journal::{Backoff, Journal};
pub use self::note::MetricsTrouble;
use self::note::ServerNote;
pub use self::page::read_server_page;
#[cfg(test)]
pub use self::samples::Offset;
use self::samples::ServerSeries::{self, *};
pub use self::samples::{
    GpuReading, GpuSample, Monitored, PageAddress, SamplePhase, ServerPage, ServerSample, Telemetry,
};
use super::figure::Total;
use crate::record::Nanos;

/// Pages are read this often, so a later sample stands for that many of these periods.
pub const SERVER_PERIOD: Nanos = Nanos::from_millis(500);
/// A server that counts less than this share of the client's output is only one of several.
const LEAST_SHARE: f64 = 0.75;
/// A count above this many times the client's output, plus this many tokens, is mostly not the run's.
const MOST_OUTPUT: (f64, f64) = (2.0, 1000.0);

/// One address, as one process saw it.
struct Track<'a> {
    process: usize,
    address: &'a PageAddress,
    /// From the last page before the run on.
    scrapes: Vec<Scrape<'a>>,
    history: History,
}

/// The figures of all the servers that `processes` read, each server counted once.
///
/// `traffic` is that of the whole run, and `own_output` the tokens that the servers must have counted.
pub fn server_figures(
    processes: &[(&Monitored, &[ServerSample])],
    traffic: Traffic,
    own_output: u64,
    notes: &mut Vec<ServerNote>,
) -> Option<ServerFigures> {
    let is_implied = processes.iter().all(|(monitored, _)| monitored.servers_are_implied);
    let trouble = processes.iter().find_map(|(_, samples)| trouble_of(samples));
    let tracks = tracks(processes, traffic).map_err(|note| notes.push(note)).ok()?;
    let is_known = |track: &Track<'_>| track.scrapes.iter().any(|it| it.page.is_known());
    // A sum that lacks one server would be wrong.
    if !tracks.iter().any(is_known) || tracks.iter().any(|track| track.scrapes.is_empty()) {
        notes.push(match is_implied {
            true => ServerNote::NoAcceptance(trouble),
            false => {
                ServerNote::ServerMetricsUnread(trouble.unwrap_or(MetricsTrouble::NoKnownMetric))
            }
        });
        return None;
    }
    let figures = figures(&tracks);
    let approximate = figures.speculation.iter().flat_map(|found| &found.approximate);
    let is_approximate = |total| approximate.clone().any(|it| *it == total);
    let [rate, length] =
        [Total::SpecDecodeAcceptanceRate, Total::SpecDecodeAcceptanceLength].map(is_approximate);
    notes.extend((rate || length).then_some(ServerNote::ApproximateAcceptance { rate, length }));
    if is_implied && figures.speculation.is_none() {
        notes.push(ServerNote::NoAcceptance(trouble));
        return Some(figures);
    }
    notes.extend(trouble.map(ServerNote::ServerMetricsIncomplete));
    let restarted = tracks.iter().find(|track| track.history.restarts > 0);
    notes.extend(
        restarted.map(|it| ServerNote::ServerRestarted { origin: it.address.origin.clone() }),
    );
    let short = figures.output_tokens.filter(|it| (*it as f64) < LEAST_SHARE * own_output as f64);
    notes.extend(short.map(|counted| ServerNote::MetricsOfAPart { counted, received: own_output }));
    let most = MOST_OUTPUT.0 * traffic.output_tokens + MOST_OUTPUT.1;
    let surplus = figures.output_tokens.filter(|it| *it as f64 > most);
    let expected = traffic.output_tokens.round() as u64;
    notes.extend(surplus.map(|counted| ServerNote::MetricsOfOthers { counted, expected }));
    Some(figures)
}

/// The latest error among one process's samples, or the lack of its first or last sample.
fn trouble_of(samples: &[ServerSample]) -> Option<MetricsTrouble> {
    let has = |phase| samples.iter().any(|sample| sample.phase == phase);
    let error = samples.iter().rev().find_map(|sample| sample.error.clone());
    error
        .or((!has(SamplePhase::Before)).then_some(MetricsTrouble::FirstSampleMissing))
        .or((!has(SamplePhase::After)).then_some(MetricsTrouble::LastSampleMissing))
}

/// One track for each server. Of the ranks that read one server, the last to end has seen the most.
fn tracks<'a>(
    processes: &[(&'a Monitored, &'a [ServerSample])],
    traffic: Traffic,
) -> Result<Vec<Track<'a>>, ServerNote> {
    let mut by_address = BTreeMap::<&str, Track<'a>>::new();
    for (process, (monitored, samples)) in processes.iter().enumerate() {
        for (nth, address) in monitored.servers.iter().enumerate() {
            let scrape = |it: &'a ServerSample| {
                Some(Scrape { at: it.at, phase: it.phase, page: it.pages.get(nth)? })
            };
            let mut scrapes: Vec<_> = samples.iter().filter_map(scrape).collect();
            let first = scrapes.iter().rposition(|it| it.phase == SamplePhase::Before);
            scrapes.drain(..first.unwrap_or_default());
            let history = History::of(&scrapes, traffic)
                .map_err(|_| ServerNote::MetricsOfReplicas { origin: address.origin.clone() })?;
            let track = Track { process, address, scrapes, history };
            if by_address.get(&*address.id).is_none_or(|held| held.merit() < track.merit()) {
                by_address.insert(&address.id, track);
            }
        }
    }
    let mut tracks: Vec<_> = by_address.into_values().collect();
    tracks.sort_by_key(|track| std::cmp::Reverse(track.merit()));
    Ok(without_aliases(tracks, traffic))
}

/// Drops each track that is an earlier track's server under another address.
///
/// Replicas that began together can look alike too. So a track goes only if the others account for
/// the client's traffic better without it.
fn without_aliases(tracks: Vec<Track<'_>>, traffic: Traffic) -> Vec<Track<'_>> {
    let mut total = total_growth(&tracks);
    let yardstick = traffic.yardsticks().into_iter().find(|(it, ..)| total.contains_key(it));
    let mut kept = Vec::<Track<'_>>::new();
    for track in tracks {
        let is_surplus = yardstick.is_none_or(|(series, own, _)| {
            let part = track.history.growth.get(&series).copied().unwrap_or_default();
            let rest = total[&series] - part;
            part > 0.0 && rest >= 0.98 * own && rest + part / 2.0 > own
        });
        if is_surplus && kept.iter().any(|other| other.looks_like(&track)) {
            for (series, part) in &track.history.growth {
                total.entry(*series).and_modify(|total| *total -= part);
            }
        } else {
            kept.push(track);
        }
    }
    kept
}

impl Track<'_> {
    /// Whether it has a page from before the run and one from after it. Counters need both.
    fn is_whole(&self) -> bool {
        let phase = |scrape: Option<&Scrape<'_>>| scrape.map(|it| it.phase);
        phase(self.scrapes.first()) == Some(SamplePhase::Before)
            && phase(self.scrapes.last()) == Some(SamplePhase::After)
    }

    fn merit(&self) -> impl Ord + use<> {
        (self.is_whole(), self.scrapes.last().map(|last| last.at))
    }

    fn looks_like(&self, other: &Self) -> bool {
        let start = |track: &Self| track.scrapes.first()?.page.get(StartTime);
        let agree = |own: Option<&Scrape<'_>>, theirs: Option<&Scrape<'_>>| {
            own.zip(theirs).is_some_and(|(a, b)| a.page.counters().eq(b.page.counters()))
        };
        if start(self).or(start(other)).is_some() {
            return start(self) == start(other);
        }
        // Ranks end at different times, so only their first pages can agree.
        !self.history.growth.is_empty()
            && agree(self.scrapes.first(), other.scrapes.first())
            && (self.process != other.process || agree(self.scrapes.last(), other.scrapes.last()))
    }

    /// The readings of a gauge that were new. Such a gauge keeps its last value while nothing runs.
    fn fresh_readings(&self, gauge: ServerSeries) -> impl Iterator<Item = f64> {
        self.scrapes.array_windows().filter_map(move |[old, new]| {
            new.page.get(gauge).filter(|new| Some(*new) != old.page.get(gauge))
        })
    }
}

fn total_growth(tracks: &[Track<'_>]) -> Growth {
    let mut total = Growth::new();
    for (series, rise) in tracks.iter().flat_map(|track| &track.history.growth) {
        *total.entry(*series).or_default() += rise;
    }
    total
}

fn figures(tracks: &[Track<'_>]) -> ServerFigures {
    let is_whole = tracks.iter().all(Track::is_whole);
    let counted = Counted(if is_whole { total_growth(tracks) } else { Growth::new() });
    let mean = |sum, count| counted.ratio(sum, count).map(Nanos::from_secs_f64);
    let during = |track: &Track<'_>| {
        track.scrapes.iter().filter(|scrape| scrape.phase == SamplePhase::During).count() as u64
    };
    let [waiting, running, cache_usage] = gauges(tracks, [Waiting, Running, CacheUsage]);
    ServerFigures {
        samples: tracks.iter().map(during).max().unwrap_or_default(),
        waiting,
        running,
        cache_usage,
        prefix_hit_share: counted.prefix_hit_share(),
        preemptions: counted.count(Preemptions),
        input_tokens: counted.count(InputTokens),
        output_tokens: counted.count(OutputTokens),
        mean_queue_time: mean(QueueTimeSum, QueueTimeCount),
        mean_ttft: mean(TtftSum, TtftCount),
        mean_e2el: mean(E2elSum, E2elCount),
        speculation: counted.speculation().or_else(|| speculation_by_gauges(&counted, tracks)),
    }
}

/// The mean and the peak of all servers together, each server at its latest level.
fn gauges<const N: usize>(tracks: &[Track<'_>], series: [ServerSeries; N]) -> [Option<Gauge>; N] {
    let mut scrapes: Vec<_> = (tracks.iter().enumerate())
        .flat_map(|(nth, track)| track.scrapes.iter().map(move |scrape| (nth, scrape)))
        .collect();
    scrapes.sort_by_key(|(_, scrape)| scrape.at);
    let mut latest = vec![ServerPage::default(); tracks.len()];
    let (mut gauges, mut total_weight, mut previous) = ([None::<Gauge>; N], 0.0, None);
    for round in scrapes.chunk_by(|(_, a), (_, b)| a.at == b.at) {
        round.iter().for_each(|(nth, scrape)| latest[*nth].0.extend(&scrape.page.0));
        let Scrape { at, phase, .. } = *round[0].1;
        let seconds = previous.replace(at).map_or(0.0, |previous| at.seconds_since(previous));
        if phase != SamplePhase::During {
            continue;
        }
        let weight = (seconds / SERVER_PERIOD.as_secs_f64()).floor().max(1.0);
        total_weight += weight;
        for (gauge, series) in gauges.iter_mut().zip(series) {
            let levels = latest.iter().filter_map(|page| page.get(series));
            let Some(level) = levels.reduce(|a, b| page::join(series, a, b)) else { continue };
            // A gauge was zero until it first appeared.
            let Gauge { mean, max } = gauge.get_or_insert_default();
            *mean += (level - *mean) * (weight / total_weight);
            *max = max.max(level);
        }
    }
    gauges
}

/// How far each counter rose during the run.
struct Counted(Growth);

impl Counted {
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

    /// By vLLM's formulas, from the counters that llama.cpp has too.
    fn speculation(&self) -> Option<Speculation> {
        Some(Speculation {
            acceptance_percent: Some(100.0 * self.ratio(AcceptedTokens, DraftTokens)?),
            acceptance_length: 1.0 + self.ratio(AcceptedTokens, Drafts)?,
            drafts: Some(figures::Drafts {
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
fn speculation_by_gauges(counted: &Counted, tracks: &[Track<'_>]) -> Option<Speculation> {
    // A gauge that never moved is taken as it stands, unless a counter shows that nothing was drafted.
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
        acceptance_length: exact_length.or_else(|| typical(RecentAcceptanceLength))?,
        drafts: None,
        approximate: approximate.into_iter().flatten().collect(),
    })
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    Some(sum / count).filter(|mean| mean.is_finite())
}
