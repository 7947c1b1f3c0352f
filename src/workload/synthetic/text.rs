//! Synthetic text of a given number of tokens.
//!
//! A text's first words are drawn for it alone, which defeats any prefix cache. The rest of a long
//! text is a window on one shared run of words, so that it costs no time or memory of its own.

use bytes::Bytes;
use rand::seq::IndexedRandom;
use rand::{Rng as _, RngExt};

use super::words::{MAX_WORD_BYTES, Words};
use crate::protocol::Text;
use crate::record::Tokens;
use crate::workload::Rng;

pub const OWN_WORDS: usize = 4096;
/// How many different windows of the greatest length there are.
const WINDOW_STARTS: usize = 1 << 18;
/// A mark for every word would take more memory than the words.
const WORDS_PER_CHECKPOINT: usize = 256;

/// Each is a word and then its length. Copying a fixed size is several times faster than copying a word.
#[derive(Debug)]
pub struct WordTable(Vec<[u8; MAX_WORD_BYTES + 1]>);

impl WordTable {
    pub fn of(words: &[String]) -> Self {
        let slot = |word: &String| {
            let mut slot = [0; MAX_WORD_BYTES + 1];
            slot.iter_mut().zip(word.bytes()).for_each(|(place, byte)| *place = byte);
            slot[MAX_WORD_BYTES] = word.len().min(MAX_WORD_BYTES) as u8;
            slot
        };
        Self(words.iter().map(slot).collect())
    }

    /// Adds `count` random words to `text`, and tells the length of each.
    #[inline]
    pub fn draw(
        &self,
        rng: &mut Rng,
        count: usize,
        text: &mut Vec<u8>,
        mut on_word: impl FnMut(u8),
    ) {
        for _ in 0..count {
            let choice = (u64::from(rng.next_u32()) * self.0.len() as u64) >> 32;
            let Some(slot) = self.0.get(choice as usize) else { return };
            let end = text.len() + usize::from(slot[MAX_WORD_BYTES]);
            text.extend_from_slice(slot);
            text.truncate(end);
            on_word(slot[MAX_WORD_BYTES]);
        }
    }
}

pub struct TextMaker {
    openers: Vec<String>,
    followers: WordTable,
    rng: Rng,
    scratch: Vec<u8>,
    shared: Bytes,
    /// Of each shared word.
    lengths: Vec<u8>,
    /// Where each group of shared words ends.
    checkpoints: Vec<usize>,
}

impl TextMaker {
    pub fn new(words: Words, rng: Rng, longest: Tokens) -> Self {
        let (word_bytes, count) =
            (words.mean_bytes(), longest.as_usize().saturating_add(WINDOW_STARTS));
        let mut maker = Self {
            followers: WordTable::of(&words.followers),
            openers: words.openers,
            rng,
            scratch: Vec::new(),
            shared: Bytes::new(),
            lengths: Vec::new(),
            checkpoints: Vec::new(),
        };
        if longest.as_usize() > OWN_WORDS {
            // Growing would double it.
            let mut shared = Vec::with_capacity((count as f64 * word_bytes * 1.01) as usize);
            maker.lengths.reserve_exact(count);
            for first in (0..count).step_by(WORDS_PER_CHECKPOINT) {
                let (count, on_word) =
                    (WORDS_PER_CHECKPOINT.min(count - first), |len| maker.lengths.push(len));
                maker.followers.draw(&mut maker.rng, count, &mut shared, on_word);
                maker.checkpoints.push(shared.len());
            }
            maker.shared = shared.into();
        }
        maker
    }

    /// Adds `length` tokens to the text in `runs`.
    pub fn extend(&mut self, runs: &mut Vec<Bytes>, length: Tokens) {
        let windowed = length.as_usize().saturating_sub(OWN_WORDS).min(self.lengths.len());
        let mut own = length.as_usize() - windowed;
        if own > 0 {
            let mut text = std::mem::take(&mut self.scratch);
            text.clear();
            if runs.is_empty() {
                text.extend(
                    self.openers.choose(&mut self.rng).into_iter().flat_map(|word| word.bytes()),
                );
                own -= 1;
            }
            self.followers.draw(&mut self.rng, own, &mut text, |_| ());
            runs.push(Bytes::copy_from_slice(&text));
            self.scratch = text;
        }
        if windowed > 0 {
            let first = self.rng.random_range(0..self.lengths.len() + 1 - windowed);
            runs.push(self.shared.slice(self.offset(first)..self.offset(first + windowed)));
        }
    }

    /// Where a shared word begins.
    fn offset(&self, word: usize) -> usize {
        let group = word / WORDS_PER_CHECKPOINT;
        let before =
            self.lengths[group * WORDS_PER_CHECKPOINT..word].iter().copied().map(usize::from);
        self.checkpoints[..group].last().unwrap_or(&0) + before.sum::<usize>()
    }

    /// Makes what follows depend on `rng` alone, so that a text can be made again and not kept.
    pub fn restart(&mut self, rng: Rng) {
        self.rng = rng;
    }

    /// `start`, and then `length` more tokens.
    pub fn after(&mut self, start: &Text, length: Tokens) -> Text {
        let mut text = start.clone();
        self.extend(&mut text.runs, length);
        text
    }

    pub fn fresh(&mut self, length: Tokens) -> Text {
        self.after(&Text::default(), length)
    }
}
