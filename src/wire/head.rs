//! The status line and the headers that decide how a response is read (RFC 9112, section 6.3).

use std::mem::MaybeUninit;

use super::response::Error;

const MAX_HEADERS: usize = 256;

/// How the end of a body is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// After this many bytes.
    Length(u64),
    /// At the last chunk.
    Chunked,
    /// When the connection closes.
    UntilClose,
}

/// How a body is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Coding {
    /// Not at all.
    Identity,
    /// gzip.
    Gzip,
    /// zlib, which HTTP calls `deflate`.
    Zlib,
    /// In a way that [`super::inflate`] cannot undo.
    Unsupported,
}

/// What a response's head says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Head {
    /// The status code.
    pub status: u16,
    /// How the body ends.
    pub framing: Framing,
    /// How the body is compressed.
    pub coding: Coding,
    /// Whether the connection may carry another request.
    pub keep_alive: bool,
}

impl Head {
    /// Returns the head at the front of `bytes` and its length, or `None` if it is incomplete.
    pub(super) fn parse(bytes: &[u8]) -> Result<Option<(Self, usize)>, Error> {
        let mut storage = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let mut response = httparse::Response::new(&mut []);
        let parsed = httparse::ParserConfig::default()
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .parse_response_with_uninit_headers(&mut response, bytes, &mut storage);
        match parsed {
            Ok(httparse::Status::Complete(len)) => Ok(Some((Self::interpret(&response)?, len))),
            Ok(httparse::Status::Partial) => Ok(None),
            Err(httparse::Error::TooManyHeaders) => Err(Error::HeadTooLarge),
            Err(_) => Err(Error::NotHttp),
        }
    }

    fn interpret(response: &httparse::Response<'_, '_>) -> Result<Self, Error> {
        let values = |name: &'static str| {
            let named = response.headers.iter().filter(move |h| h.name.eq_ignore_ascii_case(name));
            named.flat_map(|header| header.value.split(|&b| b == b',')).map(<[u8]>::trim_ascii)
        };
        let says = |name, word: &[u8]| values(name).any(|value| value.eq_ignore_ascii_case(word));
        let status = response.code.ok_or(Error::NotHttp)?;
        let framing = if matches!(status, 100..200 | 204 | 304) {
            Framing::Length(0)
        } else if says("transfer-encoding", b"chunked") {
            Framing::Chunked
        } else {
            content_length(values("content-length"))?.map_or(Framing::UntilClose, Framing::Length)
        };
        let keep_alive = framing != Framing::UntilClose
            && !says("connection", b"close")
            && (response.version == Some(1) || says("connection", b"keep-alive"));
        let coding = coding(values("content-encoding").chain(values("transfer-encoding")));
        Ok(Self { status, framing, coding, keep_alive })
    }
}

fn content_length<'a>(values: impl Iterator<Item = &'a [u8]>) -> Result<Option<u64>, Error> {
    let mut length = None;
    for value in values {
        let digits = str::from_utf8(value).ok().filter(|_| value.iter().all(u8::is_ascii_digit));
        let parsed = digits.and_then(|digits| digits.parse().ok()).ok_or(Error::ContentLength)?;
        if *length.get_or_insert(parsed) != parsed {
            return Err(Error::ContentLength);
        }
    }
    Ok(length)
}

fn coding<'a>(names: impl Iterator<Item = &'a [u8]>) -> Coding {
    names.fold(Coding::Identity, |so_far, name| {
        let is = |known: &[&str]| known.iter().any(|k| name.eq_ignore_ascii_case(k.as_bytes()));
        match so_far {
            _ if is(&["", "identity", "chunked", "none", "utf-8"]) => so_far,
            Coding::Identity if is(&["gzip", "x-gzip"]) => Coding::Gzip,
            Coding::Identity if is(&["deflate"]) => Coding::Zlib,
            _ => Coding::Unsupported,
        }
    })
}
