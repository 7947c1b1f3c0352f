//! Notes on a study's findings.

use std::fmt;
use std::path::PathBuf;

use crate::metrics::Figure;
use crate::metrics::names::regression;
use crate::record::{FailureClass, Notable};

#[derive(Clone, Debug, PartialEq, strum::AsRefStr)]
#[strum(serialize_all = "snake_case")]
pub enum FindingNote {
    SweepLegend {
        counts_from_schedule: bool,
        has_repeats: bool,
    },
    CapacityLegend,
    ChartLegend {
        has_limits: bool,
        has_rates: bool,
    },
    ChartWithoutGpus,
    OneRequestMisses,
    ClientTooLate,
    DatasetTooShort,
    /// A concurrency limit kept higher rates of a capacity search from the server.
    RateHeldBack,
    NothingToJudge,
    JudgedByFigures,
    /// `messages` are the first few that differ.
    FailedRequests {
        class: FailureClass,
        requests: u64,
        messages: Vec<String>,
    },
    NoSamples,
    FewSamples,
    AddedFigureInDoubt {
        path: PathBuf,
    },
    WithinNoise {
        figure: Figure,
        change: f64,
        allowed: f64,
    },
}

impl Notable for FindingNote {}

impl fmt::Display for FindingNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SweepLegend { counts_from_schedule, has_repeats } => {
                let schedule = if *counts_from_schedule { " * counts from the schedule." } else { "" };
                let means = " Figures are means over the repeats, ± their 95% interval.";
                write!(f, "Latencies are in ms.{schedule}{}", if *has_repeats { means } else { "" })
            }
            Self::CapacityLegend => f.write_str(
                "Latencies are in ms; * counts from the schedule. Only full trials set the bracket, and the verdict is of those at its ends."),
            Self::ChartLegend { has_limits, has_rates } => {
                let rule = " A point meets the limits if 99% of the requests of each class keep them all, and the server does not fall behind.";
                write!(f, "Latencies are in ms{}. Speed per user is 1000 / median TPOT.{}",
                    if *has_rates { "; * counts from the schedule" } else { "" },
                    if *has_limits { rule } else { "" })
            }
            Self::ChartWithoutGpus => f.write_str("Throughput is each server's whole. --gpus makes it per GPU, and a cost needs that too."),
            Self::OneRequestMisses => f.write_str(
                "Even one request at a time misses the limits. Loosen --goodput, or shorten the prompts."),
            Self::ClientTooLate => f.write_str(
                "The client was too late to judge a higher load. Try more --threads, or --distributed runs."),
            Self::DatasetTooShort => f.write_str(
                "The dataset has too few rows to judge a higher load. Give more, or let them repeat."),
            Self::RateHeldBack => f.write_str(
                "--max-concurrency held requests back, so a higher rate never reached the server. Raise that limit, or remove it."),
            Self::NothingToJudge => f.write_str(
                "A trial could not be judged: its requests were all cancelled, or no reply has a figure that --goodput limits. \
                 Lower --cancel-share, or limit e2el instead."),
            Self::JudgedByFigures => f.write_str(
                "Some files hold only figures, so their points are judged by percentiles. Records and sweeps let each request be judged."),
            Self::FailedRequests { class, requests, messages } => {
                let status = class.status.map(|status| format!(" {status}")).unwrap_or_default();
                let (kind, messages) = (<&str>::from(class.kind), messages.join(" | "));
                write!(f, "{requests} requests failed with {kind}{status}: {messages}")
            }
            Self::NoSamples => f.write_str(
                "A figure without samples has no interval. Records and --save-detailed hold those of \
                 TTFT, TPOT, ITL and E2EL."),
            Self::FewSamples => f.write_str(
                "An interval needs 10 requests, and a sample beyond its percentile: 100 for P99. Raise \
                 --num-prompts."),
            Self::AddedFigureInDoubt { path } => write!(f,
                "The client may have moved a figure that is shown here, but that the run of {} did not \
                 report. `tokenwire report` with --percentile-metrics says by how much.", path.display()),
            Self::WithinNoise { figure, change, allowed } => write!(f,
                "{}, but within the noise. Longer runs would tell.", regression(*figure, *change, *allowed)),
        }
    }
}
