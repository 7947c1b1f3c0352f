//! What the workload hands to the engine.

use std::sync::Arc;

use super::sessions::Session;
use crate::protocol::Choices;
use crate::record::{Lengths, Nanos, Tags};
use crate::wire::request::Payload;

/// An HTTP request that is ready to be written, with what its record needs to know.
#[derive(Default)]
pub struct Request {
    /// The request's position in the schedule, from zero.
    pub index: u64,
    /// When the request is due, counted from the run's start. It is `None` in a closed loop.
    pub due_after: Option<Nanos>,
    /// The input length, and the output limit that the request asks for.
    pub asked: Lengths,
    pub choices: Choices,
    pub tags: Tags,
    pub session_id: Option<Arc<str>>,
    pub payload: Payload,
    /// The connection is closed this long after the request's last byte is written, unless the
    /// reply has ended by then.
    pub cancel_after: Option<Nanos>,
    /// The session that this request opens, if it belongs to one.
    pub session: Option<Box<Session>>,
}

impl Request {
    /// The bytes that dropping the request would free. Text that other requests share is not
    /// counted.
    pub fn own_bytes(&self) -> usize {
        let later = self.session.as_ref().map_or(0, |session| session.own_bytes());
        size_of::<Self>() + self.payload.own_bytes() + later
    }
}
