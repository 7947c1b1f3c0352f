//! The packet ring of a [`World`](super::world::World).

use std::collections::VecDeque;

use crate::sys::Segment;

/// By default there is none.
#[derive(Default)]
pub struct Ring {
    room: usize,
    frames: VecDeque<Segment>,
}

impl Ring {
    pub fn with_room(room: usize) -> Self {
        Self { room, ..Self::default() }
    }

    pub fn exists(&self) -> bool {
        self.room > 0
    }

    /// A full ring misses it.
    pub fn show(&mut self, segment: Segment) {
        self.frames.extend((self.frames.len() < self.room).then_some(segment));
    }

    pub fn take(&mut self) -> Option<Segment> {
        self.frames.pop_front()
    }
}
