//! Streaming decompression of a body. Output is released as soon as the sender has flushed it.

use flate2::{Decompress, FlushDecompress, Status};

use super::head::Coding;

const OUTPUT_BYTES: usize = 16 * 1024;
const WINDOW_BITS: u8 = 15;

/// The compressed data is corrupt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the compressed body is corrupt")]
pub struct Corrupt;

/// An incremental decompressor of one body, which may hold several gzip members.
#[derive(Debug)]
pub struct Decoder {
    coding: Coding,
    /// The state of the current gzip member or zlib stream. It is `None` between two members.
    member: Option<Decompress>,
    output: Vec<u8>,
    is_corrupt: bool,
}

impl Decoder {
    /// Returns a decoder for `coding`, or `None` if the coding is neither gzip nor zlib.
    pub fn new(coding: Coding) -> Option<Self> {
        matches!(coding, Coding::Gzip | Coding::Zlib).then(|| Self {
            coding,
            member: None,
            output: vec![0; OUTPUT_BYTES],
            is_corrupt: false,
        })
    }

    /// Returns the next piece of output, or `None` when `input` is used up. If the data is corrupt,
    /// the output before the damage is returned first, and the next call returns the error.
    pub fn decode(&mut self, input: &mut &[u8]) -> Result<Option<&[u8]>, Corrupt> {
        while !self.is_corrupt && (self.member.is_some() || !input.is_empty()) {
            let member = self.member.get_or_insert_with(|| match self.coding {
                Coding::Gzip => Decompress::new_gzip(WINDOW_BITS),
                _ => Decompress::new(true),
            });
            let (read_before, written_before) = (member.total_in(), member.total_out());
            let status = member.decompress(input, &mut self.output, FlushDecompress::None);
            let read = (member.total_in() - read_before) as usize;
            let written = (member.total_out() - written_before) as usize;
            *input = &input[read..];
            self.is_corrupt = status.is_err();
            if matches!(status, Ok(Status::StreamEnd)) {
                self.member = None;
            }
            if written > 0 {
                return Ok(Some(&self.output[..written]));
            }
            if read == 0 {
                break;
            }
        }
        if self.is_corrupt { Err(Corrupt) } else { Ok(None) }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::{Compression, write::GzEncoder};

    use super::*;

    fn inflate(bytes: &[u8], piece_len: usize) -> Result<Vec<u8>, Corrupt> {
        let (mut decoder, mut output) = (Decoder::new(Coding::Gzip).unwrap(), Vec::new());
        for mut piece in bytes.chunks(piece_len) {
            while let Some(part) = decoder.decode(&mut piece)? {
                output.extend(part);
            }
        }
        Ok(output)
    }

    #[test]
    fn releases_flushed_output_and_joins_members() {
        let text = b"token ".repeat(20_000);
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&text).unwrap();
        encoder.flush().unwrap();
        assert_eq!(inflate(encoder.get_ref(), usize::MAX).unwrap(), text);
        let members = encoder.finish().unwrap().repeat(2);
        for piece_len in [1, 7, usize::MAX] {
            assert_eq!(inflate(&members, piece_len).unwrap(), text.repeat(2));
        }
    }

    #[test]
    fn what_precedes_damage_comes_out_even_from_the_same_piece() {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(b"data: [DONE]").unwrap();
        encoder.flush().unwrap();
        let damaged = [encoder.get_ref(), &[0xff; 9][..]].concat();
        let (mut decoder, input) = (Decoder::new(Coding::Gzip).unwrap(), &mut &damaged[..]);
        assert_eq!(decoder.decode(input), Ok(Some(&b"data: [DONE]"[..])));
        assert_eq!(decoder.decode(input), Err(Corrupt));
    }

    #[test]
    fn refuses_what_is_not_gzip() {
        assert_eq!(inflate(b"data: plain text", 3), Err(Corrupt));
    }
}
