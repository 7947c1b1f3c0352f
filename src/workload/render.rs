//! Turns samples into requests that are ready to be written.

use std::sync::Arc;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::conversation::Conversation;
use super::{Arrivals, Request, Sample};
use crate::api::{Ask, BodyOptions, Dialect};
use crate::model::{Lengths, Nanos, Output, Skipped, Slice, Tags, Tokens};
use crate::wire::request::{Body, HeadTemplate};

/// The names that requests give as their model: one, or several LoRA adapters.
#[derive(Clone, Debug)]
pub struct Models {
    pub names: Vec<String>,
    /// Absent when the names take turns.
    pub seed: Option<u64>,
}

impl Models {
    fn for_sample(&self, sample: u64) -> &str {
        let count = self.names.len().max(1) as u64;
        let draw = |seed: u64| {
            Xoshiro256PlusPlus::seed_from_u64(seed.rotate_left(32) ^ sample).random_range(0..count)
        };
        self.names.get(self.seed.map_or(sample % count, draw) as usize).map_or("", String::as_str)
    }
}

#[derive(Clone)]
pub struct Renderer {
    /// One for each target. Samples go to them in turn.
    pub heads: Vec<HeadTemplate>,
    pub dialect: &'static Dialect,
    pub models: Models,
    pub options: BodyOptions,
    /// Absent when the user sets `x-request-id` as a header.
    pub id_prefix: Option<String>,
    /// The pause between a reply and a conversation's next turn.
    pub think_time: Nanos,
    pub slice: Slice,
}

impl Renderer {
    /// The same, with request ids that say `purpose`.
    pub fn labelled(&self, purpose: &str) -> Self {
        let id_prefix = self.id_prefix.as_ref().map(|prefix| format!("{prefix}{purpose}-"));
        Self { id_prefix, ..self.clone() }
    }

    /// Its slice of the first `count` of `samples`, due at their own times, at `arrivals`, or else as slots free.
    pub fn requests(
        self,
        samples: impl Iterator<Item = Sample> + Send,
        count: u64,
        mut arrivals: Option<Arrivals>,
    ) -> impl Iterator<Item = Request> + Send {
        let (renderer, mut body, mut index) = (Arc::new(self), Body::default(), 0);
        let mut skipped = Skipped::default();
        (0..count).zip(samples).filter_map(move |(number, sample)| {
            let due_after = sample.due_after.or_else(|| arrivals.as_mut()?.next());
            // A conversation's turns have consecutive indexes, whenever they are sent.
            let (first_index, turns) = (index, 1 + sample.later_turns.len() as u64);
            index += turns;
            if !renderer.slice.owns(number) {
                skipped =
                    Skipped { samples: skipped.samples + 1, requests: skipped.requests + turns };
                return None;
            }
            let target = (number % renderer.heads.len().max(1) as u64) as u8;
            let tags =
                Tags { sample: number, skipped, target, prefix: sample.prefix, ..Tags::default() };
            let mut request =
                Request { due_after, ..renderer.render(&mut body, first_index, tags, &sample) };
            // A run that the body still held would seem shared, and not count as the request's.
            body.clear();
            if !sample.later_turns.is_empty() {
                request.sequel = Conversation::new(Arc::clone(&renderer), sample).after(&request);
            }
            Some(request)
        })
    }

    pub(super) fn render(
        &self,
        body: &mut Body,
        index: u64,
        tags: Tags,
        sample: &Sample,
    ) -> Request {
        let limit = self.options.fixed_limit().unwrap_or(sample.lengths.output);
        let model = self.models.for_sample(tags.sample);
        let ask = Ask { model, prompt: &sample.prompt, limit, fields: sample.fields.as_deref() };
        body.clear();
        let choices = self.dialect.write_body(body, &self.options, &ask);
        let has_tokens = matches!(self.dialect.output, Output::Text | Output::TextAndAudio);
        let id = self.id_prefix.as_deref().map(|prefix| (prefix, index));
        Request {
            index,
            due_after: None,
            asked: Lengths {
                output: if has_tokens { limit } else { Tokens::ZERO },
                ..sample.lengths
            },
            choices,
            tags: Tags {
                clip: sample.prompt.clip_length(),
                sequences: sample.prompt.sequences(self.dialect.input),
                ..tags
            },
            payload: self
                .heads
                .get(usize::from(tags.target))
                .map(|head| head.render(id, body))
                .unwrap_or_default(),
            sequel: None,
        }
    }
}
