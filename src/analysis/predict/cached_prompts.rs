//! Finds measurements that say nothing of new prompts, because a prefix cache already held theirs.
//!
//! A second run with the same seed sends the same prompts, and the server may still hold them. Their
//! prefill then looks many times cheaper than that of new prompts.

use super::model::{Costs, PromptWork};
use super::observed::{Observed, Prompts, Request};
use crate::metrics::RunResult;

/// A decoding step reads all weights once, and in that time most GPUs prefill a few hundred tokens. A
/// server that seems to prefill more has probably skipped them.
const MAX_TOKENS_IN_A_STEP_TIME: f64 = 600.0;
/// tokenwire's prompts repeat only under a seed, so its own runs need much stronger evidence.
const MAX_OWN_TOKENS_IN_A_STEP_TIME: f64 = 3000.0;
/// The server's metrics may count some hits that no request reports, such as those of a chat template.
/// They are suspicious beyond this share of the input, and beyond this many tokens a request.
const MIN_HIDDEN_SHARE: f64 = 0.2;
const MIN_HIDDEN_TOKENS: f64 = 64.0;
/// A prompt shows what prefill costs only if the cache held less than this share of it.
const MAX_CACHED_SHARE: f64 = 0.8;

impl Prompts {
    /// Whether the cache seems to have held more of the prompts than the requests say.
    fn had_hidden_hits(&self, run: &RunResult, costs: &Costs) -> bool {
        let server = run.server.as_ref().filter(|server| server.covers_run);
        let tolerance = MIN_HIDDEN_SHARE.max(MIN_HIDDEN_TOKENS / self.mean_length);
        match server.and_then(|server| server.prefix_hit_share) {
            Some(hits) => hits - self.repeated_share > tolerance,
            None if self.has_counts => false,
            None if run.has_own_stamps() => {
                self.are_too_cheap(costs, MAX_OWN_TOKENS_IN_A_STEP_TIME)
            }
            None => self.are_too_cheap(costs, MAX_TOKENS_IN_A_STEP_TIME),
        }
    }

    fn are_too_cheap(&self, costs: &Costs, max_tokens_in_a_step_time: f64) -> bool {
        let mut work = PromptWork { steps: 1.0, prompts: 1.0, ..PromptWork::default() };
        work.add_tokens(0.0, self.mean_length);
        costs.of_prompts(work) * max_tokens_in_a_step_time < self.mean_length * costs.constant
    }
}

/// Whether the fitted cost of prefill may be that of cached prompts.
pub fn were_prompts_cached(observed: &Observed, costs: &Costs) -> bool {
    let was_cached = |request: &Request| {
        let input = request.served.lengths.input.as_f64();
        request.cached.is_some_and(|cached| cached.as_f64() > MAX_CACHED_SHARE * input)
    };
    let mut runs = observed.runs.iter().zip(&observed.prompts);
    observed.requests().all(was_cached)
        || runs.any(|(run, prompts)| prompts.had_hidden_hits(run, costs))
}
