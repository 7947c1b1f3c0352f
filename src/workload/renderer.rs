//! Turns samples into requests that are ready to be written.

use std::sync::Arc;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::Sample;
use super::arrivals::Arrivals;
use super::cancelling::Cancellation;
use super::request::Request;
use super::reuse::{Caches, Destination};
use super::sessions::{Play, Script, Session};
use crate::protocol::{BodyContent, BodyOptions, Dialect};
use crate::record::{Lengths, Nanos, ReplyKind, Skipped, Slice, Tags, Tokens, digest};
use crate::wire::request::{Body, HeadTemplate};

/// The characters to percent-encode in a session's name, which comes from a file and goes into a
/// header.
const NOT_IN_IDS: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

/// The model names that requests carry: a single one, or several LoRA adapters.
#[derive(Clone, Debug)]
pub struct Models {
    pub names: Vec<String>,
    /// The seed for choosing a name at random. If it is `None`, the names take turns.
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

/// Everything that is needed to turn a [`Sample`] into the bytes of an HTTP request.
#[derive(Clone)]
pub struct Renderer {
    /// The HTTP head for each server. Samples go to the servers in turn.
    pub heads: Vec<HeadTemplate>,
    pub dialect: &'static Dialect,
    pub models: Models,
    pub options: BodyOptions,
    /// The start of each `x-request-id`. It is `None` if the user sets that header.
    pub id_prefix: Option<String>,
    /// The pause between a reply and a conversation's next turn.
    pub think_time: Nanos,
    /// Which samples this process sends, if several processes share the run.
    pub slice: Slice,
    /// The name of the header that carries a session's id.
    pub session_header: Option<String>,
    /// A session without a name gets this prefix and its number as its id.
    pub session_prefix: String,
    pub cancelling: Option<Cancellation>,
    /// In a mix, the renderer of each class. They render the samples in place of this one.
    pub classes: Vec<Renderer>,
}

/// What identifies a request: its index in the run, the tags for its record, and its session.
#[derive(Clone, Default)]
pub struct Label {
    pub index: u64,
    pub tags: Tags,
    pub session_id: Option<Arc<str>>,
}

impl Renderer {
    /// A renderer with no server and no options, for tests.
    #[cfg(any(test, feature = "unstable"))]
    pub fn plain(dialect: &'static Dialect) -> Self {
        Self {
            heads: Vec::new(),
            dialect,
            models: Models { names: Vec::new(), seed: None },
            options: BodyOptions::default(),
            id_prefix: None,
            think_time: Nanos::ZERO,
            slice: Slice::WHOLE,
            session_header: None,
            session_prefix: String::new(),
            cancelling: None,
            classes: Vec::new(),
        }
    }

    /// A copy for requests that are not measured. Its request ids and session ids contain
    /// `purpose`, such as "warmup", and it cancels nothing.
    pub fn labelled(&self, purpose: &str) -> Self {
        let own = self.classes.first().unwrap_or(self);
        Self {
            id_prefix: own.id_prefix.as_ref().map(|prefix| format!("{prefix}{purpose}-")),
            session_prefix: format!("{}{purpose}-", own.session_prefix),
            cancelling: None,
            ..own.clone()
        }
    }

    /// Renders this process's slice of the first `count` samples. A request is due at its sample's
    /// own time if it has one, else at the next of `arrivals`, and else as soon as a concurrency
    /// slot is free.
    pub fn requests(
        mut self,
        samples: impl Iterator<Item = Sample> + Send,
        count: u64,
        mut arrivals: Option<Arrivals>,
    ) -> impl Iterator<Item = Request> + Send {
        let classes = Vec::from_iter(std::mem::take(&mut self.classes).into_iter().map(Arc::new));
        let (default, mut body, mut index) = (Arc::new(self), Body::default(), 0);
        let (mut skipped, mut caches) = (Skipped::default(), Caches::default());
        (0..count).zip(samples).filter_map(move |(number, mut sample)| {
            let renderer = classes.get(usize::from(sample.class)).unwrap_or(&default);
            // Every process goes through all samples, even those that others send, so that all
            // processes agree on indexes, due times and repeated prefixes.
            let (class, target) = (sample.class, renderer.target(number));
            let model = digest(renderer.models.for_sample(number));
            caches.mark(&mut sample, Destination { class, target, model });
            let due_after = sample.due_after.or_else(|| arrivals.as_mut()?.next());
            let (first_index, steps) = (index, sample.request_count());
            index += steps;
            if !default.slice.owns(number) {
                skipped =
                    Skipped { samples: skipped.samples + 1, requests: skipped.requests + steps };
                return None;
            }
            let mut label = renderer.label(first_index, number, &sample);
            label.tags.skipped = skipped;
            Some(Request { due_after, ..renderer.open(&mut body, label, sample) })
        })
    }

    /// Renders the primers of `samples`: requests that fill the prefix cache before the run. Each
    /// goes to its session's server, under its session's id.
    pub fn primers(
        &self,
        samples: &[Sample],
    ) -> impl ExactSizeIterator<Item = Request> + Send + use<> {
        let (renderer, mut plays) = (Arc::new(self.labelled("primer")), Vec::new());
        for (number, sample) in (0..).zip(samples).filter(|(number, _)| self.slice.owns(*number)) {
            let Some(script) = &sample.script else { continue };
            for step in &script.primers {
                let script = Script {
                    steps: vec![step.clone()],
                    blocks: script.blocks.clone(),
                    has_agent_ids: script.has_agent_ids,
                    ..Script::default()
                };
                let label = self.label(plays.len() as u64, number, sample);
                plays.push(Play::new(Arc::clone(&renderer), script, label));
            }
        }
        plays.into_iter().map(|play| play.request(0, &mut Body::default()))
    }

