//! The verdict of several runs.

use std::collections::BTreeMap;

use super::{RunResult, Stop};
use crate::record::{Audited, Concern, ConcernKind, Verdict};

/// One kind of concern, over all runs.
struct Tally {
    /// The label and the concern of the run in which the largest share of the requests was
    /// affected.
    worst: (String, Concern),
    /// The number of runs that have this kind of concern.
    runs: usize,
}

/// The verdict of a study. Each kind of concern appears once, in the words of its worst run.
///
/// Each run comes with a label, such as "at --max-concurrency 8" or "in run A". Broken limits are
/// left to the caller, which names every one.
pub fn verdict_of_runs<'a>(runs: impl IntoIterator<Item = (String, &'a RunResult)>) -> Verdict {
    let (mut tallies, mut count, mut audited) = (BTreeMap::<_, Tally>::new(), 0, 0);
    for (place, run) in runs {
        count += 1;
        audited += usize::from(run.audit().is_some());
        let mut concerns = concerns_in_a_study(run);
        concerns.sort_by(|a, b| a.kind.cmp(&b.kind).then(b.share.total_cmp(&a.share)));
        concerns.dedup_by_key(|concern| concern.kind);
        for concern in concerns {
            let own = (place.clone(), concern);
            let tally = tallies.entry(own.1.kind).or_insert(Tally { worst: own.clone(), runs: 0 });
            tally.runs += 1;
            if own.1.share > tally.worst.1.share {
                tally.worst = own;
            }
        }
    }
    let mut verdict = Verdict::new(match audited {
        0 => Audited::None,
        _ if audited < count => Audited::Some,
        _ => Audited::All,
    });
    verdict.extend(tallies.into_values().map(|Tally { worst: (place, concern), runs }| {
        let others = match runs - 1 {
            0 => String::new(),
            1 => format!(" One more of the {count} runs has such a fault."),
            more => format!(" Another {more} of the {count} runs have such a fault."),
        };
        Concern { text: format!("{place}, {}{others}", concern.text), ..concern }
    }));
    verdict
}

fn concerns_in_a_study(run: &RunResult) -> Vec<Concern> {
    let mut verdict = run.verdict();
    verdict.remove(ConcernKind::BrokenLimit);
    // `capacity` ends a trial on purpose once it has missed.
    if matches!(run.stop, Some(Stop::Decided)) {
        verdict.remove(ConcernKind::Partial);
    }
    // A run without any success counts only as failures, since the study still has its other runs.
    let as_failures = |concern: &Concern| match concern.kind {
        ConcernKind::NoSuccess => Concern::new(ConcernKind::Failures, "no request succeeded."),
        _ => concern.clone(),
    };
    verdict.concerns().iter().map(as_failures).collect()
}
