//! Refuses what would not fit in memory before it is made, since a failed allocation ends the process.
//!
//! Sizes are estimates in bytes. They are floats, so that no product of flags can overflow.

use super::error::{DatasetError, MIB, Shortage};
use super::synthetic::{OWN_WORDS, Words};
use crate::record::Tokens;
use crate::sys::free_memory;

/// Bytes that are a request's own lie in its sample, in a growing body, in its payload, and in the
/// requests that are made ahead.
pub const COPIES: f64 = 6.0;
/// What keeps track of one text, block or JSON value.
pub const PART_BYTES: f64 = 160.0;
/// So little is not worth asking the system about.
const SMALL_BYTES: f64 = 16.0 * MIB;

/// The most that [`check`] would pass now.
pub fn most() -> f64 {
    free_memory().map_or(f64::INFINITY, |(free, _)| (free.0 as f64).max(SMALL_BYTES))
}

pub fn check(need: f64, what: impl ToString, remedy: &'static str) -> Result<(), DatasetError> {
    match (need > SMALL_BYTES).then(free_memory).flatten() {
        Some((free, limit)) if need > free.0 as f64 => {
            let shortage = Shortage { need, free: free.0 as f64, limit };
            Err(DatasetError::TooLarge { what: what.to_string(), shortage, remedy })
        }
        _ => Ok(()),
    }
}

/// The largest request of synthetic text that a dataset can make.
pub struct Largest {
    word_bytes: f64,
    tokens: f64,
    longest: Tokens,
    bytes: f64,
}

impl Largest {
    pub fn of(words: &Words) -> Self {
        Self { word_bytes: words.mean_bytes(), tokens: 0.0, longest: Tokens::ZERO, bytes: 0.0 }
    }

    /// It has `count` such texts. A warm-up or a dry run writes their windows out in full.
    pub fn with(self, count: usize, each: Tokens) -> Self {
        let tokens = count as f64 * each.as_f64();
        let bytes = count as f64 * self.own_bytes(each) * COPIES + 2.0 * tokens * self.word_bytes;
        let longest = self.longest.max(if count > 0 { each } else { Tokens::ZERO });
        Self { tokens: self.tokens + tokens, longest, bytes: self.bytes + bytes, ..self }
    }

    /// `count` such texts are kept for the whole run.
    pub fn keeping(self, count: usize, each: Tokens) -> Self {
        let bytes = count as f64 * self.own_bytes(each);
        self.beside(bytes)
    }

    pub fn beside(self, bytes: f64) -> Self {
        Self { bytes: self.bytes + bytes, ..self }
    }

    pub fn check(self, remedy: &'static str) -> Result<(), DatasetError> {
        let shared = self.longest.as_f64() * (self.word_bytes + 1.0);
        check(self.bytes + shared, prompts(self.tokens), remedy)
    }

    fn own_bytes(&self, text: Tokens) -> f64 {
        text.as_usize().min(OWN_WORDS) as f64 * self.word_bytes + PART_BYTES
    }
}

pub fn prompts(tokens: f64) -> String {
    format!("making requests of up to {tokens} tokens")
}

/// Watches a list that grows by the rows of a file.
#[derive(Default)]
pub struct Growth {
    unchecked_bytes: usize,
}

impl Growth {
    /// There must be room for more rows, and for the list to move and be sorted.
    pub fn add(
        &mut self,
        row_bytes: usize,
        rows: usize,
        entry_bytes: usize,
    ) -> Result<(), DatasetError> {
        self.unchecked_bytes += row_bytes;
        if self.unchecked_bytes as f64 <= SMALL_BYTES {
            return Ok(());
        }
        self.unchecked_bytes = 0;
        let need = 2.0 * (SMALL_BYTES + rows as f64 * entry_bytes as f64);
        check(need, format_args!("keeping more than {rows} rows"), "Use fewer, with --num-prompts")
    }
}