    fn target(&self, sample: u64) -> u8 {
        (sample % self.heads.len().max(1) as u64) as u8
    }

    fn label(&self, index: u64, number: u64, sample: &Sample) -> Label {
        let target = self.target(number);
        let (prefix, class) = (sample.prefix, sample.class);
        let is_session = sample.request_count() > 1;
        let session_id = match sample.script.as_ref().and_then(|script| script.name.as_ref()) {
            Some(name) => Some(utf8_percent_encode(name, NOT_IN_IDS).to_string()),
            None => (is_session || self.session_header.is_some())
                .then(|| format!("{}session-{number}", self.session_prefix)),
        };
        let tags = Tags { sample: number, target, class, prefix, ..Tags::default() };
        Label { index, tags, session_id: session_id.map(Arc::from) }
    }

    /// Renders a sample's first request. If more requests follow, it carries the [`Session`] that
    /// will send them.
    fn open(self: &Arc<Self>, body: &mut Body, label: Label, sample: Sample) -> Request {
        let script = match sample {
            Sample { script: Some(script), .. } => *script,
            _ if !sample.later_turns.is_empty() => Script::of_conversation(sample, self.think_time),
            _ => {
                let request = self.render(body, label, &sample);
                // While `body` still holds the prompt's bytes, they look shared, and
                // [`Request::own_bytes`] would leave them out.
                body.clear();
                return request;
            }
        };
        let play = Play::new(Arc::clone(self), script, label);
        let first = play.request(0, body);
        Request { session: first.tags.session.map(|_| Box::new(Session::new(play))), ..first }
    }

    /// Renders one request. `body` is a scratch buffer, which is reused to save allocations.
    pub(super) fn render(&self, body: &mut Body, label: Label, sample: &Sample) -> Request {
        let Label { index, tags, session_id } = label;
        let limit = self.options.fixed_limit().unwrap_or(sample.lengths.output);
        let model = self.models.for_sample(tags.sample);
        let ask =
            BodyContent { model, prompt: &sample.prompt, limit, fields: sample.fields.as_deref() };
        body.clear();
        let choices = self.dialect.write_body(body, &self.options, &ask);
        let has_tokens = matches!(self.dialect.output, ReplyKind::Text | ReplyKind::TextAndAudio);
        let id = self.id_prefix.as_deref().map(|prefix| (prefix, index));
        let payload = self.heads.get(usize::from(tags.target)).map(|head| {
            match self.session_header.as_ref().zip(session_id.as_ref()) {
                Some((name, session)) => head.with(name, session).render(id, body),
                None => head.render(id, body),
            }
        });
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
                may_stop_early: ask.fields.and_then(|it| it.get("ignore_eos"))
                    == Some(&false.into()),
                sequences: sample.prompt.sequences(self.dialect.input),
                ..tags
            },
            session_id,
            payload: payload.unwrap_or_default(),
            cancel_after: self.cancelling.and_then(|cancelling| cancelling.for_request(index)),
            session: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::protocol::{DIALECTS, Message, Prompt, Text};
    use crate::workload::reuse::Reuse;
    use crate::workload::sessions::{Part, Step};

    #[test]
    fn a_prefix_is_repeated_only_on_the_server_and_the_adapter_that_had_it() {
        let lengths = Lengths { input: Tokens(5), output: Tokens(1) };
        let plain = Sample::new(Prompt::Text(Text::default()), lengths);
        let hashes = [7].into_iter().collect();
        let blocks = Reuse::Blocks { hashes, length: Tokens(5), block: Tokens(5) };
        let body = json!({"messages": [{"role": "user", "content": "q"}]});
        let body = Prompt::Recorded(Arc::new(body.as_object().unwrap().clone()));
        let said = Part::Said(Message::Text { role: "user", text: Text::new("q") }, Tokens(5));
        let steps = vec![Step { parts: vec![said], ..Step::default() }];
        for sample in [
            plain.clone().with_prefix(0, Tokens(5), true),
            Sample { reuse: blocks, ..plain },
            Sample { reuse: Reuse::Messages, ..Sample::new(body, lengths) },
            Sample::replaying(Script { steps, ..Script::default() }),
        ] {
            let repeats = |servers, adapters: &[&str]| {
                let head = HeadTemplate::new(&http::Method::POST, "/", &Default::default());
                let names = adapters.iter().map(|it| it.to_string()).collect();
                let (heads, models) = (vec![head; servers], Models { names, seed: None });
                let renderer = Renderer { heads, models, ..Renderer::plain(DIALECTS[0]) };
                let requests = renderer.requests(std::iter::repeat(sample.clone()), 12, None);
                requests.filter(|it| it.tags.prefix.is_some_and(|it| it.is_repeat())).count()
            };
            assert_eq!(
                [repeats(1, &["a"]), repeats(2, &["a"]), repeats(2, &["a", "b", "c"])],
                [11, 10, 6],
                "{sample:?}"
            );
        }
    }
}
