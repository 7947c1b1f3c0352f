//! Turns samples into requests that are ready to be written.

use super::{Arrivals, Sample};
use crate::api::{Ask, BodyOptions, Dialect};
use crate::record::Request;
use crate::wire::request::{Body, HeadTemplate};

#[derive(Clone)]
pub struct Renderer {
    pub head: HeadTemplate,
    pub dialect: &'static Dialect,
    pub model: String,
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
            let ask = Ask {
                model: &self.model,
                prompt: &sample.prompt,
                limit: sample.lengths.output,
                fields: sample.fields.as_deref(),
            };
            self.dialect.write_body(&mut body, &self.options, &ask);
            Request {
                index,
                due_after: sample.due_after.or_else(|| arrivals.as_mut()?.next()),
                asked: sample.lengths,
                payload: self.head.render(self.id_prefix.as_deref().map(|p| (p, index)), &body),
            }
        })
    }
}
