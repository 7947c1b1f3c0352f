//! The fast path. Most events of a stream differ from an earlier event only inside one string, the
//! token's text. Comparing the bytes before and after that string then replaces a JSON parse.
//!
//! For example, after `{"choices":[{"text":"Hello"}]}` the pattern is `{"choices":[{"text":"` and
//! `"}]}`.

use crate::protocol::delta::{CallPart, Channel, Delta};

/// A token event with its text cut out.
#[derive(Debug, Default)]
pub struct Pattern {
    /// The bytes before the text, then those after it.
    around: Vec<u8>,
    /// The offset in `around` at which the text was cut out.
    text_at: usize,
    /// The channel of the text, or `None` while there is no pattern.
    channel: Option<Channel>,
}

impl Pattern {
    /// Makes `data` the pattern if its `delta` is one piece of text and nothing else.
    pub fn learn(&mut self, data: &str, delta: &Delta<'_>) {
        if let Some(fragment) = delta.only_fragment()
            && !matches!(fragment.channel, Channel::Call(part, _) if part != CallPart::Arguments)
            && let Some(first_byte) = fragment.escaped.as_bytes().first()
            && let Some(text_at) = data.as_bytes().element_offset(first_byte)
        {
            self.around.clear();
            self.around.reserve(data.len() - fragment.escaped.len());
            self.around.extend_from_slice(&data.as_bytes()[..text_at]);
            self.around.extend_from_slice(&data.as_bytes()[text_at + fragment.escaped.len()..]);
            self.text_at = text_at;
            self.channel = Some(fragment.channel);
        }
    }

    #[inline]
    pub fn is_of(&self, channel: Channel) -> bool {
        self.channel == Some(channel)
    }

    pub fn forget(&mut self) {
        self.channel = None;
    }

    /// Returns the text of `data`, if `data` matches the pattern and its text is not empty.
    #[inline]
    pub fn text_of<'a>(&self, data: &'a [u8]) -> Option<(Channel, &'a [u8])> {
        let channel = self.channel?;
        let (before, after) = self.around.split_at(self.text_at);
        let text = data.strip_prefix(before)?.strip_suffix(after)?;
        (!text.is_empty() && is_plain_string(text)).then_some((channel, text))
    }
}

/// Whether `text` is valid as the contents of one JSON string, and has no `>`. A `>` might close a
/// think tag, which only the general path looks for.
#[inline]
fn is_plain_string(text: &[u8]) -> bool {
    let (mut rest, mut is_ascii) = (text, true);
    loop {
        rest = match rest {
            [] => return is_ascii || str::from_utf8(text).is_ok(),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', rest @ ..] => rest,
            [b'>', ..] | [b'\\', b'u', b'0', b'0', b'3', b'e' | b'E', ..] => return false,
            [b'\\', b'u', a, b, c, d, rest @ ..]
                if [a, b, c, d].iter().all(|digit| digit.is_ascii_hexdigit()) =>
            {
                rest
            }
            [b'\\' | b'"' | ..b' ', ..] => return false,
            [byte, rest @ ..] => {
                is_ascii &= byte.is_ascii();
                rest
            }
        };
    }
}
