//! A study's findings as JSON.

use std::io::{self, Write};

use serde_json::json;

use super::SCHEMA;
use super::findings::Findings;
use crate::record::ConcernKind;

impl Findings {
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut object = self.top_level.clone();
        object.insert(self.rows_key.to_owned(), json!(self.rows));
        let own = json!({
            "schema": SCHEMA,
            "version": env!("CARGO_PKG_VERSION"),
            "study": self.kind,
            "command": self.command,
            "spec": self.spec,
            "partial": self.is_partial,
            "client_limited": self.verdict.has(ConcernKind::ClientLimited),
            "verdict": self.verdict.to_string(),
            "concerns": self.verdict.concerns(),
            "notes": self.notes.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "note_kinds": self.notes.iter().map(|remark| &remark.note.kind).collect::<Vec<_>>(),
        });
        object.insert("tokenwire".to_owned(), own);
        Ok(serde_json::to_writer(out, &object)?)
    }
}
