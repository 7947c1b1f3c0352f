//! The server's own figures for a run and its GPUs' energy, from samples of Prometheus metrics.
//!
//! `page` reads one page, `history` follows one address over time, `track` picks one address for
//! each server, `figures` adds the servers up, and `coverage` compares the sum with the run.

mod coverage;
mod energy;
mod figures;
mod history;
mod note;
mod page;
mod prometheus;
mod samples;
mod telemetry_log;
#[cfg(test)]
mod tests;
mod track;

pub use self::coverage::OwnTraffic;
use self::coverage::covers_run;
pub use self::energy::{energy, read_gpu_page};
use self::figures::figures_of;
pub use self::figures::{Gauge, Levels, ServerFigures, Speculation};
pub use self::history::Traffic;
pub use self::note::ServerNote;
pub use self::page::read_server_page;
#[cfg(test)]
pub use self::samples::Offset;
pub use self::samples::{
    GpuReading, GpuSample, MetricsTrouble, Monitored, PageAddress, SERVER_PERIOD, SamplePhase,
    ServerPage, ServerSample, Telemetry,
};
pub use self::telemetry_log::{Backoff, TelemetryLog};
use self::track::{Track, tracks};
use super::figure::Total;

/// A server that counts less than this share of the client's output is probably one of several.
const LEAST_SHARE: f64 = 0.75;
/// A count above this many times the client's output, plus this many tokens, is mostly other
/// clients' traffic.
const MOST_OUTPUT: (f64, f64) = (2.0, 1000.0);

/// The figures of all the servers that `processes` read, each server counted once. Doubts about
/// them are added to `notes`.
pub fn server_figures(
    processes: &[(&Monitored, &[ServerSample])],
    own: OwnTraffic,
    notes: &mut Vec<ServerNote>,
) -> Option<ServerFigures> {
    // Earlier releases sampled for some datasets without being asked.
    let was_sampled = |(monitored, samples): &(&Monitored, &[ServerSample])| {
        !monitored.servers_are_implied || samples.iter().any(|it| it.phase == SamplePhase::During)
    };
    // If only some ranks had `--server-metrics`, the others may have read the same servers at other
    // addresses.
    let sampled = Vec::from_iter(processes.iter().copied().filter(was_sampled));
    match sampled.is_empty() {
        true => default_figures(processes, own),
        false => sampled_figures(&sampled, own, notes),
    }
}

/// The figures from the two pages that a run reads by default. Nobody asked for them, so any doubt
/// removes them without a note.
fn default_figures(
    processes: &[(&Monitored, &[ServerSample])],
    own: OwnTraffic,
) -> Option<ServerFigures> {
    let tracks = tracks(processes, own.sent).ok().filter(|tracks| covers_run(tracks, own))?;
    let figures = figures_of(&tracks);
    // The one reading of a gauge shows only the run's last steps.
    let speculation = figures.speculation.and_then(Speculation::without_approximate);
    Some(ServerFigures { covers_run: true, is_default_read: true, speculation, ..figures })
}

fn sampled_figures(
    processes: &[(&Monitored, &[ServerSample])],
    own: OwnTraffic,
    notes: &mut Vec<ServerNote>,
) -> Option<ServerFigures> {
    let (traffic, own_output) = (own.sent, own.exact_output.unwrap_or_default());
    let trouble = processes.iter().find_map(|(_, samples)| trouble_of(samples));
    let tracks = tracks(processes, traffic).map_err(|note| notes.push(note)).ok()?;
    let is_known = |track: &Track<'_>| track.scrapes.iter().any(|it| it.page.is_known());
    // A sum that lacks one server would be wrong.
    if !tracks.iter().any(is_known) || tracks.iter().any(|track| track.scrapes.is_empty()) {
        let trouble = trouble.unwrap_or(MetricsTrouble::NoKnownMetric);
        notes.push(ServerNote::ServerMetricsUnread(trouble));
        return None;
    }
    let figures = ServerFigures { covers_run: covers_run(&tracks, own), ..figures_of(&tracks) };
    let approximate = figures.speculation.iter().flat_map(|found| &found.approximate);
    let is_approximate = |total| approximate.clone().any(|it| *it == total);
    let [rate, length] =
        [Total::SpecDecodeAcceptanceRate, Total::SpecDecodeAcceptanceLength].map(is_approximate);
    notes.extend((rate || length).then_some(ServerNote::ApproximateAcceptance { rate, length }));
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
