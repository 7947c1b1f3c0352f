//! What a scripted peer does with a connection, and with each request on it.

use crate::record::{Instant, Nanos};

pub const HEAD: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";
pub const END: &str = "0\r\n\r\n";
pub const FINISH: &str = r#"{"choices":[{"finish_reason":"stop"}]}"#;

/// One action of a peer. When a complete request arrives, the remaining steps on its connection are
/// dropped.
#[derive(Clone, Debug)]
pub enum Step {
    Send(Vec<u8>),
    /// A token event, whose text is the request's index and a space.
    Token,
    /// The end marker.
    Done,
    /// A last token event, the end marker and the end of the body, all in one segment.
    Ending,
    /// Waits this many milliseconds.
    Wait(u64),
    /// The next bytes are lost, and come again after this many milliseconds.
    Lose(u64),
    /// Sends the latest segment again, although it has arrived.
    Repeat,
    Close,
    Reset,
}

#[derive(Clone, Copy, Debug)]
pub enum Accept {
    /// The peer accepts after this many milliseconds.
    After(u64),
    Refuse,
    Never,
    /// The client's own machine has no file for the socket.
    NoFile,
}

/// The far end of one connection.
#[derive(Clone, Debug)]
pub struct Peer {
    pub accept: Accept,
    /// How many bytes the client may write that the peer has not read.
    pub window: usize,
    /// How many bytes the peer may send that the client has not read.
    pub receive_window: usize,
    /// How many times the client's SYN had to be sent again.
    pub lost_openings: u32,
    /// Lost segments are dropped on the client's machine, after the ring has seen them.
    pub is_lost_here: bool,
    /// The peer sends nothing while earlier bytes await their acknowledgement.
    pub uses_nagle: bool,
    /// How long the peer leaves bytes unread.
    pub read_pause: Nanos,
    /// What the peer does as soon as it has accepted.
    pub opening: Vec<Step>,
}

impl Default for Peer {
    fn default() -> Self {
        Self {
            accept: Accept::After(0),
            window: 1 << 20,
            receive_window: usize::MAX,
            lost_openings: 0,
            is_lost_here: false,
            uses_nagle: false,
            read_pause: Nanos::ZERO,
            opening: Vec::new(),
        }
    }
}

impl From<Accept> for Peer {
    fn from(accept: Accept) -> Self {
        Self { accept, ..Self::default() }
    }
}

/// A request as a peer got it.
#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub bytes: Vec<u8>,
    pub index: u64,
    /// The request's place among all that arrived, from zero.
    pub nth: usize,
    pub connection: usize,
    pub is_reuse: bool,
    /// When each token of its reply reached the client's machine.
    pub tokens: Vec<Instant>,
    /// The client has read the reply's end marker.
    pub is_read_to_end: bool,
}

pub fn send(text: &str) -> Step {
    Step::Send(text.into())
}

pub fn chunk(data: &str) -> String {
    format!("{:x}\r\ndata: {data}\n\n\r\n", data.len() + 8)
}

pub fn token(text: &str) -> String {
    format!(r#"{{"choices":[{{"text":"{text}"}}]}}"#)
}

/// `head` is a status, and perhaps headers.
pub fn whole(head: &str, body: &str) -> Vec<Step> {
    vec![send(&format!("HTTP/1.1 {head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()))]
}

/// A good reply of two tokens that takes `millis`, the second half of it between them.
pub fn lasting(millis: u64) -> Vec<Step> {
    let (first, second) = (Step::Wait(millis / 2), Step::Wait(millis - millis / 2));
    vec![first, send(HEAD), Step::Token, second, Step::Token, Step::Done, send(END)]
}

pub fn good() -> Vec<Step> {
    lasting(10)
}

pub fn good_then(more: &[Step]) -> Vec<Step> {
    [&good(), more].concat()
}

/// A head and one token, and then `more`.
pub fn begun(more: &[Step]) -> Vec<Step> {
    [&[send(HEAD), Step::Token], more].concat()
}
