//! Synthetic text of a given number of tokens.
//!
//! The first words of a text are drawn for that text alone, which defeats any prefix cache. The
//! rest of a long text is a slice of one sequence of words that all texts share, so it costs no
//! time or memory of its own.

use bytes::Bytes;
use rand::seq::IndexedRandom;
use rand::{Rng as _, RngExt};

use crate::protocol::Text;
use crate::record::Tokens;
use crate::workload::Rng;
use crate::workload::tokenizer::{MAX_WORD_BYTES, Words};

/// How many words of a text are drawn for that text alone.
pub const OWN_WORDS: usize = 4096;
/// The shared sequence is this many words longer than the longest text, so that slices can start at
/// different places.
const WINDOW_STARTS: usize = 1 << 18;
/// The byte offset of only every 256th shared word is stored. An offset for every word would take
/// more memory than the words.
const WORDS_PER_CHECKPOINT: usize = 256;

/// Words in slots of one size, each with its length in the last byte. Copying a fixed size is
/// several times faster than copying a word's exact bytes.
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

    /// Appends `count` random words to `text`, and calls `on_word` with each one's length in bytes.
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

/// Generates synthetic text. The same words, seed and calls always give the same text.
pub struct TextMaker {
    openers: Vec<String>,
    followers: WordTable,
    rng: Rng,
    scratch: Vec<u8>,
    /// The sequence of words that long texts take slices of. It is empty if no text is that long.
    shared: Bytes,
    /// The length in bytes of each shared word.
    lengths: Vec<u8>,
    /// The offset in `shared` at which each group of [`WORDS_PER_CHECKPOINT`] words ends.
    checkpoints: Vec<usize>,
}

impl TextMaker {
    /// `longest` is the longest text that will be asked for. A longer one still works, but draws
    /// more words of its own.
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
            // The size is reserved up front, because growing the vector would double its memory.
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

    /// The byte offset of a word in `shared`.
    fn offset(&self, word: usize) -> usize {
        let group = word / WORDS_PER_CHECKPOINT;
        let before =
            self.lengths[group * WORDS_PER_CHECKPOINT..word].iter().copied().map(usize::from);
        self.checkpoints[..group].last().unwrap_or(&0) + before.sum::<usize>()
    }

    /// Makes all further text depend only on `rng`. A text can then be generated again instead of
    /// being stored.
    pub fn restart(&mut self, rng: Rng) {
        self.rng = rng;
    }

    /// Returns `start` followed by `length` new tokens.
    pub fn after(&mut self, start: &Text, length: Tokens) -> Text {
        let mut text = start.clone();
        self.extend(&mut text.runs, length);
        text
    }

    /// Returns a text of `length` new tokens.
    pub fn fresh(&mut self, length: Tokens) -> Text {
        self.after(&Text::default(), length)
    }
}
