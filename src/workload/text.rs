//! Synthetic text of a given number of tokens.
//!
//! A text's first words are drawn for it alone, which defeats any prefix cache. The rest of a long
//! text is a window on one shared run of words, so that it costs no time or memory of its own.

use bytes::Bytes;
use rand::seq::IndexedRandom;
use rand::{Rng as _, RngExt};

use super::words::MAX_WORD_BYTES;
use super::{Rng, Words};
use crate::api::Text;
use crate::model::Tokens;

const OWN_WORDS: usize = 4096;
/// How many different windows of the greatest length there are.
const WINDOW_STARTS: usize = 1 << 18;

/// A word and then its length. Copying a fixed size is several times faster than copying a word.
type Slot = [u8; MAX_WORD_BYTES + 1];

pub struct TextMaker {
    openers: Vec<String>,
    followers: Vec<Slot>,
    rng: Rng,
    scratch: Vec<u8>,
    shared: Bytes,
    /// Where each shared word begins, and where the last ends.
    shared_offsets: Vec<usize>,
}

impl TextMaker {
    pub fn new(words: Words, rng: Rng, longest: Tokens) -> Self {
        let slot = |word: &String| {
            let mut slot = Slot::default();
            slot.iter_mut().zip(word.bytes()).for_each(|(place, byte)| *place = byte);
            slot[MAX_WORD_BYTES] = word.len().min(MAX_WORD_BYTES) as u8;
            slot
        };
        let mut maker = Self {
            followers: words.followers.iter().map(slot).collect(),
            openers: words.openers,
            rng,
            scratch: Vec::new(),
            shared: Bytes::new(),
            shared_offsets: vec![0],
        };
        if longest.as_usize() > OWN_WORDS {
            let mut shared = Vec::new();
            maker.push_followers(&mut shared, longest.as_usize() + WINDOW_STARTS, true);
            maker.shared = shared.into();
        }
        maker
    }

    /// Adds `length` tokens to the text in `runs`.
    pub fn extend(&mut self, runs: &mut Vec<Bytes>, length: Tokens) {
        let windowed =
            length.as_usize().saturating_sub(OWN_WORDS).min(self.shared_offsets.len() - 1);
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
            self.push_followers(&mut text, own, false);
            runs.push(Bytes::copy_from_slice(&text));
            self.scratch = text;
        }
        if windowed > 0 {
            let first = self.rng.random_range(0..self.shared_offsets.len() - windowed);
            let offsets = &self.shared_offsets;
            runs.push(self.shared.slice(offsets[first]..offsets[first + windowed]));
        }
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

    #[inline]
    fn push_followers(&mut self, text: &mut Vec<u8>, count: usize, notes_offsets: bool) {
        for _ in 0..count {
            let choice = (u64::from(self.rng.next_u32()) * self.followers.len() as u64) >> 32;
            let Some(slot) = self.followers.get(choice as usize) else { return };
            let end = text.len() + usize::from(slot[MAX_WORD_BYTES]);
            text.extend_from_slice(slot);
            text.truncate(end);
            if notes_offsets {
                self.shared_offsets.push(end);
            }
        }
    }
}
