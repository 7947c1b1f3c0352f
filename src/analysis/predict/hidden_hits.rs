//! Finds measurements whose prompts came from a prefix cache without saying so.
//!
//! A second run with the same seed sends the same prompts, and the server may still hold them. Their
//! prefill then looks many times cheaper than that of new prompts.

use super::model::{Costs, PromptWork};
use super::observed::Observed;
use crate::metrics::RunResult;

/// A decoding step reads all weights once, and in that time a GPU can prefill a few hundred tokens. A
/// server that seems to prefill more than this many has most likely skipped them.
const MAX_TOKENS_IN_A_STEP_TIME: f64 = 600.0;
/// The server's metrics show hidden hits if they count this much more of the input as cached than the
/// requests explain, and this many more tokens a request. A chat template alone gives fewer.
const MIN_HIDDEN_SHARE: f64 = 0.2;
const MIN_HIDDEN_TOKENS: f64 = 64.0;

/// Whether the fitted cost of prefill may be that of cached prompts.
pub fn are_likely(observed: &Observed, costs: &Costs) -> bool {
    let requests = observed.requests().count().max(1) as f64;
    let input = observed.requests().map(|it| it.served.lengths.input.as_f64()).sum::<f64>();
    let known = observed.requests().map(|it| it.repeated.as_f64()).sum::<f64>();
    let (prompt, known_share) = (input / requests, known / input.max(1.0));
    let has_hidden_hits = |run: &RunResult| match server_hit_share(run) {
        Some(hits) => hits - known_share > MIN_HIDDEN_SHARE.max(MIN_HIDDEN_TOKENS / prompt),
        None => !run.has_own_stamps() && is_too_cheap(costs, prompt),
    };
    observed.runs.iter().any(has_hidden_hits)
}

fn server_hit_share(run: &RunResult) -> Option<f64> {
    run.server.as_ref().filter(|server| server.covers_run)?.prefix_hit_share
}

/// Whether a prompt of this many tokens costs less than any GPU could compute it for.
fn is_too_cheap(costs: &Costs, prompt: f64) -> bool {
    let mut work = PromptWork { steps: 1.0, prompts: 1.0, ..PromptWork::default() };
    work.add_tokens(0.0, prompt);
    costs.of_prompts(work) * MAX_TOKENS_IN_A_STEP_TIME < prompt * costs.constant
}
