//! Distributed runs: how their processes, called ranks, agree on a start, and how their records are merged.

mod launch;
mod merge;
mod recount;
mod report;

pub use self::launch::launch;
pub use self::merge::rebuild;
pub use self::report::{record_files, report};
