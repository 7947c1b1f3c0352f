//! Notes on a study's findings.

use std::path::PathBuf;

use super::Notable;
use crate::model::{FailureClass, Figure};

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
