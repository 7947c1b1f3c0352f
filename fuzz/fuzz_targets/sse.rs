#![no_main]

use tokenwire::wire::sse::{Decoder, TooLarge};

fn read(pieces: &[&[u8]]) -> Result<Vec<String>, TooLarge> {
    let (mut decoder, mut items) = (Decoder::new(256), Vec::new());
    for mut piece in pieces.iter().copied() {
        while let Some(item) = decoder.decode(&mut piece)? {
            items.push(format!("{item:?}"));
        }
    }
    items.extend(decoder.finish().map(|item| format!("unfinished {item:?}")));
    Ok(items)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tokenwire_fuzz::assert_split_free(bytes, read));
