//! Bytes to events: HTTP/1.1 responses, chunked coding, compression, server-sent events and NDJSON.
//!
//! Nothing here does I/O or reads a clock. Each decoder has a `decode` method that takes what it
//! can from the front of the input and returns the next piece, or `None` once the input is used
//! up. However the same bytes are split, the same content comes out.
//!
//! ```
//! use tokenwire::wire::sse::{Decoder, Item};
//!
//! let mut decoder = Decoder::new(1024);
//! assert_eq!(decoder.decode(&mut &b"data: he"[..]), Ok(None));
//! let event = Item::Event { name: b"", data: b"hello" };
//! assert_eq!(decoder.decode(&mut &b"llo\n\n"[..]), Ok(Some(event)));
//! ```

pub mod chunked;
pub mod head;
pub mod inflate;
pub mod ndjson;
pub(crate) mod prometheus;
pub(crate) mod request;
pub mod response;
pub mod sse;

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// Splits off up to `limit` bytes from the front of `input`.
fn take_up_to<'a>(input: &mut &'a [u8], limit: u64) -> &'a [u8] {
    let len = usize::try_from(limit).map_or(input.len(), |limit| limit.min(input.len()));
    let (taken, rest) = input.split_at(len);
    *input = rest;
    taken
}
