//! The figures of streamed audio. The aggregator decodes it, so that the event loop does not have
//! to.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use crate::protocol::compression_of;
use crate::record::{AudioData, Failure, FailureKind, Instant, Nanos, Reply};

/// The layout of uncompressed audio. A frame holds one sample of each channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PcmFormat {
    pub frames_per_second: u32,
    pub frame_bytes: u16,
}

impl PcmFormat {
    pub fn mono_16_bit(frames_per_second: u32) -> Self {
        Self { frames_per_second, frame_bytes: 2 }
    }
}

/// The figures of one reply's audio.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AudioFigures {
    /// The time from the request's start to the first packet, even an empty one.
    pub ttfp: Nanos,
    /// The time from the request's start to the last packet.
    pub end: Nanos,
    /// How much earlier than its stamp the first packet may have arrived.
    pub ttfp_slack: Nanos,
    /// The largest slack of any packet.
    pub slack: Nanos,
    /// The audio's length, or `None` if it is compressed and the server does not say how long it
    /// is.
    pub sound: Option<Sound>,
}

/// The length of a reply's audio, and how well it kept up with playback.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sound {
    pub duration: Nanos,
    pub frames: u64,
    /// The total time that a player which began with the first packet would have had to wait.
    pub underrun: Nanos,
}

impl AudioFigures {
    /// Returns `None` if no audio came. `usual` is the format of audio that does not state its own.
    pub fn of(reply: &Reply, start: Instant, usual: PcmFormat) -> Result<Option<Self>, Failure> {
        let (Some(first), Some(last)) = (reply.audio.first(), reply.audio.last()) else {
            return Ok(None);
        };
        let (mut format, mut is_compressed, mut is_timed) = (usual, false, true);
        let (mut seconds, mut frames, mut underrun) = (0.0, 0.0, Nanos::ZERO);
        for packet in &reply.audio {
            let bytes = match &packet.data {
                AudioData::Pcm(bytes) => *bytes,
                AudioData::Base64(text) => {
                    let bytes = decode(text)?;
                    is_compressed |= frames == 0.0 && compression_of(&bytes).is_some();
                    // Only the first packet of some streams has a header.
                    let (own_format, samples) = read_wav(&bytes).unwrap_or((format, bytes.len()));
                    format = own_format;
                    samples as u64
                }
            };
            underrun =
                underrun.max(packet.stamp.at - first.stamp.at - Nanos::from_secs_f64(seconds));
            // A packet without sound may still carry the metadata of the whole.
            let (packet_frames, frames_per_second) = match packet.stated.filter(|_| bytes > 0) {
                Some(stated) => (stated.frames as f64, stated.frames_per_second),
                None => {
                    is_timed &= !is_compressed || bytes == 0;
                    (bytes as f64 / f64::from(format.frame_bytes), format.frames_per_second)
                }
            };
            frames += packet_frames;
            seconds += packet_frames / f64::from(frames_per_second);
        }
        let sound =
            Sound { duration: Nanos::from_secs_f64(seconds), frames: frames as u64, underrun };
        let (ttfp, end) = (first.stamp.at - start, last.stamp.at - start);
        let slack = reply.audio.iter().map(|packet| packet.stamp.slack).max().unwrap_or_default();
        let (ttfp_slack, sound) = (first.stamp.slack, is_timed.then_some(sound));
        Ok((frames > 0.0).then_some(Self { ttfp, end, ttfp_slack, slack, sound }))
    }

    /// The time taken for each second of audio.
    pub fn real_time_factor(&self) -> Option<f64> {
        Some(self.end.as_secs_f64() / self.sound?.duration.as_secs_f64())
            .filter(|rtf| rtf.is_finite())
    }
}

/// Decodes base64 that is still escaped as a JSON string. Padding and white space are ignored.
fn decode(escaped: &[u8]) -> Result<Vec<u8>, Failure> {
    let unescaped: Option<String> = (escaped.contains(&b'\\'))
        .then(|| serde_json::from_slice(&[b"\"", escaped, b"\""].concat()).ok())
        .flatten();
    let text = unescaped.as_ref().map_or(escaped, String::as_bytes);
    let digits: Vec<u8> =
        text.iter().copied().filter(|byte| *byte != b'=' && !byte.is_ascii_whitespace()).collect();
    STANDARD_NO_PAD.decode(digits).map_err(|error| {
        Failure::new(FailureKind::Malformed, format!("an audio packet is not base64: {error}"))
    })
}

