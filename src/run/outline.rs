//! The lengths and the timing of what a run would send, without its text. Predictions simulate this.

use super::data::LoadedData;
use super::error::RunError;
use super::plan::Plan;
use super::prepare::renderer;
use super::schedule::{arrivals, request_count};
use crate::record::{Lengths, Nanos, Note, Tokens};
use crate::workload::{Gate, Request};

/// A closed loop with only `--duration` has no count of samples. This many are drawn for it, and a
/// simulation that needs more uses them again.
const OPEN_ENDED_SAMPLES: u64 = 2000;

/// One request of a prompt or a session.
#[derive(Clone, Debug, Default)]
pub struct Turn {
    pub lengths: Lengths,
    /// The start of the prompt that an earlier request has sent too.
    pub repeated: Tokens,
    /// The earlier turns of its session that it waits for.
    pub gate: Gate,
}

/// A run's samples. Each is the turns of a session, or the one turn of a prompt.
#[derive(Default)]
pub struct Outline {
    pub samples: Vec<Vec<Turn>>,
    /// How many samples the run sends, if not only its duration ends it.
    pub count: Option<u64>,
    /// When each sample is due, if the dataset has its own times.
    pub trace_times: Vec<Nanos>,
    /// Whether the model may end some replies before their limits.
    pub may_stop_early: bool,
    pub notes: Vec<Note>,
}

impl Outline {
    /// Loads the dataset, and draws up to `most` samples. `model` names the tokenizer if the plan has none.
    pub fn of(plan: &Plan, model: &str, most: u64) -> Result<Self, RunError> {
        let LoadedData { workload, mut notes, .. } = LoadedData::load(plan, model)?;
        let count = request_count(plan, &workload, &mut notes);
        let mut outline = Self { count, notes, ..Self::default() };
        let rows = workload.distinct.filter(|_| !workload.renews_text).unwrap_or(u64::MAX);
        let drawn = count.unwrap_or(OPEN_ENDED_SAMPLES).min(most);
        for request in renderer(plan, plan, model).requests(workload.samples, drawn, None) {
            outline.may_stop_early |= request.tags.may_stop_early;
            outline.trace_times.extend(request.due_after);
            let mut turns = turns(&request);
            // Once all rows have been sent, each prompt repeats a whole earlier one.
            if outline.samples.len() as u64 >= rows {
                turns[0].repeated = turns[0].lengths.input;
            }
            outline.samples.push(turns);
        }
        Ok(outline)
    }
}

/// When each of `count` samples is due under the plan's rate or ramp. It is empty without either.
pub fn due_times(plan: &Plan, count: u64) -> Vec<Nanos> {
    arrivals(plan, count).into_iter().flatten().take(count as usize).collect()
}

/// Returns the turns of the sample whose first request is `first`.
pub(super) fn turns(first: &Request) -> Vec<Turn> {
    let repeated = first.tags.prefix.map_or(Tokens::ZERO, |it| it.repeated);
    let mut turns = vec![Turn { lengths: first.asked, repeated, gate: Gate::default() }];
    if let Some(script) = first.session.as_ref().map(|session| session.script()) {
        let later = script.expected_lengths().into_iter().zip(&script.steps).skip(1);
        turns.extend(later.map(|((lengths, repeated), step)| Turn {
            lengths,
            repeated,
            gate: step.gate.clone(),
        }));
    }
    turns
}
