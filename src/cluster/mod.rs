//! One run that several processes share: how they meet, and how their records are merged.

mod merge;
mod rendezvous;

pub use merge::rebuild;
pub use rendezvous::Rendezvous;
