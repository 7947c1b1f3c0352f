//! One run that several processes share: how they meet, and how their records are merged.

mod launch;
mod merge;
mod rendezvous;
mod report;

pub use self::launch::{LaunchError, launch};
pub use self::merge::rebuild;
pub use self::report::{ReportError, record_files, report};
