//! One HTTP/1.1 response: interim heads are skipped, then come the head and the unframed body.
//!
//! No byte after the response is consumed.

use super::head::{Framing, Head};
use super::{chunked, take_up_to};

/// The most bytes that the heads of one response may take together.
pub const MAX_HEAD_BYTES: usize = 256 * 1024;

/// Why bytes are not a valid response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The status line or a header is invalid, or the server switches protocols.
    #[error("the reply is not HTTP/1.1")]
    NotHttp,
    /// The head exceeds [`MAX_HEAD_BYTES`] or has too many headers.
    #[error("the reply's head is too large")]
    HeadTooLarge,
    /// `Content-Length` is no number, or has two values.
    #[error("invalid Content-Length")]
    ContentLength,
    /// The chunked coding is broken.
    #[error(transparent)]
    Chunked(#[from] chunked::Error),
}

/// One piece of a response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part<'a> {
    /// The final head.
    Head(Head),
    /// Some of the body, still compressed if the head says so.
    Body(&'a [u8]),
}

#[derive(Debug)]
enum State {
    Head { partial: Vec<u8>, interim_bytes: usize },
    Counted { remaining: u64 },
    Chunked(chunked::Decoder),
    UntilClose,
}

/// An incremental decoder of one response.
#[derive(Debug)]
pub struct Decoder {
    state: State,
}

impl Default for Decoder {
    fn default() -> Self {
        Self { state: State::Head { partial: Vec::new(), interim_bytes: 0 } }
    }
}

impl Decoder {
    /// Returns the next part, or `None` when `input` is used up or the response has ended.
    #[inline]
    pub fn decode<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Part<'a>>, Error> {
        let body = match &mut self.state {
            State::Chunked(decoder) => decoder.decode(input)?.unwrap_or_default(),
            State::UntilClose => std::mem::take(input),
            State::Counted { remaining } => {
                let body = take_up_to(input, *remaining);
                *remaining -= body.len() as u64;
                body
            }
            State::Head { partial, interim_bytes } => {
                let Some(head) = final_head(partial, interim_bytes, input)? else {
                    return Ok(None);
                };
                self.state = match head.framing {
                    Framing::Length(remaining) => State::Counted { remaining },
                    Framing::Chunked => State::Chunked(chunked::Decoder::default()),
                    Framing::UntilClose => State::UntilClose,
                };
                return Ok(Some(Part::Head(head)));
            }
        };
        Ok((!body.is_empty()).then_some(Part::Body(body)))
    }

    /// Whether the whole response has been read.
    pub fn is_done(&self) -> bool {
        match &self.state {
            State::Counted { remaining } => *remaining == 0,
            State::Chunked(decoder) => decoder.is_done(),
            State::Head { .. } | State::UntilClose => false,
        }
    }

    /// Whether a clean close of the connection is the response's proper end.
    pub fn ends_at_close(&self) -> bool {
        matches!(self.state, State::UntilClose)
    }

    /// Whether nothing but its own framing has been read since the latest piece of body.
    pub fn is_at_body(&self) -> bool {
        match &self.state {
            State::Chunked(decoder) => decoder.is_at_data(),
            State::Counted { .. } | State::UntilClose => true,
            State::Head { .. } => false,
        }
    }
}

fn final_head(
    partial: &mut Vec<u8>,
    interim_bytes: &mut usize,
    input: &mut &[u8],
) -> Result<Option<Head>, Error> {
    while !input.is_empty() {
        let held = partial.len();
        let fresh = &input[..input.len().min(MAX_HEAD_BYTES - *interim_bytes - held)];
        if fresh.is_empty() {
            return Err(Error::HeadTooLarge);
        }
        let parsed = if held == 0 {
            Head::parse(fresh)?
        } else {
            partial.extend_from_slice(fresh);
            Head::parse(partial)?
        };
        let Some((head, len)) = parsed else {
            if held == 0 {
                partial.extend_from_slice(fresh);
            }
            *input = &input[fresh.len()..];
            continue;
        };
        *input = &input[len.saturating_sub(held)..];
        match head.status {
            101 => return Err(Error::NotHttp),
            100..200 => *interim_bytes += len,
            _ => return Ok(Some(head)),
        }
        partial.clear();
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::head::Coding;

    /// The head, the body and what was left over.
    fn read(bytes: &[u8], piece_len: usize) -> Result<(Option<Head>, String, String), Error> {
        let (mut decoder, mut read) = (Decoder::default(), (None, String::new(), String::new()));
        for mut piece in bytes.chunks(piece_len) {
            while let Some(part) = decoder.decode(&mut piece)? {
                match part {
                    Part::Head(head) => read.0 = Some(head),
                    Part::Body(body) => read.1 += str::from_utf8(body).unwrap(),
                }
            }
            read.2 += str::from_utf8(piece).unwrap();
        }
        Ok(read)
    }

    #[test]
    fn finds_the_body_under_each_framing() {
        for (response, body, left, keep_alive) in [
            ("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi!", "hi", "!", true),
            (
                "HTTP/1.1 200\r\ncontent-length: 2, 2\r\nConnection: x, Close\r\n\r\nhi",
                "hi",
                "",
                false,
            ),
            ("HTTP/1.0 200 OK\r\ncontent-length: 2\r\n\r\nhi", "hi", "", false),
            ("HTTP/1.1 200 OK\r\n\r\nhi!", "hi!", "", false),
            ("HTTP/1.1 204 No Content\r\n\r\n!", "", "!", true),
            (
                "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\na: b\r\n\r\nHTTP/1.1 200 OK\r\n\
                 content-length: 9\r\ntransfer-encoding: Chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n!",
                "hi",
                "!",
                true,
            ),
        ] {
            for piece_len in 1..=response.len() {
                let (head, read_body, read_left) = read(response.as_bytes(), piece_len).unwrap();
                assert_eq!((read_body.as_str(), read_left.as_str()), (body, left));
                assert_eq!(head.unwrap().keep_alive, keep_alive, "{response}");
            }
        }
    }

    #[test]
    fn names_the_coding() {
        for (name, coding) in
            [("GZIP", Coding::Gzip), ("deflate", Coding::Zlib), ("br", Coding::Unsupported)]
        {
            let response = format!("HTTP/1.1 200 OK\r\ncontent-encoding: {name}\r\n\r\n");
            assert_eq!(read(response.as_bytes(), 7).unwrap().0.unwrap().coding, coding);
        }
    }

    #[test]
    fn refuses_bad_heads() {
        let endless_header = format!("HTTP/1.1 200 OK\r\na: {}", "x".repeat(MAX_HEAD_BYTES));
        let endless_interim = "HTTP/1.1 100 Continue\r\n\r\n".repeat(20_000);
        for (response, error) in [
            ("SSH-2.0-OpenSSH\r\n", Error::NotHttp),
            ("HTTP/1.1 101 Switching\r\n\r\n", Error::NotHttp),
            ("HTTP/1.1 200 OK\r\ncontent-length: +1\r\n\r\n", Error::ContentLength),
            ("HTTP/1.1 200 OK\r\ncontent-length: 1, 2\r\n\r\n", Error::ContentLength),
            (&endless_header, Error::HeadTooLarge),
            (&endless_interim, Error::HeadTooLarge),
        ] {
            assert_eq!(read(response.as_bytes(), 4096), Err(error));
        }
    }
}
