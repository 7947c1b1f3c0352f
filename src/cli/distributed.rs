//! A run that several processes share: its flags, and each rank's own plan.

use std::path::{Path, PathBuf};

use clap::Args;

use super::planning::UsageError;
use super::words::Words;
use super::{Error, values};
use crate::cluster::Rendezvous;
use crate::model::digest;
use crate::model::{Nanos, Shard, WallTime};
use crate::run::RunError;
use crate::run::plan::Plan;
use crate::sys;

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
/// The flags that may differ between the ranks of one run.
const LOCAL_FLAGS: [&str; 25] = [
    "distributed",
    "shard",
    "start-at",
    "rendezvous-timeout",
    "base-url",
    "ip-list",
    "host",
    "port",
    "api-key",
    "header",
    "ca-cert",
    "dataset-path",
    "threads",
    "pin-cpus",
    "busy-poll",
    "result-dir",
    "result-filename",
    "save-result",
    "save-detailed",
    "output-file",
    "records",
    "html",
    "hdr-log",
    "server-metrics",
    "disable-tqdm",
];
/// A later start would send so much of the schedule at once that it could not be measured.
const MOST_LATE: Nanos = Nanos::from_secs(30);

#[derive(Args)]
#[command(next_help_heading = "Many machines")]
pub struct DistributedFlags {
    /// Send this process's slice of the load, as one rank under MPI, Slurm or an Indexed Job. Ranks
    /// meet in --result-dir and write their records there; `tokenwire report` merges them
    #[arg(long)]
    distributed: bool,
    /// The rank, from 0, and the number of ranks, in place of the launcher's
    #[arg(long, value_name = "I/N", value_parser = values::shard)]
    shard: Option<Shard>,
    /// Begin the schedule at this time, in Unix seconds or as 2030-01-31T12:00:00Z. Ranks then need no shared folder
    #[arg(long, value_name = "TIME", value_parser = values::wall_time)]
    pub start_at: Option<WallTime>,
    /// How long a rank waits for the others
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = values::seconds)]
    rendezvous_timeout: Nanos,
}

impl DistributedFlags {
    pub fn has_set_start(&self) -> bool {
        self.distributed || self.shard.is_some() || self.start_at.is_some()
    }

    pub fn shard(&self) -> Result<Option<Shard>, UsageError> {
        if let Some(late) =
            self.start_at.map(|at| sys::wall_time().0 - at.0).filter(|late| *late > MOST_LATE)
        {
            return Err(UsageError::StartPassed(late));
        }
        match self.shard {
            None if self.distributed => of_launcher(|name| std::env::var(name).ok()).map(Some),
            given => Ok(given),
        }
    }

    /// The plan of this process. Without `--start-at`, it first waits for the other ranks.
    pub fn plan(&self, mut words: Words) -> Result<(Plan, Option<Rendezvous>), Error> {
        let given = words.plan()?;
        let Some(shard) = given.shard else { return Ok((given, None)) };
        let of_records = given.output.records.as_deref().and_then(Path::parent);
        let folder = words
            .get("result-dir")
            .map(Path::new)
            .or(of_records)
            .map(PathBuf::from)
            .unwrap_or_default();
        let dataset = words.get("dataset-path").map(Path::new).filter(|path| path.is_file());
        let workload = digest((
            words.digest(&LOCAL_FLAGS),
            dataset.and_then(|path| Some(path.metadata().ok()?.len())),
        ));
        let (rendezvous, seed) = match self.start_at {
            None if !given.output.dry_run => {
                crate::run::check_paths(&given, &Default::default())?;
                let interrupt = super::terminal::interrupt_flag()?;
                let (rendezvous, seed) =
                    Rendezvous::join(&folder, shard, workload, self.rendezvous_timeout, &interrupt)
                        .map_err(RunError::from)?;
                (Some(rendezvous), seed as u32)
            }
            start => (None, digest((workload, start.map(|at| at.0.0))) as u32),
        };
        if !words.has("seed") && !words.has("text-seed") {
            words.set("text-seed", seed.to_string());
        }
        if !words.has("request-id-prefix") {
            words.set("request-id-prefix", format!("bench-{seed:08x}-"));
        }
        let (command, name) = (words.plan()?.command, format!("rank-{}", shard.rank));
        if !words.has("records") {
            words.set("records", folder.join("records.jsonl"));
        }
        ["records", "html", "hdr-log", "result-filename", "output-file"]
            .into_iter()
            .for_each(|flag| words.add_to_file_name(flag, &name));
        if !words.has("save-result") && !words.has("append-result") {
            words.take("result-dir");
        }
        Ok((
            Plan { command, workload_digest: Some(format!("{workload:016x}")), ..words.plan()? },
            rendezvous,
        ))
    }
}

fn of_launcher(variable: impl Fn(&str) -> Option<String>) -> Result<Shard, UsageError> {
    // torchrun's workers all inherit the rank of whatever started it.
    let torchrun = variable("TORCHELASTIC_RUN_ID").map(|_| PLAIN_LAUNCHER);
    let found = torchrun
        .into_iter()
        .chain(LAUNCHERS)
        .find_map(|(name, sizes)| Some((name, variable(name)?, sizes)));
    let (rank_variable, rank, sizes) = found.ok_or(UsageError::NoLauncher)?;
    let ranks = sizes.iter().find_map(|name| variable(name)).unwrap_or_default();
    values::shard(&format!("{rank}/{ranks}"))
        .map_err(|_| UsageError::WorldSize { rank_variable, size_variables: sizes.join(" or ") })
}

#[cfg(test)]
mod tests {
    use super::*;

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
