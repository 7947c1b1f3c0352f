//! Reasoning that a server leaves in the answer's text, between tags. The text is still in JSON's
//! escaped form, in which any character of a tag may be spelled out.

use crate::record::Instant;

/// Some templates end the prompt with the first opening tag, so that only its closing one comes.
const TAGS: [(&str, &str); 3] =
    [("<think>", "</think>"), ("<thinking>", "</thinking>"), ("<thought>", "</thought>")];
/// The longest tag, spelled out whole.
pub const TAG_BYTES: usize = 66;

/// Watches for the first text after a closing tag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum TagState {
    #[default]
    Unclosed,
    Closed,
    /// When that text came, and after how many events.
    Answered(Instant, u64),
}

/// One for each tag, since reasoning may speak of the others.
#[derive(Clone, Copy, Debug, Default)]
pub struct ThinkTags([TagState; TAGS.len()]);

impl ThinkTags {
    pub fn awaits_answer(&self) -> bool {
        self.0.contains(&TagState::Closed)
    }

    /// `tail` is the latest `piece` with the [`TAG_BYTES`] before it.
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

    /// How much of the start of a whole `text` is reasoning, and when and after how many events the
    /// answer followed. A server that has sent reasoning apart has taken out what an unopened tag
    /// would close.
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

/// What follows the last of each closing tag.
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

/// The text from each place at which a tag may begin.
fn starts(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    memchr::memchr2_iter(b'<', b'\\', text).map(|at| &text[at..])
}

fn strip<'a>(text: &'a [u8], tag: &str) -> Option<&'a [u8]> {
    tag.bytes().try_fold(text, |text, wanted| {
        let (byte, rest) = first_ascii(text)?;
        (byte == wanted).then_some(rest)
    })
}

pub fn trim_start(mut text: &[u8]) -> &[u8] {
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
