#![no_main]

use tokenwire::unstable::{Arrival, DIALECTS, ReplyReader, Tokens};

/// Of a failed reply, only the fact: where a corrupt stream is noticed may depend on the split.
fn read(pieces: &[&[u8]]) -> Vec<Option<String>> {
    let outcomes = DIALECTS.iter().map(|dialect| {
        let mut reader = ReplyReader::new(dialect, Tokens(8));
        pieces.iter().for_each(|piece| reader.handle_bytes(piece, Arrival::default()));
        let (reply, failure) = reader.conclude(None);
        failure.is_none().then(|| format!("{reply:?} {}", reply.answer.unescape()))
    });
    outcomes.collect()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tokenwire_fuzz::assert_split_free(bytes, read));
