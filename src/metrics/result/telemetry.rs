//! Adds the server's own figures and the GPUs' energy to a result. A live run and its record file
//! both come here with the same samples, so they get the same figures and notes.

use super::RunResult;
use crate::metrics::cost::energy_figures;
use crate::metrics::request::CountSource;
use crate::metrics::server::{
    GpuSample, Monitored, OwnTraffic, ServerNote, ServerSample, Telemetry, Traffic, energy,
    server_figures,
};
use crate::record::Note;

/// If the power was measured over a smaller share of the run than this, a note says so.
const GOOD_COVERAGE: f64 = 0.8;

/// `processes` has what each process of the run was to read, and its samples in the order of time.
pub fn add_telemetry(run: &mut RunResult, processes: &[(Monitored, Telemetry)]) {
    let (mut of_servers, mut of_gpus, mut notes) = (Vec::new(), Vec::new(), Vec::new());
    for (it, Telemetry { server, gpu }) in processes {
        of_servers.extend((!it.servers.is_empty()).then_some((it, &server[..])));
        of_gpus.extend((!it.exporters.is_empty()).then_some((it, &gpu[..])));
    }
    if !of_servers.is_empty() {
        add_server_figures(run, &of_servers, &mut notes);
    }
    if !of_gpus.is_empty() {
        add_power(run, &of_gpus, &mut notes);
    }
    run.notes.extend(notes.into_iter().map(Note::from));
}

fn add_server_figures(
    run: &mut RunResult,
    processes: &[(&Monitored, &[ServerSample])],
    notes: &mut Vec<ServerNote>,
) {
    let counts = run.counts();
    // The servers also worked on the other ranks' requests, and on those that did not succeed.
    let ranks = run.facts.shard.map_or(1, |shard| shard.ranks) as f64;
    let traffic = |requests: u64| {
        let requests = ranks * requests as f64;
        let scale = requests / counts.completed.max(1) as f64;
        Traffic {
            requests,
            input_tokens: scale * counts.input_tokens.as_f64(),
            output_tokens: scale * counts.output_tokens.as_f64(),
        }
    };
    let is_servers_count = counts.output_sources.keys().all(|it| *it == CountSource::Usage);
    let own = OwnTraffic {
        completed: traffic(counts.completed),
        sent: traffic(counts.requests()),
        exact_output: is_servers_count.then_some(counts.output_tokens.0),
    };
    run.server = server_figures(processes, own, notes);
}

fn add_power(
    run: &mut RunResult,
    processes: &[(&Monitored, &[GpuSample])],
    notes: &mut Vec<ServerNote>,
) {
    let found = energy(processes, run.summary.duration);
    match found {
        Ok(found) => {
            let (shown, given) = (found.gpus, run.facts.selection.hardware.gpus);
            let given = given.filter(|it| *it as usize != shown && run.facts.shard.is_none());
            notes.extend(given.map(|given| ServerNote::OtherGpus { shown, given }));
            let coverage = found.coverage;
            notes.extend(
                (coverage < GOOD_COVERAGE).then_some(ServerNote::EnergyOfAPart { coverage }),
            );
        }
        Err(lack) => {
            let mut last_samples = processes.iter().flat_map(|(monitored, samples)| {
                let last_of = |nth| samples.iter().rfind(|sample| sample.exporter == nth);
                (0..monitored.exporters.len()).filter_map(last_of)
            });
            let error = last_samples.find_map(|sample| sample.error.clone());
            notes.push(error.map_or(ServerNote::NoEnergy(lack), ServerNote::EnergyUnread));
        }
    }
    // One rank has only a share of the tokens that the GPUs made, so it has no energy per token.
    let rates = run.facts.shard.is_none().then(|| run.summary.token_rates());
    run.summary.figures.extend(energy_figures(found.ok().map(|found| found.watts), rates));
}
