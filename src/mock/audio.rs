//! The mock's audio: 80 ms of silence for each token, as 16-bit mono at 24 kHz.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

use crate::record::Tokens;

const FRAMES_PER_SECOND: u32 = 24_000;
const FRAME_BYTES: u16 = 2;
const BYTES_PER_TOKEN: usize = 3_840;
/// Keeps a whole reply within what a client will take.
pub const MAX_SPOKEN: Tokens = Tokens(1 << 13);

pub fn pcm(tokens: Tokens) -> Vec<u8> {
    vec![0; tokens.min(MAX_SPOKEN).as_usize() * BYTES_PER_TOKEN]
}

pub fn base64_wav(tokens: Tokens) -> String {
    let samples = pcm(tokens);
    let len = samples.len() as u32;
    let parts: [&[u8]; 10] = [
        b"RIFF",
        &(len + 36).to_le_bytes(),
        // A format chunk of 16 bytes: integer samples, one channel.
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
