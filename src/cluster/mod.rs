//! One run that several processes share: how they meet, and how their records are merged.

mod launch;
mod merge;
mod rendezvous;
mod report;

pub use launch::{LaunchError, launch};
pub use merge::rebuild;
pub use rendezvous::Rendezvous;
pub use report::{ReportError, record_files, report};
