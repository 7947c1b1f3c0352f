//! The words of notes, and how they are kept in files.

mod figures;
mod findings;
mod flags;
mod reading;
mod run;
mod shard_flaw;
mod workload;

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use strum::VariantNames;

pub(super) use self::figures::counted;
use crate::model::{FigureNote, Note};

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag(note) => note.fmt(f),
            Self::Workload(note) => note.fmt(f),
            Self::Run(note) => note.fmt(f),
            Self::Figure(note) => note.fmt(f),
            Self::Finding(note) => note.fmt(f),
            Self::Read(note) => note.fmt(f),
            Self::Recorded { text, .. } => f.write_str(text),
        }
    }
}

impl Serialize for Note {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Note {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input).map(Self::recorded)
    }
}

impl Note {
    /// Notes with one topic say the same of different runs: they are of one kind and, where a kind
    /// can be about several things, such as flags, about the same one.
    pub fn topic(&self) -> (String, String) {
        let kind = self.kind();
        if FigureNote::VARIANTS.contains(&kind) && !kind.starts_with("assert") {
            return (kind.to_owned(), String::new());
        }
        // A note that was read back has only its words to name its subject.
        let text = self.to_string();
        let is_amount = |word: &&str| {
            let word = word.trim_matches(|c: char| c.is_ascii_punctuation());
            word.parse::<f64>().is_ok() || matches!(word, "µs" | "ms" | "s")
        };
        (kind.to_owned(), text.split(' ').filter(|word| !is_amount(word)).collect())
    }
}

/// Gives notes that were read from a file the kinds that it lists for them.
pub(super) fn with_kinds(notes: Vec<Note>, kinds: Vec<String>) -> Vec<Note> {
    if notes.len() != kinds.len() {
        return notes;
    }
    let recorded = |(note, kind): (Note, _)| Note::Recorded { kind, text: note.to_string() };
    notes.into_iter().zip(kinds).map(recorded).collect()
}
