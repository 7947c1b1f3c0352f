//! The settings of a run that a study cannot take.

use super::StudyError;
use super::capacity::Search;
use super::settings::{Command, StudyConfig};
use crate::run::plan;

/// Refuses the settings that make no sense for this kind of study.
pub fn refuse_clashes(given: &StudyConfig) -> Result<(), StudyError> {
    let (command, config) = (given.command, &given.run);
    let (load, machines) = (&config.load, &config.machines);
    let (is_capacity, is_rounds) = (command == Command::Capacity, command == Command::Rounds);
    let elsewhere = "Start `tokenwire run` on each machine, once for each point";
    let by_rounds = "Set the load with --rounds and --concurrent";
    let not_here = "It is for `run` and `sweep`";
    let own_load = if is_rounds { by_rounds } else { "It sets the load itself" };
    let is_ab = command == Command::Ab;
    let is_predict = command == Command::Predict;
    let is_overhead = command == Command::Overhead;
    let not_modelled = "The model leaves that out; measure it with `tokenwire sweep`";
    let sets_load = is_capacity || is_rounds || is_ab;
    let in_a_run = "Its blocks are too short for that; make a `tokenwire run` of each side";
    let raises_concurrency = given.own.capacity.search == Search::Concurrency;
    let clashes = [
        (machines.distributed, "distributed", elsewhere),
        (machines.shard.is_some(), "shard", elsewhere),
        (machines.start_at.is_some(), "start-at", elsewhere),
        (is_rounds && load.num_prompts.is_some(), "num-prompts", by_rounds),
        (is_rounds && load.max_concurrency.is_some(), "max-concurrency", by_rounds),
        (is_rounds && load.request_rate.is_some(), "request-rate", by_rounds),
        (is_rounds && load.duration.is_some(), "duration", by_rounds),
        (sets_load && load.ramp_up_strategy.is_some(), "ramp-up-strategy", own_load),
        (
            sets_load && !is_ab && load.multi_turn_concurrency.is_some(),
            "multi-turn-concurrency",
            own_load,
        ),
        (sets_load && !is_ab && load.warmup_overlap, "warmup-overlap", not_here),
        (sets_load && config.dataset_flags.weka.scenario.is_some(), "scenario", not_here),
        (is_capacity && !config.report.assert.is_empty(), "assert", "Give the limits to --goodput"),
        (
            is_ab && !config.report.assert.is_empty(),
            "assert",
            "Give the limits to --max-regression",
        ),
        (is_predict && !config.report.assert.is_empty(), "assert", "A prediction passes no gate"),
        (
            is_predict && config.recording.dry_run,
            "dry-run",
            "With files to fit, it sends nothing anyway",
        ),
        (
            (is_predict || is_overhead) && config.server.base_url.len() > 1,
            "base-url with several servers",
            "Give one of them",
        ),
        (is_overhead && !config.report.assert.is_empty(), "assert", "Read the figures from --json"),
        (is_overhead && config.recording.records.is_some(), "records", not_here),
        (is_overhead && load.profile, "profile", not_here),
        (
            is_predict && config.client.connections.is_some(),
            "connections",
            "Give --max-concurrency",
        ),
        (is_predict && load.warmup_overlap, "warmup-overlap", not_modelled),
        (is_predict && load.cancel_share.is_some(), "cancel-share", not_modelled),
        (is_predict && config.dataset_flags.weka.scenario.is_some(), "scenario", not_modelled),
        (
            is_predict && config.dataset_flags.sessions.system_idle_gap_cap_seconds.is_some(),
            "system-idle-gap-cap-seconds",
            not_modelled,
        ),
        ((is_predict || is_overhead) && config.report.hdr_log.is_some(), "hdr-log", not_here),
        (is_ab && load.profile, "profile", in_a_run),
        (is_ab && config.report.hdr_log.is_some(), "hdr-log", in_a_run),
        (
            (is_ab || is_predict || is_overhead) && config.recording.output_file.is_some(),
            "output-file",
            "Give the file to --json",
        ),
        (
            raises_concurrency && load.request_rate.is_some(),
            "request-rate",
            "Remove it, or --search concurrency",
        ),
        (
            sets_load && plan::fixed_count(config).is_some(),
            "dataset-name generated-shared-prefix",
            "That dataset fixes the number of requests; use prefix_repetition",
        ),
    ];
    let clash = clashes.into_iter().find(|(applies, ..)| *applies);
    clash.map_or(Ok(()), |(_, flag, instead)| Err(StudyError::Clash { flag, command, instead }))
}
