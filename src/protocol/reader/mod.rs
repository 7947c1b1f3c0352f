//! Reads one reply, from the socket's bytes to its token events and its outcome.
//!
//! A reply succeeds if it has a finish reason or the end marker, some sign of generation, no error
//! and no event that cannot be decoded. [`Format`] lists the exceptions. If there are several
//! failures, the first one is reported.
//!
//! [`ReplyReader`] decodes HTTP and the framing of the body. It passes each event to an
//! [`EventReader`], which keeps a `Sequence` for each choice.

mod calls;
mod channel_text;
mod document;
mod events;
mod fast_path;
mod limits;
mod pcm;
mod sequence;
mod think_tags;

use std::sync::Arc;

use self::document::Document;
pub(super) use self::events::EventReader;
pub use self::limits::Limits;
use self::pcm::Pcm;
pub use self::pcm::compression_of;
pub use self::think_tags::has_closing_tag;
use super::errors::{MAX_ERROR_BYTES, status_failure};
use super::{Choices, Dialect, Format};
use crate::record::{Failure, FailureKind, Instant, Outcome, Reply, Stamp, Tokens};
use crate::wire::head::{Coding, Head};
use crate::wire::response::{self, Part};
use crate::wire::sse::{self, Item};
use crate::wire::{inflate, ndjson};

/// When some bytes arrived.
#[derive(Clone, Copy, Debug, Default)]
pub struct Arrival {
    pub stamp: Stamp,
    /// The stamp came from the kernel, and is the exact arrival time of the last of the bytes.
    pub is_exact: bool,
}

/// How far a reply has progressed, which decides how long to wait for more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// No token event yet.
    Waiting,
    Generating,
    /// A finish reason arrived at this instant. The usage may still follow.
    Finished(Instant),
    /// The outcome has been known since this instant. The rest of the body is read only so that the
    /// connection can be reused.
    Draining(Instant),
    /// The response has ended, or cannot be read any further.
    Over,
}

/// Whether a reply's next events are likely to arrive one at a time, each with an exact stamp. The
/// engine polls less often while they are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cadence {
    /// The reply has not begun, or is about to reach its output limit. Events often arrive together
    /// at both ends of a reply.
    #[default]
    StartOrEnd,
    /// The reply is in mid-stream, and its latest read held a single event.
    Steady,
    /// The latest read held several events, or ended the reply before its limit.
    Bursty,
}

/// What the body has turned out to be.
enum Content {
    /// Nothing but white space so far.
    Unknown,
    /// Server-sent events.
    Stream,
    Lines(ndjson::Decoder),
    Pcm(Pcm),
    Whole(Document),
    /// The status of a reply that is not 200, and the start of its body.
    ErrorBody(u16, Vec<u8>),
}

/// Reads the reply to one request. It is handed bytes with their arrival times, and does no I/O.
pub struct ReplyReader {
    http: response::Decoder,
    inflater: Option<Box<inflate::Decoder>>,
    body: BodyReader,
    pub head: Option<Head>,
    /// How many more bytes the limits allow, before and after decompression.
    bytes_left: usize,
    inflated_bytes_left: usize,
    failure: Option<Failure>,
    draining_since: Option<Instant>,
    /// An error has stopped the reading, so further bytes are ignored.
    is_broken: bool,
    /// Bytes followed the end of the response, so the connection cannot be reused.
    has_surplus: bool,
}

/// Reads the body once HTTP's framing and compression have been removed.
struct BodyReader {
    format: Format,
    content: Content,
    sse: sse::Decoder,
    events: EventReader,
    /// The stamp of the latest piece of the body.
    latest: Stamp,
}

impl ReplyReader {
    #[cfg(feature = "unstable")]
    pub fn new(dialect: &Dialect, expected: Tokens) -> Self {
        Self::with_limits(dialect, expected, dialect.usual_limits())
    }

    /// `expected` is the request's output limit, or zero if it has none.
    pub fn with_limits(dialect: &Dialect, expected: Tokens, limits: Limits) -> Self {
        let body = BodyReader {
            format: dialect.format,
            content: match dialect.format {
                Format::Lines => Content::Lines(ndjson::Decoder::new(limits.event.as_usize())),
                Format::Pcm => Content::Pcm(Pcm::default()),
                _ => Content::Unknown,
            },
            sse: sse::Decoder::new(limits.event.as_usize()),
            events: EventReader::new(dialect.decode, expected, limits),
            latest: Stamp::default(),
        };
        Self {
            http: response::Decoder::new(limits.head.as_usize()),
            bytes_left: limits.reply.as_usize(),
            inflated_bytes_left: limits.decompressed.as_usize(),
            inflater: None,
            body,
            head: None,
            failure: None,
            draining_since: None,
            is_broken: false,
            has_surplus: false,
        }
    }

