//! The commands of many runs.

mod capacity;
mod compare;
mod points;
mod rounds;
mod sweep;

pub use capacity::CapacityFlags;
pub use compare::CompareFlags;
pub use points::Given;
pub use rounds::RoundsFlags;
pub use sweep::SweepFlags;

use super::Error;
use super::planning::UsageError;
use super::words::Words;

/// For a study that sets the number of requests itself.
fn refuse_own_count(words: &Words, study: &'static str) -> Result<(), Error> {
    let instead = "That dataset fixes the number of requests; use prefix_repetition";
    let flag = "dataset-name generated-shared-prefix";
    match words.flags()?.dataset.own_count() {
        Some(_) => Err(UsageError::NotForStudy { flag, study, instead }.into()),
        None => Ok(()),
    }
}

/// Refuses those of `flags` that were given, since `study` sets them itself.
pub fn refuse(
    words: &Words,
    flags: &[&'static str],
    study: &'static str,
    instead: &'static str,
) -> Result<(), UsageError> {
    flags
        .iter()
        .find(|flag| words.has(flag))
        .map_or(Ok(()), |flag| Err(UsageError::NotForStudy { flag, study, instead }))
}
