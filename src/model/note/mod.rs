//! What a user should know about a run. A note is a kind and its figures; `formats` has the words.

mod flags;
mod run;
mod workload;

pub use flags::FlagNote;
pub use run::{FlushRefusal, MetricsTrouble, RunNote};
pub use workload::WorkloadNote;

#[derive(Clone, Debug, PartialEq)]
pub enum Note {
    Flag(FlagNote),
    Workload(WorkloadNote),
    Run(RunNote),
    /// One that was read from a file, in the words of the release that wrote it.
    Recorded(String),
}

impl From<FlagNote> for Note {
    fn from(note: FlagNote) -> Self {
        Self::Flag(note)
    }
}

impl From<WorkloadNote> for Note {
    fn from(note: WorkloadNote) -> Self {
        Self::Workload(note)
    }
}

impl From<RunNote> for Note {
    fn from(note: RunNote) -> Self {
        Self::Run(note)
    }
}

impl From<String> for Note {
    fn from(text: String) -> Self {
        Self::Recorded(text)
    }
}
