//! Finds out when bytes arrived, and how exact that time is.

mod clock;
mod join;
mod path_stats;
mod reading;
mod tap;
mod window;

pub use self::clock::Pair;
#[cfg(test)]
pub use self::join::{Join, Witness};
pub use self::reading::{Queue, Reading};