/// The format of a WAV file, and how many bytes of samples it holds. The sizes that a streamed file
/// states may be zero or too large.
fn read_wav(bytes: &[u8]) -> Option<(PcmFormat, usize)> {
    let mut rest = bytes.strip_prefix(b"RIFF")?.get(4..)?.strip_prefix(b"WAVE")?;
    let mut format = None;
    loop {
        let (name, after) = rest.split_first_chunk::<4>()?;
        let (size, body) = after.split_first_chunk::<4>()?;
        let size = u32::from_le_bytes(*size) as usize;
        match name {
            b"fmt " => {
                let frames_per_second = u32::from_le_bytes(*body.get(4..)?.first_chunk()?);
                let frame_bytes = u16::from_le_bytes(*body.get(12..)?.first_chunk()?);
                format = (frames_per_second > 0 && frame_bytes > 0)
                    .then_some(PcmFormat { frames_per_second, frame_bytes });
            }
            b"data" => {
                return Some((format?, if size == 0 { body.len() } else { size.min(body.len()) }));
            }
            _ => {}
        }
        rest = body.get(size.checked_next_multiple_of(2)?..)?;
    }
}

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::STANDARD;

    use super::*;
    use crate::protocol::{Arrival, Dialect, ReplyReader};
    use crate::record::{AudioPacket, Stamp, Tokens};

    fn figures(packets: Vec<(u64, AudioData)>) -> Result<Option<AudioFigures>, Failure> {
        let packet = |(at, data)| AudioPacket {
            stamp: Stamp { at: Instant(Nanos::from_millis(at)), slack: Nanos::ZERO },
            data,
            stated: None,
        };
        let reply = Reply { audio: packets.into_iter().map(packet).collect(), ..Reply::default() };
        AudioFigures::of(&reply, Instant::default(), PcmFormat::mono_16_bit(24_000))
    }

    fn encoded(bytes: &[u8]) -> AudioData {
        AudioData::Base64(STANDARD.encode(bytes).replace('/', "\\/").into())
    }

    /// 100 ms of 8 kHz stereo, after a chunk of odd length.
    fn wav(stated_size: u32) -> AudioData {
        let format = b"fmt \x10\0\0\0\x01\0\x02\0\x40\x1f\0\0\0\x7d\0\0\x04\0\x10\0";
        encoded(
            &[
                &b"RIFF\0\0\0\0WAVE"[..],
                format,
                b"LIST\x01\0\0\0x\0data",
                &stated_size.to_le_bytes(),
                &[0xff; 3200],
            ]
            .concat(),
        )
    }

    #[test]
    fn wav_packets_state_their_format_and_bare_ones_continue_it() {
        let packets = vec![
            (200, encoded(b"")),
            (200, wav(3200)),
            (250, wav(u32::MAX)),
            (600, encoded(&[0; 3200])),
        ];
        let audio = figures(packets).unwrap().unwrap();
        let sound = Sound {
            duration: Nanos::from_millis(300),
            frames: 2400,
            underrun: Nanos::from_millis(200),
        };
        assert_eq!(
            (audio.ttfp, audio.sound, audio.real_time_factor()),
            (Nanos::from_millis(200), Some(sound), Some(2.0))
        );
    }

    #[test]
    fn raw_audio_may_split_a_frame_between_reads() {
        let audio = figures(vec![(100, AudioData::Pcm(24_001)), (500, AudioData::Pcm(23_999))])
            .unwrap()
            .unwrap();
        assert_eq!(
            audio.sound,
            Some(Sound { duration: Nanos::from_secs(1), frames: 24_000, underrun: Nanos::ZERO })
        );
    }

    /// Two frames of MPEG-2 Layer III, at 32 kbit/s and 24 kHz.
    fn bare_mp3() -> Vec<u8> {
        [&[0xFF, 0xF3, 0x44, 0xC4][..], &[0; 92]].concat().repeat(2)
    }

    #[test]
    fn mp3_needs_no_tag_but_a_second_frame() {
        let sound = |bytes: &[u8]| figures(vec![(1, encoded(bytes))]).unwrap().unwrap().sound;
        assert_eq!(sound(&bare_mp3()), None);
        for samples in [[&bare_mp3()[..96], &[0; 96]].concat(), vec![0xFF; 192]] {
            assert_eq!(sound(&samples).map(|sound| sound.frames), Some(96));
        }
    }

    #[test]
    fn stated_frames_give_the_duration_whatever_the_encoding() {
        for bytes in [bare_mp3(), vec![0; 48]] {
            let event = serde_json::json!({"modality": "audio", "choices": [{
                "delta": {"content": STANDARD.encode(bytes)},
                "audio_metadata": {"sample_rate_hz": 16_000, "frame_count": 8000, "channels": 2},
            }]});
            let mut reader =
                ReplyReader::new(Dialect::named("openai-chat-omni").unwrap(), Tokens(1));
            let bytes = format!("HTTP/1.1 200 OK\r\n\r\ndata: {event}\n\n");
            reader.handle_bytes(bytes.as_bytes(), Arrival::default());
            let usual = PcmFormat::mono_16_bit(24_000);
            let audio = AudioFigures::of(&reader.conclude(None).0, Instant::default(), usual);
            let sound = audio.unwrap().unwrap().sound.unwrap();
            assert_eq!((sound.duration, sound.frames), (Nanos::from_millis(500), 8000));
        }
    }

    #[test]
    fn no_duration_is_made_up() {
        assert_eq!(figures(vec![(1, encoded(b""))]), Ok(None));
        assert_eq!(figures(vec![(1, encoded(b"OggS...."))]).unwrap().unwrap().sound, None);
        assert!(figures(vec![(1, AudioData::Base64(b"not base64!".into()))]).is_err());
    }
}
