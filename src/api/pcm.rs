//! Counts the bytes of a body that is raw audio, and checks that it is nothing else.

use super::delta::Decode;
use crate::failure::{Failure, FailureKind};
use crate::record::{AudioData, AudioPacket, Reply, Stamp};

const OPENING_BYTES: usize = 2048;
/// Text shorter than this could well be samples.
const SHORTEST_TEXT: usize = 8;
const CONTAINERS: [(&[u8], &str); 5] = [
    (b"RIFF", "WAV"),
    (b"OggS", "Ogg"),
    (b"fLaC", "FLAC"),
    (b"ID3\x03", "MP3"),
    (b"ID3\x04", "MP3"),
];

#[derive(Default)]
pub struct Pcm {
    opening: Vec<u8>,
}

impl Pcm {
    pub fn handle(&mut self, piece: &[u8], stamp: Stamp, reply: &mut Reply) {
        if piece.is_empty() {
            return;
        }
        let room = OPENING_BYTES - self.opening.len();
        self.opening.extend_from_slice(&piece[..piece.len().min(room)]);
        reply.first_event.get_or_insert(stamp.at);
        let len = piece.len() as u64;
        match reply.audio.last_mut() {
            Some(AudioPacket { stamp: last, data: AudioData::Pcm(bytes) })
                if last.at == stamp.at =>
            {
                *bytes += len;
            }
            _ => reply.audio.push(AudioPacket { stamp, data: AudioData::Pcm(len) }),
        }
    }

    /// Any byte can begin a sample, so it takes the whole opening to tell text from sound.
    pub fn check(&self, decode: Decode) -> Result<(), Failure> {
        let not_pcm = |what: &str| {
            Failure::new(FailureKind::Malformed, format!("the reply is not raw PCM: {what}"))
        };
        if let Some((_, name)) = CONTAINERS.iter().find(|(mark, _)| self.opening.starts_with(mark))
        {
            return Err(not_pcm(name));
        }
        let text = self.opening.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let is_text = text.len() >= SHORTEST_TEXT
            && self.opening.len() - text.len() < size_of::<char>()
            && text.chars().all(|letter| !letter.is_control() || letter.is_ascii_whitespace());
        match decode(text.trim()).ok().and_then(|delta| delta.error) {
            Some(message) => Err(Failure::new(FailureKind::ServerError, message)),
            None if is_text => Err(not_pcm(text)),
            None => Ok(()),
        }
    }
}
