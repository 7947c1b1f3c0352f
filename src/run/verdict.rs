//! Whether what was measured passes: the same rule for a run, a report and a study.

use std::fmt;

use super::{Finished, RunError};
use crate::model::{Assertion, RunResult, Stop};
use crate::spec::Output;

/// An `--assert` that does not hold.
#[derive(Clone, Debug)]
pub struct Breach {
    pub assertion: Assertion,
    pub found: Option<f64>,
    /// Its name, in a study.
    pub point: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Verdict {
    pub has_success: bool,
    pub is_client_limited: bool,
    pub breaches: Vec<Breach>,
}

impl Verdict {
    pub fn of(result: &RunResult, assertions: &[Assertion]) -> Self {
        let mut verdict = Self { is_client_limited: result.is_client_limited(), ..Self::default() };
        verdict.add(result, assertions, None);
        verdict
    }

    /// Which points make a study client-limited is for the study to say.
    pub fn add(&mut self, result: &RunResult, assertions: &[Assertion], point: Option<&str>) {
        self.has_success |= result.has_success();
        self.breaches.extend(assertions.iter().filter_map(|assertion| {
            let (found, point) = (result.figure(assertion.figure), point.map(str::to_owned));
            (!assertion.holds_for(found)).then(|| Breach {
                assertion: assertion.clone(),
                found,
                point,
            })
        }));
    }

    pub fn conclude(self, output: &Output) -> Result<(), RunError> {
        if !self.has_success {
            Err(RunError::NoSuccess)
        } else if output.fail_if_client_limited && self.is_client_limited {
            Err(RunError::ClientLimited)
        } else if self.breaches.is_empty() {
            Ok(())
        } else {
            Err(RunError::Unmet(self.breaches))
        }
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

    /// Its stop, and then its verdict.
    pub fn check(&self, output: &Output) -> Result<(), RunError> {
        self.check_stop()?;
        Verdict::of(&self.result, &output.assertions).conclude(output)
    }
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { assertion, found, point } = self;
        point.iter().try_for_each(|point| write!(f, "at {point}, "))?;
        write!(f, "{} does not hold, since {} is ", assertion.text, assertion.figure.key())?;
        match found {
            Some(value) => write!(f, "{}", (value * 1e3).round() / 1e3),
            None => f.write_str("missing"),
        }
    }
}
