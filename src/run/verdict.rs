//! Turns a verdict into the error that sets the exit status. Every command uses the same rule.

use super::error::RunError;
use super::plan::Output;
use crate::record::{ConcernKind, Verdict};

/// Fails if no request succeeded, a limit was broken, or `--fail-if-client-limited` applies. Failed
/// requests, missed `--goodput` limits and a load that was not reached are mere results, and pass.
pub fn check_verdict(verdict: &Verdict, output: &Output) -> Result<(), RunError> {
    if verdict.has(ConcernKind::NoSuccess) {
        Err(RunError::NoSuccess)
    } else if output.report.fail_if_client_limited && verdict.has(ConcernKind::ClientLimited) {
        Err(RunError::ClientLimited)
    } else {
        check_limits(verdict)
    }
}

/// Fails if a limit of `--assert` or `--max-regression` was broken.
pub fn check_limits(verdict: &Verdict) -> Result<(), RunError> {
    let broken = verdict.of_kind(ConcernKind::BrokenLimit);
    let broken = Vec::from_iter(broken.map(|it| it.text.trim_end_matches('.').to_owned()));
    if broken.is_empty() { Ok(()) } else { Err(RunError::Unmet(broken)) }
}
