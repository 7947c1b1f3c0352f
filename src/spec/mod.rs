//! What the user asked for.

mod output;

pub use output::{Collection, Output, Save};
