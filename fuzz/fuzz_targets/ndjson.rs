#![no_main]

use tokenwire::wire::ndjson::{Decoder, TooLarge};

fn read(pieces: &[&[u8]]) -> Result<Vec<Vec<u8>>, TooLarge> {
    let (mut decoder, mut lines) = (Decoder::new(256), Vec::new());
    for mut piece in pieces.iter().copied() {
        while let Some(line) = decoder.decode(&mut piece)? {
            lines.push(line.to_vec());
        }
    }
    lines.extend(decoder.finish().map(<[u8]>::to_vec));
    Ok(lines)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tokenwire_fuzz::assert_split_free(bytes, read));
