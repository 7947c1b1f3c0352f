//! What the workload hands to the engine.

use std::sync::Arc;

use super::sessions::Session;
use crate::protocol::Choices;
use crate::record::{Lengths, Nanos, Tags};
use crate::wire::request::Payload;

#[derive(Default)]
pub struct Request {
    /// Its place in the schedule, from zero.
    pub index: u64,
    /// When it is due, counted from the run's start. Absent in a closed loop.
    pub due_after: Option<Nanos>,
    pub asked: Lengths,
    pub choices: Choices,
    pub tags: Tags,
    pub session_id: Option<Arc<str>>,
    pub payload: Payload,
    /// Its connection is closed this long after its last byte is written, unless it has ended.
    pub cancel_after: Option<Nanos>,
    /// The session that it opens, if that has more to it than this request.
    pub session: Option<Box<Session>>,
}

impl Request {
    /// The memory that dropping it would free.
    pub fn own_bytes(&self) -> usize {
        let later = self.session.as_ref().map_or(0, |session| session.own_bytes());
        size_of::<Self>() + self.payload.own_bytes() + later
    }
}
