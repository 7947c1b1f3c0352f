//! The result JSON: vLLM's keys in vLLM's order, then new figures, then the `tokenwire` object.
//! The files of every release must keep opening.

mod points;
mod read;
mod sections;
mod stream;
#[cfg(test)]
mod tests;
mod write;

pub use points::{StoredPoint, read_points};
pub use read::read_result;
pub(super) use stream::first_key_among;
pub use write::figure_value;

use crate::model::Stop;

fn stop_name(stop: &Stop) -> &'static str {
    match stop {
        Stop::Interrupted => "interrupted",
        Stop::Unreachable { .. } => "unreachable",
        Stop::Hopeless(_) => "all_failed",
        Stop::Broken(_) => "client_error",
        Stop::Decided => "decided",
        Stop::Incomplete => "incomplete",
    }
}
