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

use super::planning::UsageError;
use super::words::Words;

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
