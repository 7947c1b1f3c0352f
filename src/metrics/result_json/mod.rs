//! The result JSON: vLLM's keys in vLLM's order, then new figures, then the `tokenwire` object.
//! The files of every release must keep opening.

mod columns;
mod read;
mod sections;
mod stream;
#[cfg(test)]
mod tests;
mod write;

#[cfg(test)]
pub use self::columns::Columns;
pub use self::read::{bad_result, documents, read_result, result_of, whole, with_samples};
pub use self::stream::{Documents, finite, first_key_among};
use super::result::Stop;

pub fn stop_name(stop: &Stop) -> &'static str {
    match stop {
        Stop::Interrupted => "interrupted",
        Stop::Unreachable { .. } => "unreachable",
        Stop::Hopeless(_) => "all_failed",
        Stop::Broken(_) => "client_error",
        Stop::Decided => "decided",
        Stop::Incomplete => "incomplete",
    }
}
