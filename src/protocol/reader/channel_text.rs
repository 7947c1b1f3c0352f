//! The text of one channel of one sequence, with each part of it once.
//!
//! Most servers send only what is new. Some send all the text so far in each event, and some send
//! it whole again at the end. Nothing in an event says which, and a model may repeat itself, so the
//! pieces are kept as they came until the text settles it, or else the usage does.

use super::think_tags::trim_start;
use crate::record::{Blank, Tokens};

/// So many pieces in a row do not each grow out of the last by chance.
const LIKELY_GROWTHS: u8 = 4;
/// Nor by a model's repeating itself, so the earlier ones need not be kept.
const CERTAIN_GROWTHS: u8 = 16;
/// A stream that opens with this many like pieces is a model that repeats itself.
const MAX_OPENING_REPEATS: u64 = 8;
/// No model repeats so many events in a single one.
const CERTAIN_PIECES: u64 = 16;
/// What stands for half a character until the next event replaces it.
const HALF_CHARACTERS: [&[u8]; 3] = ["\u{fffd}".as_bytes(), br"\ufffd", br"\uFFFD"];

#[derive(Debug, Default)]
pub struct ChannelText {
    /// In JSON's escaped form.
    text: Vec<u8>,
    /// Where the latest piece begins, and the one before it.
    latest_at: usize,
    previous_at: usize,
    /// The latest piece's place among the sequence's events, if only its text makes that one count.
    latest_position: Option<u64>,
    pieces: u64,
    growths: u8,
    /// Some piece did not continue the one before.
    is_incremental: bool,
    /// The dialect is one that usually sends all the text so far.
    pub expects_cumulative: bool,
    /// The places of events that equalled the one before.
    unchanged: Vec<u64>,
}

impl ChannelText {
    /// Adds an event's text.
    #[inline]
    pub fn push(&mut self, piece: &[u8], position: Option<u64>) {
        if !self.is_incremental {
            self.compare_latest();
        }
        (self.latest_at, self.latest_position) = (self.text.len(), position);
        self.pieces += 1;
        self.text.extend_from_slice(piece);
    }

    /// Adds more text of the same event.
    pub fn extend(&mut self, more: &[u8]) {
        self.text.extend_from_slice(more);
    }

    pub fn pieces(&self) -> u64 {
        self.pieces
    }

    /// All pieces as they came, but for those that have certainly come again.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// The latest piece, after up to `context` bytes of what came before it.
    pub fn tail(&self, context: usize) -> &[u8] {
        &self.text[self.latest_at.saturating_sub(context)..]
    }

    /// The text, given about how many `tokens` it has. Events that added nothing join `blanks`.
    pub fn conclude(mut self, tokens: Option<Tokens>, blanks: &mut Vec<Blank>) -> Vec<u8> {
        if self.pieces < 2 {
            return self.text;
        }
        if !self.is_incremental {
            self.compare_latest();
        }
        let is_chain = !self.is_incremental;
        let is_cumulative =
            is_chain && (self.is_cumulative_by_text() || self.is_cumulative_by_count(tokens));
        // A reply of like tokens that ends with all of them is a chain too, with one growth.
        let may_end_with_snapshot =
            !is_cumulative || (self.growths < 2 && !self.expects_cumulative);
        if may_end_with_snapshot && self.ends_with_snapshot(tokens) {
            let (before, latest) = self.text.split_at(self.latest_at);
            if latest.len() <= before.len() && trimmed(latest).len() == trimmed(before).len() {
                let repeat = |position| Blank { position, may_count: false };
                blanks.extend(self.latest_position.map(repeat));
                self.text.truncate(self.latest_at);
                return self.text;
            }
        } else if is_cumulative {
            let blank = |&position| Blank { position, may_count: true };
            blanks.extend(self.unchanged.iter().map(blank));
        } else {
            return self.text;
        }
        self.text.split_off(self.latest_at)
    }

