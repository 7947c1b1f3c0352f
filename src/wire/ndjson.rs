//! Newline-delimited JSON: one document a line.
//!
//! Lines end in LF. White space around a line, a CR included, is dropped, and so are blank lines
//! and one leading byte-order mark. Lines stay bytes: checking the JSON is left to the caller. A
//! line that arrives whole is not copied.
//!
//! ```
//! use tokenwire::wire::ndjson::Decoder;
//!
//! let mut decoder = Decoder::new(1024);
//! assert_eq!(decoder.decode(&mut &b"[1,"[..]), Ok(None));
//! assert_eq!(decoder.decode(&mut &b"2]\n[3]"[..]), Ok(Some(&b"[1,2]"[..])));
//! ```

use super::BYTE_ORDER_MARK;

/// A line, without its LF, is longer than the decoder's limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a line is longer than the limit")]
pub struct TooLarge;

/// An incremental decoder of one stream of lines.
#[derive(Debug)]
pub struct Decoder {
    line: Vec<u8>,
    max_line_bytes: usize,
    /// The previous call returned a slice of `line`, so the next call must clear it.
    is_borrowed: bool,
    on_first_line: bool,
}

impl Decoder {
    /// A decoder that buffers at most `max_line_bytes`.
    pub fn new(max_line_bytes: usize) -> Self {
        Self { line: Vec::new(), max_line_bytes, is_borrowed: false, on_first_line: true }
    }

    /// Returns the next line that is not blank, or `None` when `input` is used up.
    pub fn decode<'s, 'a: 's>(
        &'s mut self,
        input: &mut &'a [u8],
    ) -> Result<Option<&'s [u8]>, TooLarge> {
        self.clear_borrowed();
        loop {
            let end = memchr::memchr(b'\n', input);
            let (part, rest) = input.split_at(end.unwrap_or(input.len()));
            if self.line.len() + part.len() > self.max_line_bytes {
                return Err(TooLarge);
            }
            *input = rest.get(1..).unwrap_or_default();
            if end.is_none() {
                self.line.extend_from_slice(part);
                return Ok(None);
            }
            let is_first = std::mem::take(&mut self.on_first_line);
            if self.line.is_empty() {
                match trimmed(part, is_first) {
                    [] => continue,
                    line => return Ok(Some(line)),
                }
            }
            self.line.extend_from_slice(part);
            if !trimmed(&self.line, is_first).is_empty() {
                self.is_borrowed = true;
                return Ok(Some(trimmed(&self.line, is_first)));
            }
            self.line.clear();
        }
    }

    /// Returns a last line that had no LF. It may have been cut short.
    pub fn finish(&mut self) -> Option<&[u8]> {
        self.clear_borrowed();
        self.is_borrowed = true;
        Some(trimmed(&self.line, self.on_first_line)).filter(|line| !line.is_empty())
    }

    /// How many bytes the decoder holds, which is at most its limit.
    pub fn buffered_bytes(&self) -> usize {
        self.line.len()
    }

    /// Whether no part of the next line has been read yet.
    #[inline]
    pub fn is_between_lines(&self) -> bool {
        self.is_borrowed || self.line.is_empty()
    }

    #[inline]
    fn clear_borrowed(&mut self) {
        if std::mem::take(&mut self.is_borrowed) {
            self.line.clear();
        }
    }
}

fn trimmed(line: &[u8], is_first: bool) -> &[u8] {
    line.strip_prefix(BYTE_ORDER_MARK).filter(|_| is_first).unwrap_or(line).trim_ascii()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(stream: &[u8], piece_len: usize, limit: usize) -> Result<Vec<String>, TooLarge> {
        let (mut decoder, mut lines) = (Decoder::new(limit), Vec::new());
        for mut piece in stream.chunks(piece_len) {
            while let Some(line) = decoder.decode(&mut piece)? {
                lines.push(line.escape_ascii().to_string());
            }
        }
        lines.extend(decoder.finish().map(|line| format!("unfinished {}", line.escape_ascii())));
        Ok(lines)
    }

    #[test]
    fn reads_every_form_at_every_split() {
        for (stream, expected) in [
            (&b"{}\n[1]\n"[..], &["{}", "[1]"][..]),
            (b"\n 1 \r\n\r\n  \n2\r3\n ", &["1", "2\\r3"]),
            (b"\xEF\xBB\xBF1\n\xEF\xBB\xBF2\n", &["1", "\\xef\\xbb\\xbf2"]),
            (b"\xEF\xBB\xBF1", &["unfinished 1"]),
            (b"1\n[2,", &["1", "unfinished [2,"]),
        ] {
            for piece_len in 1..=stream.len() {
                assert_eq!(read(stream, piece_len, 100).unwrap(), expected);
            }
        }
    }

    #[test]
    fn the_limit_does_not_depend_on_the_split() {
        for piece_len in 1..12 {
            assert!(read(b"1234\n5678\n", piece_len, 4).is_ok());
            assert_eq!(read(b"1\n12345\n", piece_len, 4), Err(TooLarge));
            assert_eq!(read(b"12345", piece_len, 4), Err(TooLarge));
        }
    }
}
