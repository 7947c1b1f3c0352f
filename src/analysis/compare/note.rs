//! Notes on what a comparison cannot tell, and on what it left out.

use std::path::PathBuf;

use super::SIDE_NAMES;
use super::change::NoInterval;
use crate::record::Notable;

/// In each note, `side` is 0 for A, and 1 for B.
#[derive(Clone, Debug, PartialEq, strum::AsRefStr, thiserror::Error)]
#[strum(serialize_all = "snake_case")]
pub enum CompareNote {
    #[error(
        "One run a side cannot show how much a server varies between runs, so the intervals allow \
         for 15% (30% for TTFT and tails). `tokenwire ab` finds smaller changes."
    )]
    SingleRuns,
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
    #[error(
        "Too few requests ran outside the blocks' ramps to give every figure an interval. P99 needs \
         over 200 a side. Raise --duration."
    )]
    FewPairs,
    #[error(
        "{} did less work, with more failures or shorter texts. Where that could be why it looks \
         faster, the verdict is unknown.", SIDE_NAMES[*side]
    )]
    LessWork { side: usize },
    #[error(
        "{}'s tokens seem to be held back and then sent together, as a buffering proxy does. That \
         lowers TPOT and ITL, but no token arrives sooner. Go by TTFT and E2EL.", SIDE_NAMES[*side]
    )]
    HeldBack { side: usize },
    /// The self-audit doubts a figure that only the comparison asked for.
    #[error(
        "The client may have moved a figure that is shown here, but that the run of {} did not \
         report. `tokenwire report` with --percentile-metrics says by how much.",
        path.display()
    )]
    AddedFigureInDoubt { path: PathBuf },
    #[error("Only {} has these loads, so they are left out: {loads}.", SIDE_NAMES[*side])]
    Unmatched { side: usize, loads: String },
    #[error("A file of the folder is left out: {cause}.")]
    LeftOut { cause: String },
    #[error("Runs that agree in every figure are copies, and count once.")]
    Copies,
}

impl CompareNote {
    /// The note that says how to get an interval, if there is a way.
    pub fn of_lack(lack: NoInterval) -> Option<Self> {
        match lack {
            NoInterval::NoSamples => Some(Self::NoSamples),
            NoInterval::FewSamples => Some(Self::FewSamples),
            NoInterval::FewPairs => Some(Self::FewPairs),
            NoInterval::NoSpread | NoInterval::Count => None,
        }
    }
}

impl Notable for CompareNote {}
