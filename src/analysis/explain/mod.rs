//! Says why a server was slow, from the times at which its tokens arrived. `docs/explain.md` describes
//! the method.
//!
//! The stages follow one another. Stages 3 to 6 run once for each engine.
//!
//! 1. `collector` reduces each record to a `Stream`: when the request started, and when its tokens came.
//!    `other_clients` does the same for a detailed result.
//! 2. `engine` divides the streams among the engines, which `replicas` tells apart by their clocks.
//! 3. `steps` reconstructs an engine's steps from those times. It fits what decoding and prefill cost, and
//!    marks the time that each step lost to prompts or to a pause.
//! 4. `detectors` looks for the pattern of each `Cause`, such as a queue or a buffering proxy.
//! 5. `attribution` assigns all of each request's time to categories, which gives a `Breakdown`.
//! 6. Each detector then judges whether its cause takes much of the time.
//! 7. `tail` finds where the slowest requests lost theirs. A cause that is costly or makes a tail is a
//!    `Finding`. `explanation` ranks those, and `report` writes them for people and tools.
//!
//! To add a cause, give it a variant of `Cause` and of `Evidence`, a file in `detectors` with a row in
//! `JUDGES`, and its part of the time in `attribution`.

mod attribution;
mod breakdown;
mod cause;
mod collector;
mod detectors;
mod engine;
mod explanation;
mod finding;
mod first_finding;
mod interval;
mod other_clients;
mod replicas;
mod report;
mod serialize;
mod settings;
mod steps;
mod stream;
mod tail;
#[cfg(test)]
mod tests;

use std::path::Path;

use self::breakdown::{Breakdown, Category, Phase};
use self::cause::{Advice, Cause};
use self::collector::Collector;
pub use self::explanation::EngineExplanation;
use self::explanation::{Explanation, Traffic};
use self::finding::{Confidence, Diagnosis, Evidence, Finding, FullCache};
pub use self::first_finding::FirstFinding;
use self::interval::{Interval, IntervalSet};
pub use self::report::Explained;
pub use self::settings::ExplainSettings;
pub use self::steps::{NoSteps, Step};
pub use self::stream::Stream;
use self::stream::{AbandonedRequest, CompactBurst};
use self::tail::{Tail, TailMetric, WorstRequest};
use crate::metrics::{Detailed, ReadError, ReadNote, RunResult, holds_records, read_detailed};
use crate::run::cluster;

/// The limit on the token events of a record file. Explaining more would take over 4 GiB of memory.
const MAX_EVENTS: usize = 100_000_000;

/// Reads and explains a record file, the folder of a distributed run, or a detailed result.
pub fn read(path: &Path) -> Result<(RunResult, Explanation), ReadError> {
    let too_many = || ReadError::TooManyEvents { path: path.to_owned(), most: MAX_EVENTS };
    if path.is_file() && !holds_records(path)? {
        let Detailed { mut result, requests, has_start_times, results_in_file: count } =
            read_detailed(path)?;
        if requests.iter().map(|request| request.events.len()).sum::<usize>() > MAX_EVENTS {
            return Err(too_many());
        }
        result.notes.extend(
            (count > 1).then(|| ReadNote::SeveralResults { path: path.to_owned(), count }.into()),
        );
        let streams = Some(other_clients::streams(&requests)).filter(|streams| !streams.is_empty());
        let streams = streams.into_iter().map(|streams| (0, streams)).collect();
        let traffic = Traffic { streams, has_start_times, ..Traffic::default() };
        let explanation = Explanation::of(traffic, &result);
        return Ok((result.without_requests(), explanation));
    }
    let mut collector = Collector::with_limit(MAX_EVENTS);
    let run = cluster::rebuild(path, false, |_| (), &mut collector)?;
    let explanation = collector.explain(&run).ok_or_else(too_many)?;
    Ok((run.without_requests(), explanation))
}
