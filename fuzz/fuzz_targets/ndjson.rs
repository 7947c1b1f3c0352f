#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tokenwire_fuzz::properties::ndjson(bytes));
