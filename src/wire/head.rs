//! The status line and the headers that decide how a response is read (RFC 9112, section 6.3).

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::error::Error;

/// How many headers fit on the stack. A head with more is parsed again, with room on the heap.
const USUAL_HEADERS: usize = 64;

/// How the end of a body is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// The body ends after this many bytes.
    Length(u64),
    /// The body ends with the last chunk.
    Chunked,
    /// The body ends when the connection closes.
    UntilClose,
}

/// How a body is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Coding {
    /// The body is not compressed.
    Identity,
    /// gzip.
    Gzip,
    /// zlib, which HTTP calls `deflate`.
    Zlib,
    /// A coding, or a stack of codings, that [`super::inflate`] cannot decode.
    Unsupported,
}

/// When the server wants the client to try again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetryAfter {
    /// After this delay. If the server gave a date, the delay counts from the response's own `Date`
    /// header.
    Delay(Duration),
    /// At this time. The server gave a date, but the response has no `Date` header to compare it
    /// with.
    At(SystemTime),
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
    /// `Retry-After`, or OpenAI's `retry-after-ms`, on a status of 400 or above.
    pub retry_after: Option<RetryAfter>,
}

/// A header whose value the caller wants, besides those that a [`Head`] interprets.
#[derive(Debug)]
pub(super) struct WantedHeader {
    pub name: Arc<str>,
    pub value: Option<Arc<str>>,
}

impl WantedHeader {
    /// Repeated headers are joined with commas (RFC 9110, section 5.3). An empty one counts as absent.
    fn find_in(&mut self, headers: &[httparse::Header<'_>]) {
        let named = headers.iter().filter(|header| header.name.eq_ignore_ascii_case(&self.name));
        let values = named.map(|header| String::from_utf8_lossy(header.value.trim_ascii()));
        let joined = Vec::from_iter(values.filter(|value| !value.is_empty())).join(", ");
        self.value = (!joined.is_empty()).then(|| joined.into());
    }
}

impl Head {
    /// Returns the head at the front of `bytes` and its length, or `None` if it is incomplete.
    /// Unless the head is interim, `wanted` gets its value.
    pub(super) fn parse(
        bytes: &[u8],
        wanted: Option<&mut WantedHeader>,
    ) -> Result<Option<(Self, usize)>, Error> {
        Self::parse_with(bytes, wanted, &mut [const { MaybeUninit::uninit() }; USUAL_HEADERS])
    }

    fn parse_with<'a>(
        bytes: &'a [u8],
        wanted: Option<&mut WantedHeader>,
        storage: &mut [MaybeUninit<httparse::Header<'a>>],
    ) -> Result<Option<(Self, usize)>, Error> {
        let capacity = storage.len();
        let mut response = httparse::Response::new(&mut []);
        let parsed = httparse::ParserConfig::default()
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .parse_response_with_uninit_headers(&mut response, bytes, storage);
        match parsed {
            Ok(httparse::Status::Complete(len)) => {
                if let Some(wanted) = wanted.filter(|_| response.code >= Some(200)) {
                    wanted.find_in(response.headers);
                }
                Ok(Some((Self::interpret(&response)?, len)))
            }
            Ok(httparse::Status::Partial) => Ok(None),
            Err(httparse::Error::TooManyHeaders) => {
                Self::parse_with(bytes, wanted, &mut vec![MaybeUninit::uninit(); capacity * 8])
            }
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
        let retry_after = (status >= 400).then(|| retry_after(response.headers)).flatten();
        Ok(Self { status, framing, coding, keep_alive, retry_after })
    }
}

/// Reads `retry-after-ms` or else `Retry-After`, which holds either seconds or a date.
fn retry_after(headers: &[httparse::Header<'_>]) -> Option<RetryAfter> {
    let text = |name: &str| {
        let header = headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
        str::from_utf8(header.value).ok()
    };
    let span = |name, per_second: f64| {
        let count = text(name)?.trim().parse().ok().filter(|count: &f64| *count >= 0.0)?;
        Some(Duration::try_from_secs_f64(count / per_second).unwrap_or(Duration::MAX))
    };
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    if let Some(delay) = span("retry-after-ms", 1e3).or_else(|| span("retry-after", 1.0)) {
        return Some(RetryAfter::Delay(delay));
    }
    let at = date("retry-after")?;
    let delay_from = |now| RetryAfter::Delay(at.duration_since(now).unwrap_or_default());
    Some(date("date").map_or(RetryAfter::At(at), delay_from))
}

/// Reads `Content-Length`. The header may be repeated if all its values are equal.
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

/// Finds the compression among the names in `Content-Encoding` and `Transfer-Encoding`.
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
