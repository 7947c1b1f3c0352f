//! The engine's front end. It gathers each stream's tokens into events, and each of its writers sends one
//! event after another, as the event loop of a Python server does.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;

use super::{Event, Generated, Stepping};
use crate::record::{Instant, Tokens};

/// A stream that has tokens still to come.
struct Stream {
    writer: usize,
    /// The tokens that wait for the stream interval to be full.
    held: Tokens,
}

struct Writer<Id> {
    /// The events whose writes have not begun. Until then, `at` is when the event was queued.
    queue: VecDeque<Event<Id>>,
    /// When the latest write ends.
    free_at: Instant,
}

pub struct Writers<Id> {
    config: Stepping,
    streams: HashMap<Id, Stream>,
    writers: Vec<Writer<Id>>,
    /// The number of streams that have been dealt out.
    dealt: usize,
}

impl<Id: Copy + Eq + Hash> Writers<Id> {
    pub fn new(config: Stepping) -> Self {
        Self { config, streams: HashMap::new(), writers: Vec::new(), dealt: 0 }
    }

    pub fn abort(&mut self, id: Id) {
        self.streams.remove(&id);
        self.writers.iter_mut().for_each(|writer| writer.queue.retain(|event| event.id != id));
    }

    /// Takes the tokens that were generated at `now`, and returns the events that can no longer change.
    /// An event may take more tokens until its write begins, and none come before `next_tokens`.
    pub(super) fn write(
        &mut self,
        tokens: &[Generated<Id>],
        now: Instant,
        next_tokens: Instant,
    ) -> Vec<Event<Id>> {
        let mut events = self.begin_writes(now);
        tokens.iter().for_each(|token| self.queue(token, now));
        let settled = if self.config.merges_tokens { next_tokens } else { Instant::NEVER };
        events.extend(self.begin_writes(settled));
        events
    }

    fn queue(&mut self, &Generated { id, is_first, is_last }: &Generated<Id>, now: Instant) {
        let stream = self.streams.entry(id).or_insert_with(|| {
            let writer = self.dealt % self.config.writers.max(1);
            self.dealt += 1;
            if writer == self.writers.len() {
                self.writers.push(Writer { queue: VecDeque::new(), free_at: now });
            }
            Stream { writer, held: Tokens::ZERO }
        });
        stream.held += Tokens(1);
        if !is_first && !is_last && stream.held < self.config.stream_interval {
            return;
        }
        let tokens = std::mem::take(&mut stream.held);
        let queue = &mut self.writers[stream.writer].queue;
        let earlier =
            self.config.merges_tokens.then(|| queue.iter_mut().find(|event| event.id == id));
        match earlier.flatten() {
            Some(event) => (event.tokens, event.is_last) = (event.tokens + tokens, is_last),
            None => queue.push_back(Event { id, at: now, tokens, is_last }),
        }
        if is_last {
            self.streams.remove(&id);
        }
    }

    /// Returns the events whose writes begin by `until`, each with the time at which its write ends.
    fn begin_writes(&mut self, until: Instant) -> Vec<Event<Id>> {
        let mut events = Vec::new();
        for Writer { queue, free_at } in &mut self.writers {
            while let Some(event) = queue.pop_front_if(|_| *free_at <= until) {
                *free_at = event.at.max(*free_at) + self.config.per_write;
                events.push(Event { at: *free_at, ..event });
            }
        }
        events
    }
}
