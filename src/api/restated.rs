//! The text of a stream whose events hold either the whole answer so far or only what is new. Nothing
//! in an event says which, so both readings are kept until the texts settle it.

/// A few new pieces may each begin with the last by chance, but hardly this many.
const EXTENSIONS_THAT_SETTLE_IT: u8 = 4;

#[derive(Debug, Default)]
pub struct Restated {
    latest: Vec<u8>,
    joined: Vec<u8>,
    extensions: u8,
    is_incremental: bool,
}

impl Restated {
    pub fn push(&mut self, text: &[u8]) {
        if text.is_empty() {
            return;
        }
        if self.extensions < EXTENSIONS_THAT_SETTLE_IT {
            self.joined.extend_from_slice(text);
            // A whole answer shrinks when a stop string is taken off it.
            if !self.is_incremental && !self.latest.is_empty() && !self.latest.starts_with(text) {
                self.is_incremental = !text.starts_with(&self.latest);
                self.extensions += u8::from(!self.is_incremental);
            }
        }
        text.clone_into(&mut self.latest);
    }

    pub fn text(&self) -> &[u8] {
        if self.is_incremental { &self.joined } else { &self.latest }
    }
}