    /// Sets how many choices the request asked for.
    pub fn expect_choices(&mut self, choices: Choices) {
        self.body.events.asked = choices;
    }

    /// Sets the header, if any, whose value [`Self::kept_header`] is to give.
    pub fn keep_header(&mut self, name: Option<Arc<str>>) {
        name.into_iter().for_each(|name| self.http.keep_header(name));
    }

    /// Sets whether to keep [`Reply::answer_times`]. That costs the fast path.
    pub fn time_answer(&mut self, is_wanted: bool) {
        (self.body.events.times_answer, self.body.events.learns_patterns) = (is_wanted, !is_wanted);
    }

    pub fn kept_header(&self) -> Option<Arc<str>> {
        self.http.kept_header()
    }

    /// Turns the fast path off, so that every event is parsed as JSON.
    #[cfg(feature = "unstable")]
    pub fn without_fast_path(mut self) -> Self {
        self.body.events.learns_patterns = false;
        self
    }

    /// How many token events were parsed as JSON, and so did not take the fast path.
    #[cfg(feature = "unstable")]
    pub fn parsed_token_events(&self) -> u64 {
        self.body.events.parsed_token_events
    }

    /// Reads more bytes of the reply. Several calls may share one arrival.
    pub fn handle_bytes(&mut self, bytes: &[u8], arrival: Arrival) {
        if self.is_broken || bytes.is_empty() {
            return;
        }
        self.body.events.reply.first_byte.get_or_insert(arrival.stamp.at);
        self.body.events.last_was_token = false;
        let (mut bytes, excess) = take_allowed(&mut self.bytes_left, bytes);
        let mut read = self.read(&mut bytes, arrival);
        if excess && read.is_ok() && !self.http.is_done() {
            read = Err(self.body.events.limits.reply_failure());
        }
        self.is_broken = read.is_err();
        self.has_surplus |= excess || !bytes.is_empty();
        // An error after the end marker, or in the body of an error reply, loses the connection but
        // does not change the outcome.
        let is_decided =
            self.body.events.ended || matches!(self.body.content, Content::ErrorBody(..));
        self.failure = read.err().filter(|_| !is_decided);

        let BodyReader { events, content, sse, .. } = &mut self.body;
        // The stamp belongs to the last byte that was read. It is exact for a token event only if
        // nothing followed that event.
        let may_be_exact = arrival.is_exact && events.last_was_token;
        events.mark_exact(arrival.stamp.at, || {
            may_be_exact
                && match content {
                    Content::Lines(lines) => lines.is_between_lines(),
                    _ => sse.is_between_events(),
                }
                && self.http.is_at_body()
        });
        if is_decided {
            self.draining_since.get_or_insert(arrival.stamp.at);
        }
    }

    #[inline]
    pub fn stage(&self) -> Stage {
        if self.is_broken || self.http.is_done() {
            Stage::Over
        } else if let Some(since) = self.draining_since {
            Stage::Draining(since)
        } else if let Some(finish) = self.body.events.finish()
            && self.body.format != Format::EventsUntilMarker
        {
            Stage::Finished(finish.at)
        } else if self.has_tokens() {
            Stage::Generating
        } else {
            Stage::Waiting
        }
    }

    #[inline]
    pub fn cadence(&self) -> Cadence {
        let events = &self.body.events;
        match self.stage() {
            Stage::Waiting => Cadence::StartOrEnd,
            _ if events.is_near_limit() => Cadence::StartOrEnd,
            Stage::Generating if events.latest_came_alone() => Cadence::Steady,
            _ => Cadence::Bursty,
        }
    }

    /// How many more token events the request's output limit allows, if it has one.
    #[inline]
    pub fn events_left(&self) -> u64 {
        self.body.events.events_left()
    }

    /// Whether `bytes` would complete the response, to judge by HTTP's framing alone.
    #[inline]
    pub fn is_completed_by(&self, bytes: &[u8]) -> bool {
        !self.is_broken && self.http.is_completed_by(bytes)
    }

