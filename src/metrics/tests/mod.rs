//! Tests of the figures, from records on a virtual clock.

mod figures;
pub mod fixtures;
mod network;
mod replies;
mod steady;

pub use self::fixtures::{ms, request, summarise_with};
