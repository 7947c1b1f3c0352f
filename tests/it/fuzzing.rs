//! Checks the fuzz targets' properties without a fuzzer, on reproducible mutations of their seed
//! inputs.

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::properties::{self, seeds};

/// Checks `property` on every seed input of `target`, and on `mutants` random mutations of them.
fn check(target: &str, property: fn(&[u8]), mutants: usize) {
    let (seeds, rng) = (
        seeds::seeds(target, "tests/captures".as_ref()),
        &mut Xoshiro256PlusPlus::seed_from_u64(6),
    );
    seeds.iter().for_each(|seed| property(seed));
    for _ in 0..mutants {
        let mut bytes = seeds.choose(rng).unwrap().clone();
        bytes.truncate(if rng.random() { 400 } else { usize::MAX });
        for _ in 0..rng.random_range(1..4) {
            let start = rng.random_range(0..=bytes.len());
            let end = bytes.len().min(start + rng.random_range(0..4));
            let new = match rng.random_range(0..4) {
                0 => vec![rng.random()],
                1 => Vec::new(),
                _ => seeds::WORDS.choose(rng).unwrap().as_bytes().to_vec(),
            };
            bytes.splice(start..end, new);
        }
        let held = std::panic::catch_unwind(|| property(&bytes));
        assert!(held.is_ok(), "{}", bytes.escape_ascii());
    }
}

#[test]
fn chunked_coding() {
    check("chunked", properties::chunked, 2000);
}

#[test]
fn server_sent_events() {
    check("sse", properties::sse, 1000);
}

#[test]
fn json_lines() {
    check("ndjson", properties::ndjson, 2000);
}

#[test]
fn whole_replies() {
    check("reply", properties::reply, 500);
}

#[test]
fn dialect_decoders() {
    check("dialect", properties::dialect, 2000);
}

#[test]
fn dataset_readers() {
    check("dataset", properties::dataset, 500);
}
