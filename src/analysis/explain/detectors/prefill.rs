//! Prefill of new prompts stalls the streams that are decoding. `steps` has already found that time.

use super::Observations;
use crate::analysis::explain::stats::median;
use crate::analysis::explain::steps::Step;
use crate::analysis::explain::{Breakdown, Cause, Confidence, Diagnosis, Evidence, Phase, longest};
use crate::record::Nanos;

/// Prefill is reported if it takes this share of the gaps, or else this share of all time.
const MIN_SHARES: [(Phase, f64); 2] = [(Phase::Gaps, 0.125), (Phase::Whole, 0.25)];

pub fn judge(seen: &Observations<'_>, breakdown: &Breakdown) -> Option<Diagnosis> {
    let steps = &seen.steps.as_ref().ok()?.all;
    let (phase, _) = MIN_SHARES
        .into_iter()
        .find(|(phase, least)| breakdown.share_lost_to(Cause::Prefill, *phase) >= *least)?;
    let with_prefill = || steps.iter().filter(|step| step.prefill > Nanos::ZERO);
    let moments = longest(with_prefill().filter(|step| step.decoding > 0).map(Step::interval));
    let evidence = Evidence::Prefill {
        steps: with_prefill().count(),
        chunk_steps: with_prefill().filter(|step| step.first_tokens == 0).count(),
        longest: moments.first().map_or(Nanos::ZERO, |it| it.duration),
        usual: median(steps.iter().map(|step| step.duration() - step.prefill - step.pause))?,
    };
    Some(Diagnosis { phase, confidence: Confidence::Likely, evidence, moments })
}
