//! Picks one series of pages for each server, however many processes and addresses reached it.

use std::collections::BTreeMap;

use super::history::{CounterHistory, Growth, Scrape, Traffic};
use super::note::ServerNote;
use super::samples::{Monitored, PageAddress, SamplePhase, ServerSample, ServerSeries};

/// The pages of one address, as one process read them.
pub struct Track<'a> {
    process: usize,
    pub address: &'a PageAddress,
    /// The pages, beginning with the last one from before the run.
    pub scrapes: Vec<Scrape<'a>>,
    pub history: CounterHistory,
}

/// One track for each server. If several ranks read one server, the track of the last to end is
/// used, since it has seen the most.
pub fn tracks<'a>(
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
            let history = CounterHistory::of(&scrapes, traffic)
                .ok_or_else(|| ServerNote::MetricsOfReplicas { origin: address.origin.clone() })?;
            let track = Track { process, address, scrapes, history };
            if by_address
                .get(&*address.id)
                .is_none_or(|held| held.completeness() < track.completeness())
            {
                by_address.insert(&address.id, track);
            }
        }
    }
    let mut tracks: Vec<_> = by_address.into_values().collect();
    tracks.sort_by_key(|track| std::cmp::Reverse(track.completeness()));
    Ok(without_aliases(tracks, traffic))
}

/// Drops each track that is an earlier track's server under another address.
///
/// Replicas that started together can look alike too. So a track is dropped only if the others
/// account for the client's traffic better without it.
fn without_aliases(tracks: Vec<Track<'_>>, traffic: Traffic) -> Vec<Track<'_>> {
    let mut total = total_growth(&tracks);
    let reference =
        traffic.reference_counters().into_iter().find(|(it, ..)| total.contains_key(it));
    let mut kept = Vec::<Track<'_>>::new();
    for track in tracks {
        let is_surplus = reference.is_none_or(|(series, own, _)| {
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
    /// Whether the track has a page from before the run and one from after it. Counters need both.
    pub fn is_whole(&self) -> bool {
        let phase = |scrape: Option<&Scrape<'_>>| scrape.map(|it| it.phase);
        phase(self.scrapes.first()) == Some(SamplePhase::Before)
            && phase(self.scrapes.last()) == Some(SamplePhase::After)
    }

    /// A key by which the more useful of two tracks is the greater.
    fn completeness(&self) -> impl Ord + use<> {
        (self.is_whole(), self.scrapes.last().map(|last| last.at))
    }

    /// Whether both tracks seem to be of one server, by its start time or else by its counters.
    fn looks_like(&self, other: &Self) -> bool {
        let start = |track: &Self| track.scrapes.first()?.page.get(ServerSeries::StartTime);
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

    /// The readings of a gauge that differ from the one before. A gauge of the latest steps keeps
    /// its last value while nothing runs, so repeats say nothing.
    pub fn fresh_readings(&self, gauge: ServerSeries) -> impl Iterator<Item = f64> {
        self.scrapes.array_windows().filter_map(move |[old, new]| {
            new.page.get(gauge).filter(|new| Some(*new) != old.page.get(gauge))
        })
    }
}

/// How far each counter rose, over all tracks together.
pub fn total_growth(tracks: &[Track<'_>]) -> Growth {
    let mut total = Growth::new();
    for (series, rise) in tracks.iter().flat_map(|track| &track.history.growth) {
        *total.entry(*series).or_default() += rise;
    }
    total
}
