//! One reply, down to its bytes, its splits and its pauses, with what must come of it.
//!
//! This is what a saved failure holds, so it plays the same whatever becomes of the code that made it.

use percent_encoding::{AsciiSet, percent_decode_str, percent_encode};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::answer::Expected;
use super::api::Api;
use crate::mock::forms::{self, BodyEnd};
use crate::mock::{Feature, Features, write_whole};
use crate::record::Nanos;

/// The pause between two writes lets a nearby reader get them one by one.
const WRITE_PAUSE: Nanos = Nanos::from_micros(500);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stream {
    pub api: Api,
    #[serde(flatten)]
    pub delivery: Delivery,
    pub pieces: Vec<Piece>,
    pub expected: Expected,
}

/// A part of the body that is sent on its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    #[serde(serialize_with = "write_bytes", deserialize_with = "read_bytes")]
    pub bytes: Vec<u8>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rest: Option<Rest>,
}

/// A long pause after a piece, in which a gateway must pass on the output so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rest {
    #[serde(rename = "duration_ns")]
    pub duration: Nanos,
    pub output_bytes: usize,
}

/// How the pieces travel over HTTP.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Delivery {
    /// The features of the response and of its chunks.
    pub features: Features,
    pub split: Split,
    pub ending: Ending,
    /// With this status, the reply is an error and no stream.
    pub refusal: Option<u16>,
    /// The body has a `Content-Length` in place of chunks.
    pub has_length: bool,
    /// The head leaves the moment that the request has come.
    pub is_prompt: bool,
    /// The connection stays open afterwards. It usually closes, so that no case disturbs the next.
    pub keeps_alive: bool,
    /// The head says `Connection: close`, although the reply will not come to its end.
    pub announces_close: bool,
    /// If the request comes on a used connection, that closes without a reply.
    pub is_stale: bool,
}

/// Where the pieces part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Split {
    /// Each piece is a chunk and a write of its own.
    #[default]
    Both,
    /// Each piece is a chunk, and all leave in one write.
    Chunks,
    /// The body is one chunk, and each piece a write.
    Writes,
    /// Each piece is a chunk, and a write ends after every so many bytes, even in the head.
    Anywhere(usize),
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// The body comes to its proper end.
    #[default]
    Clean,
    /// The connection closes after the last piece.
    Close,
    Reset,
    /// The connection closes in the middle of the last write.
    CloseInWrite,
    /// The connection closes after the first digit of the next chunk's size.
    CloseInSize,
    /// Nothing is sent, not even the head, and the connection closes.
    CloseAtOnce,
    /// The caller hangs up, while the upstream has yet to send its head.
    HangUpAtOnce,
    /// The caller hangs up, while the upstream is silent after the last piece.
    HangUpInSilence,
    /// The caller hangs up, while the upstream sends the last piece again and again.
    HangUpInFlow,
}

impl Ending {
    pub fn is_hang_up(self) -> bool {
        matches!(self, Self::HangUpAtOnce | Self::HangUpInSilence | Self::HangUpInFlow)
    }
}

impl Delivery {
    /// Whether the point of this delivery is lost on a subject that asks in HTTP/1.0.
    pub fn needs_http_11(&self) -> bool {
        self.features.iter().any(|feature| feature.needs_http_11())
            || self.keeps_alive
            || self.split == Split::Chunks
            || self.ending == Ending::CloseInSize
    }
}

impl Stream {
    pub fn body_bytes(&self) -> usize {
        self.pieces.iter().map(|piece| piece.bytes.len()).sum()
    }

    /// Returns what is written to the socket, one write after another, framing included.
    pub fn writes(&self, is_http_10: bool) -> Vec<Piece> {
        let Delivery { split, ending, refusal, has_length, keeps_alive, .. } = self.delivery;
        let mut features = self.delivery.features.clone();
        features.retain(|feature| !(is_http_10 && feature.needs_http_11()));
        let end = match has_length {
            true => BodyEnd::Length(self.body_bytes() + usize::from(ending != Ending::Clean)),
            _ if is_http_10 || features.contains(&Feature::CloseDelimited) => BodyEnd::Close,
            _ => BodyEnd::LastChunk,
        };
        let closes = self.delivery.announces_close || (ending == Ending::Clean && !keeps_alive);
        let headers = if closes && end != BodyEnd::Close { "connection: close\r\n" } else { "" };
        if matches!(ending, Ending::CloseAtOnce | Ending::HangUpAtOnce) {
            return Vec::new();
        } else if let Some(status) = refusal {
            let (mut bytes, body) = (Vec::new(), self.api.error_body().to_string());
            // A subject that tries again would otherwise wait for seconds first.
            let headers = "retry-after-ms: 1\r\nconnection: close\r\n";
            write_whole(&mut bytes, status, "application/json", headers, &body);
            return vec![bytes.into()];
        }
        let head = forms::head("text/event-stream", headers, end, &features).into_bytes();
        let mut writes = Vec::from_iter([head.into()].into_iter().chain(self.pieces.clone()));
        if end == BodyEnd::LastChunk {
            self.add_chunk_framing(&mut writes, &features);
        }
        if let Some(last) = writes.last_mut().filter(|_| ending == Ending::CloseInWrite) {
            last.bytes.truncate(last.bytes.len() / 2);
        }
        let whole = || Vec::from_iter(writes.iter().flat_map(|write| &write.bytes).copied());
        match split {
            Split::Chunks => vec![whole().into()],
            Split::Anywhere(len) => {
                whole().chunks(len.max(1)).map(|it| it.to_vec().into()).collect()
            }
            Split::Both | Split::Writes => writes,
        }
    }

    /// `writes` holds the head, and then the pieces.
    fn add_chunk_framing(&self, writes: &mut Vec<Piece>, features: &Features) {
        if self.delivery.split == Split::Writes && self.body_bytes() > 0 {
            forms::write_size_line(&mut writes[0].bytes, self.body_bytes(), features);
            writes.push(b"\r\n".to_vec().into());
        } else {
            for write in writes[1..].iter_mut().filter(|write| !write.bytes.is_empty()) {
                let piece = std::mem::take(&mut write.bytes);
                forms::write_chunk(&mut write.bytes, &[&piece], features);
            }
        }
        match self.delivery.ending {
            Ending::Clean => {
                forms::write_last_chunk(&mut writes.push_mut(Piece::default()).bytes, features);
            }
            // A reader that takes this for a whole line finds the last chunk.
            Ending::CloseInSize => writes.push(b"0".to_vec().into()),
            _ => {}
        }
    }
}

impl Piece {
    pub fn pause(&self) -> Nanos {
        self.rest.map_or(WRITE_PAUSE, |rest| rest.duration)
    }
}

impl From<Vec<u8>> for Piece {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, rest: None }
    }
}

/// A piece may end inside a character, so its bytes beyond ASCII are written as in a URL.
fn write_bytes<S: Serializer>(bytes: &[u8], out: S) -> Result<S::Ok, S::Error> {
    const PERCENT: &AsciiSet = &AsciiSet::EMPTY.add(b'%');
    out.collect_str(&percent_encode(bytes, PERCENT))
}

fn read_bytes<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<u8>, D::Error> {
    Ok(percent_decode_str(&String::deserialize(input)?).collect())
}
