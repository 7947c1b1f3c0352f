//! What the mock generates. As text, a token is a word. As audio, it is 80 ms of silence in 16-bit mono
//! at 24 kHz.

use std::ops::Range;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

use crate::record::Tokens;

/// Each word is one token in the common vocabularies.
const WORDS: [&str; 8] = [" the", " river", " runs", " past", " a", " quiet", " town", " and"];
const FRAMES_PER_SECOND: u32 = 24_000;
const FRAME_BYTES: u16 = 2;
const BYTES_PER_TOKEN: usize = 3_840;
/// The most tokens of audio in a reply, which keeps the reply within what a client accepts.
pub const MAX_SPOKEN: Tokens = Tokens(1 << 13);

/// What the tokens of a reply say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wording {
    Words,
    /// Each token names its reply and its position, as in ` 17.3;`, so that it is known wherever it arrives.
    Numbered {
        reply: u64,
    },
}

impl Wording {
    /// Returns the text of the tokens at these positions of a reply.
    pub fn text(self, tokens: Range<u64>) -> String {
        match self {
            Self::Words => tokens.map(|n| WORDS[n as usize % WORDS.len()]).collect(),
            Self::Numbered { reply } => tokens.map(|n| format!(" {reply}.{n};")).collect(),
        }
    }
}

/// A token of [`Wording::Numbered`], as it was found in a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NumberedToken {
    pub reply: u64,
    pub position: usize,
    /// The length of the text up to the token's end.
    pub end: usize,
}

/// Finds the numbered tokens in `text`, and skips whatever else it holds.
pub fn numbered_tokens(text: &[u8]) -> impl Iterator<Item = NumberedToken> {
    memchr::memchr_iter(b';', text).filter_map(|at| {
        let start = text[..at].iter().rposition(|byte| matches!(byte, b' ' | b';'));
        let word = str::from_utf8(&text[start.map_or(0, |start| start + 1)..at]).ok()?;
        let (reply, position) = word.split_once('.')?;
        Some(NumberedToken {
            reply: reply.parse().ok()?,
            position: position.parse().ok()?,
            end: at + 1,
        })
    })
}

pub fn pcm(tokens: Tokens) -> Vec<u8> {
    vec![0; tokens.min(MAX_SPOKEN).as_usize() * BYTES_PER_TOKEN]
}

pub fn base64_wav(tokens: Tokens) -> String {
    let samples = pcm(tokens);
    let len = samples.len() as u32;
    let parts: [&[u8]; 10] = [
        b"RIFF",
        &(len + 36).to_le_bytes(),
        // The format chunk has 16 bytes, and says that the samples are integers on one channel.
        b"WAVEfmt \x10\0\0\0\x01\0\x01\0",
        &FRAMES_PER_SECOND.to_le_bytes(),
        &(FRAMES_PER_SECOND * u32::from(FRAME_BYTES)).to_le_bytes(),
        &FRAME_BYTES.to_le_bytes(),
        &(FRAME_BYTES * 8).to_le_bytes(),
        b"data",
        &len.to_le_bytes(),
        &samples,
    ];
    STANDARD.encode(parts.concat())
}
