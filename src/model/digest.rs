//! A hash with a fixed definition, so that no new compiler changes what a seed gives.

use std::hash::{Hash, Hasher};

use twox_hash::XxHash64;

pub fn digest(value: impl Hash) -> u64 {
    let mut hasher = XxHash64::with_seed(0);
    value.hash(&mut hasher);
    hasher.finish()
}
