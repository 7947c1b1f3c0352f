//! What a user should know about a run. A note is a kind and its figures; `formats` has the words.

mod flags;

pub use flags::FlagNote;

#[derive(Clone, Debug, PartialEq)]
pub enum Note {
    Flag(FlagNote),
    /// One that was read from a file, in the words of the release that wrote it.
    Recorded(String),
}

impl From<FlagNote> for Note {
    fn from(note: FlagNote) -> Self {
        Self::Flag(note)
    }
}

impl From<String> for Note {
    fn from(text: String) -> Self {
        Self::Recorded(text)
    }
}
