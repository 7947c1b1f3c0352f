//! Decodes one HTTP/1.1 response into its head and its body, without the body's framing.
//!
//! Interim (1xx) responses are skipped. No byte after the response is consumed.

use std::sync::Arc;

pub use super::error::Error;
use super::head::{Framing, Head, WantedHeader};
use super::{chunked, take_up_to};

/// The default limit on the size of a response's head, including any interim heads.
pub const MAX_HEAD_BYTES: usize = 256 * 1024;
/// A partial head is parsed after every read until it has this many bytes. After that it is parsed
/// only once its closing blank line has arrived, which keeps the cost linear.
const EAGER_BYTES: usize = 1024;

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
    Head { partial: Vec<u8>, bytes_left: usize },
    Counted { remaining: u64 },
    Chunked(chunked::Decoder),
    UntilClose,
}

/// An incremental decoder of one response.
#[derive(Debug)]
pub struct Decoder {
    state: State,
    wanted: Option<Box<WantedHeader>>,
}

impl Default for Decoder {
    fn default() -> Self {
        Self::new(MAX_HEAD_BYTES)
    }
}

impl Decoder {
    /// A decoder that takes at most `max_head_bytes` of heads, interim ones included.
    pub fn new(max_head_bytes: usize) -> Self {
        Self {
            state: State::Head { partial: Vec::new(), bytes_left: max_head_bytes },
            wanted: None,
        }
    }

    /// Keeps the value of the header `name` for [`Self::kept_header`]. Call it before decoding.
    pub fn keep_header(&mut self, name: Arc<str>) {
        self.wanted = Some(Box::new(WantedHeader { name, value: None }));
    }

