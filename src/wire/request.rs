//! HTTP/1.1 requests as bytes. Long text is shared between requests instead of being copied.

use std::io::{self, Write};

use bytes::Bytes;

/// Shared text shorter than this is copied into the request, so that a small request takes one
/// write.
pub const SHARE_FROM_BYTES: usize = 16 * 1024;

/// A request body under construction. Long text is held by reference, and spliced in when the
/// request is written.
#[derive(Default)]
pub struct Body {
    /// The bytes that were copied into the body.
    own: Vec<u8>,
    /// Each piece of shared text, with the offset in `own` at which it belongs.
    shared: Vec<(usize, Bytes)>,
}

impl Body {
    pub fn push(&mut self, bytes: &[u8]) {
        self.own.extend_from_slice(bytes);
    }

    /// Appends `bytes` by reference, or copies them if they are shorter than [`SHARE_FROM_BYTES`].
    pub fn push_shared(&mut self, bytes: &Bytes) {
        if bytes.len() < SHARE_FROM_BYTES {
            self.push(bytes);
        } else {
            self.shared.push((self.own.len(), bytes.clone()));
        }
    }

    pub fn clear(&mut self) {
        self.own.clear();
        self.shared.clear();
    }

    fn len(&self) -> usize {
        self.own.len() + self.shared.iter().map(|(_, run)| run.len()).sum::<usize>()
    }
}

impl Write for Body {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A request line and the headers that every request repeats.
#[derive(Clone)]
pub struct HeadTemplate(Vec<u8>);

impl HeadTemplate {
    pub fn new(method: &http::Method, path: &str, headers: &http::HeaderMap) -> Self {
        let mut head = format!("{method} {path} HTTP/1.1\r\n").into_bytes();
        for (name, value) in headers {
            head.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
        }
        Self(head)
    }

    /// Returns a copy of the template with one more header. The caller must have validated the
    /// header.
    pub fn with(&self, name: &str, value: &str) -> Self {
        Self([&self.0, name.as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat())
    }

    /// Builds the whole request. `id` becomes the `x-request-id` header: a prefix, which must be
    /// valid in a header, followed by a number.
    pub fn render(&self, id: Option<(&str, u64)>, body: &Body) -> Payload {
        let mut own = Vec::with_capacity(self.0.len() + 96 + body.own.len());
        own.extend_from_slice(&self.0);
        // Writing to a vector cannot fail.
        if let Some((prefix, number)) = id {
            let _ = write!(own, "x-request-id: {prefix}{number}\r\n");
        }
        let _ = write!(own, "content-length: {}\r\n\r\n", body.len());
        let shared = body.shared.iter().map(|(at, run)| (own.len() + at, run.clone())).collect();
        own.extend_from_slice(&body.own);
        Payload(Body { own, shared })
    }
}

/// A whole request, ready to be written.
#[derive(Default)]
pub struct Payload(Body);

impl Payload {
    /// Returns the longest contiguous slice that starts at `offset`. It is empty at the end of the
    /// request.
    pub fn run_at(&self, mut offset: usize) -> &[u8] {
        let mut own_from = 0;
        for (at, shared) in &self.0.shared {
            for run in [&self.0.own[own_from..*at], shared] {
                match offset.checked_sub(run.len()) {
                    Some(beyond) => offset = beyond,
                    None => return &run[offset..],
                }
            }
            own_from = *at;
        }
        self.0.own.get(own_from + offset..).unwrap_or_default()
    }

    /// The memory that dropping this request would free: its own bytes, and the shared text that
    /// has no other owner.
    pub fn own_bytes(&self) -> usize {
        self.0.own.len() + unshared_bytes(self.0.shared.iter().map(|(_, run)| run))
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        while let run @ [_, ..] = self.run_at(bytes.len()) {
            bytes.extend_from_slice(run);
        }
        bytes
    }
}

/// The bytes that dropping these buffers would free: those of the buffers that have no other owner.
pub fn unshared_bytes<'a>(runs: impl Iterator<Item = &'a Bytes>) -> usize {
    runs.filter(|run| run.is_unique()).map(Bytes::len).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shared_runs_are_spliced_in_and_counted() {
        let long = Bytes::from("x".repeat(SHARE_FROM_BYTES));
        let mut body = Body::default();
        body.push(b"<");
        body.push_shared(&long);
        body.push_shared(&long);
        body.push_shared(&Bytes::from("y"));
        body.push(b">");
        let template = HeadTemplate::new(&http::Method::POST, "/p", &http::HeaderMap::new());
        let payload = template.render(Some(("id-", 7)), &body);
        let head = "POST /p HTTP/1.1\r\nx-request-id: id-7\r\ncontent-length: 32771\r\n\r\n";
        assert_eq!(payload.to_vec(), format!("{head}<{}y>", "x".repeat(32_768)).into_bytes());
        assert_eq!(payload.own_bytes(), head.len() + 3);

        body.clear();
        body.push_shared(&Bytes::from("z".repeat(SHARE_FROM_BYTES)));
        let alone = template.render(None, &body);
        body.clear();
        assert_eq!(alone.own_bytes(), alone.to_vec().len());
    }
}
