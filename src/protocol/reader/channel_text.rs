//! Assembles the text of one channel of one choice, without the parts that the server repeats.
//!
//! Servers stream text in three ways:
//!
//! - Most are incremental, and send only what is new: `a`, `b`, `c`.
//! - Some are cumulative, and send all the text so far: `a`, `ab`, `abc`.
//! - Some are incremental but end with a snapshot: `a`, `b`, `c`, `abc`.
//!
//! No event says which way is used, and a model may really repeat itself. So the pieces are kept as
//! they arrived until the text decides the question, or else the output count does. A *growth* is a
//! piece that starts with the previous piece and is longer.

use super::think_tags::trim_start;
use crate::record::{Blank, Tokens};

/// After this many growths the stream is probably cumulative, since chance rarely gives so many.
const LIKELY_GROWTHS: u8 = 4;
/// After this many growths the stream is certainly cumulative, even if the model repeats itself.
/// Earlier pieces are then dropped.
const CERTAIN_GROWTHS: u8 = 16;
/// A stream that opens with this many equal pieces is incremental, from a model that repeats
/// itself.
const MAX_OPENING_REPEATS: u64 = 8;
/// A last piece that repeats this many earlier pieces is certainly a snapshot. No model generates
/// that much in one event.
const CERTAIN_PIECES: u64 = 16;
/// The spellings of U+FFFD, which a cumulative stream shows for an incomplete character until the
/// next event completes it.
const HALF_CHARACTERS: [&[u8]; 3] = ["\u{fffd}".as_bytes(), br"\ufffd", br"\uFFFD"];

#[derive(Debug, Default)]
pub struct ChannelText {
    /// The pieces, one after the other, in JSON's escaped form.
    text: Vec<u8>,
    /// The offsets in `text` of the latest piece and of the piece before it.
    latest_at: usize,
    previous_at: usize,
    /// The position of the latest piece's event in its choice, if that event counts as a token only
    /// because of this text.
    latest_position: Option<u64>,
    pieces: u64,
    growths: u8,
    /// Some piece did not continue the piece before it, so the stream is not cumulative.
    is_incremental: bool,
    /// The dialect is usually cumulative.
    pub expects_cumulative: bool,
    /// The positions of the events whose text equalled that of the event before.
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

    /// Adds more text from the same event.
    #[inline]
    pub fn extend(&mut self, more: &[u8]) {
        self.text.extend_from_slice(more);
    }

    #[inline]
    pub fn pieces(&self) -> u64 {
        self.pieces
    }

    /// All pieces as they arrived, except those that a later piece has certainly repeated.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// Returns the latest piece, preceded by up to `context` bytes of earlier text.
    #[inline]
    pub fn tail(&self, context: usize) -> &[u8] {
        &self.text[self.latest_at.saturating_sub(context)..]
    }

    /// Decides how the text was streamed, and returns it without repeats. `tokens` is roughly how
    /// many tokens the usage gives this text. Events that added no text are appended to `blanks`.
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
        // Equal tokens followed by a snapshot, such as `a`, `a`, `a`, `aaa`, also look cumulative,
        // but with only one growth.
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

    /// Compares the latest piece with the one before, and updates the evidence for a cumulative
    /// stream.
    fn compare_latest(&mut self) {
        if self.pieces < 2 {
            return;
        }
        let (previous, latest) =
            (&self.text[self.previous_at..self.latest_at], &self.text[self.latest_at..]);
        // Only the stable start of the previous piece must recur. A detokenizer may rewrite the end
        // of its text, and the server removes a stop string from it.
        let stable = match self.growths {
            LIKELY_GROWTHS.. => &previous[..previous.len() / 2],
            _ => without_half_characters(previous),
        };
        // The last piece of a cumulative stream may have had the white space around it trimmed.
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

    /// Whether the text alone shows that the stream is cumulative.
    fn is_cumulative_by_text(&self) -> bool {
        match self.growths {
            CERTAIN_GROWTHS.. => true,
            // Equal pieces are either hidden tokens in a cumulative stream, or a stream that is
            // incremental after all. If there are only two, the second is most often the
            // end-of-sequence token.
            0 => self.expects_cumulative && self.pieces == 2,
            _ if self.expects_cumulative => true,
            3.. => !is_repetitive(&self.text),
            // Three single words may each begin with the one before, as "a", "an" and "and" do.
            2 => !is_repetitive(&self.text) && rough_tokens(self.tail(0)) > Tokens(1),
            _ => false,
        }
    }

    /// Whether the output count is nearer to the length of the last piece than to the length of all
    /// pieces together.
    fn is_cumulative_by_count(&self, tokens: Option<Tokens>) -> bool {
        let Some(tokens) = tokens.filter(|_| self.growths > 0 || self.expects_cumulative) else {
            return self.growths >= LIKELY_GROWTHS || self.expects_cumulative;
        };
        let joined = rough_tokens(&self.text).max(Tokens(self.pieces));
        tokens.is_nearer(rough_tokens(self.tail(0)), joined)
    }

    /// Whether the last piece is a snapshot, which repeats all the earlier pieces and may add to
    /// them.
    fn ends_with_snapshot(&self, tokens: Option<Tokens>) -> bool {
        let (before, latest) = self.text.split_at(self.latest_at);
        let earlier = self.pieces - 1;
        // Some servers trim the white space around the snapshot.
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

/// Returns `text` without the white space around it.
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

/// Returns the shortest text, of at most 64 bytes, that `text` is a repetition of: `ab` for
/// `ababab`. If there is none, returns `text` itself.
fn repeating_unit(text: &[u8]) -> &[u8] {
    let tiles =
        |len: &usize| text.len().is_multiple_of(*len) && text[*len..] == text[..text.len() - len];
    &text[..(1..=text.len().min(64)).find(tiles).unwrap_or(text.len())]
}

fn is_repetitive(text: &[u8]) -> bool {
    repeating_unit(text).len() < text.len()
}

/// Estimates the tokens in `text`: one for each word, or for each character outside ASCII if those
/// are more. In a repetition, each copy counts separately.
fn rough_tokens(text: &[u8]) -> Tokens {
    let unit = repeating_unit(text);
    let words = unit.split(|byte| *byte == b' ').filter(|word| !word.is_empty()).count();
    let wide = unit.iter().filter(|byte| **byte >= 0xC0).count()
        + memchr::memmem::find_iter(unit, br"\u").count();
    Tokens::of(words.max(wide).max(1) * (text.len() / unit.len().max(1)))
}
