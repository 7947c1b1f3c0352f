//! Reasoning that a server leaves in the answer's text, between tags. The text is still in JSON's
//! escaped form, in which any character of a tag may be spelled out.

use crate::model::Instant;

/// Some templates end the prompt with the first opening tag, so that only its closing one comes.
const TAGS: [(&str, &str); 3] =
    [("<think>", "</think>"), ("<thinking>", "</thinking>"), ("<thought>", "</thought>")];
/// The longest tag, spelled out whole.
pub const TAG_BYTES: usize = 66;

/// Watches for the first text after a closing tag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Thought {
    #[default]
    Unclosed,
    Closed,
    /// When that text came, and after how many events.
    Answered(Instant, u64),
}

impl Thought {
    /// `tail` is the latest `piece` with the [`TAG_BYTES`] before it.
    pub fn watch(&mut self, tail: &[u8], piece: &[u8], at: Instant, position: u64) {
        let after = match (*self, after_closing_tags(tail)) {
            (Self::Answered(..), _) | (Self::Unclosed, None) => return,
            (_, after) => after.unwrap_or(piece),
        };
        *self =
            if after_space(after).is_empty() { Self::Closed } else { Self::Answered(at, position) };
    }

    /// How much of the start of a whole `text` is reasoning. A server that has sent reasoning apart
    /// has taken out what an unopened tag would close.
    pub fn reasoning_in(self, text: &[u8], came_apart: bool) -> usize {
        let opening = after_space(text);
        let opened = TAGS.iter().find_map(|(open, close)| Some((strip(opening, open)?, close)));
        let answer = match opened {
            Some((inside, close)) => after_first(inside, close).or(Some(&[])),
            None if self == Self::Unclosed => None,
            None => TAGS.iter().find_map(|(_, close)| strip(opening, close)).or_else(|| {
                let (open, close) = TAGS[0];
                let answer = after_first(text, close).filter(|_| !came_apart)?;
                after_first(&text[..text.len() - answer.len()], open).is_none().then_some(answer)
            }),
        };
        answer.map_or(0, |answer| text.len() - after_space(answer).len())
    }
}

pub fn has_closing_tag(text: &[u8]) -> bool {
    after_closing_tags(text).is_some()
}

/// What follows the last closing tag.
fn after_closing_tags(text: &[u8]) -> Option<&[u8]> {
    starts(text).rev().find_map(|rest| TAGS.iter().find_map(|(_, close)| strip(rest, close)))
}

fn after_first<'a>(text: &'a [u8], tag: &str) -> Option<&'a [u8]> {
    starts(text).find_map(|rest| strip(rest, tag))
}

/// The text from each place at which a tag may begin.
fn starts(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    memchr::memchr2_iter(b'<', b'\\', text).map(|at| &text[at..])
}

fn strip<'a>(text: &'a [u8], tag: &str) -> Option<&'a [u8]> {
    tag.bytes().try_fold(text, |text, wanted| {
        let (byte, rest) = first_ascii(text)?;
        (byte == wanted).then_some(rest)
    })
}

fn after_space(mut text: &[u8]) -> &[u8] {
    while let Some((_, rest)) = first_ascii(text).filter(|(byte, _)| byte.is_ascii_whitespace()) {
        text = rest;
    }
    text
}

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