    /// The value of the header that was to be kept, if the final head has come and had it.
    pub fn kept_header(&self) -> Option<Arc<str>> {
        self.wanted.as_ref()?.value.clone()
    }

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
            State::Head { partial, bytes_left } => {
                let Some(head) =
                    final_head(partial, bytes_left, self.wanted.as_deref_mut(), input)?
                else {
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
    #[inline]
    pub fn is_done(&self) -> bool {
        match &self.state {
            State::Counted { remaining } => *remaining == 0,
            State::Chunked(decoder) => decoder.is_done(),
            State::Head { .. } | State::UntilClose => false,
        }
    }

    /// Whether `input` is exactly the rest of a chunked body that has no trailers. Nothing is consumed.
    #[cfg(feature = "client")]
    #[inline]
    pub(crate) fn is_completed_by(&self, mut input: &[u8]) -> bool {
        let State::Chunked(decoder) = &self.state else { return false };
        if !input.ends_with(b"0\r\n\r\n") {
            return false;
        }
        let mut decoder = decoder.clone();
        while let Ok(Some(_)) = decoder.decode(&mut input) {}
        decoder.is_done() && input.is_empty()
    }

    /// Whether a clean close of the connection is the response's proper end.
    #[inline]
    pub fn ends_at_close(&self) -> bool {
        matches!(self.state, State::UntilClose)
    }

    /// Whether the latest bytes read were part of the body, or the CRLF that closes a chunk. If so,
    /// the arrival time of those bytes is also the arrival time of the latest piece of body.
    #[inline]
    pub fn is_at_body(&self) -> bool {
        match &self.state {
            State::Chunked(decoder) => decoder.is_at_data(),
            State::Counted { .. } | State::UntilClose => true,
            State::Head { .. } => false,
        }
    }
}

/// Reads up to the end of the first head that is not interim. `partial` holds an incomplete head
/// between calls, and `bytes_left` is what remains of the size limit.
fn final_head(
    partial: &mut Vec<u8>,
    bytes_left: &mut usize,
    mut wanted: Option<&mut WantedHeader>,
    input: &mut &[u8],
) -> Result<Option<Head>, Error> {
    while let Some((first, rest)) = input.split_first() {
        let held = partial.len();
        let fresh = &input[..input.len().min(*bytes_left - held)];
        if fresh.is_empty() {
            return Err(Error::HeadTooLarge);
        }
        if held == 0 && matches!(first, b'\r' | b'\n') {
            (*input, *bytes_left) = (rest, *bytes_left - 1);
            continue;
        }
        // A head that arrives in one piece is parsed in place.
        let parsed = if held == 0 {
            Head::parse(fresh, wanted.as_deref_mut())?
        } else {
            partial.extend_from_slice(fresh);
            let is_worth_parsing = held < EAGER_BYTES
                || partial.len() == *bytes_left
                || has_blank_line(&partial[held - 2..]);
            if is_worth_parsing { Head::parse(partial, wanted.as_deref_mut())? } else { None }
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
            100..200 => *bytes_left -= len,
            _ => return Ok(Some(head)),
        }
        partial.clear();
    }
    Ok(None)
}

fn has_blank_line(bytes: &[u8]) -> bool {
    memchr::memchr_iter(b'\n', bytes)
        .any(|at| matches!(bytes[at + 1..], [b'\n', ..] | [b'\r', b'\n', ..]))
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

    #[cfg(feature = "client")]
    #[test]
    fn only_the_exact_rest_of_a_chunked_body_completes_it() {
        let mut decoder = Decoder::default();
        let mut begun = &b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n3\r\nab"[..];
        while decoder.decode(&mut begun).unwrap().is_some() {}
        for (rest, completes) in [
            ("c\r\n0\r\n\r\n", true),
            ("c\r\n1\r\nd\r\n0\r\n\r\n", true),
            ("c\r\n", false),
            ("c\r\n9\r\n0\r\n\r\n", false),
            ("c\r\n10\r\n\r\n", false),
            ("c\r\n0\r\n\r\n0\r\n\r\n", false),
            ("cc\r\n0\r\n\r\n", false),
        ] {
            assert_eq!(decoder.is_completed_by(rest.as_bytes()), completes, "{rest:?}");
        }
    }

    #[test]
    fn a_header_is_kept_from_the_final_head_however_that_is_split() {
        let interim = "HTTP/1.1 103 Hints\r\nx-up: early\r\n\r\n";
        for (headers, kept) in [
            ("X-UP:  a \r\nx-upper: b\r\n", Some("a")),
            ("x-up: a\r\nx-up: b\r\n", Some("a, b")),
            (&("a: b\r\n".repeat(99) + "x-up: late\r\n"), Some("late")),
            ("x-up:\r\n", None),
            ("", None),
        ] {
            let response = format!("{interim}HTTP/1.1 200 OK\r\n{headers}\r\n");
            for piece_len in [1, 7, response.len()] {
                let mut decoder = Decoder::default();
                decoder.keep_header("X-Up".into());
                for mut piece in response.as_bytes().chunks(piece_len) {
                    while decoder.decode(&mut piece).unwrap().is_some() {}
                }
                assert_eq!(decoder.kept_header().as_deref(), kept, "{headers}");
            }
        }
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
    fn a_long_head_of_many_headers_is_read_at_any_split() {
        let response = format!(
            "\r\nHTTP/1.1 200 OK\r\n{}content-length: 2\r\n\r\nhi!",
            "a: b\r\n".repeat(20_000)
        );
        for piece_len in [1, 2, 4096, response.len()] {
            let (_, body, left) = read(response.as_bytes(), piece_len).unwrap();
            assert_eq!((body.as_str(), left.as_str()), ("hi", "!"));
        }
    }

    #[test]
    fn reads_each_form_of_retry_after() {
        use std::time::{Duration, UNIX_EPOCH};

        use crate::wire::head::RetryAfter::{At, Delay};
        let date = |seconds| format!("Thu, 01 Jan 1970 00:00:{seconds} GMT");
        for (headers, expected) in [
            ("Retry-After: 2".to_owned(), Some(Delay(Duration::from_secs(2)))),
            (
                "retry-after: 2\r\nretry-after-ms: 250".to_owned(),
                Some(Delay(Duration::from_millis(250))),
            ),
            (
                format!("retry-after: {}\r\ndate: {}", date(30), date(27)),
                Some(Delay(Duration::from_secs(3))),
            ),
            (format!("retry-after: {}", date(30)), Some(At(UNIX_EPOCH + Duration::from_secs(30)))),
            ("retry-after: 1e99".to_owned(), Some(Delay(Duration::MAX))),
            ("retry-after: -1".to_owned(), None),
        ] {
            let response = format!("HTTP/1.1 429 No\r\n{headers}\r\n\r\n");
            assert_eq!(read(response.as_bytes(), 9).unwrap().0.unwrap().retry_after, expected);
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