    /// Whether any byte of the response has arrived.
    #[inline]
    pub fn has_begun(&self) -> bool {
        self.body.events.reply.first_byte.is_some()
    }

    /// Whether any text or audio has arrived.
    #[inline]
    pub fn has_tokens(&self) -> bool {
        self.body.events.has_tokens || !self.body.events.reply.audio.is_empty()
    }

    pub fn status(&self) -> Option<u16> {
        self.head.map(|head| head.status)
    }

    #[inline]
    pub fn ends_at_close(&self) -> bool {
        self.http.ends_at_close()
    }

    /// Whether the connection is clean and the server will take another request on it.
    pub fn leaves_connection_usable(&self) -> bool {
        self.http.is_done() && !self.has_surplus && self.head.is_some_and(|head| head.keep_alive)
    }

    /// Returns the reply and its failure, if any. `cut` says why the body did not reach its end.
    pub fn conclude(mut self, cut: Option<Failure>) -> (Reply, Option<Failure>) {
        let failure = self.failure.or_else(|| self.body.finish(cut).err());
        (self.body.events.into_reply(), failure)
    }

    /// Returns the reply as far as it has arrived. The outcome is `otherwise`, unless the reply had
    /// already failed or reached its end marker.
    pub fn give_up(self, otherwise: Outcome) -> (Reply, Outcome) {
        if self.failure.is_none() && !self.body.events.ended {
            return (self.body.events.into_reply(), otherwise);
        }
        let (reply, failure) = self.conclude(None);
        (reply, failure.into())
    }

    fn read(&mut self, bytes: &mut &[u8], arrival: Arrival) -> Result<(), Failure> {
        loop {
            match self.http.decode(bytes) {
                Ok(None) => return Ok(()),
                Ok(Some(Part::Head(head))) => self.handle_head(head)?,
                Ok(Some(Part::Body(mut piece))) => match &mut self.inflater {
                    None => self.body.handle(piece, arrival)?,
                    Some(inflater) => {
                        while let Some(plain) = inflater.decode(&mut piece).map_err(malformed)? {
                            let (plain, excess) =
                                take_allowed(&mut self.inflated_bytes_left, plain);
                            self.body.handle(plain, arrival)?;
                            if excess {
                                return Err(self.body.events.limits.decompressed_failure());
                            }
                        }
                    }
                },
                Err(response::Error::HeadTooLarge) => {
                    return Err(self.body.events.limits.head_failure());
                }
                Err(error) => return Err(malformed(error)),
            }
        }
    }

    fn handle_head(&mut self, head: Head) -> Result<(), Failure> {
        self.head = Some(head);
        self.inflater = inflate::Decoder::new(head.coding).map(Box::new);
        if head.status != 200 {
            self.body.content = Content::ErrorBody(head.status, Vec::new());
        } else if head.coding == Coding::Unsupported {
            return Err(malformed("the body is compressed in a way other than gzip or deflate"));
        }
        Ok(())
    }
}

impl BodyReader {
    #[inline]
    fn handle(&mut self, mut piece: &[u8], arrival: Arrival) -> Result<(), Failure> {
        self.latest = arrival.stamp;
        if !matches!(self.content, Content::Stream) && !self.handle_other(&mut piece, arrival)? {
            return Ok(());
        }
        // Most servers send each event as a chunk of its own.
        if let Some(data) = self.sse.presumed_event(piece)
            && self.events.try_fast_path(data, arrival.stamp)?
        {
            return Ok(());
        }
        while let Some(item) =
            self.sse.decode(&mut piece).map_err(|_| self.events.limits.event_failure())?
        {
            self.events.handle_item(item, arrival.stamp)?;
        }
        Ok(())
    }

    /// Handles a piece of a body that is not known to be server-sent events, and returns whether it
    /// has turned out to be. The first byte decides the format, because servers and proxies
    /// mislabel the content type.
    fn handle_other(&mut self, piece: &mut &[u8], arrival: Arrival) -> Result<bool, Failure> {
        if matches!(self.content, Content::Unknown) {
            *piece = piece.trim_ascii_start();
            match piece.first() {
                None => {}
                Some(b'{' | b'[') => self.content = Content::Whole(Document::default()),
                Some(_) => self.content = Content::Stream,
            }
        }
        match &mut self.content {
            Content::Whole(document)
                if document.len() + piece.len() > self.events.limits.event.as_usize() =>
            {
                return Err(self.events.limits.event_failure());
            }
            Content::Whole(document) => document.push(piece, arrival),
            Content::ErrorBody(_, body) => {
                let bytes_left = MAX_ERROR_BYTES - body.len();
                body.extend_from_slice(&piece[..piece.len().min(bytes_left)]);
            }
            Content::Lines(lines) => {
                while let Some(data) =
                    lines.decode(piece).map_err(|_| self.events.limits.event_failure())?
                {
                    self.events.handle_item(Item::Event { name: b"", data }, arrival.stamp)?;
                }
            }
            Content::Pcm(pcm) => pcm.handle(piece, arrival.stamp, &mut self.events.reply),
            Content::Unknown | Content::Stream => {}
        }
        Ok(matches!(self.content, Content::Stream))
    }

