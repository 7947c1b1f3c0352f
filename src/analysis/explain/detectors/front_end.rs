//! The server's front end is slow to write each step's events to the connections.

use super::Observations;
use crate::analysis::explain::steps::{NoSteps, Step};
use crate::analysis::explain::{Confidence, Diagnosis, Evidence, Interval, Phase, Stream};
use crate::analysis::stats::{median, quantile};
use crate::record::Nanos;

/// The share of a step's duration that writing may take before it is reported.
pub const MIN_WRITING_SHARE: f64 = 0.4;

/// The TTFT and the gap that requests would have if the server's writer kept up.
pub struct BestTimes {
    pub ttft: Nanos,
    pub gap: Nanos,
}

impl BestTimes {
    pub fn of(streams: &[Stream]) -> Self {
        let ttft = streams.iter().map(Stream::ttft).min().unwrap_or_default();
        let replies = streams.iter().filter(|it| it.events() > 1);
        let gap = quantile(replies.map(|it| (it.last() - it.first()) / (it.events() - 1)), 0.02);
        // A first token takes at least one step, so TTFT bounds the gap even if the writer never kept up.
        Self { ttft, gap: gap.unwrap_or_default().min(ttft) }
    }
}

pub fn judge(seen: &Observations<'_>) -> Option<Diagnosis> {
    // Another client's own reading spreads its stamps just as slow writing does.
    if !seen.run.has_own_stamps() {
        return None;
    }
    let merges_tokens =
        matches!(seen.steps, Err(NoSteps::WriterBehind { merges_tokens: true, .. }));
    let (per_event, writing_share, moments) = match &seen.steps {
        Ok(steps) if steps.writing_share >= MIN_WRITING_SHARE => {
            let shared = || steps.all.iter().filter(|step| step.streams > 1);
            let writing = |step: &Step| Interval::new(step.ended, step.written - step.ended);
            let per_event = shared().map(|it| writing(it).duration / (it.streams - 1).into());
            (median(per_event)?, Some(steps.writing_share), Vec::from_iter(shared().map(writing)))
        }
        Err(NoSteps::WriterBehind { per_event, .. }) => {
            let ttfts = seen.streams.iter().map(|it| it.interval(it.start, it.ttft()));
            (*per_event, None, ttfts.collect())
        }
        _ => return None,
    };
    let evidence = Evidence::FrontEnd { per_event, writing_share, merges_tokens };
    Some(Diagnosis::new(Phase::Whole, Confidence::Likely, evidence, moments))
}
