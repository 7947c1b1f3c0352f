//! What a user should know about a run, in the plain form that all features share.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Something that the user should know, such as a flag that had no effect.
///
/// Each feature has its own enum of notes, which becomes this plain form when it leaves the feature.
/// Files hold a note as its text alone, with the kinds in a list of their own.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
#[non_exhaustive]
pub struct Note {
    /// The name by which programs know the note, as under `note_kinds` in a result's JSON.
    #[serde(skip, default = "unknown_kind")]
    pub kind: String,
    /// The words for people. They may change between releases.
    pub text: String,
}

/// The kind of a note that was read from a file which does not list the kinds.
fn unknown_kind() -> String {
    "recorded".to_owned()
}

/// A feature's enum of notes. `AsRef<str>` gives a note's kind, and `Display` its words.
pub trait Notable: AsRef<str> + fmt::Display {}

impl<N: Notable> From<N> for Note {
    fn from(note: N) -> Self {
        Self { kind: note.as_ref().to_owned(), text: note.to_string() }
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Stores a list of notes under the two keys `notes` and `note_kinds`. Use it as
/// `#[serde(flatten, with = "stored_notes")]`.
pub mod stored_notes {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Note;

    #[derive(Default, Serialize, Deserialize)]
    #[serde(default)]
    struct Lists {
        notes: Vec<Note>,
        note_kinds: Vec<String>,
    }

    pub fn serialize<S: Serializer>(notes: &[Note], out: S) -> Result<S::Ok, S::Error> {
        let note_kinds = notes.iter().map(|note| note.kind.clone()).collect();
        Lists { notes: notes.to_vec(), note_kinds }.serialize(out)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Note>, D::Error> {
        let Lists { mut notes, note_kinds } = Lists::deserialize(input)?;
        if notes.len() == note_kinds.len() {
            notes.iter_mut().zip(note_kinds).for_each(|(note, kind)| note.kind = kind);
        }
        Ok(notes)
    }
}
