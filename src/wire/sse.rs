//! Server-sent events, as the WHATWG HTML standard defines them.
//!
//! Lines end in LF, CRLF or CR, and one leading byte-order mark is dropped. Data stays bytes.
//! Comments, `id` and `retry` are skipped. An event that arrives whole on one line is not copied.

use super::BYTE_ORDER_MARK;

/// An event's data and the line being read are together longer than the decoder's limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an event is longer than the limit")]
pub struct TooLarge;

/// One thing found in a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item<'a> {
    /// A whole event.
    Event {
        /// The `event` field, empty if there was none.
        name: &'a [u8],
        /// The `data` fields, joined by LF.
        data: &'a [u8],
    },
    /// A line that is neither a comment nor a known field. The standard ignores such lines, but
    /// some servers report errors this way.
    Stray(&'a [u8]),
}

/// Which buffer the previous call returned a slice of. The next call must clear that buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Borrowed {
    Nothing,
    Event,
    Line,
}

/// An incremental decoder of one event stream.
#[derive(Debug)]
pub struct Decoder {
    line: Vec<u8>,
    /// Each `data` field so far, followed by LF.
    data: Vec<u8>,
    name: Vec<u8>,
    max_event_bytes: usize,
    borrowed: Borrowed,
    /// The previous line ended in CR, so an LF that follows belongs to the same line end.
    after_cr: bool,
    on_first_line: bool,
}

impl Decoder {
    /// A decoder that buffers at most `max_event_bytes` of data and unfinished line together.
    pub fn new(max_event_bytes: usize) -> Self {
        Self {
            line: Vec::new(),
            data: Vec::new(),
            name: Vec::new(),
            max_event_bytes,
            borrowed: Borrowed::Nothing,
            after_cr: false,
            on_first_line: true,
        }
    }

    /// Returns the next item, or `None` when `input` is used up.
    #[inline]
    pub fn decode<'s, 'a: 's>(
        &'s mut self,
        input: &mut &'a [u8],
    ) -> Result<Option<Item<'s>>, TooLarge> {
        if input.is_empty() {
            return Ok(None);
        }
        // The usual event is one `data` line that arrives whole. It is returned without a copy.
        if self.borrowed == Borrowed::Nothing
            && self.is_between_events()
            && let Some(value) = input.strip_prefix(b"data:")
            && let Some(end) = memchr::memchr2(b'\n', b'\r', value)
            && let Some(rest) = value[end..].strip_prefix(b"\n\n")
            && b"data:".len() + end <= self.max_event_bytes
        {
            *input = rest;
            (self.after_cr, self.on_first_line) = (false, false);
            return Ok(Some(Item::Event { name: b"", data: without_space(&value[..end]) }));
        }
        self.decode_lines(input)
    }

    /// Returns the data of `input`, if that looks like one whole event. This does not search the data for
    /// line breaks, as [`Self::decode`] would, so the caller must rule them out.
    #[cfg(feature = "client")]
    #[inline]
    pub(crate) fn presumed_event<'a>(&self, input: &'a [u8]) -> Option<&'a [u8]> {
        let line = input.strip_suffix(b"\n\n").filter(|line| line.len() <= self.max_event_bytes)?;
        let is_at_rest = self.is_between_events() && !self.after_cr && !self.on_first_line;
        line.strip_prefix(b"data:").map(without_space).filter(|_| is_at_rest)
    }

    /// Returns what an unfinished last event or line holds. The standard discards it, but some
    /// servers leave out the final blank line.
    pub fn finish(&mut self) -> Option<Item<'_>> {
        self.clear_borrowed();
        if !self.line.is_empty() {
            self.end_line();
        }
        if self.borrowed == Borrowed::Nothing {
            self.end_line();
        }
        self.borrowed_item()
    }

    /// How many bytes the decoder holds: at most its limit, and as much again for an event's name.
    pub fn buffered_bytes(&self) -> usize {
        self.line.len() + self.data.len() + self.name.len()
    }

    /// Whether no part of the next event has been read yet.
    #[inline]
    pub fn is_between_events(&self) -> bool {
        self.borrowed == Borrowed::Event
            || (self.line.is_empty() && self.data.is_empty() && self.name.is_empty())
    }

    fn decode_lines(&mut self, input: &mut &[u8]) -> Result<Option<Item<'_>>, TooLarge> {
        self.clear_borrowed();
        while !input.is_empty() && self.borrowed == Borrowed::Nothing {
            if std::mem::take(&mut self.after_cr) && input[0] == b'\n' {
                *input = &input[1..];
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', input);
            let part = &input[..end.unwrap_or(input.len())];
            if self.data.len() + self.line.len() + part.len() > self.max_event_bytes {
                return Err(TooLarge);
            }
            self.line.extend_from_slice(part);
            *input = &input[part.len()..];
            if let Some((&terminator, rest)) = input.split_first() {
                self.after_cr = terminator == b'\r';
                *input = rest;
                self.end_line();
            }
        }
        Ok(self.borrowed_item())
    }

    fn end_line(&mut self) {
        if std::mem::take(&mut self.on_first_line) && self.line.starts_with(BYTE_ORDER_MARK) {
            self.line.drain(..BYTE_ORDER_MARK.len());
        }
        let (field, value) = match memchr::memchr(b':', &self.line) {
            Some(colon) => (&self.line[..colon], without_space(&self.line[colon + 1..])),
            None => (&self.line[..], &[][..]),
        };
        match field {
            b"" if self.line.is_empty() && self.data.is_empty() => self.name.clear(),
            b"" if self.line.is_empty() => self.borrowed = Borrowed::Event,
            b"" | b"id" | b"retry" => {}
            b"data" => {
                self.data.extend_from_slice(value);
                self.data.push(b'\n');
            }
            b"event" => value.clone_into(&mut self.name),
            _ => {
                self.borrowed = Borrowed::Line;
                return;
            }
        }
        self.line.clear();
    }

    fn borrowed_item(&self) -> Option<Item<'_>> {
        match self.borrowed {
            Borrowed::Nothing => None,
            Borrowed::Line => Some(Item::Stray(&self.line)),
            Borrowed::Event => {
                Some(Item::Event { name: &self.name, data: self.data.split_last()?.1 })
            }
        }
    }

    fn clear_borrowed(&mut self) {
        match std::mem::replace(&mut self.borrowed, Borrowed::Nothing) {
            Borrowed::Nothing => {}
            Borrowed::Line => self.line.clear(),
            Borrowed::Event => {
                self.data.clear();
                self.name.clear();
            }
        }
    }
}

