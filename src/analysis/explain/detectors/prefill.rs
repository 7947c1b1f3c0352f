//! Prefill of new prompts stalls the streams that are decoding. `steps` has already found that time.

use super::Observations;
use crate::analysis::explain::stats::median;
use crate::analysis::explain::steps::Step;
use crate::analysis::explain::{Cause, Confidence, Diagnosis, Evidence, Phase};
use crate::record::Nanos;

/// Prefill is reported if it takes this share of the gaps, or else this share of all time.
const MIN_SHARES: [(Phase, f64); 2] = [(Phase::Gaps, 0.125), (Phase::Whole, 0.25)];

pub fn judge(seen: &Observations<'_>) -> Option<Diagnosis> {
    let steps = &seen.steps.as_ref().ok()?.all;
    let (phase, _) = MIN_SHARES
        .into_iter()
        .find(|(phase, least)| seen.share_lost_to(Cause::Prefill, *phase) >= *least)?;
    let with_prefill = || steps.iter().filter(|step| step.prefill > Nanos::ZERO);
    let stalls = || with_prefill().filter(|step| step.decoding > 0).map(Step::interval);
    let evidence = Evidence::Prefill {
        steps: with_prefill().count(),
        chunk_steps: with_prefill().filter(|step| step.first_tokens == 0).count(),
        longest: stalls().map(|it| it.duration).max().unwrap_or_default(),
        usual: median(steps.iter().map(|step| step.duration() - step.prefill - step.pause))?,
    };
    Some(Diagnosis::new(phase, Confidence::Likely, evidence, stalls()))
}
