//! Refuses a workload that would not fit in memory. The check comes before the allocation, because
//! a failed allocation aborts the process.
//!
//! Sizes are estimates in bytes. They are floats, so that no product of flags can overflow.

use super::error::{DatasetError, MIB, Shortage};
use super::synthetic::OWN_WORDS;
use super::tokenizer::Words;
use crate::record::Tokens;
use crate::sys::free_memory;

/// How many copies of a request's text may exist at once: in its sample, in a body that is growing,
/// in its payload, and in the requests that are built ahead of time.
pub const COPIES: f64 = 6.0;
/// The bookkeeping overhead of one text, block or JSON value.
pub const PART_BYTES: f64 = 160.0;
/// Needs up to this size always pass, without asking the system how much memory is free.
const SMALL_BYTES: f64 = 16.0 * MIB;

/// The largest number of bytes that [`check`] would accept now.
pub fn available() -> f64 {
    free_memory().map_or(f64::INFINITY, |(free, _)| (free.0 as f64).max(SMALL_BYTES))
}

/// Fails if `need` bytes are not free. The error says that `what` needs them, and ends with
/// `remedy`.
pub fn check(need: f64, what: impl ToString, remedy: &'static str) -> Result<(), DatasetError> {
    match (need > SMALL_BYTES).then(free_memory).flatten() {
        Some((free, limit)) if need > free.0 as f64 => {
            let shortage = Shortage { need, free: free.0 as f64, limit };
            Err(DatasetError::TooLarge { what: what.to_string(), shortage, remedy })
        }
        _ => Ok(()),
    }
}

/// Estimates the memory for the largest request of synthetic text that a dataset can make. Add the
/// request's parts one by one, and then call [`Self::check`].
pub struct RequestMemory {
    /// The mean size of a synthetic word, which is one token.
    word_bytes: f64,
    tokens: f64,
    /// The longest single text. It sets the size of the run of words that all texts share.
    longest: Tokens,
    bytes: f64,
}

impl RequestMemory {
    pub fn of(words: &Words) -> Self {
        Self { word_bytes: words.mean_bytes(), tokens: 0.0, longest: Tokens::ZERO, bytes: 0.0 }
    }

    /// Adds `count` texts of `each` tokens to the request. The estimate includes the words that
    /// texts share, because a warm-up or a dry run writes those out in full.
    pub fn with(self, count: usize, each: Tokens) -> Self {
        let tokens = count as f64 * each.as_f64();
        let bytes = count as f64 * self.own_bytes(each) * COPIES + 2.0 * tokens * self.word_bytes;
        let longest = self.longest.max(if count > 0 { each } else { Tokens::ZERO });
        Self { tokens: self.tokens + tokens, longest, bytes: self.bytes + bytes, ..self }
    }

    /// Adds `count` texts of `each` tokens that are kept for the whole run, such as shared
    /// prefixes.
    pub fn keeping(self, count: usize, each: Tokens) -> Self {
        Self { bytes: self.bytes + count as f64 * self.own_bytes(each), ..self }
    }

    /// Adds memory that holds no synthetic text.
    pub fn beside(self, bytes: f64) -> Self {
        Self { bytes: self.bytes + bytes, ..self }
    }

    pub fn check(self, remedy: &'static str) -> Result<(), DatasetError> {
        let shared = self.longest.as_f64() * (self.word_bytes + 1.0);
        check(self.bytes + shared, prompts(self.tokens), remedy)
    }

    /// The bytes of a text that it does not share with other texts.
    fn own_bytes(&self, text: Tokens) -> f64 {
        text.as_usize().min(OWN_WORDS) as f64 * self.word_bytes + PART_BYTES
    }
}

/// Describes prompts of this length, for the `what` of [`check`].
pub fn prompts(tokens: f64) -> String {
    format!("making requests of up to {tokens} tokens")
}

/// Checks the free memory while a list grows with the rows of a file. It asks the system once for
/// every 16 MiB of rows.
#[derive(Default)]
pub struct GrowthCheck {
    unchecked_bytes: usize,
}

impl GrowthCheck {
    /// Counts one more row of `row_bytes`. The list now has `rows` entries of `entry_bytes` each.
    /// There must be room for further rows, and for the list to be reallocated and sorted.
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
