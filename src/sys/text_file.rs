//! Reads text files as people save them: perhaps gzipped, in UTF-16, or with a byte-order mark.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
/// How much text is read ahead when a file is opened.
const START_BYTES: u64 = 1 << 16;

/// Opens a file as a stream of UTF-8. Bytes that are not valid UTF-8 are passed on, so that the
/// caller can report their line.
pub fn open_text(path: &Path) -> io::Result<Box<dyn Read + Send>> {
    let mut file = BufReader::new(File::open(path)?);
    let bytes: Box<dyn Read + Send> = if file.fill_buf()?.starts_with(GZIP_MAGIC) {
        Box::new(MultiGzDecoder::new(file))
    } else {
        Box::new(file)
    };
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    // Callers detect the format from their first read, but the decoder's first read may return only
    // a few bytes. So the start of the file is read here in full.
    let (mut start, mut rest) = (Vec::new(), text.take(START_BYTES));
    rest.read_to_end(&mut start)?;
    Ok(Box::new(io::Cursor::new(start).chain(rest.into_inner())))
}

pub fn read_text(path: &Path) -> io::Result<String> {
    io::read_to_string(open_text(path)?)
}

/// Parses YAML. Words such as `no` and `2023_10` stay text. If a key is repeated, its last value
/// counts, as in Python.
pub fn parse_yaml<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, String> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        allow_numeric_underscores: false,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        with_snippet: false,
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| error.to_string())
}
