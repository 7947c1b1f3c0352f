//! Tests of the figures, from records on a virtual clock.

mod figures;
mod network;
mod replies;
mod steady;

#[cfg(test)]
pub use self::figures::{ms, request, summarise_with};
