//! One replica is slower than its peers, or gets more than its share. `replicas` has already found that.

use super::Observations;
use crate::analysis::explain::replicas::ImbalanceKind;
use crate::analysis::explain::{Confidence, Diagnosis, Evidence, Phase};

pub fn judge(seen: &Observations<'_>) -> Option<Diagnosis> {
    let found = seen.imbalance.as_ref()?;
    let evidence = Evidence::Imbalance {
        is_overloaded: matches!(found.kind, ImbalanceKind::Overloaded),
        pace: found.pace,
        peers_pace: found.peers_pace,
        request_share: found.request_share,
    };
    Some(Diagnosis::new(Phase::Whole, Confidence::Likely, evidence, found.moments.iter().copied()))
}
