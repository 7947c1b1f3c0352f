//! Prefill of new prompts stalls the streams that are decoding. `steps` has already found that time.

use super::Observations;
use crate::analysis::explain::steps::Step;
use crate::analysis::explain::{Cause, Confidence, Diagnosis, Evidence, Phase};
use crate::analysis::stats::median;
use crate::record::Nanos;

/// Prefill is reported if it takes this share of the gaps, or else this share of all time.
const MIN_SHARES: [(Phase, f64); 2] = [(Phase::Gaps, 0.125), (Phase::Whole, 0.25)];

pub fn judge(seen: &Observations<'_>) -> Option<Diagnosis> {
    let is_costly =
        |(phase, least): &(Phase, f64)| seen.share_lost_to(Cause::Prefill, *phase) >= *least;
    let costly_phase = MIN_SHARES.into_iter().find(is_costly).map(|(phase, _)| phase);
    let phase = costly_phase.unwrap_or(Phase::Whole);
    let diagnosis = match (&seen.prefill_worker, &seen.prefill_in_gaps, &seen.steps) {
        (Some(worker), ..) => worker.diagnosis(seen.streams),
        (_, Some(found), _) => Some(found.diagnosis(seen.streams, phase)),
        (.., Ok(steps)) => of_steps(&steps.all, phase),
        _ => None,
    };
    Some(diagnosis?.costly_if(costly_phase.is_some()))
}

fn of_steps(steps: &[Step], phase: Phase) -> Option<Diagnosis> {
    let with_prefill = || steps.iter().filter(|step| step.prefill > Nanos::ZERO);
    let stalls = || with_prefill().filter(|step| step.decoding > 0).map(Step::interval);
    let evidence = Evidence::Prefill {
        steps: with_prefill().count(),
        chunk_steps: with_prefill().filter(|step| step.first_tokens == 0).count(),
        longest: stalls().map(|it| it.duration).max().unwrap_or_default(),
        usual: median(steps.iter().map(|step| step.duration() - step.lost()))?,
    };
    Some(Diagnosis::new(phase, Confidence::Likely, evidence, stalls()))
}
