//! Properties that the parsers must have for any input. Each public function panics if its property
//! is broken. The fuzz targets and `cargo test` both call them.

pub mod models;
pub mod seeds;

use std::fmt::Debug;
use std::io::Write;

use tokenwire::unstable::{
    Arrival, ByteCount, DIALECTS, Dialect, Failure, FailureKind, Limits, Reply, ReplyReader,
    Tokens, read_every_way,
};
use tokenwire::wire::{chunked, ndjson, sse};

use self::models::Chunked;

/// A decoder's buffer limit in bytes, small enough for short inputs to reach it.
const LIMIT: usize = 96;
/// Reply limits that short inputs can reach.
const TIGHT: Limits = Limits {
    head: ByteCount(200),
    event: ByteCount(300),
    reply: ByteCount(1500),
    decompressed: ByteCount(900),
    token_events: 5,
    json_depth: 4,
};
/// The default limits, but with less decompression, so that a gzip bomb does not slow the fuzzer.
const LOOSE: Limits = Limits { decompressed: ByteCount(1 << 18), ..Limits::USUAL };

/// Checks that `read` gives the same result whether the bytes come all at once, one by one or in
/// uneven pieces, and returns that result.
fn at_any_split<T: PartialEq + Debug>(bytes: &[u8], read: impl Fn(&[&[u8]]) -> T) -> T {
    let whole = read(&[bytes]);
    assert_eq!(read(&bytes.chunks(1).collect::<Vec<_>>()), whole);
    let mut state = bytes.len();
    let uneven = bytes.split_inclusive(|byte| {
        state = state.wrapping_mul(31).wrapping_add(usize::from(*byte));
        state.is_multiple_of(13)
    });
    assert_eq!(read(&uneven.collect::<Vec<_>>()), whole);
    whole
}

/// The chunked decoder agrees with the reference model.
pub fn chunked(bytes: &[u8]) {
    let (end, data) = at_any_split(bytes, |pieces| {
        let (mut decoder, mut data, mut left_over) =
            (chunked::Decoder::default(), Vec::<u8>::new(), 0);
        for mut piece in pieces.iter().copied() {
            while let Some(part) = decoder.decode(&mut piece).transpose() {
                match part {
                    Ok(part) => data.extend(part),
                    Err(error) => return (Err(error), data),
                }
            }
            left_over += piece.len();
        }
        (Ok(decoder.is_done().then_some(left_over)), data)
    });
    let mut expected_data = Vec::new();
    match (end, models::chunked(bytes, &mut expected_data)) {
        (Err(chunked::Error::FramingTooLong), _) => {
            return assert!(bytes.len() > chunked::MAX_FRAMING_BYTES as usize);
        }
        // The decoder need not wait for the end of a line that cannot become valid.
        (Err(_), Chunked::Unfinished) => assert!(!bytes.ends_with(b"\n")),
        (Err(_), expected) => assert_eq!(expected, Chunked::Invalid),
        (Ok(left_over), expected) => {
            assert_eq!(left_over.map_or(Chunked::Unfinished, Chunked::Ended), expected)
        }
    }
    assert_eq!(data, expected_data);
}

/// The SSE decoder agrees with the reference model until an event is too large, and never buffers
/// more than twice its limit.
pub fn sse(bytes: &[u8]) {
    let expected = models::event_stream(bytes);
    for limit in [LIMIT, bytes.len()] {
        let (events, rest) = at_any_split(bytes, |pieces| {
            let (mut decoder, mut events, mut strays) =
                (sse::Decoder::new(limit), Vec::new(), Vec::new());
            for mut piece in pieces.iter().copied() {
                while let Some(item) = decoder.decode(&mut piece).transpose() {
                    match item {
                        Ok(sse::Item::Event { name, data }) => events.push(
                            [name, data]
                                .map(|text| String::from_utf8_lossy(text).into_owned())
                                .into(),
                        ),
                        Ok(sse::Item::Stray(line)) => strays.push(line.to_vec()),
                        Err(sse::TooLarge) => return (events, None),
                    }
                    assert!(decoder.buffered_bytes() <= 2 * limit);
                }
                assert!(decoder.buffered_bytes() <= 2 * limit);
            }
            (events, Some((strays, format!("{:?}", decoder.finish()))))
        });
        assert!(
            if rest.is_some() {
                events == expected
            } else {
                bytes.len() > limit && expected.starts_with(&events)
            },
            "{events:?} {expected:?}"
        );
    }
}

