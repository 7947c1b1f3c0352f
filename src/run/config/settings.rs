//! The settings that belong to the run itself, and to no earlier folder.

use std::path::PathBuf;

use clap::Args;
use serde::Serialize;

use crate::record::values::{self, Tag, write};
use crate::record::{Nanos, Shard, WallTime};
use crate::workload::Flavor;

/// `--flavor`, and the flags of related benchmark tools that are accepted but change no request.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Related tools")]
pub struct RelatedToolSettings {
    /// Give all flags the meanings and defaults that they have in this tool's benchmark [default:
    /// vLLM's]
    #[arg(long, value_name = "TOOL", value_parser = values::choice::<Flavor>())]
    pub flavor: Option<Flavor>,
    /// SGLang's way to write --metadata tag=TEXT
    #[arg(long, value_name = "TEXT", hide = true)]
    pub tag: Option<String>,
    /// Accepted for compatibility with SGLang, where it only says which servers to profile
    #[arg(long, hide = true)]
    pub pd_separated: bool,
    /// Accepted for compatibility with SGLang; prompts are made as the run goes
    #[arg(long, hide = true)]
    pub gsp_fast_prepare: bool,
    /// Accepted for compatibility with InferenceX; prompts are made as the run goes
    #[arg(long, value_name = "N", value_parser = values::whole::<i64>, hide = true)]
    pub random_num_workers: Option<i64>,
}

/// What is recorded and shown while a run goes.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Output")]
pub struct RecordingSettings {
    /// Write one JSON line per request as the run goes
    #[arg(long, value_name = "FILE", group = Tag::PerRank)]
    #[serde(serialize_with = "write::path")]
    pub records: Option<PathBuf>,
    /// Add the result to this file as one line of JSON, as SGLang does
    #[arg(long, value_name = "FILE", hide = true, group = Tag::PerRank)]
    #[serde(serialize_with = "write::path")]
    pub output_file: Option<PathBuf>,
    /// Sample the server's Prometheus metrics throughout the run, and report them beside the client's
    /// figures [default: its /metrics]
    #[arg(long, value_name = "URL", num_args = 0..=1, default_missing_value = "/metrics")]
    #[arg(group = Tag::PerRank)]
    pub server_metrics: Option<String>,
    /// Read the GPUs' energy from DCGM exporters, such as http://host:9400
    #[arg(long, value_name = "URL", num_args = 1.., group = Tag::PerRank)]
    pub gpu_metrics: Vec<String>,
    /// Count only these GPUs of the --gpu-metrics exporters, by index or UUID [default: all]
    #[arg(long, value_name = "IDS", num_args = 1.., value_delimiter = ',')]
    #[arg(value_parser = values::trimmed, group = Tag::PerRank)]
    pub gpu_ids: Vec<String>,
    /// Show the length distributions and the first request, and send nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Show no live figures
    #[arg(long, group = Tag::PerRank)]
    pub disable_tqdm: bool,
    /// The server's version, as the early benchmark_serving.py records it
    #[arg(long, value_name = "TEXT", hide = true)]
    pub version: Option<String>,
}

/// The settings of a run that is spread over several processes, called ranks.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Many machines")]
pub struct ClusterSettings {
    /// Send this process's slice of the load, as one rank under MPI, Slurm or an Indexed Job. Ranks
    /// meet in --result-dir and write their records there; `tokenwire report` merges them
    #[arg(long, group = Tag::PerRank)]
    pub distributed: bool,
    /// The rank, from 0, and the number of ranks, in place of the launcher's
    #[arg(long, value_name = "I/N", value_parser = values::shard, group = Tag::PerRank)]
    #[serde(serialize_with = "write::shard")]
    pub shard: Option<Shard>,
    /// Begin the schedule at this time, in Unix seconds or as 2030-01-31T12:00:00Z. Ranks then need
    /// no shared folder
    #[arg(long, value_name = "TIME", value_parser = values::wall_time, group = Tag::PerRank)]
    #[serde(serialize_with = "write::wall_time")]
    pub start_at: Option<WallTime>,
    /// How long a rank waits for the others
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = values::seconds)]
    #[arg(group = Tag::PerRank)]
    #[serde(serialize_with = "write::seconds")]
    pub rendezvous_timeout: Nanos,
}