    /// Reads a body that began with a JSON document. Some servers answer a streaming request with a
    /// whole reply and then add events such as `[DONE]`. The document then counts as the first
    /// event.
    fn read_document(&mut self, document: &Document) -> Result<(), Failure> {
        let (json, completed, rest) = document.split();
        let mut rest = rest.peekable();
        let read = match rest.peek() {
            None => self.events.handle_whole(json, completed.stamp),
            Some(_) => {
                self.events.handle_item(Item::Event { name: b"", data: json }, completed.stamp)
            }
        };
        self.events.mark_exact(completed.stamp.at, || completed.is_exact);
        if read.is_err() || rest.peek().is_none() {
            return read;
        }
        self.content = Content::Stream;
        rest.try_for_each(|(piece, arrival)| self.handle(piece, arrival))?;
        self.finish_stream()
    }

    fn finish_stream(&mut self) -> Result<(), Failure> {
        let item = self.sse.finish();
        item.map_or(Ok(()), |item| self.events.handle_item(item, self.latest))
    }

    /// Reads what is still buffered, and decides whether the reply succeeded.
    fn finish(&mut self, cut: Option<Failure>) -> Result<(), Failure> {
        let remainder = match &mut self.content {
            Content::ErrorBody(status, body) => return Err(status_failure(*status, body)),
            Content::Unknown => Ok(()),
            Content::Whole(document) => {
                let document = std::mem::take(document);
                self.read_document(&document)
            }
            Content::Lines(lines) => {
                let item = lines.finish().map(|data| Item::Event { name: b"", data });
                item.map_or(Ok(()), |item| self.events.handle_item(item, self.latest))
            }
            Content::Pcm(pcm) => {
                pcm.check(self.events.decode).inspect_err(|_| self.events.reply.audio.clear())
            }
            Content::Stream => self.finish_stream(),
        };
        let events = &self.events;
        let is_finished = events.ended
            || match self.format {
                Format::Events | Format::Lines => events.finish().is_some(),
                Format::EventsUntilMarker => false,
                Format::EventsUntilBodyEnds | Format::Pcm => cut.is_none(),
            };
        let has_output = events.has_output();
        match (remainder, cut, &events.stray) {
            (Err(failure), ..)
                if matches!(failure.kind(), FailureKind::ServerError | FailureKind::TooLarge) =>
            {
                Err(failure)
            }
            (Ok(()), ..) if is_finished && has_output => events.check_choices(),
            (_, Some(cut), _) if !events.ended => Err(cut),
            (Err(_), ..) if matches!(self.content, Content::Stream | Content::Lines(_)) => {
                Err(Failure::new(FailureKind::Truncated, "the reply ended inside an event"))
            }
            (Err(failure), ..) => Err(failure),
            (_, _, Some(stray)) if !has_output => {
                Err(malformed(format!("the reply is neither events nor a completion: {stray}")))
            }
            _ if is_finished => Err(malformed("the reply finished without generating anything")),
            _ if has_output && let Err(failure) = events.check_choices() => Err(failure),
            _ => Err(Failure::new(FailureKind::Truncated, "the reply ended without finishing")),
        }
    }
}

fn malformed(cause: impl std::fmt::Display) -> Failure {
    Failure::new(FailureKind::Malformed, cause)
}

/// Takes as much of `bytes` as `bytes_left` allows and subtracts it. Also returns whether there was
/// more.
#[inline]
fn take_allowed<'a>(bytes_left: &mut usize, bytes: &'a [u8]) -> (&'a [u8], bool) {
    let taken = bytes.len().min(*bytes_left);
    *bytes_left -= taken;
    (&bytes[..taken], taken < bytes.len())
}
