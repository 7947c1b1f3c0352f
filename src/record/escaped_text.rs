//! Reply text, kept in JSON's escaped form until somebody needs to read it.

use std::fmt;

use serde::Deserializer as _;

/// Text in JSON's escaped form, so that the event loop only has to copy it. A surrogate pair that
/// was split between two events is whole again once both halves are pushed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EscapedText(Vec<u8>);

impl From<Vec<u8>> for EscapedText {
    fn from(escaped: Vec<u8>) -> Self {
        Self(escaped)
    }
}

impl EscapedText {
    #[inline]
    pub fn push(&mut self, escaped: &[u8]) {
        self.0.extend_from_slice(escaped);
    }

    /// Like [`Self::push`], but takes over the buffer without a copy if the text is still empty.
    pub fn append(&mut self, mut escaped: Vec<u8>) {
        if self.0.is_empty() { self.0 = escaped } else { self.0.append(&mut escaped) }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The plain text. If it is not a valid JSON string, its escapes are left as they are.
    pub fn unescape(&self) -> String {
        let quoted = [b"\"", self.0.as_slice(), b"\""].concat();
        let text = serde_json::Deserializer::from_slice(&quoted).deserialize_bytes(LossyText);
        text.unwrap_or_else(|_| String::from_utf8_lossy(&self.0).into_owned())
    }
}

/// Reads a JSON string through `deserialize_bytes`, so that a lone surrogate becomes U+FFFD.
struct LossyText;

impl serde::de::Visitor<'_> for LossyText {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E: serde::de::Error>(self, bytes: &[u8]) -> Result<String, E> {
        let (mut text, mut rest) = (String::with_capacity(bytes.len()), bytes);
        while let Some(chunk) = rest.utf8_chunks().next() {
            text += chunk.valid();
            rest = match &rest[chunk.valid().len()..] {
                [] => break,
                [0xED, 0xA0..=0xBF, 0x80..=0xBF, rest @ ..] => rest,
                _ => return Err(E::custom("the text is not UTF-8 (save the file as UTF-8)")),
            };
            text.push(char::REPLACEMENT_CHARACTER);
        }
        Ok(text)
    }
}
