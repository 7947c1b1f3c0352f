//! Generates synthetic text for the blocks of a trace. A block's text depends only on a key and the
//! block's hash, so it is generated when needed and never stored.

use std::collections::HashSet;
use std::sync::Arc;

use rand::SeedableRng;
use rand::seq::IndexedRandom;

use crate::protocol::Text;
use crate::record::{Tokens, digest};
use crate::workload::synthetic::{HashList, WordTable};
use crate::workload::{Rng, Words};

/// One message of synthetic text: some whole blocks, and then the start of one more.
#[derive(Clone, Debug)]
pub struct BlockSpan {
    pub role: &'static str,
    /// Fixed text that comes before the blocks.
    pub marker: Option<Text>,
    /// The hashes of the whole blocks.
    pub hashes: HashList,
    /// The hash of the last, partial block, and how many tokens of it to generate. They may be more
    /// than one block has.
    pub tail: (u64, Tokens),
    /// The tokens of the marker, the blocks and the tail together.
    pub tokens: Tokens,
}

/// Turns a [`BlockSpan`] into text.
#[derive(Clone, Debug)]
pub struct BlockText {
    words: Arc<BlockWords>,
    /// The tokens in one block.
    block: Tokens,
    key: u64,
}

#[derive(Debug)]
struct BlockWords {
    /// The words that may start a block. Each is one token with or without its leading space, so a
    /// block may also start a message.
    first_words: Vec<String>,
    followers: WordTable,
    mean_bytes: f64,
}

impl BlockText {
    pub fn new(words: &Words) -> Self {
        let openers: HashSet<_> = words.openers.iter().map(String::as_str).collect();
        let can_open = |word: &&String| openers.contains(word.trim_start());
        let mut first_words: Vec<_> = words.followers.iter().filter(can_open).cloned().collect();
        if first_words.is_empty() {
            first_words.clone_from(&words.followers);
        }
        let (followers, mean_bytes) = (WordTable::of(&words.followers), words.mean_bytes());
        let words = Arc::new(BlockWords { first_words, followers, mean_bytes });
        Self { words, block: Tokens(1), key: 0 }
    }

    /// A generator for blocks of `block` tokens. Under different keys, equal hashes give unrelated
    /// text.
    pub fn keyed(&self, key: u64, block: Tokens) -> Self {
        Self { words: Arc::clone(&self.words), block, key: digest(key) }
    }

    /// Generates the span's text. If `opens` is set, it starts a message, and the space before its
    /// first word is left out.
    pub fn text(&self, span: &BlockSpan, opens: bool) -> Text {
        let room = span.tokens.as_f64() * self.words.mean_bytes * 1.05;
        let mut text = Vec::with_capacity(room as usize + 64);
        let blocks = span.hashes.iter().map(|hash| (hash, self.block));
        for (hash, length) in blocks.chain([span.tail]).filter(|(_, length)| length.0 > 0) {
            let mut rng = Rng::seed_from_u64(self.key ^ hash.wrapping_mul(0xD6E8_FEB8_6659_FD93));
            let first_word = self.words.first_words.choose(&mut rng).map_or("", String::as_str);
            text.extend(
                if opens && text.is_empty() { first_word.trim_start() } else { first_word }.bytes(),
            );
            self.words.followers.draw(&mut rng, length.as_usize() - 1, &mut text, |_| ());
        }
        let mut whole = span.marker.clone().unwrap_or_default();
        whole.runs.push(text.into());
        whole
    }
}