#[inline]
fn without_space(value: &[u8]) -> &[u8] {
    value.strip_prefix(b" ").unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn show(item: Item<'_>) -> String {
        match item {
            Item::Event { name, data } => {
                format!("{}|{}", name.escape_ascii(), data.escape_ascii())
            }
            Item::Stray(line) => format!("?{}", line.escape_ascii()),
        }
    }

    fn read(stream: &[u8], piece_len: usize, limit: usize) -> Result<Vec<String>, TooLarge> {
        let (mut decoder, mut items) = (Decoder::new(limit), Vec::new());
        for mut piece in stream.chunks(piece_len) {
            while let Some(item) = decoder.decode(&mut piece)? {
                items.push(show(item));
            }
        }
        items.extend(decoder.finish().map(|item| format!("unfinished {}", show(item))));
        Ok(items)
    }

    #[test]
    fn reads_every_form_at_every_split() {
        for (stream, expected) in [
            (&b"data: a\n\ndata:b\n\ndata:  c\n\n"[..], &["|a", "|b", "| c"][..]),
            (b"data: a\r\n\r\ndata: b\r\rdata: c\n\n", &["|a", "|b", "|c"]),
            (b"data: a\ndata\ndata: b\n\n", &["|a\\n\\nb"]),
            (b": ping\n\nid: 1\nretry: 2\nevent: x\ndata: a\n\ndata: b\n\n", &["x|a", "|b"]),
            (b"event: x\n\ndata: a\n\ndata:\n\n", &["|a", "|"]),
            (b"\xEF\xBB\xBFdata: a\n\n\xEF\xBB\xBFdata: b\n\n", &["|a", "?\\xef\\xbb\\xbfdata: b"]),
            (b"data: a\nerror: no\n\n", &["?error: no", "|a"]),
            (b"data: a\n\ndata: b", &["|a", "unfinished |b"]),
            (b"data: a\n", &["unfinished |a"]),
            (b"<html>", &["unfinished ?<html>"]),
        ] {
            for piece_len in 1..=stream.len() {
                assert_eq!(read(stream, piece_len, 100).unwrap(), expected);
            }
        }
    }

    #[test]
    fn the_limit_does_not_depend_on_the_split() {
        for piece_len in 1..20 {
            assert!(read(b"data: 1234\n\ndata: 5678\n\n", piece_len, 10).is_ok());
            assert_eq!(read(b"data: 12345\n\n", piece_len, 10), Err(TooLarge));
            assert_eq!(read(b"data: 12\ndata: 34\n\n", piece_len, 10), Err(TooLarge));
        }
    }
}
