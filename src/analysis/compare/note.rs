//! Notes on what a comparison cannot tell.

use std::path::PathBuf;

use super::change::Regression;
use crate::record::Notable;

#[derive(Debug, strum::AsRefStr, thiserror::Error)]
#[strum(serialize_all = "snake_case")]
pub enum CompareNote {
    #[error(
        "A figure without samples has no interval. Records and --save-detailed hold those of \
         TTFT, TPOT, ITL and E2EL."
    )]
    NoSamples,
    #[error(
        "An interval needs 10 requests, and a sample beyond its percentile: 100 for P99. Raise \
         --num-prompts."
    )]
    FewSamples,
    /// The self-audit doubts a figure that only the comparison asked for.
    #[error(
        "The client may have moved a figure that is shown here, but that the run of {} did not \
         report. `tokenwire report` with --percentile-metrics says by how much.",
        path.display()
    )]
    AddedFigureInDoubt { path: PathBuf },
    /// A figure is past its limit, but its interval includes zero.
    #[error("{0}, but within the noise. Longer runs would tell.")]
    WithinNoise(Regression),
}

impl Notable for CompareNote {}
