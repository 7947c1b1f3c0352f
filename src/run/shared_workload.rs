//! Hands the samples of one long run to several short ones, as the blocks of `ab` need.
//!
//! A server's prefix cache then fills over the short runs as it would in the long one. Once the dataset's
//! rows are used up, a new pass begins with new text, since a prompt that came again would cost no prefill.

use std::sync::{Arc, Mutex, PoisonError};

use super::data::load_workload;
use super::error::RunError;
use super::plan::Plan;
use crate::workload::{Tokenizer, Wanted, Workload, WorkloadNote};

/// A long run's samples. Each plan that shares this takes the next ones.
#[derive(Clone)]
pub struct SharedWorkload(Arc<Mutex<Passes>>);

struct Passes {
    plan: Plan,
    /// What is left of the current pass through the dataset.
    current: Option<Workload>,
    /// How many passes have begun.
    begun: usize,
}

impl SharedWorkload {
    /// Nothing is loaded until the first samples are taken.
    pub fn of(mut plan: Plan) -> Self {
        plan.load.wanted = Wanted::OpenEnded;
        Self(Arc::new(Mutex::new(Passes { plan, current: None, begun: 0 })))
    }

    /// Returns a workload of the next `count` samples.
    pub(super) fn next(
        &self,
        count: u64,
        tokenizer: Option<&Tokenizer>,
    ) -> Result<Workload, RunError> {
        let mut passes = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut pass = match passes.current.take() {
            Some(pass) => pass,
            None => passes.begin(tokenizer)?,
        };
        let mut samples = Vec::new();
        // Every pass has a sample, since a dataset without any fails to load.
        while (samples.len() as u64) < count {
            match pass.samples.next() {
                Some(sample) => samples.push(sample),
                None => pass = passes.begin(tokenizer)?,
            }
        }
        Ok(passes.current.insert(pass).with_samples(samples))
    }
}

impl Passes {
    fn begin(&mut self, tokenizer: Option<&Tokenizer>) -> Result<Workload, RunError> {
        let mut plan = self.plan.clone();
        plan.seeds = plan.seeds.of_part(self.begun);
        for class in &mut plan.classes {
            class.plan.seeds = class.plan.seeds.of_part(self.begun);
        }
        self.begun += 1;
        let mut pass = load_workload(&plan, tokenizer, Workload::without_repeats)?;
        // The next pass draws other rows.
        pass.notes.retain(|note| !matches!(note, WorkloadNote::RowsCapped { .. }));
        Ok(pass)
    }
}
