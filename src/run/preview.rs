//! What a run would send, found without touching the server.

use std::collections::HashSet;

use super::error::RunError;
use super::outline::{Turn, turns};
use super::plan::Plan;
use super::prepare::Prepared;
use super::sequence::{Listener, check_paths};
use crate::metrics::Distribution;
use crate::record::{Lengths, Nanos, Tokens};
use crate::render::files::Paths;
use crate::workload::Request;

/// How many samples are previewed of a run that has no fixed count.
const OPEN_ENDED_SAMPLES: u64 = 1000;
/// The most requests that a preview draws.
const MOST_REQUESTS: u64 = 1_000_000;
const PERCENTS: [f64; 3] = [0.0, 99.0, 100.0];

/// The counts and lengths of what a run would send.
#[derive(Default)]
pub struct Preview {
    pub requests: u64,
    /// Whether the run has further requests, which were not drawn.
    pub is_cut: bool,
    pub sessions: u64,
    pub sub_agents: u64,
    /// How many samples each class of a mix has.
    pub of_classes: Vec<u64>,
    /// The sums of all lengths. Where a prompt holds a live reply, its expected length is counted.
    pub totals: Lengths,
    /// The input that an unbounded prefix cache would hold.
    pub repeated: Tokens,
    /// The input lengths, with their minimum, 99th percentile and maximum.
    pub input_lengths: Distribution<f64>,
    pub output_lengths: Distribution<f64>,
    pub last_due: Option<Nanos>,
    pub first_request: Vec<u8>,
}

/// Finds what `--dry-run` shows. It fails where a run would fail to start, and writes no file.
pub fn preview(plan: &Plan, listener: &dyn Listener) -> Result<Preview, RunError> {
    check_paths(plan, &Paths::default())?;
    let never = std::sync::Arc::default();
    let prepared = Prepared::new(plan, &never)?;
    prepared.facts.notes.iter().for_each(|note| listener.handle_note(note));
    Ok(draw(plan, prepared))
}

/// Draws the requests that the run would send, and adds up their lengths.
fn draw(plan: &Plan, prepared: Prepared<'_>) -> Preview {
    let count = prepared.total.unwrap_or(OPEN_ENDED_SAMPLES);
    let arrivals = super::schedule::arrivals(plan, count);
    let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
    let mut preview = Preview { of_classes: vec![0; plan.classes.len()], ..Preview::default() };
    let mut requests = prepared.renderer.requests(prepared.workload.samples, count, arrivals);
    while preview.requests < MOST_REQUESTS
        && let Some(request) = requests.next()
    {
        if preview.requests == 0 {
            preview.first_request = request.payload.to_vec();
        }
        preview.count_sample(&request);
        for Turn { lengths, repeated, .. } in turns(&request) {
            inputs.push(lengths.input.as_f64());
            outputs.extend(Some(lengths.output.as_f64()).filter(|limit| *limit > 0.0));
            preview.totals.input += lengths.input;
            preview.totals.output += lengths.output;
            preview.repeated += repeated;
            preview.requests += 1;
        }
    }
    Preview {
        is_cut: prepared.total.is_none() || requests.next().is_some(),
        input_lengths: Distribution::of_numbers(inputs, &PERCENTS),
        output_lengths: Distribution::of_numbers(outputs, &PERCENTS),
        ..preview
    }
}

impl Preview {
    /// Counts the sample whose first request is `first`.
    fn count_sample(&mut self, first: &Request) {
        self.last_due = first.due_after;
        if let Some(count) = self.of_classes.get_mut(usize::from(first.tags.class)) {
            *count += 1;
        }
        if let Some(script) = first.session.as_ref().map(|session| session.script()) {
            let agents = HashSet::<_>::from_iter(script.steps.iter().map(|step| step.agent));
            self.sessions += 1;
            self.sub_agents += agents.into_iter().filter(|agent| *agent > 0).count() as u64;
        }
    }
}
