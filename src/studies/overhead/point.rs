//! What was measured at one load, and whether the gateway kept up with it.

use super::pairing::{Delays, ITL};
use crate::analysis::Setting;
use crate::metrics::RunResult;
use crate::record::{ConcernKind, Nanos};

/// A path has fallen behind if a reply takes this much longer than it does alone, as a share of the
/// upstream's own time for it.
const BEHIND: f64 = 0.1;
const MAX_FAILED_SHARE: f64 = 0.01;
/// The upstream has kept its pace if this percentile of its writes was less than a token's time late.
pub const LAG_PERCENTILE: f64 = 90.0;

/// One run, with the delays between its two sides.
pub struct Timed {
    pub result: RunResult,
    pub delays: Delays,
}

pub struct Point {
    pub settings: Vec<Setting>,
    pub through: Timed,
    /// The run of this load without the gateway. It is `None` if the study ended before that run.
    pub floor: Option<Timed>,
    /// What the gateway adds to the time of a reply that it has to itself.
    pub added_alone: Nanos,
}

impl Timed {
    pub fn added_e2el(&self) -> Option<Nanos> {
        self.delays.e2el.percentile(50.0)
    }

    /// Returns how late the upstream's writes were, if that changed the load.
    pub fn upstream_lag(&self) -> Option<Nanos> {
        self.delays.write_lag.percentile(LAG_PERCENTILE).filter(|lag| *lag > ITL)
    }

    fn is_behind(&self, added_alone: Nanos) -> bool {
        let counts = self.result.counts();
        let allowed =
            added_alone + self.delays.own_e2el.percentile(50.0).unwrap_or_default().times(BEHIND);
        self.added_e2el().is_some_and(|added| added > allowed)
            || counts.failed as f64 > MAX_FAILED_SHARE * counts.requests() as f64
            || self.result.verdict().has(ConcernKind::FellBehind)
    }
}

impl Point {
    /// It is `None` if tokenwire itself did not keep up, so that the gateway cannot be judged.
    pub fn falls_behind(&self) -> Option<bool> {
        let floor = self.floor.as_ref()?;
        let is_own_limit = floor.is_behind(Nanos::ZERO) || floor.upstream_lag().is_some();
        match self.through.is_behind(self.added_alone) {
            true if is_own_limit => None,
            false if self.through.upstream_lag().is_some() => None,
            is_behind => Some(is_behind),
        }
    }
}
