//! How many requests a run has, and when they fall due.

use super::note::RunNote;
use super::plan::Plan;
use crate::record::{Nanos, Note, Origin, Pace, WallTime};
use crate::workload::{Arrivals, Wanted, Workload};

/// Returns how many samples the run sends, or `None` if only `--duration` ends it.
pub fn request_count(plan: &Plan, workload: &Workload, notes: &mut Vec<Note>) -> Option<u64> {
    let most = workload.distinct.filter(|_| !workload.may_repeat);
    if let (Some(duration), Pace::Trace) = (plan.load.duration, plan.load.pace) {
        return Some(workload.schedule.partition_point(|due| *due <= duration) as u64);
    }
    match (plan.load.wanted, most) {
        (Wanted::All, _) => workload.distinct,
        (Wanted::Count(count), most) if most.is_none_or(|most| count <= most) => Some(count),
        (_, most) => {
            notes.extend(most.map(|requests| RunNote::DatasetTooSmall { requests }.into()));
            most
        }
    }
}

/// Returns how many of `count` requests fall due within `--duration`. That is all of them, except in
/// a ramp, which is not scaled to fit the duration.
pub fn due_in_time(plan: &Plan, count: u64) -> u64 {
    let (Some(duration), Pace::Ramp(_)) = (plan.load.duration, plan.load.pace) else {
        return count;
    };
    let schedule = (0..count).zip(arrivals(plan, count).into_iter().flatten());
    schedule.take_while(|(_, due)| *due <= duration).count() as u64
}

pub fn arrivals(plan: &Plan, count: u64) -> Option<Arrivals> {
    match plan.load.pace {
        Pace::Rate(rate) => Some(Arrivals::new(rate, plan.load.burstiness, count, plan.seeds)),
        Pace::Ramp(ramp) => Some(Arrivals::ramping(ramp, plan.load.burstiness, count, plan.seeds)),
        Pace::Unpaced | Pace::Trace => None,
    }
}

/// Returns when a ramp of `count` requests reached each whole rate, in a run that took `duration`.
pub fn rate_changes(
    plan: &Plan,
    count: u64,
    origin: Origin,
    duration: Nanos,
) -> Vec<(u64, WallTime)> {
    let Pace::Ramp(ramp) = plan.load.pace else { return Vec::new() };
    let mut changes = vec![(ramp.start, origin.wall)];
    let schedule = (0..count).zip(arrivals(plan, count).into_iter().flatten());
    for (index, due) in schedule.take_while(|(_, due)| *due <= duration) {
        let reached = changes.last().map_or(0, |(rate, _)| *rate) + 1
            ..=(ramp.rate_at(index, count).0 + 1e-9) as u64;
        changes.extend(reached.map(|rate| (rate, WallTime(origin.wall.0 + due))));
    }
    changes
}
