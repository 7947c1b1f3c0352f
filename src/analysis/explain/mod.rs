//! Says why a server was slow, from the times at which its tokens arrived. `docs/explain.md` describes
//! the method.
//!
//! The stages follow one another. Stages 2 to 5 run once for each server address.
//!
//! 1. `collector` reduces each record to a `Stream`: when the request started, and when its tokens came.
//! 2. `steps` reconstructs the steps of the server's batching engine from those times. It fits what
//!    decoding and prefill cost, and marks the time that each step lost to prompts or to a pause.
//! 3. `detectors` looks for the pattern of each `Cause`, such as a queue or a buffering proxy.
//! 4. `attribution` assigns all of each request's time to categories, which gives a `Breakdown`.
//! 5. Each detector then judges whether its cause takes enough of the time to be a `Finding`.
//! 6. `explanation` ranks the findings of all servers, and `report` writes them for people and tools.
//!
//! To add a cause, give it a variant of `Cause` and of `Evidence`, a file in `detectors` with a row in
//! `JUDGES`, and its part of the time in `attribution`.

mod attribution;
mod breakdown;
mod cause;
mod collector;
mod detectors;
mod explanation;
mod finding;
mod first_finding;
mod interval;
#[allow(dead_code, unused_imports)]
mod replicas;
mod report;
mod serialize;
mod settings;
mod stats;
mod steps;
mod stream;
#[cfg(test)]
mod tests;

use std::path::Path;

use self::breakdown::{Breakdown, Category, Phase};
use self::cause::{Advice, Cause};
use self::collector::Collector;
use self::explanation::{Explanation, ServerExplanation};
use self::finding::{Confidence, Diagnosis, Evidence, Finding};
pub use self::first_finding::FirstFinding;
use self::interval::{Interval, IntervalSet};
pub use self::report::Explained;
pub use self::settings::ExplainSettings;
use self::stream::{AbandonedRequest, CompactBurst, Stream};
use crate::metrics::{ReadError, RunResult};
use crate::run::cluster;

/// The limit on the token events of a record file. Explaining more would take over 4 GiB of memory.
const MAX_EVENTS: usize = 100_000_000;

/// Reads and explains a record file, or the folder of a distributed run.
pub fn read(records: &Path) -> Result<(RunResult, Explanation), ReadError> {
    let mut collector = Collector::with_limit(MAX_EVENTS);
    let run = cluster::rebuild(records, false, |_| (), &mut collector)?;
    let too_many = || ReadError::TooManyEvents { path: records.to_owned(), most: MAX_EVENTS };
    let explanation = collector.explain(&run).ok_or_else(too_many)?;
    Ok((run.without_requests(), explanation))
}
