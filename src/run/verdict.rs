//! From a verdict to the error that sets the exit status: the same rule for every command.

use super::config::Output;
use super::error::RunError;
use super::sequence::Finished;
use crate::metrics::Stop;
use crate::record::{ConcernKind, Verdict};

impl Verdict {
    /// Failures, missed `--goodput` limits and a load that was not reached are results, and pass.
    pub fn check(&self, output: &Output) -> Result<(), RunError> {
        if self.has(ConcernKind::NoSuccess) {
            Err(RunError::NoSuccess)
        } else if output.fail_if_client_limited && self.has(ConcernKind::ClientLimited) {
            Err(RunError::ClientLimited)
        } else {
            self.check_limits()
        }
    }

    pub fn check_limits(&self) -> Result<(), RunError> {
        let broken = self.of_kind(ConcernKind::BrokenLimit);
        let broken = Vec::from_iter(broken.map(|it| it.text.trim_end_matches('.').to_owned()));
        if broken.is_empty() { Ok(()) } else { Err(RunError::Unmet(broken)) }
    }
}

impl Finished {
    /// Fails if the run stopped before its end, unless its observer had seen enough.
    pub fn check_stop(&self) -> Result<(), RunError> {
        Err(match self.result.stop.clone() {
            Some(Stop::Interrupted) => RunError::Interrupted,
            Some(Stop::Unreachable { origin, failure }) => {
                RunError::Unreachable { origin, failure }
            }
            Some(Stop::Hopeless(failure)) => RunError::Hopeless(failure),
            Some(Stop::Broken(cause)) => RunError::Broken(cause),
            Some(Stop::Decided | Stop::Incomplete) | None => return Ok(()),
        })
    }

    /// Its stop, and then the rest of its verdict.
    pub fn check(&self, output: &Output) -> Result<(), RunError> {
        self.check_stop()?;
        self.result.verdict().check(output)
    }
}
