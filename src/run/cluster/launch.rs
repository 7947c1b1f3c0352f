//! Makes each rank's own plan from the config that all ranks share.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::record::values::{self, Tag};
use crate::record::{Shard, digest};
use crate::run::config::{Config, Configurable};
use crate::run::error::RunError;
use crate::run::plan::{Plan, PlanError, with_label};
use crate::run::rendezvous::Rendezvous;
use crate::run::sequence;

/// Each launcher's variables for the rank and the world size. MPI comes first, since it may run
/// inside the others.
const LAUNCHERS: [(&str, &[&str]); 5] = [
    ("OMPI_COMM_WORLD_RANK", &["OMPI_COMM_WORLD_SIZE"]),
    ("PMI_RANK", &["PMI_SIZE"]),
    ("SLURM_PROCID", &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"]),
    ("JOB_COMPLETION_INDEX", &["JOB_COMPLETIONS", "WORLD_SIZE"]),
    PLAIN_LAUNCHER,
];
const PLAIN_LAUNCHER: (&str, &[&str]) = ("RANK", &["WORLD_SIZE"]);

/// Returns the plan of this process. A rank without `--start-at` first waits for the others.
pub fn launch(
    given: &Config,
    catch_interrupts: impl FnOnce() -> Result<Arc<AtomicBool>, RunError>,
) -> Result<(Plan, Option<Rendezvous>), RunError> {
    let (mut config, machines) = (given.clone(), &given.machines);
    if machines.distributed && machines.shard.is_none() {
        config.machines.shard = Some(of_launcher(|name| std::env::var(name).ok())?);
    }
    let plain = Plan::new(&config)?;
    let Some(shard) = plain.shard else { return Ok((plain, None)) };
    let of_records = given.recording.records.as_deref().and_then(Path::parent);
    let folder =
        PathBuf::from(given.report.result_dir.as_deref().or(of_records).unwrap_or(Path::new("")));
    let workload = workload_digest(given);
    let (rendezvous, seed) = match machines.start_at {
        None if !plain.output.recording.dry_run => {
            sequence::check_paths(&plain, &Default::default())?;
            let timeout = machines.rendezvous_timeout;
            let (rendezvous, seed) =
                Rendezvous::join(&folder, shard, workload, timeout, &*catch_interrupts()?)?;
            (Some(rendezvous), seed as u32)
        }
        start => (None, digest((workload, start.map(|at| at.0.0))) as u32),
    };
    config.source.default_text_seed(seed);
    config.body.request_id_prefix.get_or_insert(format!("bench-{seed:08x}-"));
    let mut repeatable = Plan::new(&config)?.given;
    repeatable.retain(|name, _| name != "shard" || machines.shard.is_some());

    let (report, recording) = (&mut config.report, &mut config.recording);
    recording.records.get_or_insert(folder.join("records.jsonl"));
    let own_files = [
        &mut recording.records,
        &mut recording.output_file,
        &mut report.html,
        &mut report.markdown,
        &mut report.hdr_log,
        &mut report.result_filename,
    ];
    for path in own_files.into_iter().flatten() {
        *path = with_label(path, &format!("rank-{}", shard.rank));
    }
    report.result_dir.take_if(|_| !report.save_result && !report.append_result);
    let workload_digest = Some(format!("{workload:016x}"));
    Ok((Plan { given: repeatable, workload_digest, ..Plan::new(&config)? }, rendezvous))
}

/// Returns a digest of the settings and input files, which must be equal on all ranks of one run.
fn workload_digest(config: &Config) -> u64 {
    let mut shared = config.given();
    shared.retain(|name, _| !config.setting(name).is_ok_and(|it| it.has(Tag::PerRank)));
    // Each rank may have the dataset in another place, so only its content counts.
    shared.shift_remove("dataset-path");
    let parts = std::iter::once(config).chain(config.mix.class.iter().map(|class| &*class.own));
    let inputs = parts
        .flat_map(|it| [&it.source.dataset_path, &it.source.dataset, &it.body.hyperparameter_path]);
    let contents: Vec<_> = inputs.flatten().map(|path| content_digests(path)).collect();
    digest((serde_json::Value::from(shared).to_string(), contents))
}

/// Returns a digest of a file, or of each file directly in a folder. Pipes are left for the dataset's
/// reader, which also reports what cannot be read.
fn content_digests(path: &Path) -> Vec<String> {
    let mut files = match fs::read_dir(path) {
        Ok(entries) => {
            let visible =
                entries.flatten().filter(|it| !it.file_name().as_bytes().starts_with(b"."));
            visible.map(|entry| entry.path()).collect()
        }
        Err(_) => vec![path.to_owned()],
    };
    files.retain(|file| file.is_file());
    files.sort();
    let of_file = |file: PathBuf| {
        let mut state = blake2b_simd::blake2bp::State::new();
        io::copy(&mut File::open(file).ok()?, &mut state).ok()?;
        Some(state.finalize().to_hex().to_string())
    };
    files.into_iter().filter_map(of_file).collect()
}

/// Reads the rank and the number of ranks from a launcher's environment variables.
fn of_launcher(variable: impl Fn(&str) -> Option<String>) -> Result<Shard, PlanError> {
    // torchrun's workers all inherit the rank of whatever started it.
    let torchrun = variable("TORCHELASTIC_RUN_ID").map(|_| PLAIN_LAUNCHER);
    let mut launchers = torchrun.into_iter().chain(LAUNCHERS);
    let found = launchers.find_map(|(name, sizes)| Some((name, variable(name)?, sizes)));
    let (rank_variable, rank, sizes) = found.ok_or(PlanError::NoLauncher)?;
    let ranks = sizes.iter().find_map(|name| variable(name)).unwrap_or_default();
    values::shard(&format!("{rank}/{ranks}"))
        .map_err(|_| PlanError::WorldSize { rank_variable, size_variables: sizes.join(" or ") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn datasets_are_compared_by_content_and_not_by_path_or_size() {
        let digests = ["one", "one", "two"].map(|text| {
            let folder = tempfile::tempdir().unwrap();
            let file = folder.path().join("rows.jsonl");
            fs::write(&file, text).unwrap();
            [file, folder.path().to_owned()].map(|path| {
                let mut config = Config::default();
                config.source.dataset_path = Some(path);
                workload_digest(&config)
            })
        });
        assert_eq!(digests[0], digests[1]);
        assert!(digests[0].iter().all(|digest| !digests[2].contains(digest)));
    }

    #[test]
    fn each_launcher_is_understood_and_the_innermost_wins() {
        for (environment, expected) in [
            ("SLURM_PROCID=0 SLURM_NTASKS=1 PMI_RANK=2 PMI_SIZE=3", Some((2, 3))),
            ("OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=4", Some((1, 4))),
            ("SLURM_PROCID=1 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=2", Some((1, 2))),
            ("JOB_COMPLETION_INDEX=0 JOB_COMPLETIONS=5", Some((0, 5))),
            (
                "SLURM_PROCID=0 SLURM_NTASKS=1 RANK=2 WORLD_SIZE=4 TORCHELASTIC_RUN_ID=a",
                Some((2, 4)),
            ),
            ("PMI_RANK=0 PMI_SIZE=2 RANK=3 WORLD_SIZE=4 TORCHELASTIC_RUN_ID=a", Some((3, 4))),
            ("SLURM_PROCID=1 SLURM_NTASKS=2 RANK=0 WORLD_SIZE=4", Some((1, 2))),
            ("JOB_COMPLETION_INDEX=0", None),
            ("RANK=3 WORLD_SIZE=3", None),
            ("", None),
        ] {
            let variable = |name: &str| {
                environment
                    .split(' ')
                    .find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
            };
            assert_eq!(
                of_launcher(variable).ok().map(|shard| (shard.rank, shard.ranks)),
                expected,
                "{environment}"
            );
        }
    }
}
