//! Compares two servers by sending both the same workload in short blocks that take turns.
//!
//! A machine's drift then hits both sides alike. `analysis::compare` draws the conclusions, so that
//! `tokenwire compare` gives the same from the saved records.

mod blocks;
mod schedule;
mod settings;
mod study;
#[cfg(test)]
mod tests;

use self::schedule::{Budget, Load, Schedule, Timing, order};
pub use self::settings::AbSettings;
pub use self::study::Ab;
use super::StudyError;
use crate::analysis::compare::{Look, Side, Tolerance};
use crate::metrics::RunResult;
use crate::record::Nanos;
use crate::run::Listener;

/// A warm-up that took less is made twice, since a server's first requests may be far slower than the rest.
const QUICK_WARM_UP: Nanos = Nanos::from_secs(2);

/// Sends the requests of `ab`. Tests put simulated servers behind it. `side` is 0 for A, and 1 for B.
trait Measurer {
    /// Sends requests that count for nothing, and times them.
    fn warm_up(&mut self, side: usize, requests: u64) -> Result<Timing, StudyError>;
    /// Measures the blocks of a pair, and returns them in the given `order` of the sides. Pairs are
    /// numbered from 1.
    fn pair(
        &mut self,
        order: [usize; 2],
        schedule: &Schedule,
        number: u64,
    ) -> Result<[RunResult; 2], StudyError>;
    fn time_spent(&self) -> Nanos;
}

/// What `ab` is asked to find out, and with what means.
struct Question {
    load: Load,
    budget: Budget,
    tolerances: Vec<Tolerance>,
    seed: u64,
}

impl Question {
    /// Adds pairs of blocks to `sides` until the answer is clear or the budget is spent. After an
    /// error, `sides` has the pairs that were whole.
    fn answer(
        &self,
        measurer: &mut dyn Measurer,
        sides: &mut [Side; 2],
        listener: &dyn Listener,
    ) -> Result<(), StudyError> {
        listener.handle_progress(&"Warming up both sides.");
        let schedule = Schedule::new(self.load, self.warm_up(measurer)?, self.budget);
        let Schedule { requests, block_time, time, .. } = schedule;
        let limit = time.map(|time| format!(", for at most {time}")).unwrap_or_default();
        listener.handle_progress(&format_args!(
            "A and B get blocks of {requests} requests, each about {block_time} long{limit}."
        ));
        let (first_began, mut pairs) = (measurer.time_spent(), 0);
        loop {
            for pair in [pairs, pairs + 1] {
                let order = order(self.seed, pair);
                let blocks = measurer.pair(order, &schedule, pair + 1)?;
                order.into_iter().zip(blocks).for_each(|(side, block)| sides[side].push(block));
            }
            pairs += 2;
            if sides.iter().any(|side| !side.has_success()) {
                return Ok(());
            }
            let (look, spent) = (Look::at(sides, &self.tolerances), measurer.time_spent());
            listener.handle_progress(&format_args!("{pairs} pairs in {spent}: {look}"));
            if look.is_clear || !schedule.allows_a_round(pairs, spent - first_began, spent) {
                return Ok(());
            }
        }
    }

    /// Both sides get the same number of requests, so that their blocks go on from the same place in the workload.
    fn warm_up(&self, measurer: &mut dyn Measurer) -> Result<Timing, StudyError> {
        let mut warm_both = || {
            let requests = self.load.warm_up();
            Ok::<_, StudyError>(measurer.warm_up(0, requests)?.max(measurer.warm_up(1, requests)?))
        };
        let first = warm_both()?;
        match first.request < QUICK_WARM_UP {
            true => Ok(Timing { length_ratio: first.length_ratio, ..warm_both()? }),
            false => Ok(first),
        }
    }
}
