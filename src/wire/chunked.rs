//! The chunked transfer coding of RFC 9112, section 7.1.
//!
//! Nothing is buffered: data is returned as slices of the input. Extensions and trailers are
//! skipped. Lines must end in CRLF, and no byte after the body is consumed.

use super::take_up_to;

/// The most bytes of size lines, extensions and trailers that may stand between two pieces of data.
pub const MAX_FRAMING_BYTES: u32 = 64 * 1024;

/// Why a body is not valid chunked coding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A size line has no digits, a stray character, or a number beyond 64 bits.
    #[error("invalid chunk size")]
    Size,
    /// CRLF is missing where it must stand.
    #[error("a chunk does not end in CRLF")]
    LineEnd,
    /// Extensions or trailers exceed [`MAX_FRAMING_BYTES`].
    #[error("chunk extensions or trailers are too long")]
    FramingTooLong,
}

/// The decoder's position in the coding. A state that ends in `Cr` or `Lf` expects that byte.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    SizeStart,
    Size,
    AfterSize,
    Extension,
    SizeLf,
    Data,
    DataCr,
    DataLf,
    TrailerStart,
    Trailer,
    TrailerLf,
    FinalLf,
    Done,
}

/// An incremental decoder of one chunked body.
#[derive(Clone, Debug, Default)]
pub struct Decoder {
    state: State,
    /// The bytes left in the current chunk or, inside a size line, the size read so far.
    remaining: u64,
    /// The bytes of framing read since the latest piece of data.
    framing_bytes: u32,
}

impl Decoder {
    /// Returns the next piece of data, or `None` when `input` is used up or the body has ended.
    #[inline]
    pub fn decode<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Error> {
        self.skip_usual_framing(input);
        while let Some((&byte, rest)) = input.split_first() {
            match self.state {
                State::Done => break,
                State::Data => {
                    let data = take_up_to(input, self.remaining);
                    self.remaining -= data.len() as u64;
                    self.framing_bytes = 0;
                    if self.remaining == 0 {
                        self.state = State::DataCr;
                    }
                    return Ok(Some(data));
                }
                _ => {
                    self.state = self.after_framing(byte)?;
                    *input = rest;
                }
            }
        }
        Ok(None)
    }

    /// Whether the last chunk and its trailers have been read.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.state == State::Done
    }

    /// Whether the latest bytes read were data or the CRLF that closes it, so that no part of the
    /// next size line has been read.
    #[inline]
    pub fn is_at_data(&self) -> bool {
        match self.state {
            State::Data => self.framing_bytes == 0,
            State::DataCr | State::DataLf | State::SizeStart => true,
            _ => false,
        }
    }

    /// Reads the framing before a chunk of a token's size in one step, if it has arrived whole.
    #[inline]
    fn skip_usual_framing(&mut self, input: &mut &[u8]) {
        let line = match (self.state, *input) {
            (State::DataCr, [b'\r', b'\n', line @ ..]) | (State::SizeStart, line) => line,
            _ => return,
        };
        let (digits, rest) = match *line {
            [a, b, b'\r', b'\n', ref rest @ ..] => ([b'0', a, b], rest),
            [a, b, c, b'\r', b'\n', ref rest @ ..] => ([a, b, c], rest),
            _ => return,
        };
        let add_digit = |size: u32, byte| Some(size * 16 + char::from(byte).to_digit(16)?);
        if let Some(size @ 1..) = digits.into_iter().try_fold(0, add_digit) {
            self.framing_bytes += (input.len() - rest.len()) as u32;
            (self.state, self.remaining, *input) = (State::Data, size.into(), rest);
        }
    }

    /// Returns the state that follows one byte of framing.
    #[inline]
    fn after_framing(&mut self, byte: u8) -> Result<State, Error> {
        use State::*;
        self.framing_bytes = self.framing_bytes.saturating_add(1);
        if self.framing_bytes > MAX_FRAMING_BYTES {
            return Err(Error::FramingTooLong);
        }
        if let (SizeStart | Size, Some(digit)) = (self.state, char::from(byte).to_digit(16)) {
            self.remaining = self.remaining.checked_mul(16).ok_or(Error::Size)? + u64::from(digit);
            return Ok(Size);
        }
        Ok(match (self.state, byte) {
            (Size | AfterSize | Extension, b'\r') => SizeLf,
            (Size | AfterSize, b' ' | b'\t') => AfterSize,
            (Size | AfterSize, b';') => Extension,
            (SizeStart | Size | AfterSize, _) => return Err(Error::Size),
            (SizeLf, b'\n') if self.remaining == 0 => TrailerStart,
            (SizeLf, b'\n') => Data,
            (DataCr, b'\r') => DataLf,
            (DataLf, b'\n') => SizeStart,
            (TrailerStart, b'\r') => FinalLf,
            (Trailer, b'\r') => TrailerLf,
            (TrailerLf, b'\n') => TrailerStart,
            (FinalLf, b'\n') => Done,
            (Extension, _) if byte != b'\n' => Extension,
            (TrailerStart | Trailer, _) if byte != b'\n' => Trailer,
            _ => return Err(Error::LineEnd),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The data, whether the body ended, and what was left over.
    fn read(body: &[u8], piece_len: usize) -> Result<(Vec<u8>, bool, Vec<u8>), Error> {
        let (mut decoder, mut data, mut left) = (Decoder::default(), Vec::new(), Vec::new());
        for mut piece in body.chunks(piece_len) {
            while let Some(part) = decoder.decode(&mut piece)? {
                data.extend(part);
            }
            left.extend(piece);
        }
        Ok((data, decoder.is_done(), left))
    }

    #[test]
    fn reads_any_split_and_leaves_trailing_bytes() {
        let body = b"3\r\nabc\r\n00A ;x=\"y\"\r\n0\r\n\r\n56789\r\n0;z\r\nsum: 1\r\n\r\nHTTP";
        for piece_len in 1..=body.len() {
            let expected = (b"abc0\r\n\r\n56789".to_vec(), true, b"HTTP".to_vec());
            assert_eq!(read(body, piece_len), Ok(expected));
        }
    }

    #[test]
    fn a_cut_body_has_not_ended() {
        let body = b"1\r\na\r\n0\r\n\r\n";
        for len in 1..body.len() {
            assert!(!read(&body[..len], len).unwrap().1);
        }
    }

    #[test]
    fn refuses_bad_framing() {
        let endless = [b"1;".as_slice(), &[b'x'; 70_000]].concat();
        for (body, error) in [
            (&b"\r\n"[..], Error::Size),
            (b"-1\r\n", Error::Size),
            (b"0x1\r\n", Error::Size),
            (b"1 1\r\n", Error::Size),
            (b"10000000000000000\r\n", Error::Size),
            (b"1\r\nab", Error::LineEnd),
            (b"1;a\nb", Error::LineEnd),
            (b"0\r\n\n", Error::LineEnd),
            (&endless, Error::FramingTooLong),
        ] {
            assert_eq!(read(body, 1), Err(error));
            assert_eq!(read(body, body.len()), Err(error));
        }
    }
}