/// The NDJSON decoder agrees with the reference model, and fails exactly when a line is too long.
pub fn ndjson(bytes: &[u8]) {
    let found = at_any_split(bytes, |pieces| {
        let (mut decoder, mut lines) = (ndjson::Decoder::new(LIMIT), Vec::new());
        for mut piece in pieces.iter().copied() {
            while let Some(line) = decoder.decode(&mut piece).ok()? {
                lines.push(line.to_vec());
            }
            assert!(decoder.buffered_bytes() <= LIMIT);
        }
        lines.extend(decoder.finish().map(<[u8]>::to_vec));
        Some(lines)
    });
    let fits = bytes.split(|byte| *byte == b'\n').all(|line| line.len() <= LIMIT);
    assert_eq!(found, fits.then(|| models::json_lines(bytes)));
}

fn read_reply(mut reader: ReplyReader, pieces: &[&[u8]]) -> (Reply, Option<Failure>) {
    pieces.iter().for_each(|piece| reader.handle_bytes(piece, Arrival::default()));
    reader.conclude(None)
}

/// Chooses a dialect by the first byte, and returns it with the remaining bytes.
fn dialect_of(bytes: &[u8]) -> Option<(&'static Dialect, &[u8])> {
    bytes.split_first().map(|(first, rest)| (DIALECTS[usize::from(*first) % DIALECTS.len()], rest))
}

/// A whole HTTP response reads the same at any split, and a limit either fails it or leaves it
/// unchanged.
///
/// Only whether it failed is compared, not how: the split may decide where the damage in an
/// unfinished head is noticed.
pub fn reply(bytes: &[u8]) {
    let Some((dialect, bytes)) = dialect_of(bytes) else { return };
    let [tight, loose] = [TIGHT, LOOSE].map(|limits| {
        at_any_split(bytes, |pieces| {
            let (reply, failure) =
                read_reply(ReplyReader::with_limits(dialect, Tokens(8), limits), pieces);
            let kept = reply.answer.as_bytes().len() + reply.other_text.as_bytes().len();
            // A byte that is not UTF-8 becomes U+FFFD, which takes three bytes.
            assert!(
                kept as u64 <= 3 * limits.reply.max(limits.decompressed).0
                    && reply.token_events() <= limits.token_events
            );
            failure.is_none().then_some(reply)
        })
    });
    assert!(tight.is_none() || tight == loose, "a limit changed a reply without failing it");
}

/// A response body reads the same with and without the fast path, and with and without chunking.
pub fn dialect(bytes: &[u8]) {
    let Some((dialect, body)) = dialect_of(bytes) else { return };
    let (head, reader) = (b"HTTP/1.1 200 OK\r\n\r\n", || ReplyReader::new(dialect, Tokens(8)));
    let (reply, failure) = read_reply(reader(), &[head, body]);
    assert_eq!(
        read_reply(reader().without_fast_path(), &[head, body]),
        (reply.clone(), failure.clone())
    );
    // An event that arrives alone takes a shorter way.
    let events = body.chunk_by(|before, next| *before != b'\n' || *next == b'\n');
    let pieces = Vec::from_iter([&head[..]].into_iter().chain(events));
    assert_eq!(read_reply(reader(), &pieces), (reply.clone(), failure.clone()));
    assert!(reply.answer.unescape().len() <= 3 * body.len());
    assert!(failure.is_none_or(|failure| failure.kind() != FailureKind::Status));

    // Each blank must name its own token event, so that dropping it leaves the other events intact.
    assert!(reply.blanks.is_sorted_by(|before, blank| before.position < blank.position));
    assert!(reply.blanks.last().is_none_or(|last| last.position < reply.token_events()));

    // Chunked framing must not change the reply.
    let mut framed = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n".to_vec();
    for piece in body.chunks(1 + body.len() % 37).chain([&[][..]]) {
        framed.extend([format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat());
    }
    assert_eq!(read_reply(reader(), &[&framed]).0, reply);
}

/// Every dataset reader names the file in its errors, and reads the same data when the file has a
/// byte-order mark, is in UTF-16 or is gzipped.
pub fn dataset(bytes: &[u8]) {
    // The property leaves out input that may be Parquet, or gzip that may hold Parquet. That crate
    // panics on damaged files. tokenwire catches the panic, but a fuzzer would count it as a crash.
    if bytes.trim_ascii_start().starts_with(b"\x1f\x8b")
        || bytes.windows(3).any(|word| word == b"PAR" || word == b"P\0A")
    {
        return;
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |saved: &[u8]| {
        std::fs::write(&file, saved).unwrap();
        read_every_way(file.path())
    };
    let plain = read(bytes);
    for error in plain.iter().filter_map(|read| read.as_ref().err()) {
        assert!(error.contains(&*file.path().to_string_lossy()), "{error}");
    }
    let saved = match (
        str::from_utf8(bytes).ok().filter(|text| !text.starts_with('\u{feff}')),
        bytes.len() % 3,
    ) {
        (Some(text), 0) => format!("\u{feff}{text}").into_bytes(),
        (Some(text), 1) => {
            format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
        }
        _ => {
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            gzip.write_all(bytes).unwrap();
            gzip.finish().unwrap()
        }
    };
    assert_eq!(read(&saved), plain);
}
