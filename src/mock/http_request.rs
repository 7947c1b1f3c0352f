//! Parses an HTTP/1.x request, for the mock and for the upstream of `conform`.

use std::borrow::Cow;

use memchr::memmem;

use crate::wire::chunked;

const MAX_HEAD_BYTES: usize = 1 << 20;
const MAX_BODY_BYTES: usize = 256 << 20;

pub struct HttpRequest<'a> {
    pub method: &'a str,
    /// The path, without its query.
    pub path: &'a str,
    /// Such a request can take neither chunks nor an interim response.
    pub is_http_10: bool,
    pub body: Cow<'a, [u8]>,
    /// The length of the whole request in bytes.
    pub len: usize,
    headers: Vec<httparse::Header<'a>>,
}

/// Why bytes are no request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadRequest {
    #[error("the request is not HTTP/1.1")]
    NotHttp,
    #[error("the request is too long")]
    TooLong,
}

impl BadRequest {
    pub fn status(self) -> u16 {
        match self {
            Self::NotHttp => 400,
            Self::TooLong => 413,
        }
    }
}

impl<'a> HttpRequest<'a> {
    /// Parses the request at the front of `bytes`. Returns `None` until all of it has arrived.
    pub fn parse(bytes: &'a [u8]) -> Result<Option<Self>, BadRequest> {
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut head = httparse::Request::new(&mut headers);
        let head_len = match head.parse(bytes) {
            Ok(httparse::Status::Complete(len)) => len,
            Ok(httparse::Status::Partial) if bytes.len() < MAX_HEAD_BYTES => return Ok(None),
            _ => return Err(BadRequest::NotHttp),
        };
        let mut request = Self {
            method: head.method.unwrap_or_default(),
            path: head.path.and_then(|path| path.split('?').next()).unwrap_or_default(),
            is_http_10: head.version == Some(0),
            body: Cow::default(),
            len: head_len,
            headers: head.headers.to_vec(),
        };
        let rest = &bytes[head_len..];
        let body = match request.header("content-length").map_or(Ok(0), str::parse::<usize>) {
            _ if request.header("transfer-encoding").is_some() => chunked_body(rest)?,
            Ok(len) if len <= MAX_BODY_BYTES => rest.get(..len).map(|body| (body.into(), len)),
            _ => return Err(BadRequest::TooLong),
        };
        Ok(body.map(|(body, len)| {
            (request.body, request.len) = (body, head_len + len);
            request
        }))
    }

    pub fn header(&self, name: &str) -> Option<&'a str> {
        let found = self.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
        str::from_utf8(found.value).ok()
    }

    /// Whether the connection must close after the reply.
    pub fn closes(&self) -> bool {
        self.is_http_10
            || self.header("connection").is_some_and(|it| it.eq_ignore_ascii_case("close"))
    }
}

/// A body, and how many bytes it took with its framing.
type FramedBody<'a> = (Cow<'a, [u8]>, usize);

fn chunked_body(bytes: &[u8]) -> Result<Option<FramedBody<'_>>, BadRequest> {
    if bytes.len() > MAX_BODY_BYTES {
        return Err(BadRequest::TooLong);
    }
    // The body ends with a blank line, so it need not be copied at each read before one has come.
    if memmem::rfind(bytes, b"\r\n\r\n").is_none() {
        return Ok(None);
    }
    let (mut decoder, mut rest, mut body) = (chunked::Decoder::default(), bytes, Vec::new());
    while let Some(piece) = decoder.decode(&mut rest).map_err(|_| BadRequest::NotHttp)? {
        body.extend_from_slice(piece);
    }
    Ok(decoder.is_done().then(|| (body.into(), bytes.len() - rest.len())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_read_by_its_length_or_its_chunks_once_it_is_whole() {
        for framed in [
            "content-length: 3\r\n\r\nabc",
            "transfer-encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n",
        ] {
            let whole = format!("POST /a?b HTTP/1.1\r\n{framed}");
            for len in 0..whole.len() {
                assert!(HttpRequest::parse(&whole.as_bytes()[..len]).unwrap().is_none());
            }
            let with_next = format!("{whole}GET /");
            let request = HttpRequest::parse(with_next.as_bytes()).unwrap().unwrap();
            assert_eq!(
                (request.path, &*request.body, request.len),
                ("/a", &b"abc"[..], whole.len())
            );
        }
    }
}
