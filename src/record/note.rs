//! What a user should know about a run, in the plain form that all features share.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Something that the user should know, such as a flag that had no effect.
///
/// Each feature has its own enum of notes, which becomes this plain form when it leaves the feature.
/// Files hold a note as its text alone, with the kinds in a list of their own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Note {
    /// The name by which programs know the note, as under `note_kinds` in a result's JSON.
    pub kind: String,
    /// The words for people. They may change between releases.
    pub text: String,
    /// What the note is about, such as one server, if notes of its kind can be about several things.
    /// Files do not hold it.
    pub(crate) subject: String,
}

/// A feature's enum of notes. `AsRef<str>` gives a note's kind, and `Display` its words.
pub trait Notable: AsRef<str> + fmt::Display {
    /// Tells apart notes of one kind that a study must not merge, such as those on two servers.
    fn subject(&self) -> &str {
        ""
    }
}

impl<N: Notable> From<N> for Note {
    fn from(note: N) -> Self {
        Self {
            kind: note.as_ref().to_owned(),
            text: note.to_string(),
            subject: note.subject().to_owned(),
        }
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Serialize for Note {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&self.text)
    }
}

/// The kind is `recorded` until [`with_kinds`] supplies the real one.
impl<'de> Deserialize<'de> for Note {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = String::deserialize(input)?;
        Ok(Self { kind: "recorded".to_owned(), text, subject: String::new() })
    }
}

/// Gives notes that were read from a file the kinds that the file lists for them.
pub fn with_kinds(notes: Vec<Note>, kinds: Vec<String>) -> Vec<Note> {
    if notes.len() != kinds.len() {
        return notes;
    }
    notes.into_iter().zip(kinds).map(|(note, kind)| Note { kind, ..note }).collect()
}
