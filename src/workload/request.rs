//! What the workload hands to the engine.

use crate::api::Choices;
use crate::model::{Lengths, Nanos, Reply, Tags};
use crate::wire::request::Payload;

/// The rest of a conversation.
pub struct Sequel {
    /// From the end of the reply until the next turn is due.
    pub pause: Nanos,
    /// How many turns are still to come.
    pub turns: u64,
    /// The memory that their text takes.
    pub own_bytes: usize,
    pub render: Box<dyn FnOnce(&Reply) -> Request + Send>,
}

#[derive(Default)]
pub struct Request {
    /// Its place in the schedule, from zero.
    pub index: u64,
    /// When it is due, counted from the run's start. Absent in a closed loop.
    pub due_after: Option<Nanos>,
    pub asked: Lengths,
    pub choices: Choices,
    pub tags: Tags,
    pub payload: Payload,
    pub sequel: Option<Sequel>,
}

impl Request {
    /// The memory that dropping it would free.
    pub fn own_bytes(&self) -> usize {
        let later = self.sequel.as_ref().map_or(0, |sequel| sequel.own_bytes);
        size_of::<Self>() + self.payload.own_bytes() + later
    }
}
