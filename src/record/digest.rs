//! A hash with a fixed definition, so that no compiler or platform changes what a seed gives.

use std::hash::{Hash, Hasher};

use siphasher::sip::SipHasher13;

/// Hashes `value` with SipHash-1-3 and a key of zeros.
///
/// Do not pass a slice of numbers wider than a byte: the standard library hashes its raw memory,
/// which depends on the byte order. Wrap each number in a tuple instead.
pub fn digest(value: impl Hash) -> u64 {
    let mut hasher = Portable(SipHasher13::new());
    value.hash(&mut hasher);
    hasher.finish()
}

/// A hasher that writes numbers in little-endian order and sizes as 64 bits on every platform.
struct Portable(SipHasher13);

impl Hasher for Portable {
    fn finish(&self) -> u64 {
        self.0.finish()
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0.write(bytes);
    }

    fn write_u16(&mut self, number: u16) {
        self.write(&number.to_le_bytes());
    }

    fn write_u32(&mut self, number: u32) {
        self.write(&number.to_le_bytes());
    }

    fn write_u64(&mut self, number: u64) {
        self.write(&number.to_le_bytes());
    }

    fn write_u128(&mut self, number: u128) {
        self.write(&number.to_le_bytes());
    }

    fn write_usize(&mut self, size: usize) {
        self.write_u64(size as u64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_hashed_as_the_same_bytes_everywhere() {
        assert_eq!(digest(()), 0xD1FB_A762_150C_532C);
        let bytes = b"\x07\0\0\0\x02\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0ab\xff";
        assert_eq!(digest((7_u32, 2_usize, Some("ab"))), SipHasher13::new().hash(bytes));
    }
}
