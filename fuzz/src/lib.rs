//! What the fuzz targets share.

use std::fmt::Debug;

/// Checks that `read` finds the same in `bytes` whether they come whole, in pieces or one by one.
pub fn assert_split_free<T: PartialEq + Debug>(bytes: &[u8], read: impl Fn(&[&[u8]]) -> T) {
    let whole = read(&[bytes]);
    for piece_len in [1, 2 + bytes.len() % 61] {
        assert_eq!(read(&bytes.chunks(piece_len).collect::<Vec<_>>()), whole);
    }
}
