//! Bytes to events: HTTP/1.1 responses, chunked coding, compression, server-sent events and NDJSON.
//!
//! Nothing here does I/O or reads a clock. Each decoder has a `decode` method that consumes bytes
//! from the front of the input and returns the next piece, or `None` once the input is used up. The
//! content that comes out does not depend on how the bytes are split between calls. After an error,
//! a decoder must not be used again. Every decoder has a limit on what it buffers, and takes time
//! linear in its input.
//!
//! ```
//! use tokenwire::wire::sse::{Decoder, Item};
//!
//! let mut decoder = Decoder::new(1024);
//! assert_eq!(decoder.decode(&mut &b"data: he"[..]), Ok(None));
//! let event = Item::Event { name: b"", data: b"hello" };
//! assert_eq!(decoder.decode(&mut &b"llo\n\n"[..]), Ok(Some(event)));
//! ```
//!
//! The decoders can be chained. This example reads a whole response, whatever its framing:
//!
//! ```
//! use tokenwire::wire::{response, sse};
//!
//! let mut input = &b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n9\r\ndata: a\n\n\r\n0\r\n\r\n"[..];
//! let (mut http, mut events, mut found) = (response::Decoder::default(), sse::Decoder::new(1024), Vec::new());
//! while let Some(part) = http.decode(&mut input)? {
//!     let response::Part::Body(mut body) = part else { continue };
//!     while let Some(item) = events.decode(&mut body)? {
//!         if let sse::Item::Event { data, .. } = item {
//!             found.push(data.to_vec());
//!         }
//!     }
//! }
//! assert!(http.is_done() && found == [b"a"]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod chunked;
mod error;
pub mod head;
pub mod inflate;
pub mod ndjson;
#[cfg(feature = "client")]
pub(crate) mod request;
pub mod response;
pub mod sse;

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// Splits off up to `limit` bytes from the front of `input`.
#[inline]
fn take_up_to<'a>(input: &mut &'a [u8], limit: u64) -> &'a [u8] {
    let len = usize::try_from(limit).map_or(input.len(), |limit| limit.min(input.len()));
    let (taken, rest) = input.split_at(len);
    *input = rest;
    taken
}
