//! The packet ring of a [`World`](super::world::World).

use std::collections::VecDeque;

use crate::sys::Segment;

/// The default ring has no room, which stands for a host without one.
#[derive(Default)]
pub struct Ring {
    room: usize,
    frames: VecDeque<Segment>,
}

impl Ring {
    pub fn with_limit(room: usize) -> Self {
        Self { room, ..Self::default() }
    }

    pub fn exists(&self) -> bool {
        self.room > 0
    }

    /// Captures a segment, unless the ring is full.
    pub fn show(&mut self, segment: Segment) {
        self.frames.extend((self.frames.len() < self.room).then_some(segment));
    }

    pub fn take(&mut self) -> Option<Segment> {
        self.frames.pop_front()
    }
}
