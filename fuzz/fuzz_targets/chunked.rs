#![no_main]

use tokenwire::wire::chunked::{Decoder, Error};

fn read(pieces: &[&[u8]]) -> Result<(Vec<u8>, bool, usize), Error> {
    let (mut decoder, mut data, mut left_over) = (Decoder::default(), Vec::new(), 0);
    for mut piece in pieces.iter().copied() {
        while let Some(part) = decoder.decode(&mut piece)? {
            data.extend(part);
        }
        left_over += piece.len();
    }
    Ok((data, decoder.is_done(), left_over))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tokenwire_fuzz::assert_split_free(bytes, read));
