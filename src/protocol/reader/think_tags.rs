//! Finds reasoning that a server leaves in the answer's text, between tags such as `<think>` and
//! `</think>`.
//!
//! The text is still in JSON's escaped form, so any character of a tag may be an escape, such as
//! `\u003c` for `<`.

use crate::record::Instant;

/// The opening and closing tags. Some chat templates end the prompt with `<think>`, so that the
/// reply has only `</think>`.
const TAGS: [(&str, &str); 3] =
    [("<think>", "</think>"), ("<thinking>", "</thinking>"), ("<thought>", "</thought>")];
/// The length of the longest tag if each of its 11 characters is a six-byte escape.
pub const TAG_BYTES: usize = 66;

/// How far the text has got past one kind of closing tag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum TagState {
    #[default]
    Unclosed,
    /// The closing tag has arrived, but only white space has followed it.
    Closed,
    /// Text has followed the closing tag. It arrived at this instant, after this many events.
    Answered(Instant, u64),
}

/// The state of each kind of tag. They are tracked separately, because reasoning inside one kind
/// may mention the others.
#[derive(Clone, Copy, Debug, Default)]
pub struct ThinkTags([TagState; TAGS.len()]);

impl ThinkTags {
    #[inline]
    pub fn awaits_answer(&self) -> bool {
        self.0.contains(&TagState::Closed)
    }

    /// Looks for closing tags, and for the first text after them. `tail` is the latest `piece` with
    /// the [`TAG_BYTES`] before it, since a tag may be split between events.
    pub fn watch(&mut self, tail: &[u8], piece: &[u8], at: Instant, position: u64) {
        for (state, after) in self.0.iter_mut().zip(after_closing_tags(tail)) {
            let after = match (*state, after) {
                (TagState::Answered(..), _) | (TagState::Unclosed, None) => continue,
                (_, after) => trim_start(after.unwrap_or(piece)),
            };
            *state =
                if after.is_empty() { TagState::Closed } else { TagState::Answered(at, position) };
        }
    }

    /// Returns how many bytes at the start of the whole `text` are reasoning. If an answer follows
    /// them, also returns its arrival time and the number of events before it.
    ///
    /// `came_apart` says that the server sent reasoning in a field of its own. It has then removed
    /// the reasoning from the text, so a `</think>` without an opening tag in mid-text is ordinary
    /// text.
    pub fn reasoning_in(self, text: &[u8], came_apart: bool) -> (usize, Option<(Instant, u64)>) {
        let opening = trim_start(text);
        let tagged = TAGS.iter().zip(self.0).find_map(|((open, close), state)| {
            let inside = strip(opening, open).map(|it| after_first(it, close).unwrap_or_default());
            Some((inside.or_else(|| strip(opening, close))?, state))
        });
        let lone = || {
            let ((open, close), state) = (TAGS[0], self.0[0]);
            if came_apart || state == TagState::Unclosed {
                return None;
            }
            let answer = after_first(text, close)?;
            after_first(&text[..text.len() - answer.len()], open)
                .is_none()
                .then_some((answer, state))
        };
        let Some((answer, state)) = tagged.or_else(lone) else { return (0, None) };
        let answered = match state {
            TagState::Answered(at, position) => Some((at, position)),
            TagState::Unclosed | TagState::Closed => None,
        };
        (text.len() - trim_start(answer).len(), answered)
    }
}

pub fn has_closing_tag(text: &[u8]) -> bool {
    after_closing_tags(text).iter().any(Option::is_some)
}

/// For each kind of closing tag, returns the text after its last occurrence.
fn after_closing_tags(text: &[u8]) -> [Option<&[u8]>; TAGS.len()] {
    let mut found = [None; TAGS.len()];
    for rest in starts(text).filter(|rest| strip(rest, "</").is_some()) {
        for (after, (_, close)) in found.iter_mut().zip(TAGS) {
            *after = strip(rest, close).or(*after);
        }
    }
    found
}

fn after_first<'a>(text: &'a [u8], tag: &str) -> Option<&'a [u8]> {
    starts(text).find_map(|rest| strip(rest, tag))
}

/// Returns the rest of the text from each position at which a tag may begin.
fn starts(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    memchr::memchr2_iter(b'<', b'\\', text).map(|at| &text[at..])
}

fn strip<'a>(text: &'a [u8], tag: &str) -> Option<&'a [u8]> {
    tag.bytes().try_fold(text, |text, wanted| {
        let (byte, rest) = first_ascii(text)?;
        (byte == wanted).then_some(rest)
    })
}

/// Skips leading white space, escaped or not.
pub fn trim_start(mut text: &[u8]) -> &[u8] {
    while let Some((_, rest)) = first_ascii(text).filter(|(byte, _)| byte.is_ascii_whitespace()) {
        text = rest;
    }
    text
}

/// Splits off the first byte. It decodes the escapes that can occur in a tag or in white space,
/// with a space standing for `\n`, `\r` and `\t`.
fn first_ascii(text: &[u8]) -> Option<(u8, &[u8])> {
    Some(match text {
        [b'\\', b'u', b'0', b'0', high, low, rest @ ..] => {
            (u8::from_str_radix(str::from_utf8(&[*high, *low]).ok()?, 16).ok()?, rest)
        }
        [b'\\', b'n' | b'r' | b't', rest @ ..] => (b' ', rest),
        [b'\\', b'/', rest @ ..] => (b'/', rest),
        [byte, rest @ ..] => (*byte, rest),
        [] => return None,
    })
}
