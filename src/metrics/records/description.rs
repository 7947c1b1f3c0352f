//! The `run` object on a record file's first line, as a module for `#[serde(with)]`.
//!
//! The object holds the run's [`Facts`]. A note is stored as its text alone, so the object also lists
//! the notes' kinds under `note_kinds`.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::metrics::facts::Facts;
use crate::record::with_kinds;

#[derive(Serialize)]
struct Description<'a> {
    #[serde(flatten)]
    facts: &'a Facts,
    note_kinds: Vec<&'a str>,
}

pub fn serialize<S: Serializer>(facts: &Option<Box<Facts>>, out: S) -> Result<S::Ok, S::Error> {
    let run = |facts| Description {
        facts,
        note_kinds: facts.notes.iter().map(|note| &*note.kind).collect(),
    };
    facts.as_deref().map(run).serialize(out)
}

pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Box<Facts>>, D::Error> {
    let Some(run) = Option::<Value>::deserialize(input)? else { return Ok(None) };
    let mut facts = Box::<Facts>::deserialize(&run).map_err(D::Error::custom)?;
    facts.notes = with_kinds(facts.notes, Vec::deserialize(&run["note_kinds"]).unwrap_or_default());
    Ok(Some(facts))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::metrics::records::note::ReadNote;
    use crate::record::Note;

    #[test]
    fn a_note_keeps_its_words_and_its_kind() {
        let note = Note::from(ReadNote::UnknownSettings);
        let facts = Box::new(Facts { notes: vec![note.clone()], ..Facts::default() });
        let written = serialize(&Some(facts), serde_json::value::Serializer).unwrap();
        let released = json!({ "notes": written["notes"] });
        for (run, kind) in [(written, "unknown_settings"), (released, "recorded")] {
            let read = &deserialize(run).unwrap().unwrap().notes[0];
            assert_eq!((read.to_string(), read.kind.as_str()), (note.to_string(), kind));
        }
    }
}
