//! Turns samples into requests that are ready to be written.

use super::{Arrivals, Sample};
use crate::api::{BodyOptions, Dialect};
use crate::record::Request;
use crate::wire::request::{Body, HeadTemplate};

#[derive(Clone)]
pub struct Renderer {
    pub head: HeadTemplate,
    pub dialect: &'static Dialect,
    pub options: BodyOptions,
    /// Absent when the user sets `x-request-id` as a header.
    pub id_prefix: Option<String>,
}

impl Renderer {
    /// The same, with request ids that say `purpose`.
    pub fn labelled(&self, purpose: &str) -> Self {
        let id_prefix = self.id_prefix.as_ref().map(|prefix| format!("{prefix}{purpose}-"));
        Self { id_prefix, ..self.clone() }
    }

    /// The first `count` of `samples`, due at `arrivals` or else as slots free.
    pub fn requests(
        self,
        samples: impl Iterator<Item = Sample> + Send,
        count: u64,
        mut arrivals: Option<Arrivals>,
    ) -> impl Iterator<Item = Request> + Send {
        let (mut body, fixed_limit) = (Body::default(), self.options.fixed_limit());
        (0..count).zip(samples).map(move |(index, mut sample)| {
            sample.lengths.output = fixed_limit.unwrap_or(sample.lengths.output);
            body.clear();
            self.dialect.write_body(
                &mut body,
                &self.options,
                &sample.prompt,
                sample.lengths.output,
            );
            Request {
                index,
                due_after: arrivals.as_mut().and_then(Iterator::next),
                asked: sample.lengths,
                payload: self.head.render(self.id_prefix.as_deref().map(|p| (p, index)), &body),
            }
        })
    }
}
