//! What a run would send, found without touching the server.

use super::plan::Plan;
use super::prepare::Prepared;
use super::{Listener, RunError, check_paths};
use crate::formats::Paths;
use crate::model::{Distribution, Nanos};

/// A run without an end is previewed this far.
const OPEN_ENDED_SAMPLES: u64 = 1000;
/// No more than these are drawn for the lengths.
const MOST_SAMPLES: u64 = 1_000_000;
const PERCENTS: [f64; 3] = [0.0, 99.0, 100.0];

pub struct Preview {
    /// Conversations count once, by their first turn.
    pub requests: u64,
    /// There are more, which were not drawn.
    pub is_cut: bool,
    pub later_turns: u64,
    /// With the least, the 99th percentile and the most.
    pub input_lengths: Distribution<f64>,
    pub output_lengths: Distribution<f64>,
    pub last_due: Option<Nanos>,
    pub first_request: Vec<u8>,
}

/// What `--dry-run` shows. It refuses what a run would, and writes no file.
pub fn preview(plan: &Plan, listener: &mut dyn Listener) -> Result<Preview, RunError> {
    check_paths(plan, &Paths::default())?;
    let never = std::sync::Arc::default();
    let prepared = Prepared::new(plan, &never)?;
    prepared.facts.notes.iter().for_each(|note| listener.handle_note(note));
    Ok(prepared.preview())
}

impl Prepared<'_> {
    fn preview(self) -> Preview {
        let count = self.total.unwrap_or(OPEN_ENDED_SAMPLES);
        let arrivals = super::schedule::arrivals(self.plan, count);
        let (mut inputs, mut outputs, mut first_request) = (Vec::new(), Vec::new(), None);
        let (mut later_turns, mut last_due) = (0, None);
        for request in
            self.renderer.requests(self.workload.samples, count.min(MOST_SAMPLES), arrivals)
        {
            inputs.push(request.asked.input.as_f64());
            outputs.extend(Some(request.asked.output.as_f64()).filter(|limit| *limit > 0.0));
            first_request.get_or_insert_with(|| request.payload.to_vec());
            later_turns += request.sequel.map_or(0, |sequel| sequel.turns);
            last_due = request.due_after;
        }
        Preview {
            requests: inputs.len() as u64,
            is_cut: count > MOST_SAMPLES,
            later_turns,
            input_lengths: Distribution::of_numbers(inputs, &PERCENTS),
            output_lengths: Distribution::of_numbers(outputs, &PERCENTS),
            last_due,
            first_request: first_request.unwrap_or_default(),
        }
    }
}
