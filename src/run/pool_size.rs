//! How many sockets a run gets, within what the system allows.

use super::error::RunError;
use super::plan::Plan;
use crate::record::{Pace, Shard};
use crate::sys;

/// The file descriptors that are kept free for everything but the pool.
const RESERVED_FILES: usize = 24;
const FILES_PER_LOOP: usize = 3;
/// The pool's size when nothing else bounds it: about as many as there can be ports.
const MOST_SOCKETS: usize = 60_000;
/// With a request rate, spare sockets for this many seconds of arrivals are kept ready.
const SPARE_SECONDS: f64 = 0.1;
const SPARES: std::ops::RangeInclusive<usize> = 4..=1024;
const TRACE_SPARES: usize = 32;

/// The size of a process's connection pool.
#[derive(Clone, Copy, Debug)]
pub struct PoolSize {
    /// The most requests or sessions under way.
    pub slots: usize,
    /// The most sockets. There are more than slots if sessions have several requests in flight.
    pub sockets: usize,
    /// How many sockets to connect before the clock starts.
    pub ahead: usize,
    /// How many idle sockets to keep connected during the run.
    pub spares: usize,
}

impl PoolSize {
    pub const ONE: Self = Self { slots: 1, sockets: 1, ahead: 1, spares: 0 };

    /// Sizes the pool, and raises the limit on open files as far as that needs. One sample has up to
    /// `width` requests in flight.
    pub fn reserve(plan: &Plan, requests: Option<u64>, width: usize) -> Result<Self, RunError> {
        let (load, targets) = (&plan.load, plan.targets.len());
        let shard = plan.shard.unwrap_or(Shard::WHOLE);
        let most = requests.map(|n| usize::try_from(n.max(load.warmups)).unwrap_or(usize::MAX));
        let asked =
            [(load.max_concurrency, "--max-concurrency"), (load.connections, "--connections")];
        let asked =
            asked.into_iter().find_map(|(count, flag)| Some((shard.share_of(count?), flag)));
        let wanted = asked
            .map_or(MOST_SOCKETS, |(count, _)| count)
            .min(most.unwrap_or(usize::MAX))
            .max(targets);

        let reserved = RESERVED_FILES + FILES_PER_LOOP * plan.loops.count.max(targets);
        let most_sockets = load.connections.map_or(MOST_SOCKETS, |count| shard.share_of(count));
        let widest = wanted.saturating_mul(width).min(most_sockets).max(wanted);
        let limit = sys::reserve_files(widest.saturating_add(reserved));
        let ports = sys::local_port_count().unwrap_or(u16::MAX.into());
        let allowed =
            |count: usize| count.min(limit.saturating_sub(reserved)).min(ports).max(targets);
        let (slots, sockets) = (allowed(wanted), allowed(widest));
        match asked {
            Some((_, flag)) if wanted > ports => {
                return Err(RunError::PortLimit { wanted, ports, flag });
            }
            Some((_, flag)) if wanted > slots => {
                return Err(RunError::FileLimit { wanted, limit, flag });
            }
            _ => {}
        }
        let for_rate = |rate: f64| {
            ((rate / shard.ranks as f64 * SPARE_SECONDS).ceil() as usize)
                .clamp(*SPARES.start(), *SPARES.end())
        };
        let spares = match load.pace {
            Pace::Unpaced => 0,
            Pace::Rate(rate) => for_rate(rate.0),
            Pace::Ramp(ramp) => for_rate(ramp.end as f64),
            Pace::Trace => TRACE_SPARES,
        };
        let measured = requests.filter(|_| !load.warmup_overlap);
        let measured = measured.and_then(|n| usize::try_from(n).ok()).unwrap_or(usize::MAX);
        let ahead = if spares > 0 { spares } else { slots }.min(slots).min(measured);
        Ok(Self { slots, sockets, ahead, spares })
    }
}
