//! How far the measurements reach, and which predictions lie far beyond them.

use super::observed::{Observed, most_at_once};
use super::simulation::Simulated;

/// A prediction is extrapolated if it exceeds the largest that was seen by this factor.
const FAR_ABOVE: f64 = 2.5;
/// A step's cost changes less towards small batches, so those may lie further below.
const FAR_BELOW: f64 = 8.0;

/// Prompts within this factor of each other cannot tell the cost of a token from that of a prompt.
const ALIKE: f64 = 1.25;

/// The batches, the tokens in a batch, and the prompts that were seen.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Reach {
    /// A tenth of the decoding steps had this many streams or fewer.
    pub small_batch: u32,
    pub largest_batch: usize,
    pub largest_context: u64,
    pub shortest_prompt: u64,
    pub longest_prompt: u64,
}

/// What makes a prediction an extrapolation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, strum::IntoStaticStr)]
#[serde(into = "&str")]
pub enum Beyond {
    #[strum(serialize = "larger batches")]
    LargerBatches,
    #[strum(serialize = "smaller batches")]
    SmallerBatches,
    #[strum(serialize = "more context")]
    MoreContext,
    #[strum(serialize = "longer prompts")]
    LongerPrompts,
    #[strum(serialize = "other prompt lengths")]
    OtherPrompts,
    #[strum(serialize = "repeated prefixes")]
    RepeatedPrefixes,
}

impl Reach {
    pub fn of(observed: &Observed) -> Self {
        let steps = || observed.loads.iter().flat_map(|load| &load.steps);
        let mut batches = Vec::from_iter(steps().filter(|it| it.is_plain()).map(|it| it.streams));
        batches.sort_unstable();
        let at_once = observed.loads.iter().map(|load| most_at_once(&load.requests, |it| it.first));
        Self {
            small_batch: batches.get(batches.len() / 10).copied().unwrap_or_default(),
            largest_batch: at_once.max().unwrap_or_default(),
            largest_context: steps().map(|step| step.context.0).max().unwrap_or_default(),
            shortest_prompt: observed
                .requests()
                .map(|it| it.served.lengths.input.0)
                .min()
                .unwrap_or_default(),
            longest_prompt: observed
                .requests()
                .map(|it| it.served.lengths.input.0)
                .max()
                .unwrap_or_default(),
        }
    }

    pub fn exceeded_by(&self, run: &Simulated) -> Option<Beyond> {
        let prompts = run.requests.iter().map(|it| it.lengths.input.as_f64());
        let seen = self.shortest_prompt as f64 / ALIKE..=self.longest_prompt as f64 * ALIKE;
        let were_alike = self.longest_prompt as f64 <= self.shortest_prompt as f64 * ALIKE;
        let checks = [
            (
                were_alike && prompts.clone().any(|length| !seen.contains(&length)),
                Beyond::OtherPrompts,
            ),
            (run.largest_batch > FAR_ABOVE * self.largest_batch as f64, Beyond::LargerBatches),
            (
                prompts.fold(0.0, f64::max) > FAR_ABOVE * self.longest_prompt as f64,
                Beyond::LongerPrompts,
            ),
            (run.largest_context > FAR_ABOVE * self.largest_context as f64, Beyond::MoreContext),
            (run.mean_batch * FAR_BELOW < self.small_batch.into(), Beyond::SmallerBatches),
        ];
        checks.into_iter().find_map(|(applies, beyond)| applies.then_some(beyond))
    }
}
