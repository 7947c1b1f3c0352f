//! Counts the bytes of a body of raw audio, and checks that the body is not text or another audio
//! format.

use crate::protocol::delta::Decode;
use crate::record::{AudioData, AudioPacket, Failure, FailureKind, Reply, Stamp};

/// How much of the body's start is kept to recognise its format.
const PREFIX_BYTES: usize = 2048;
/// Fewer printable bytes than this could well be audio samples.
const SHORTEST_TEXT: usize = 8;
const COMPRESSED: [(&[u8], &str); 5] = [
    (b"OggS", "Ogg"),
    (b"fLaC", "FLAC"),
    (b"ID3\x02", "MP3"),
    (b"ID3\x03", "MP3"),
    (b"ID3\x04", "MP3"),
];

/// Names the compressed format of a file that begins with `prefix`, if it has one.
pub fn compression_of(prefix: &[u8]) -> Option<&'static str> {
    let marked = COMPRESSED.iter().find(|(mark, _)| prefix.starts_with(mark));
    // Raw samples can look like one MP3 frame header by chance, so a second header must follow
    // where the first frame ends.
    let is_bare_mp3 = || {
        let next = prefix.get(mp3_frame_bytes(prefix)?..)?;
        (next.is_empty() || mp3_frame_bytes(next).is_some()).then_some("MP3")
    };
    marked.map(|(_, name)| *name).or_else(is_bare_mp3)
}

/// The length of the MPEG Layer III frame whose header begins `bytes`.
fn mp3_frame_bytes(bytes: &[u8]) -> Option<usize> {
    const MPEG_1: [usize; 14] = [32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320];
    const MPEG_2: [usize; 14] = [8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160];
    let &[0xFF, kind, rates, ..] = bytes else { return None };
    let (kilobits, frame_samples, rate_divisor) = match kind & 0xFE {
        0xFA => (MPEG_1, 1152, 1),
        0xF2 => (MPEG_2, 576, 2),
        0xE2 => (MPEG_2, 576, 4),
        _ => return None,
    };
    let kilobits = kilobits.get(usize::from(rates >> 4).checked_sub(1)?)?;
    let sample_rate = [44_100, 48_000, 32_000].get(usize::from(rates >> 2 & 3))? / rate_divisor;
    Some(frame_samples / 8 * kilobits * 1000 / sample_rate + usize::from(rates >> 1 & 1))
}

#[derive(Default)]
pub struct Pcm {
    prefix: Vec<u8>,
}

impl Pcm {
    pub fn handle(&mut self, piece: &[u8], stamp: Stamp, reply: &mut Reply) {
        if piece.is_empty() {
            return;
        }
        let room = PREFIX_BYTES - self.prefix.len();
        self.prefix.extend_from_slice(&piece[..piece.len().min(room)]);
        reply.first_event.get_or_insert(stamp.at);
        let len = piece.len() as u64;
        match reply.audio.last_mut() {
            Some(AudioPacket { stamp: last, data: AudioData::Pcm(bytes), .. })
                if last.at == stamp.at =>
            {
                *bytes += len;
            }
            _ => reply.audio.push(AudioPacket { stamp, data: AudioData::Pcm(len), stated: None }),
        }
    }

    /// Fails a body that is not raw audio. Any byte can begin a sample, so the whole prefix is
    /// needed to tell text from sound.
    pub fn check(&self, decode: Decode) -> Result<(), Failure> {
        let not_pcm = |what: &str| {
            Failure::new(FailureKind::Malformed, format!("the reply is not raw PCM: {what}"))
        };
        let wav = self.prefix.starts_with(b"RIFF").then_some("WAV");
        if let Some(name) = wav.or_else(|| compression_of(&self.prefix)) {
            return Err(not_pcm(name));
        }
        let text = self.prefix.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let is_text = text.len() >= SHORTEST_TEXT
            && self.prefix.len() - text.len() < size_of::<char>()
            && text.chars().all(|letter| !letter.is_control() || letter.is_ascii_whitespace());
        match decode(text.trim()).ok().and_then(|delta| delta.error) {
            Some(message) => Err(Failure::new(FailureKind::ServerError, message)),
            None if is_text => Err(not_pcm(text)),
            None => Ok(()),
        }
    }
}
