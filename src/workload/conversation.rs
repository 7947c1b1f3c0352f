//! A conversation's later turns, each of which carries the server's real earlier replies.
//!
//! A turn is rendered on the loop, the moment the reply before it ends. That only copies bytes: the
//! reply is still in JSON's escaped form.

use std::sync::Arc;
use std::vec;

use bytes::Bytes;

use super::{Renderer, Request, Sample, Sequel, Turn};
use crate::api::{Message, Prompt, Text};
use crate::model::{Lengths, PrefixUse, Reply, Tags};
use crate::wire::request::{Body, unshared_bytes};

pub struct Conversation {
    renderer: Arc<Renderer>,
    /// The latest request's.
    sample: Sample,
    turns: vec::IntoIter<Turn>,
}

impl Conversation {
    pub fn new(renderer: Arc<Renderer>, mut sample: Sample) -> Self {
        let turns = std::mem::take(&mut sample.later_turns).into_iter();
        Self { renderer, sample, turns }
    }

    /// What follows `request`, if anything does.
    pub fn after(mut self, request: &Request) -> Option<Sequel> {
        let own_bytes = unshared_bytes(self.turns.as_slice().iter().flat_map(|t| &t.text.runs));
        let (turn, index, tags) = (self.turns.next()?, request.index + 1, request.tags);
        Some(Sequel {
            pause: self.renderer.think_time,
            turns: 1 + self.turns.len() as u64,
            own_bytes,
            render: Box::new(move |reply| self.next_request(reply, turn, index, tags)),
        })
    }

    fn next_request(mut self, reply: &Reply, turn: Turn, index: u64, tags: Tags) -> Request {
        let mut messages = match self.sample.prompt {
            Prompt::Messages(messages) => messages,
            Prompt::Text(text) => vec![Message::Text { role: "user", text }],
            _ => Vec::new(),
        };
        let answer = Text { runs: vec![Bytes::copy_from_slice(reply.answer.as_bytes())] };
        messages.push(Message::Text { role: "assistant", text: answer });
        messages.push(Message::Text { role: "user", text: turn.text });
        let history = self.sample.lengths.input + reply.answer_tokens();
        self.sample.prompt = Prompt::Messages(messages);
        self.sample.lengths = Lengths { input: history + turn.lengths.input, ..turn.lengths };

        let prefix = Some(PrefixUse { tokens: history, repeated: history });
        let tags = Tags { turn: tags.turn.saturating_add(1), prefix, ..tags };
        let mut request = self.renderer.render(&mut Body::default(), index, tags, &self.sample);
        request.sequel = self.after(&request);
        request
    }
}
