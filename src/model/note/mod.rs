//! What a user should know about a run. A note is a kind and its figures; `formats` has the words.

mod figures;
mod findings;
mod flags;
mod reading;
mod run;
mod shard_flaw;
mod workload;

pub use figures::{FigureNote, LengthCause};
pub use findings::FindingNote;
pub use flags::{FlagNote, Tool};
pub use reading::ReadNote;
pub use run::{FlushRefusal, MetricsTrouble, RunNote};
pub use shard_flaw::ShardFlaw;
pub use workload::WorkloadNote;

#[derive(Clone, Debug, PartialEq)]
pub enum Note {
    Flag(FlagNote),
    Workload(WorkloadNote),
    Run(RunNote),
    Figure(FigureNote),
    Finding(FindingNote),
    Read(ReadNote),
    /// One that was read from a file, in the words of the release that wrote it.
    Recorded {
        kind: String,
        text: String,
    },
}

impl Note {
    /// One from a file that names no kinds.
    pub fn recorded(text: String) -> Self {
        Self::Recorded { kind: "recorded".to_owned(), text }
    }

    /// What programs know it by.
    pub fn kind(&self) -> &str {
        match self {
            Self::Flag(note) => <&str>::from(note),
            Self::Workload(note) => <&str>::from(note),
            Self::Run(note) => <&str>::from(note),
            Self::Figure(note) => <&str>::from(note),
            Self::Finding(note) => <&str>::from(note),
            Self::Read(note) => <&str>::from(note),
            Self::Recorded { kind, .. } => kind,
        }
    }
}

impl From<FigureNote> for Note {
    fn from(note: FigureNote) -> Self {
        Self::Figure(note)
    }
}

impl From<FindingNote> for Note {
    fn from(note: FindingNote) -> Self {
        Self::Finding(note)
    }
}

impl From<ReadNote> for Note {
    fn from(note: ReadNote) -> Self {
        Self::Read(note)
    }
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
