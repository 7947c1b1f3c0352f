//! Synthetic text of a given number of tokens.
//!
//! A text's first words are drawn for it alone, which defeats any prefix cache. The rest of a long
//! text is a window on one shared run of words, so that it costs no time or memory of its own.

use bytes::Bytes;
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::{Rng, Words};
use crate::units::Tokens;

const OWN_WORDS: usize = 4096;
/// How many different windows of the greatest length there are.
const WINDOW_STARTS: usize = 1 << 18;

pub struct TextMaker {
    words: Words,
    rng: Rng,
    shared: Bytes,
    /// Where each shared word begins, and where the last ends.
    shared_offsets: Vec<usize>,
}

impl TextMaker {
    pub fn new(words: Words, mut rng: Rng, longest: Tokens) -> Self {
        let (mut shared, mut shared_offsets) = (Vec::new(), vec![0]);
        if longest.as_usize() > OWN_WORDS {
            for _ in 0..longest.as_usize() + WINDOW_STARTS {
                push_one_of(&words.followers, &mut rng, &mut shared);
                shared_offsets.push(shared.len());
            }
        }
        Self { words, rng, shared: shared.into(), shared_offsets }
    }

    /// Adds `length` tokens to the text in `runs`.
    pub fn extend(&mut self, runs: &mut Vec<Bytes>, length: Tokens) {
        let length = length.as_usize();
        let windowed = length.saturating_sub(OWN_WORDS).min(self.shared_offsets.len() - 1);
        let mut own = Vec::with_capacity((length - windowed) * 8);
        for position in 0..length - windowed {
            let opens = position == 0 && runs.is_empty();
            let choices = if opens { &self.words.openers } else { &self.words.followers };
            push_one_of(choices, &mut self.rng, &mut own);
        }
        if !own.is_empty() {
            runs.push(own.into());
        }
        if windowed > 0 {
            let first = self.rng.random_range(0..self.shared_offsets.len() - windowed);
            let offsets = &self.shared_offsets;
            runs.push(self.shared.slice(offsets[first]..offsets[first + windowed]));
        }
    }
}

fn push_one_of(words: &[String], rng: &mut Rng, text: &mut Vec<u8>) {
    text.extend_from_slice(words.choose(rng).map_or(&[], |word| word.as_bytes()));
}
