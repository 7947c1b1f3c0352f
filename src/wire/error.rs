//! The error that the parsers of a head and of a whole response share.

use super::chunked;

/// Why bytes are not a valid response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The status line or a header is invalid, or the server switches protocols.
    #[error("the reply is not HTTP/1.1")]
    NotHttp,
    /// The head exceeds the decoder's limit.
    #[error("the reply's head is too large")]
    HeadTooLarge,
    /// `Content-Length` is not a number, or has two different values.
    #[error("invalid Content-Length")]
    ContentLength,
    /// The chunked coding is broken.
    #[error(transparent)]
    Chunked(#[from] chunked::Error),
}
