//! The server's front end is slow to write each step's events to the connections.

use super::Observations;
use crate::analysis::explain::stats::median;
use crate::analysis::explain::steps::{NoSteps, Step};
use crate::analysis::explain::{Confidence, Diagnosis, Evidence, Interval, Phase};

/// The share of a step's duration that writing may take before it is reported.
pub const MIN_WRITING_SHARE: f64 = 0.4;

pub fn judge(seen: &Observations<'_>) -> Option<Diagnosis> {
    let (per_event, writing_share, moments) = match &seen.steps {
        Ok(steps) if steps.writing_share >= MIN_WRITING_SHARE => {
            let shared = || steps.all.iter().filter(|step| step.streams > 1);
            let writing = |step: &Step| Interval::new(step.ended, step.written - step.ended);
            let per_event = shared().map(|it| writing(it).duration / (it.streams - 1).into());
            (median(per_event)?, Some(steps.writing_share), Vec::from_iter(shared().map(writing)))
        }
        Err(NoSteps::WriterBehind { per_event }) => {
            let ttfts = seen.streams.iter().map(|it| it.interval(it.start, it.ttft()));
            (*per_event, None, ttfts.collect())
        }
        _ => return None,
    };
    let evidence = Evidence::FrontEnd { per_event, writing_share };
    Some(Diagnosis::new(Phase::Whole, Confidence::Likely, evidence, moments))
}
