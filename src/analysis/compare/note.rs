//! Notes on what a comparison cannot tell.

use std::fmt;
use std::path::PathBuf;

use super::change::Regression;
use crate::record::Notable;

#[derive(strum::AsRefStr)]
#[strum(serialize_all = "snake_case")]
pub enum CompareNote {
    NoSamples,
    FewSamples,
    /// The self-audit doubts a figure that only the comparison asked for.
    AddedFigureInDoubt {
        path: PathBuf,
    },
    /// A figure is past its limit, but its interval includes zero.
    WithinNoise(Regression),
}

impl Notable for CompareNote {}

impl fmt::Display for CompareNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoSamples => f.write_str(
                "A figure without samples has no interval. Records and --save-detailed hold those of \
                 TTFT, TPOT, ITL and E2EL.",
            ),
            Self::FewSamples => f.write_str(
                "An interval needs 10 requests, and a sample beyond its percentile: 100 for P99. Raise \
                 --num-prompts.",
            ),
            Self::AddedFigureInDoubt { path } => write!(
                f,
                "The client may have moved a figure that is shown here, but that the run of {} did not \
                 report. `tokenwire report` with --percentile-metrics says by how much.",
                path.display()
            ),
            Self::WithinNoise(regression) => {
                write!(f, "{regression}, but within the noise. Longer runs would tell.")
            }
        }
    }
}