    fn compare_latest(&mut self) {
        if self.pieces < 2 {
            return;
        }
        let (previous, latest) =
            (&self.text[self.previous_at..self.latest_at], &self.text[self.latest_at..]);
        // A decoder may rewrite the end of its text, and a stop string is taken off it.
        let stable = match self.growths {
            LIKELY_GROWTHS.. => &previous[..previous.len() / 2],
            _ => without_half_characters(previous),
        };
        // The last of them may have lost the white space around it.
        let is_trimmed = self.growths > 0 && !latest.starts_with(stable);
        let stable = if is_trimmed { trim_start(stable) } else { stable };
        if latest == previous || (self.growths > 0 && latest == trimmed(previous)) {
            self.is_incremental =
                self.growths == 0 && self.pieces >= MAX_OPENING_REPEATS && !self.expects_cumulative;
            self.unchanged.extend(self.latest_position);
        } else if latest.starts_with(stable) && !stable.is_empty() {
            self.growths = self.growths.saturating_add(1);
        } else if !previous.starts_with(latest) && !stable.is_empty() {
            self.is_incremental = self.growths < CERTAIN_GROWTHS;
        }
        if self.growths >= CERTAIN_GROWTHS {
            self.text.drain(..std::mem::take(&mut self.latest_at));
        }
        self.previous_at = self.latest_at;
    }

    fn is_cumulative_by_text(&self) -> bool {
        match self.growths {
            CERTAIN_GROWTHS.. => true,
            // Like pieces are hidden tokens, or else a server that does not restate after all.
            // The second of only two is most often the end of the sequence.
            0 => self.expects_cumulative && self.pieces == 2,
            _ if self.expects_cumulative => true,
            3.. => !is_repetitive(&self.text),
            // Three words may each begin with the last.
            2 => !is_repetitive(&self.text) && rough_tokens(self.tail(0)) > Tokens(1),
            _ => false,
        }
    }

    fn is_cumulative_by_count(&self, tokens: Option<Tokens>) -> bool {
        let Some(tokens) = tokens.filter(|_| self.growths > 0 || self.expects_cumulative) else {
            return self.growths >= LIKELY_GROWTHS || self.expects_cumulative;
        };
        let joined = rough_tokens(&self.text).max(Tokens(self.pieces));
        tokens.is_nearer(rough_tokens(self.tail(0)), joined)
    }

    fn ends_with_snapshot(&self, tokens: Option<Tokens>) -> bool {
        let (before, latest) = self.text.split_at(self.latest_at);
        let earlier = self.pieces - 1;
        // Some servers strip the whole text.
        let core = trimmed(before);
        if !latest.starts_with(before) && (core.is_empty() || !trim_start(latest).starts_with(core))
        {
            return false;
        }
        if self.expects_cumulative || earlier >= CERTAIN_PIECES {
            return true;
        }
        let repeated = rough_tokens(before).max(Tokens(earlier));
        let once = repeated + (rough_tokens(latest) - rough_tokens(before));
        match tokens {
            Some(tokens) => tokens.is_nearer(once, once + repeated),
            None => earlier > 1 && rough_tokens(latest) > Tokens(1) && !is_repetitive(before),
        }
    }
}

/// `text` without the white space around it.
fn trimmed(text: &[u8]) -> &[u8] {
    let mut text = trim_start(text);
    while let [rest @ .., b' '] | [rest @ .., b'\\', b'n' | b'r' | b't'] = text {
        text = rest;
    }
    text
}

fn without_half_characters(mut text: &[u8]) -> &[u8] {
    while let Some(rest) = HALF_CHARACTERS.iter().find_map(|mark| text.strip_suffix(*mark)) {
        text = rest;
    }
    text
}

/// The shortest text of which `text` is a row of copies.
fn repeating_unit(text: &[u8]) -> &[u8] {
    let tiles =
        |len: &usize| text.len().is_multiple_of(*len) && text[*len..] == text[..text.len() - len];
    &text[..(1..=text.len().min(64)).find(tiles).unwrap_or(text.len())]
}

fn is_repetitive(text: &[u8]) -> bool {
    repeating_unit(text).len() < text.len()
}

/// A token for each word, each character outside ASCII, and each copy in a row of copies.
fn rough_tokens(text: &[u8]) -> Tokens {
    let unit = repeating_unit(text);
    let words = unit.split(|byte| *byte == b' ').filter(|word| !word.is_empty()).count();
    let wide = unit.iter().filter(|byte| **byte >= 0xC0).count()
        + memchr::memmem::find_iter(unit, br"\u").count();
    Tokens::of(words.max(wide).max(1) * (text.len() / unit.len().max(1)))
}
